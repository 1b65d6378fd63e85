FROM python:3.13-slim AS build
WORKDIR /source
COPY requirements.txt ./
RUN python -m venv /opt/outrigger && /opt/outrigger/bin/pip install --no-cache-dir --requirement requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY proxy proxy
RUN /opt/outrigger/bin/pip install --no-cache-dir --no-deps .

FROM python:3.13-slim
COPY --from=build /opt/outrigger /opt/outrigger
# A new volume takes its owner from the folder that it covers.
RUN useradd --no-log-init --uid 10001 outrigger && install -d -o 10001 /state /state/public /demo
# With a read-only root, large request bodies are spooled to /state.
ENV PATH=/opt/outrigger/bin:$PATH OUTRIGGER_STATE_DIR=/state TMPDIR=/state
USER 10001
VOLUME /state
EXPOSE 3128 9128
HEALTHCHECK --interval=5s --timeout=3s --start-period=10s \
  CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9128); c.request('GET', '/readyz'); assert c.getresponse().status == 200"]
# No shell in between, so SIGTERM reaches the proxy.
ENTRYPOINT ["outrigger"]
CMD ["run", "--listen", "0.0.0.0:3128", "--admin", "0.0.0.0:9128"]

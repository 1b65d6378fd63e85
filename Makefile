PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint windows bench soak chaos fuzz mutants lock

run: .venv/installed
	$(BIN)/outrigger run -c config/example.yaml

# More workers than cores, since many tests wait for a real server. Cached bytecode spares each process its compiling.
# Some of them: make test ONLY=tests/writes
test: .venv/installed
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest -n 5 --dist worksteal $(ONLY)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32
	$(BIN)/lint-imports

# docs/windows.md says what that Python needs. Some of them: make windows ONLY="-k service"
windows:
	$(or $(WINDOWS_PYTHON),$(error name a Windows Python in WINDOWS_PYTHON)) -m pytest -o faulthandler_timeout=900 $(ONLY) \
		tests/windows tests/ingress/test_forwarding.py tests/ingress/test_https.py::test_named_host_gets_its_policy_over_pooled_tls

# Some of them: make bench ONLY="cpu latency"
bench: .venv/installed
	$(BIN)/python -m bench $(ONLY)

# Fewer calls, too few to judge memory: make soak ONLY=30000.
# A system's OpenSSL file may prefer a slow curve, which only makes it longer.
soak: .venv/installed
	OPENSSL_CONF= $(BIN)/python -m bench.soak $(ONLY)

# One seed, such as 4711: make chaos ONLY="1 4711". Real stores that stall: make chaos ONLY=stores
chaos: .venv/installed
	$(BIN)/python -m bench.chaos $(ONLY)

# Ten seconds for one target: make fuzz ONLY="10 forms"
fuzz: .venv/installed
	$(BIN)/pip install --quiet atheris
	$(BIN)/python -m bench.fuzz $(ONLY)

# Some of them: make mutants ONLY=proxy/policy/retry.py
mutants: .venv/installed
	$(BIN)/python -m bench.mutants $(ONLY)

# The versions that the image installs.
lock: .venv/installed
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --extra aws --extra notify --extra otel --extra postgres --extra redis \
		--python-version 3.13 --python-platform linux \
		--no-header --no-annotate pyproject.toml -o requirements.txt

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

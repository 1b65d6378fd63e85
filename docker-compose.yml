# A client that knows nothing of retries, the proxy, a flaky API, Prometheus and Grafana:
#   docker compose up --build
# With a second proxy. Both keep open writes and jobs in PostgreSQL, and one limit through Redis:
#   docker compose --env-file deploy/compose/fleet.env --profile fleet up --build

x-proxy: &proxy
  build: .
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 30s # more than server.drain
  depends_on:
    api: {condition: service_healthy}
  environment:
    OUTRIGGER_CONFIG: /etc/outrigger/outrigger.yaml
    OUTRIGGER_REDIS: ${OUTRIGGER_REDIS:-}
    OUTRIGGER_DATABASE: ${OUTRIGGER_DATABASE:-}
    OUTRIGGER_OUTBOX_KEY: ${OUTRIGGER_OUTBOX_KEY:-}
  volumes:
    - ./deploy/compose:/etc/outrigger:ro
    - api-ca:/demo:ro
    - state:/state # one folder, so one CA for both proxies
    - public:/state/public

x-client: &client
  image: curlimages/curl:8.11.1
  entrypoint: [sh, /client.sh]
  init: true
  volumes:
    - ./deploy/compose/client.sh:/client.sh:ro
    - public:/ca:ro # the CA's certificate, without its key

services:
  api:
    build: .
    entrypoint: [python, -m, proxy.demo]
    command: [--http, "0.0.0.0:8080", --https, "0.0.0.0:8443", --name, api, --ca-file, /demo/ca.pem]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8080))"]
      interval: 2s
    volumes: ["api-ca:/demo"]

  proxy:
    <<: *proxy
    ports: ["127.0.0.1:3128:3128", "127.0.0.1:9128:9128"]

  client:
    <<: *client
    depends_on:
      proxy: {condition: service_healthy}
    environment: # curl reads only the lower-case http_proxy
      {HTTP_PROXY: "http://proxy:3128", http_proxy: "http://proxy:3128", HTTPS_PROXY: "http://proxy:3128", CURL_CA_BUNDLE: /ca/bundle.pem}

  prometheus:
    image: prom/prometheus:v3.1.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:11.4.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/outrigger.json
    volumes:
      - ./deploy/grafana/datasource.yaml:/etc/grafana/provisioning/datasources/outrigger.yaml:ro
      - ./deploy/grafana/provider.yaml:/etc/grafana/provisioning/dashboards/outrigger.yaml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/outrigger.json:ro

  redis:
    image: redis:7.4-alpine
    profiles: [fleet]

  postgres: # the proxies start without it, and connect once it is there
    image: postgres:15-alpine
    profiles: [fleet]
    environment: {POSTGRES_USER: outrigger, POSTGRES_PASSWORD: demo}
    volumes: ["database:/var/lib/postgresql/data"]

  proxy2:
    <<: *proxy
    profiles: [fleet]
    ports: ["127.0.0.1:9129:9128"]
    networks:
      default: {aliases: [proxy]} # so that Prometheus finds both under one name

  client2:
    <<: *client
    profiles: [fleet]
    depends_on:
      proxy2: {condition: service_healthy}
    environment:
      {HTTP_PROXY: "http://proxy2:3128", http_proxy: "http://proxy2:3128", HTTPS_PROXY: "http://proxy2:3128", CURL_CA_BUNDLE: /ca/bundle.pem}

volumes:
  api-ca:
  database:
  public:
  state:

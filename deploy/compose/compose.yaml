# A toy model that goes bad, guardband, Prometheus, Alertmanager and Grafana. In this folder:
#
#   for scope in INGEST READ ADMIN; do echo "${scope}_TOKEN=$(openssl rand -hex 24)"; done > .env
#   docker compose up --build
name: guardband

x-locked: &locked
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-image: &image
  build: {context: ../.., dockerfile: deploy/image/Dockerfile}
  read_only: true

services:
  guardband:
    <<: [*locked, *image]
    environment:
      INGEST_TOKEN: ${INGEST_TOKEN:?write .env first, as the top of compose.yaml says}
      READ_TOKEN: ${READ_TOKEN:?}
      ADMIN_TOKEN: ${ADMIN_TOKEN:?}
    ports: ["127.0.0.1:9788:9788"]
    volumes:
      # The folder is mounted, since a mounted file does not follow an editor that replaces it.
      - ./guardband:/etc/guardband:ro
      - guardband:/var/lib/guardband
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9788/readyz')"]
      interval: 10s
      start_period: 30s

  model:
    <<: [*locked, *image]
    init: true
    entrypoint: [python3, -u, /model/model.py]
    environment:
      GUARDBAND_URL: http://guardband:9788
      INGEST_TOKEN: ${INGEST_TOKEN:?}
      READ_TOKEN: ${READ_TOKEN:?}
      BAD_AFTER: ${BAD_AFTER:-120}
      GUARDBAND_STATE_DIR: /var/lib/guardband
    # The client saves the kills there, so that they hold if the model restarts while guardband is away.
    volumes: ["./model.py:/model/model.py:ro", "model:/var/lib/guardband"]
    depends_on: [guardband]

  prometheus:
    <<: *locked
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    secrets: [read_token]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yaml:/etc/prometheus/rules.yaml:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *locked
    image: prom/alertmanager:v0.28.1
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro"]

  grafana:
    <<: *locked
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_ADMIN_PASSWORD: ${ADMIN_TOKEN:?}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/guardband.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/guardband.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/guardband.yaml:ro
      - ../grafana:/etc/grafana/dashboards:ro

secrets:
  read_token: {environment: READ_TOKEN}

volumes:
  guardband:
  model:
  prometheus:

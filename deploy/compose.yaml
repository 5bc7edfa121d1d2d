# An instance, Prometheus and Grafana. None asks for a password, so every port is on loopback.
services:
  lpel:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [serve, --chip, "${LPEL_CHIP:-host}", --metrics-host, 0.0.0.0, --jobs-folder, state/jobs, --restarts, "20"]
    # Detached jobs are kept here. Their checkpoints and outputs must outlast the container too.
    volumes: ["state:/home/lpel/state"]
    # Reaps the processes that Ray leaves when an actor dies.
    init: true
    # Ray's object store does not fit in Docker's 64 MB.
    shm_size: 256m
    ports: ["127.0.0.1:9464:9464"]
    stop_grace_period: 30s
    # Unlike on-failure, this also starts it after a reboot.
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - ./prometheus/targets.compose.yml:/etc/prometheus/targets.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.3.0
    environment:
      # Anyone who reaches it may look, and there is no admin with a well-known password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/lpel.json
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  prometheus:
  state:

name: slugline

x-slugline: &slugline
  build: &build
    context: ..
    dockerfile: deploy/Dockerfile
  env_file:
    # The defaults are not under `environment`, which would override both files.
    - defaults.env
    # Without the raw format, Compose would expand a `$` in a password.
    - {path: slugline.env, required: false, format: raw}
  volumes:
    - store:/srv/slugline
    - home:/home/slugline
    - /tmp
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *slugline
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    cli: {condition: service_completed_successfully}
  # Not /readyz: until a version is promoted, that would fail `up --wait`.
  healthcheck: &healthcheck
    test:
      - CMD
      - python
      - -c
      - &probe import sys, urllib.request; urllib.request.urlopen(sys.argv[1])
      - http://127.0.0.1:9400/healthz
    interval: 10s
    start_period: 1m

x-gpu: &gpu
  profiles: [gpu]
  build:
    <<: *build
    args: {DEVICE: cuda}
  environment:
    SLUGLINE_WORKER__DEVICE: cuda
    SLUGLINE_TRAINER__DEVICE: cuda
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: all, capabilities: [gpu]}

services:
  kafka:
    image: apache/kafka:4.2.2
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: &partitions "12"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 30s
      start_period: 2m

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  # `up` runs it once. `run --rm cli ...` runs any other command.
  cli:
    <<: *slugline
    command: [create-topics, --partitions, *partitions]
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}

  worker: &worker
    <<: *service
    profiles: [cpu]
    build: &serving-build
      <<: *build
      args: {DEVICE: serving}
    command: [worker]
    networks:
      default: {aliases: [workers]}

  trainer: &trainer
    <<: *service
    profiles: [cpu]
    command: [trainer]
    networks:
      default: {aliases: [trainers]}

  worker-gpu:
    <<: [*gpu, *worker]

  trainer-gpu:
    <<: [*gpu, *trainer]

  # It starts only by name, and needs SLUGLINE_SERVE__TOKEN in slugline.env.
  serve:
    <<: *service
    profiles: [serve]
    build: *serving-build
    command: [serve]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, *probe, "http://127.0.0.1:8000/healthz"]

  # It starts only by name, and needs SLUGLINE_CONSOLE__TOKENS in slugline.env.
  console:
    <<: *service
    profiles: [console]
    command: [console]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, *probe, "http://127.0.0.1:8080/healthz"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./chart/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  # It has no account, and so no password: visitors can only look.
  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SNAPSHOTS_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/slugline.json
    volumes:
      - ./chart/dashboard.json:/etc/grafana/dashboards/slugline.json:ro
    configs:
      - {source: datasource, target: /etc/grafana/provisioning/datasources/slugline.yaml}
      - {source: dashboards, target: /etc/grafana/provisioning/dashboards/slugline.yaml}

configs:
  datasource:
    content: |
      apiVersion: 1
      datasources:
        - {name: Prometheus, type: prometheus, access: proxy, url: "http://prometheus:9090", isDefault: true}
  dashboards:
    content: |
      apiVersion: 1
      providers:
        - {name: Slugline, type: file, options: {path: /etc/grafana/dashboards}}

volumes:
  kafka:
  redis:
  store:
  home:
  prometheus:

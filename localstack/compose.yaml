# The local stack in containers: `localstack/up --docker [--bi]`. Ports are open on loopback only.
name: frazil

x-frazil: &frazil
  image: frazil-stack
  pull_policy: never
  volumes:
    - ${FRAZIL_SQL:-../examples/demo.sql}:/pipelines.sql:ro

x-addresses:
  - &lambda http://localstack:4566
  - &s3 http://seaweedfs:8333
  - &brokers kafka:19092
  - &catalog http://lakekeeper:8181/catalog?warehouse=warehouse

x-patient: &patient
  interval: 3s
  retries: 200

x-lakekeeper: &lakekeeper
  image: quay.io/lakekeeper/catalog:v0.10.4
  environment:
    LAKEKEEPER__PG_ENCRYPTION_KEY: local-only
    LAKEKEEPER__PG_DATABASE_URL_READ: postgresql://postgres@postgres/postgres
    LAKEKEEPER__PG_DATABASE_URL_WRITE: postgresql://postgres@postgres/postgres

services:
  kafka:
    image: apache/kafka:3.9.1
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_NUM_PARTITIONS: 3
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      <<: *patient
      test: /opt/kafka/bin/kafka-cluster.sh cluster-id --bootstrap-server kafka:19092

  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    command: server -dir=/data -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.max=200 -s3 -ip.bind=0.0.0.0
    ports: ["127.0.0.1:8333:8333"]
    environment:
      AWS_ACCESS_KEY_ID: test
      AWS_SECRET_ACCESS_KEY: test
    healthcheck:
      <<: *patient
      test: wget -q -O /dev/null http://127.0.0.1:8333/status

  postgres:
    image: postgres:17
    environment:
      POSTGRES_HOST_AUTH_METHOD: trust
    healthcheck:
      <<: *patient
      test: pg_isready -h 127.0.0.1

  lakekeeper-schema:
    <<: *lakekeeper
    command: migrate
    depends_on:
      postgres: { condition: service_healthy }

  lakekeeper:
    <<: *lakekeeper
    command: serve
    ports: ["127.0.0.1:8181:8181"]
    depends_on:
      lakekeeper-schema: { condition: service_completed_successfully }
    healthcheck:
      <<: *patient
      test: [CMD, /home/nonroot/lakekeeper, healthcheck]

  localstack:
    image: localstack/localstack:4.12
    ports: ["127.0.0.1:4566:4566"]
    environment:
      LAMBDA_DOCKER_NETWORK: frazil_default
      DISABLE_EVENTS: 1
    # LocalStack starts a container for each function.
    volumes: ["/var/run/docker.sock:/var/run/docker.sock"]

  deploy:
    <<: *frazil
    pull_policy: build
    build: { context: .., dockerfile: localstack/Dockerfile }
    command: [python, -m, stack, deploy, /pipelines.sql, *lambda, *s3, *brokers, *catalog]
    depends_on:
      kafka: { condition: service_healthy }
      lakekeeper: { condition: service_healthy }
      localstack: { condition: service_healthy }
      seaweedfs: { condition: service_healthy }

  triggers:
    <<: *frazil
    command: [python, -m, stack, trigger, /pipelines.sql, *lambda, *s3, *brokers, *catalog]
    restart: on-failure
    # For `docker compose exec triggers frazil …`.
    environment:
      FRAZIL_LAKE: s3://warehouse/lake
      FRAZIL_CATALOG: http://lakekeeper:8181/catalog?warehouse=warehouse&s3.endpoint=http://seaweedfs:8333&s3.region=us-east-1&s3.path-style-access=true&s3.access-key-id=test&s3.secret-access-key=test
      FRAZIL_BROKERS: *brokers
      FRAZIL_DEMO_BROKERS: *brokers
    depends_on:
      deploy: { condition: service_completed_successfully }

  events:
    <<: *frazil
    profiles: [demo]
    command: [frazil, demo, --produce-to, *brokers]
    depends_on:
      deploy: { condition: service_completed_successfully }

  trino:
    image: trinodb/trino:434
    profiles: [bi]
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./trino:/etc/trino/catalog:ro"]
    depends_on:
      deploy: { condition: service_completed_successfully }

  superset:
    build: superset
    profiles: [bi]
    ports: ["127.0.0.1:8088:8088"]
    environment:
      SUPERSET_SECRET_KEY: local-only-and-never-reachable-from-outside
    healthcheck:
      <<: *patient
      test: curl -fs http://127.0.0.1:8088/health

  dashboards:
    <<: *frazil
    profiles: [dashboards]
    command: [python, -m, stack, dashboards, "http://superset:8088", "trino:8080"]

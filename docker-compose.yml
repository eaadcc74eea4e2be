# A lasting Temporal service, an S3 store and a data worker. See docs/deployment.md.
name: ggflow

x-temporal-tools: &temporal-tools
  image: temporalio/admin-tools:1.30.1
  entrypoint: [sh, -ec]
  restart: on-failure:10

x-checks: &checks
  interval: 5s
  timeout: 3s
  retries: 30

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: &database-password ${GGFLOW_DATABASE_PASSWORD:?choose a password for the Temporal database}
    configs:
      - { source: databases, target: /docker-entrypoint-initdb.d/databases.sql }
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      <<: *checks
      # Over TCP, because the server that runs the first-time scripts listens only on its socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, temporal]

  schema:
    <<: *temporal-tools
    depends_on:
      postgres: { condition: service_healthy }
    environment:
      SQL_PLUGIN: postgres12
      SQL_HOST: postgres
      SQL_PORT: 5432
      SQL_USER: temporal
      SQL_PASSWORD: *database-password
    command:
      - |
        for pair in temporal:temporal temporal_visibility:visibility; do
          export SQL_DATABASE=$${pair%:*}
          upgrade="temporal-sql-tool update-schema -d /etc/temporal/schema/postgresql/v12/$${pair#*:}/versioned"
          $$upgrade || { temporal-sql-tool setup-schema -v 0.0 && $$upgrade; }
        done

  temporal:
    image: temporalio/server:1.30.1
    restart: unless-stopped
    depends_on:
      schema: { condition: service_completed_successfully }
    environment:
      DB: postgres12
      DB_PORT: 5432
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *database-password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/dynamic.yaml
    configs:
      - { source: temporal, target: /etc/temporal/dynamic.yaml }
    ports: [127.0.0.1:7233:7233]
    healthcheck:
      <<: *checks
      test: [CMD, nc, -z, 127.0.0.1, '7233']

  namespace:
    <<: *temporal-tools
    depends_on:
      temporal: { condition: service_healthy }
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    command:
      - temporal operator namespace describe -n default || temporal operator namespace create -n default --retention 30d

  ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    depends_on:
      namespace: { condition: service_completed_successfully }
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: [127.0.0.1:8233:8080]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, --spider, 'http://127.0.0.1:8080/']

  s3:
    image: minio/minio:RELEASE.2025-04-22T22-12-26Z
    restart: unless-stopped
    command: [server, /data]
    environment:
      MINIO_ROOT_USER: ggflow
      MINIO_ROOT_PASSWORD: &s3-secret ${GGFLOW_S3_SECRET:?choose a secret key for the S3 store}
    volumes: [s3:/data]
    ports: [127.0.0.1:9000:9000]
    healthcheck:
      <<: *checks
      test: [CMD, mc, ready, local]

  data-worker:
    build:
      context: .
      dockerfile_inline: |
        FROM node:26-bookworm
        WORKDIR /ggflow
        COPY . .
        RUN npm ci && npm prune --omit=dev
        USER node
        ENTRYPOINT ["node", "dist/cli/ggflow.js"]
    restart: unless-stopped
    init: true
    command: [worker, --queue, ggflow-data, --metrics, 127.0.0.1:9464]
    depends_on:
      namespace: { condition: service_completed_successfully }
      s3: { condition: service_healthy }
    # It connects to each segment under the name that the catalog gives, so it shares this machine's network.
    network_mode: host
    environment:
      TEMPORAL_ADDRESS: 127.0.0.1:7233
      AWS_ENDPOINT_URL: http://127.0.0.1:9000
      AWS_REGION: us-east-1
      AWS_ACCESS_KEY_ID: ggflow
      AWS_SECRET_ACCESS_KEY: *s3-secret
      AWS_EC2_METADATA_DISABLED: 'true'
      PGHOST: ${PGHOST:-127.0.0.1}
      PGPORT: ${PGPORT:-5432}
      PGUSER: ${PGUSER:-gpadmin}
      PGPASSWORD:
    healthcheck:
      <<: *checks
      test: [CMD, curl, -fsS, -o, /dev/null, 'http://127.0.0.1:9464/metrics']

configs:
  databases:
    content: CREATE DATABASE temporal_visibility;
  temporal:
    content: |
      limit.maxIDLength: [{ value: 255 }]

volumes:
  postgres:
  s3:

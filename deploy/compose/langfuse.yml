# Langfuse 3, with the stores that it needs on a network of their own.
x-store: &store
  profiles: [langfuse]
  restart: unless-stopped
  networks: [langfuse]

x-langfuse: &langfuse
  <<: *store
  depends_on:
    langfuse-postgres: { condition: service_healthy }
    langfuse-clickhouse: { condition: service_healthy }
    langfuse-redis: { condition: service_healthy }
    langfuse-minio: { condition: service_healthy }

x-settings: &settings
  NEXTAUTH_URL: http://localhost:3000
  SALT: ${LANGFUSE_SALT:?run deploy/write-env}
  ENCRYPTION_KEY: ${LANGFUSE_ENCRYPTION_KEY:?run deploy/write-env}
  TELEMETRY_ENABLED: 'false'
  DATABASE_URL: postgresql://postgres:${LANGFUSE_STORE_PASSWORD:?run deploy/write-env}@langfuse-postgres/postgres
  CLICKHOUSE_URL: http://langfuse-clickhouse:8123
  CLICKHOUSE_MIGRATION_URL: clickhouse://langfuse-clickhouse:9000
  CLICKHOUSE_USER: langfuse
  CLICKHOUSE_PASSWORD: ${LANGFUSE_STORE_PASSWORD}
  CLICKHOUSE_CLUSTER_ENABLED: 'false'
  REDIS_HOST: langfuse-redis
  REDIS_PORT: 6379
  REDIS_AUTH: ${LANGFUSE_STORE_PASSWORD}
  LANGFUSE_S3_EVENT_UPLOAD_BUCKET: langfuse
  LANGFUSE_S3_EVENT_UPLOAD_REGION: auto
  LANGFUSE_S3_EVENT_UPLOAD_ENDPOINT: http://langfuse-minio:9000
  LANGFUSE_S3_EVENT_UPLOAD_FORCE_PATH_STYLE: 'true'
  LANGFUSE_S3_EVENT_UPLOAD_ACCESS_KEY_ID: langfuse
  LANGFUSE_S3_EVENT_UPLOAD_SECRET_ACCESS_KEY: ${LANGFUSE_STORE_PASSWORD}

services:
  langfuse:
    <<: *langfuse
    image: langfuse/langfuse:3.199.0
    environment:
      <<: *settings
      # Otherwise it listens on only one of its two networks.
      HOSTNAME: 0.0.0.0
      NEXTAUTH_SECRET: ${LANGFUSE_SESSION_SECRET:?run deploy/write-env}
      LANGFUSE_INIT_ORG_ID: forge
      LANGFUSE_INIT_PROJECT_ID: forge
      LANGFUSE_INIT_PROJECT_PUBLIC_KEY: ${LANGFUSE_INIT_PROJECT_PUBLIC_KEY:?run deploy/write-env}
      LANGFUSE_INIT_PROJECT_SECRET_KEY: ${LANGFUSE_INIT_PROJECT_SECRET_KEY:?run deploy/write-env}
      LANGFUSE_INIT_USER_EMAIL: operator@example.com
      LANGFUSE_INIT_USER_PASSWORD: ${LANGFUSE_INIT_USER_PASSWORD:?run deploy/write-env}
    ports: ['127.0.0.1:3000:3000']
    networks: [default, langfuse]

  langfuse-worker:
    <<: *langfuse
    image: langfuse/langfuse-worker:3.199.0
    environment: *settings

  langfuse-postgres:
    <<: *store
    image: postgres:17.6
    environment:
      POSTGRES_PASSWORD: ${LANGFUSE_STORE_PASSWORD}
    volumes: ['langfuse-postgres:/var/lib/postgresql/data']
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]
      interval: 3s
      retries: 20

  langfuse-clickhouse:
    <<: *store
    image: clickhouse/clickhouse-server:25.8
    user: '101:101'
    environment:
      CLICKHOUSE_USER: langfuse
      CLICKHOUSE_PASSWORD: ${LANGFUSE_STORE_PASSWORD}
    volumes: ['langfuse-clickhouse:/var/lib/clickhouse']
    healthcheck:
      test: [CMD, wget, --quiet, --spider, 'http://127.0.0.1:8123/ping']
      interval: 3s
      retries: 20

  langfuse-redis:
    <<: *store
    image: redis:7.4
    command: [--requirepass, '${LANGFUSE_STORE_PASSWORD}', --maxmemory-policy, noeviction]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 3s
      retries: 20

  langfuse-minio:
    <<: *store
    image: minio/minio:RELEASE.2025-09-07T16-13-09Z
    # A folder is a bucket.
    entrypoint: [sh, -c, 'mkdir -p /data/langfuse && exec minio server /data']
    environment:
      MINIO_ROOT_USER: langfuse
      MINIO_ROOT_PASSWORD: ${LANGFUSE_STORE_PASSWORD}
    volumes: ['langfuse-minio:/data']
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 3s
      retries: 20

networks:
  langfuse: { internal: true }

volumes:
  langfuse-clickhouse:
  langfuse-minio:
  langfuse-postgres:

# Postgres and Forge's three services. Run deploy/write-env first; see docs/deploying.md.
# The profiles `librechat`, `inngest` and `langfuse` add those products.
name: forge

include:
  - deploy/compose/librechat.yml
  - deploy/compose/inngest.yml
  - deploy/compose/langfuse.yml

x-service: &service
  restart: unless-stopped
  stop_grace_period: 25s
  cap_drop: [ALL]
  security_opt: ['no-new-privileges:true']
  extra_hosts: ['host.docker.internal:host-gateway']
  # Any setting in .env reaches the services. Each image brings its own health check.
  env_file: .env

x-settings: &settings
  HOST: '::'
  PORT: 8080
  FORGE_API_KEY: ${FORGE_API_KEY:?run deploy/write-env}

x-supervisor-settings: &supervisor-settings
  <<: *settings
  FORGE_DB_URL: postgres://forge:${POSTGRES_PASSWORD:?run deploy/write-env}@forge-postgres/forge
  FORGE_PUBLIC_URL: ${FORGE_PUBLIC_URL:-http://localhost:8080}

services:
  forge-postgres:
    image: postgres:17.6
    restart: unless-stopped
    environment:
      POSTGRES_USER: forge
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/write-env}
    volumes: ['postgres:/var/lib/postgresql/data']
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, forge]
      interval: 3s
      retries: 20

  orchestrator:
    <<: *service
    build: { context: ., dockerfile: deploy/Dockerfile, args: { SERVICE: orchestrator } }
    environment:
      <<: *supervisor-settings
      FORGE_REPO: ${FORGE_REPO:-/repo}
    ports: ['127.0.0.1:8080:8080']
    volumes: ['repo:/repo']
    depends_on:
      forge-postgres: { condition: service_healthy }

  forge-spawn-mcp:
    <<: *service
    build: { context: ., dockerfile: deploy/Dockerfile, args: { SERVICE: forge-spawn-mcp } }
    environment:
      <<: *supervisor-settings
      # The orchestrator has the repo, so it alone writes the todo file.
      FORGE_REPO: ''
      FORGE_TODO_FILE: ''
    ports: ['127.0.0.1:8081:8080']
    depends_on:
      forge-postgres: { condition: service_healthy }

  forge-discovery-mcp:
    <<: *service
    build: { context: ., dockerfile: deploy/Dockerfile, args: { SERVICE: forge-discovery-mcp } }
    environment:
      <<: *settings
      FORGE_REPO: ${FORGE_REPO:-/repo}
    ports: ['127.0.0.1:8082:8080']
    volumes: ['repo:/repo:ro']

volumes:
  postgres:
  repo:

# A LibreChat of its own, for trying Forge out. The settings follow LibreChat's .env.example.
services:
  librechat:
    profiles: [librechat]
    image: registry.librechat.ai/danny-avila/librechat:v0.8.7
    restart: unless-stopped
    environment:
      HOST: 0.0.0.0
      PORT: 3080
      DOMAIN_CLIENT: http://localhost:3080
      DOMAIN_SERVER: http://localhost:3080
      MONGO_URI: mongodb://librechat-mongodb:27017/LibreChat
      ALLOW_EMAIL_LOGIN: 'true'
      ALLOW_REGISTRATION: 'true'
      ALLOW_UNVERIFIED_EMAIL_LOGIN: 'true'
      CREDS_KEY: ${LIBRECHAT_CREDS_KEY:?run deploy/write-env}
      CREDS_IV: ${LIBRECHAT_CREDS_IV:?run deploy/write-env}
      JWT_SECRET: ${LIBRECHAT_JWT_SECRET:?run deploy/write-env}
      JWT_REFRESH_SECRET: ${LIBRECHAT_JWT_REFRESH_SECRET:?run deploy/write-env}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      OPENAI_REVERSE_PROXY: ${OPENAI_BASE_URL:-}
      FORGE_API_KEY: ${FORGE_API_KEY:?run deploy/write-env}
    # The shipped YAML is meant for pasting, so it lacks the line that a whole file needs.
    command:
      - sh
      - -c
      - >-
        { echo 'version: 1.3.0'; cat /forge/librechat.yaml; } > /tmp/librechat.yaml &&
        CONFIG_PATH=/tmp/librechat.yaml exec npm run backend
    ports: ['127.0.0.1:3080:3080']
    volumes:
      - ../librechat.yaml:/forge/librechat.yaml:ro
      - librechat-uploads:/app/uploads
    networks: [default, librechat]
    depends_on:
      librechat-mongodb: { condition: service_healthy }
    healthcheck:
      test: [CMD, wget, --quiet, --spider, 'http://127.0.0.1:3080/health']
      interval: 10s
      start_period: 60s

  # It has no password, so only LibreChat shares its network.
  librechat-mongodb:
    profiles: [librechat]
    image: mongo:8.0.20
    restart: unless-stopped
    volumes: ['librechat-mongodb:/data/db']
    networks: [librechat]
    healthcheck:
      test: [CMD, mongosh, --quiet, --eval, 'db.adminCommand("ping")']
      interval: 10s
      start_period: 30s

networks:
  librechat: { internal: true }

volumes:
  librechat-mongodb:
  librechat-uploads:

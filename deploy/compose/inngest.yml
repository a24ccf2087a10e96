# Inngest's dev server. It checks no signature, so it is for trying things out.
services:
  inngest:
    profiles: [inngest]
    image: inngest/inngest:v1.49.0
    restart: unless-stopped
    command: [inngest, dev, --no-discovery, -u, 'http://orchestrator:8080/api/inngest']
    ports: ['127.0.0.1:8288:8288']

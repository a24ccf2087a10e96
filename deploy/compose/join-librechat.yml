# An override that puts Forge on the network of a LibreChat stack that is already running.
# Each side then reaches the other by its service's name. `docker network ls` shows the network's.
x-joined: &joined
  networks: [default, your-librechat]

services:
  orchestrator: *joined
  forge-spawn-mcp: *joined
  forge-discovery-mcp: *joined

networks:
  your-librechat:
    external: true
    name: ${LIBRECHAT_NETWORK:-librechat_default}

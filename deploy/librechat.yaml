# Add this to your librechat.yaml. If that has `mcpSettings` or `mcpServers`, add to those blocks.
# LibreChat's own .env needs FORGE_API_KEY. See docs/librechat.md.
mcpSettings:
  # LibreChat refuses private addresses that are not listed here.
  allowedAddresses:
    - 'forge-spawn-mcp:8080'
    - 'forge-discovery-mcp:8080'

mcpServers:
  # For agents that people chat with.
  forge:
    type: streamable-http
    url: http://forge-spawn-mcp:8080/mcp
    requiresOAuth: false
    timeout: 900000 # milliseconds; keep it above X-Forge-Wait, which is in seconds
    headers:
      Authorization: 'Bearer ${FORGE_API_KEY}'
      X-Forge-User: '{{LIBRECHAT_USER_ID}}'
      X-Forge-Wait: '840'
  forge-todos:
    type: streamable-http
    url: http://forge-spawn-mcp:8080/mcp/todos
    requiresOAuth: false
    headers:
      Authorization: 'Bearer ${FORGE_API_KEY}'
      X-Forge-User: '{{LIBRECHAT_USER_ID}}'

  # The same tools for agents that Forge runs. The conversation tells Forge which job is calling.
  forge-spawned:
    type: streamable-http
    url: http://forge-spawn-mcp:8080/mcp
    requiresOAuth: false
    timeout: 900000
    chatMenu: false
    headers:
      Authorization: 'Bearer ${FORGE_API_KEY}'
      X-Forge-User: '{{LIBRECHAT_USER_ID}}'
      X-Forge-Conversation: '{{LIBRECHAT_BODY_CONVERSATIONID}}'
      X-Forge-Wait: '840'
  forge-spawned-todos:
    type: streamable-http
    url: http://forge-spawn-mcp:8080/mcp/todos
    requiresOAuth: false
    chatMenu: false
    headers:
      Authorization: 'Bearer ${FORGE_API_KEY}'
      X-Forge-User: '{{LIBRECHAT_USER_ID}}'
      X-Forge-Conversation: '{{LIBRECHAT_BODY_CONVERSATIONID}}'

  # For any agent. Naming the user makes LibreChat connect at first use, so either may start first.
  forge-discovery:
    type: streamable-http
    url: http://forge-discovery-mcp:8080/mcp
    requiresOAuth: false
    headers:
      Authorization: 'Bearer ${FORGE_API_KEY}'
      X-Forge-User: '{{LIBRECHAT_USER_ID}}'

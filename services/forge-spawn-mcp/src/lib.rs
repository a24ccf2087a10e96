//! MCP server that spawns agents and sees their work through.

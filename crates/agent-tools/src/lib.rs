//! A registry of typed tools, called in process or served over MCP.

"""The MCP registry."""

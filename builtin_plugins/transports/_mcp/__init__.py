"""The MCP client that every transport uses."""

"""MCP bundles."""

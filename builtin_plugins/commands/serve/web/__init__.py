"""`serve --http`: the tools at /mcp, and the agent at /v1."""

"""`agenthost test`."""

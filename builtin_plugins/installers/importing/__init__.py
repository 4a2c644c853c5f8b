"""`agenthost import`."""

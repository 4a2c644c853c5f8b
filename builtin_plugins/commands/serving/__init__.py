"""The working parts of `agenthost serve`."""

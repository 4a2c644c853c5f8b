"""The extensions in agent.lock."""

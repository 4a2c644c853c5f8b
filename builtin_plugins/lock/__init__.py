"""agent.lock: `store` pins installed plugins, and `pins` the definitions of tools."""

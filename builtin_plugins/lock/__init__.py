"""What agent.lock pins: installed plugins, package trees, tool definitions and the set of extensions."""

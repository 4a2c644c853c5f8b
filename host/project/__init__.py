"""One project's agent.toml, plugins and state folders."""

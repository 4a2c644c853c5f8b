"""The names of a project's own files, which decide what its agent does and are no part of a plugin."""

PROJECT_FILES = (
    *("agent.toml", "agent.lock", "agent.packages"),
    *("agent.local.toml", "agent.local.lock", "agent.local.packages"),
)

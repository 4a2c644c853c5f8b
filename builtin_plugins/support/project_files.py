"""The names of a project's own files, which decide what its agent does and are no part of a plugin."""

LOCAL_FILES = ("agent.local.toml", "agent.local.lock", "agent.local.packages")
PROJECT_FILES = ("agent.toml", "agent.lock", "agent.packages", *LOCAL_FILES)

"""Where a plugin came from, spelled the same way whichever extension found it."""

from pathlib import Path

from agenthost.hookspecs import Config


def directory_origin(config: Config, path: Path) -> str:
    """The `Candidate.origin` of a folder that is used in place: relative to the project, where it is inside it."""
    path = path.resolve()
    return f"dir:{(path.relative_to(config.project) if path.is_relative_to(config.project) else path).as_posix()}"

"""Resolves paths and links, and finds the paths that a server's command line names."""

import os
from pathlib import Path

from agenthost.builtin_plugins.support.files import repository_folders
from agenthost.builtin_plugins.support.processes import SCRIPT_SUFFIXES
from agenthost.hookspecs import Host, ServerSpec

_MAX_LINKS = 40


def real(path: Path | str) -> Path:
    """Resolve a path's symbolic links. It need not exist."""
    return Path(os.path.realpath(path))


def links_to(path: Path) -> list[Path]:
    """List the symbolic links that are crossed in resolving an absolute path, each at its real location."""
    links: list[Path] = []
    reached, ahead = Path(path.anchor), list(path.parts[1:])
    while ahead and len(links) < _MAX_LINKS:
        step = Path(os.path.normpath(reached / ahead.pop(0)))
        if os.path.islink(step):
            links.append(step)
            ahead[:0] = step.readlink().parts
        else:
            reached = step
    return links


def node_modules_around(file: Path) -> list[Path]:
    """Return the outermost node_modules folder that contains a file, as a list of one or none.

    That is where npm puts the dependencies of the packages in it.
    """
    return [folder for folder in file.parents if folder.name == "node_modules"][-1:]


def repository_root(project: Path) -> Path:
    """Return the top of the git repository that a project is in, or else the project. The home folder is never it."""
    top = repository_folders(project)[0]
    return project if real(Path.home()).is_relative_to(top) else top


def config_path(host: Host, path: Path) -> str:
    """Write a path for agent.toml, relative to the project or to the home folder where possible."""
    if path in host.config.project.parents and not real(Path.home()).is_relative_to(path):
        return Path(os.path.relpath(path, host.config.project)).as_posix()
    for folder, prefix in ((host.config.project, "."), (real(Path.home()), "~")):
        if path.is_relative_to(folder):
            return (prefix / path.relative_to(folder)).as_posix()
    return path.as_posix()


def script_of(spec: ServerSpec) -> Path | None:
    """Return the script that a server's command is given to run, if that file exists."""
    script = next((Path(spec.cwd, arg) for arg in spec.args if arg.endswith(SCRIPT_SUFFIXES)), None)
    return script if script and script.is_file() else None


def paths_in_arguments(spec: ServerSpec) -> list[Path]:
    """List the existing files and folders that a server's arguments name, alone or as --option=PATH."""
    words = (arg.partition("=")[2] if arg.startswith("-") else arg for arg in spec.args)
    named = (os.path.join(spec.cwd, word) for word in words if word not in ("", "/"))
    return sorted({real(path) for path in named if os.path.exists(path)})

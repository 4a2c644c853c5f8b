"""Follows a project whose folder was moved, and adds `relink` for a move that cannot be recognised.

The project keeps its data, secrets and conversations.
"""

import json
import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.hookspecs import Command, Config, Folders, Host, Json, Project, UsageFault, hookimpl
from agenthost.host import CommandLine, host_command, notice, project_folders, short_hash, write_atomically


def _location(config: Config) -> Json:
    """Return the project's path, and three numbers that identify it after a rename.

    An inode alone is not enough, because a new folder may be given the same one.
    """
    folder, file = config.project.stat(), config.path.stat()
    return {"project": str(config.project), "identity": [folder.st_ino, file.st_ino, file.st_mtime_ns]}


def _read_record(path: Path) -> Json:
    """Read a JSON file, or the first line of a JSON Lines file. An unreadable one gives an empty object."""
    with suppress(OSError, ValueError, TypeError), path.open("rb") as file:
        return dict(load_json(file.read() if path.suffix == ".json" else file.readline()))
    return {}


def _orphans(folders: Folders) -> Iterator[tuple[Path, Json]]:
    """Yield the state folder of each project whose folder is gone, with the record of where that project was."""
    for state in folders.project.parent.glob("*/"):
        sources = (state.glob(pattern) for pattern in ("place.json", "trust.json", "conversations/*.jsonl"))
        location = next((_read_record(file) for files in sources for file in files), {})
        project = location.get("project")
        if project and not os.path.exists(project) and project_folders(Path(project)).project == state:
            yield state, location


def _swap_state(old: Path, new: Path) -> None:
    """Give each of two project paths the state of the other. No file moves, so paths within the state stay right."""
    states = {old: project_folders(new).project, new: project_folders(old).project}
    for project, state in states.items():
        write_atomically(state.with_name(f"{short_hash(str(project))}.link"), state.name)


def _record_location(host: Project) -> None:
    """Record where the project is, so that it can be recognised after a move."""
    file = host.folders.project / "place.json"
    with suppress(OSError):
        if file.parent.exists() and _read_record(file) != _location(host.config):
            write_atomically(file, json.dumps(_location(host.config)))


@hookimpl(tryfirst=True)  # before any other extension reads the state folder
def open_project(config: Config, host: Project) -> None:
    """Give the project the state of its former path, if it has just been moved."""
    folders = project_folders(config.project)
    with suppress(OSError):
        if not folders.project.exists():
            identity = _location(config)["identity"]
            for _, location in _orphans(folders):
                if location.get("identity") == identity:
                    _swap_state(Path(location["project"]), config.project)
                    break
    host.resources.callback(_record_location, host)


@hookimpl
def before_start(host: Host) -> None:
    """Warn if a server has no data here, but has some in the state of a project whose folder is gone."""
    local = {server.entry.data.name: server.entry.id for server in host.servers.values() if not server.spec.url}
    without_data = {name: id for name, id in local.items() if not (host.folders.project / "data" / name).exists()}
    if not without_data:
        return
    for state, location in _orphans(host.folders):
        for name, id in without_data.items():
            if any((state / "data" / name).glob("*")):
                host.warn(
                    f"it has no data here, but has some from a project that was at {location['project']}. If this is "
                    f"that project, get it back with `agenthost relink {shlex.quote(location['project'])}`.",
                    id,
                )


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command("relink", "Take over the data of this project's former folder.", f"{__name__}:relink", Command.SET_UP)
    ]


@hookimpl(optionalhook=True)
def disable_in_replay() -> str:
    return "relink"


@click.command("relink")
@click.argument("former", metavar="OLD_FOLDER", type=click.Path(path_type=Path))
@host_command
async def relink(cli: CommandLine, former: Path) -> None:
    """Use the data, secrets, installed plugins and conversations that this project had at OLD_FOLDER."""
    async with cli.host() as host:
        known = sorted(location["project"] for _, location in _orphans(host.folders))
        if str(former.resolve()) not in known:
            listed = "".join(f"\n  {path}" for path in known) or " none"
            raise UsageFault(
                f"No project has moved away from {former}. These folders are gone, and have state:{listed}"
            )
        _swap_state(former.resolve(), host.config.project)
    notice(
        f"{host.config.project} now has the state of {former}. What it had until now stays in {host.folders.project}"
    )

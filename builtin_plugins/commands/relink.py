"""Says where the data of a moved project is, and adds `relink`, which brings it back into use."""

import shlex
from pathlib import Path

import click

from agenthost.hookspecs import Command, Event, Host, Phase, UsageFault, hookimpl
from agenthost.host import CommandLine, host_command, notice, orphans, swap_state


def _has_files(folder: Path) -> bool:
    return any(folder.glob("*"))


@hookimpl
def observe(event: Event, host: Host) -> None:
    if event != Phase("starting"):
        return
    empty = {server.entry.data.name: server.entry.id for server in host.servers.values() if not server.spec.url}
    empty = {name: id for name, id in empty.items() if not (host.folders.project / "data" / name).exists()}
    for state, place in orphans(host.folders) if empty else ():
        for name, id in empty.items():
            if _has_files(state / "data" / name):
                host.warn(
                    f"it has no data here, but has some from a project that was at {place['project']}. If this is "
                    f"that project, get it back with `agenthost relink {shlex.quote(place['project'])}`.",
                    id,
                )


@hookimpl
def add_commands() -> list[Command]:
    return [Command("relink", "Take over the data of this project's former folder.", f"{__name__}:relink")]


@click.command("relink")
@click.argument("former", metavar="OLD_FOLDER", type=click.Path(path_type=Path))
@host_command
async def relink(cli: CommandLine, former: Path) -> None:
    """Use the data, secrets, installed plugins and conversations that this project had at OLD_FOLDER."""
    async with cli.host() as host:
        known = sorted(place["project"] for _, place in orphans(host.folders))
        if str(former.resolve()) not in known:
            listed = "".join(f"\n  {path}" for path in known) or " none"
            raise UsageFault(
                f"No project has moved away from {former}. These folders are gone, and have state:{listed}"
            )
        swap_state(former.resolve(), host.config.project)
    notice(
        f"{host.config.project} now has the state of {former}. What it had until now stays in {host.folders.project}"
    )

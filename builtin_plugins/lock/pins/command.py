"""`agenthost lock`."""

import os
from collections.abc import Iterator
from pathlib import Path

import click

from agenthost.builtin_plugins.lock._lockfile import lock_path, read_lock, write_lock
from agenthost.builtin_plugins.lock.pins import tool_pins
from agenthost.builtin_plugins.lock.pins.settings import PIN
from agenthost.builtin_plugins.support.plurals import counted
from agenthost.hookspecs import Fault, Host, Json, Server
from agenthost.host import CommandLine, echo, host_command, visible_json


def _report(host: Host, pins: tool_pins.Pins, server: Server) -> Iterator[str]:
    pinned, changes = tool_pins.pins_for(host, pins, server), tool_pins.changes(host, pins, server)
    state = "newly pinned" if pinned is None else f"{len(changes)} changed" if changes else "unchanged"
    yield f"{server.key}: {counted(len(server.tools), 'tool')}, {state}"
    yield from (f"{change}{change.difference}" for change in changes)


def _warn_of_local_paths(host: Host, server: Server, definitions: Json) -> None:
    text = visible_json(definitions, indent=None)
    for folder in (host.config.project, host.folders.state, Path.home()):
        if folder != folder.parent and visible_json(f"{folder}{os.sep}")[1:-1] in text:
            message = f"its tool definitions name {folder}, so they will differ on another machine. Set `pin = false`."
            return host.warn(message, server.entry.id)
    return None


@click.command("lock")
@host_command
async def lock(cli: CommandLine) -> None:
    """Start every server, and record its tool definitions in agent.lock. Review the file's diff, then commit it."""
    async with cli.host(refresh=True) as host:
        await host.start()
        free = {entry.id for entry in host.plugins.values() if not PIN.get(entry.settings)}
        ready = [server for server in host.servers.values() if server.state == "ready" and server.entry.id not in free]
        today = {server.key: tool_pins.definitions(server) for server in ready}
        with host.editing():
            data = read_lock(host.config) or {"tools": {}}
            pins = data["tools"]
            dropped = {*tool_pins.stale(host, pins), *(key for key in pins if tool_pins.plugin_of(key) in free)}
            kept = {key: pinned for key, pinned in pins.items() if key not in dropped}
            write_lock(host.config, data | {"tools": kept | today})
        for server in ready:
            echo("\n".join(_report(host, pins, server)))
            _warn_of_local_paths(host, server, today[server.key])
        for key in sorted(dropped):
            echo(f"{key}: no longer pinned")
        echo(f"Wrote {lock_path(host.config)}.")
        started = [server.entry.id for server in ready]
        entries = [entry for entry in host.plugins.values() if entry.enabled and entry.id not in free]
        missed = ", ".join(f"`{entry.id}`" for entry in entries if started.count(entry.id) < len(entry.plugin.servers))
        if missed:
            raise Fault(f"A server of {missed} did not start, so its pins are as they were. Fix it, and lock again.")

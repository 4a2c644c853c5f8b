"""The `lock` command."""

from collections.abc import Collection

import click

from agenthost.builtin_plugins.lock._commands import allow_scripts_option, lock_hooks
from agenthost.builtin_plugins.lock._file import PIN, extensions_table, is_set_locally, owner_of, read_lock, write_lock
from agenthost.builtin_plugins.lock._packages import coverage, installs, is_locking_packages
from agenthost.builtin_plugins.lock._packages.locking import Plan
from agenthost.builtin_plugins.lock._tools import (
    ServerPins,
    describe_approval,
    describe_changes,
    describe_pinning,
    warn_of_local_paths,
)
from agenthost.hookspecs import Fault, Host, ServerSpec, hookimpl
from agenthost.host import CommandLine, echo, escape_invisible, host_command, notice


class _BlockServers:
    """An extension that stops servers from starting, since their launchers would run install scripts unasked."""

    def __init__(self) -> None:
        self.keys: Collection[str] = ()

    @hookimpl(tryfirst=True)
    def launch(self, spec: ServerSpec, host: Host) -> None:
        if spec.plugin in host.plugins and host.plugins[spec.plugin].server_key(spec) in self.keys:
            raise Fault("its packages could not be locked. Fix that, or set `pin_packages = false` in its table.")


async def _lock_packages(host: Host, allow_scripts: bool) -> list[str]:
    """Lock every package, and return the keys that failed. It runs first, so the pinned tools are theirs."""
    await host.require_trust()
    plan = Plan(host, allow_scripts=allow_scripts)
    if is_locking_packages(host):
        await plan.lock_everything()
    for line in plan.describe():
        echo(escape_invisible(line))
    plan.save()
    for key, cause in plan.failures.items():
        notice(f"error: {key}: {cause}")
    return list(plan.failures)


@click.command("lock")
@allow_scripts_option
@host_command
async def lock(cli: CommandLine, allow_scripts: bool) -> None:
    """Pin the packages of npx and uvx servers, every server's tool definitions, and the set of extensions.

    Packages that are pinned already stay: `update` moves them. Review the diff, then commit it.
    """
    held_back = _BlockServers()
    async with cli.host(refresh=True, extensions=[held_back]) as host:
        held_back.keys = await _lock_packages(host, allow_scripts)
        lock_hooks(host)
        await host.start()
        free = {entry.id for entry in host.plugins.values() if not PIN.get(entry.settings)}
        ready = [server for server in host.servers.values() if server.state == "ready" and server.entry.id not in free]
        with host.editing():
            data = read_lock(host.config) or {}
            before = ServerPins.of(data)
            freed = {name for name in free if not is_set_locally(host.config, name, PIN.key)}
            dropped = {*before.removed_servers(host), *(key for key in before.tools if owner_of(key) in freed)}
            write_lock(
                host.config, data | before.updated(host, ready, dropped) | {"extensions": extensions_table(host)}
            )
        changes = [change for server in ready for change in before.changes(server)]
        if changes:
            echo("\n".join([*describe_approval(changes), *describe_changes(changes)]))
        for server in ready:
            echo("\n".join(describe_pinning(host, before, server)))
            warn_of_local_paths(host, server)
        for key in sorted(dropped):
            echo(f"{key}: no longer pinned")
        for item in coverage.unpinnable_code(host):
            notice(f"note: {host.secrets.mask(item)}")
        echo(f"Wrote {host.config.lock_path}.")
        started = [server.entry.id for server in ready]
        entries = [entry for entry in host.plugins.values() if entry.enabled and entry.id not in free]
        missed = ", ".join(f"`{entry.id}`" for entry in entries if started.count(entry.id) < len(entry.plugin.servers))
        if missed:
            raise Fault(f"A server of {missed} did not start, so its pins are as they were. Fix it, and lock again.")
        if held_back.keys:
            raise Fault(f"The packages of {', '.join(held_back.keys)} are not locked. Fix that, and lock again.")
    installs.reclaim(host)

"""Starts a server from its installed package tree."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

import anyio

from agenthost.builtin_plugins.lock import _store as store
from agenthost.builtin_plugins.lock._packages import coverage, records
from agenthost.builtin_plugins.lock._packages.lockable import LockableServer, registry_for
from agenthost.builtin_plugins.lock._packages.records import TreePin
from agenthost.builtin_plugins.support.processes import relaunch
from agenthost.builtin_plugins.support.trees import abridged_list
from agenthost.hookspecs import Connection, Diagnostic, Fault, Host, Link, ServerSpec


def check_pins(host: Host) -> None:
    """Read the package pins before the servers start. Warn of outdated ones, or fail under --locked."""
    host.shared(coverage.PinSnapshot).read()
    if host.hook.is_checking():  # `check` reports these itself
        return
    found = list(coverage.outdated_pins(host))
    if host.options.locked:
        found += [*coverage.unreadable_trees(host), *coverage.missing_pins(host, locked=True)]
        store.fail_if_any(host, [item for item in found if item.level == "error"])
    for item in found:
        host.warn(item.message, item.plugin)


def launch_locked(spec: ServerSpec, link: Link, host: Host) -> AbstractAsyncContextManager[Connection] | None:
    """Start a server from its locked packages. Return None if it has none, so that its launcher is used."""
    entry = host.plugins.get(spec.plugin)
    found = host.shared(coverage.PinSnapshot).tree_for(entry, spec) if entry else None
    return _connect(*found, link, host) if found else None


@asynccontextmanager
async def _connect(server: LockableServer, pin: TreePin, link: Link, host: Host) -> AsyncIterator[Connection]:
    """Install the tree if it is missing, and run its program in place of the launcher."""
    from agenthost.builtin_plugins.lock._packages import installs, managers, uv

    folder = installs.find(host, server, pin)
    if folder is None:
        with link.pause_timeouts():  # the download does not count towards the start timeout
            folder = await _install_now(host, server, pin)
    elif host.options.locked or host.hook.is_checking():
        names = await anyio.to_thread.run_sync(installs.altered, folder)
        if names:
            raise Fault(f"its installed packages were altered ({abridged_list(names)}). Run `agenthost sync`.")
    await installs.make_current(folder)
    direct, connection = managers.direct_spec(server, folder), None
    try:
        async with relaunch(direct, link, host) as connection:
            yield connection
    finally:
        if connection is None and pin.installer == "uv":
            for line in uv.start_advice(server.request, folder):
                link.log(line)


async def _install_now(host: Host, server: LockableServer, pin: TreePin) -> Path:
    """Install a missing tree during a run, as the launcher would. Fail if it has install scripts to run."""
    from agenthost.builtin_plugins.lock._packages import installs, managers

    async def fill(folder: Path) -> None:
        if pin.scripts:
            raise Fault("its locked packages are not installed, and have install scripts. Run `agenthost sync`.")
        tree = records.load(host.config, server.key, pin)
        message = "installing its locked packages now. `agenthost sync` does that ahead of a run."
        host.emit(Diagnostic("info" if host.hook.is_checking() else "warning", message, plugin=server.entry.id))
        await managers.install_into(folder, tree, server.request, registry_for(host, server))

    return await installs.install(host, server, pin, fill)

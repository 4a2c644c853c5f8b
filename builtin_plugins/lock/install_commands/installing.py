"""The `sync` and `deps` commands."""

from collections.abc import Awaitable, Callable, Iterable

import click

from agenthost.builtin_plugins.lock import _store as store
from agenthost.builtin_plugins.lock._commands import open_installing_host, show_and_pin_hooks
from agenthost.builtin_plugins.lock._file import lock_covers_packages
from agenthost.builtin_plugins.lock._packages import is_locking_packages, managers, package_json, records
from agenthost.builtin_plugins.lock._packages.lockable import lockable_servers
from agenthost.builtin_plugins.lock._packages.locking import Plan
from agenthost.builtin_plugins.lock._packages.package_json import has_dependencies, install_dependencies
from agenthost.builtin_plugins.lock._store import Copy, Pin, Pins, declared_sources, lock_form, pinned_copies
from agenthost.builtin_plugins.lock.install_commands.drafts import Draft, stage
from agenthost.builtin_plugins.lock.install_commands.switching import (
    is_in_discovery_root,
    remove_leftover_pins,
    set_pin,
)
from agenthost.builtin_plugins.support.config_edits import set_key
from agenthost.builtin_plugins.support.downloads import Unreachable
from agenthost.builtin_plugins.support.plugins import find_plugin
from agenthost.builtin_plugins.support.sources import path_for_config, prefix_errors
from agenthost.hookspecs import Fault, Host, PluginEntry, StopRun, UsageFault
from agenthost.host import CommandLine, host_command, notice


async def for_each(names: Iterable[str], work: Callable[[str], Awaitable[None]]) -> int:
    """Run `work` for each name, report failures and carry on, and return the exit code."""
    failed = False
    for name in names:
        try:
            with prefix_errors(name):
                await work(name)
        except (StopRun, UsageFault):
            raise
        except Fault as fault:
            notice(f"error: {fault}")
            failed = True
    return int(failed)


async def install_unreviewed(host: Host, draft: Draft, old: Pin | None) -> None:
    """Install a draft that the user has not reviewed.

    The pin is written before the copy is published. Otherwise that edit would extend trust to unreviewed content.
    """
    await draft.finish(host, bool(old.dependencies) if old else draft.copy is not None)
    if draft.pin != old and (draft.copy or old):
        set_pin(host, draft.entry.id, draft.source, draft.pin)
    if draft.copy and not old:
        show_and_pin_hooks(host, draft.entry)
    replaced = pinned_copies(host).get(draft.entry.id)
    draft.publish()
    if replaced:
        store.report_left_behind(replaced, draft.folder)


@click.command("sync")
@click.option("--locked", is_flag=True, help="Fail, rather than pin a plugin that agent.lock does not have yet.")
@host_command
async def sync(cli: CommandLine, locked: bool) -> int:
    """Install exactly what agent.lock pins. It fails where the content behind a source has changed."""
    async with open_installing_host(cli) as host:
        await host.require_trust()
        if locked:
            store.fail_if_any(host, store.pin_problems(host))
        sources, pins, copies = declared_sources(host.config), Pins(host.config), pinned_copies(host)

        async def install(name: str) -> None:
            if name not in sources and name in host.plugins:
                return await _sync_packages(host, host.plugins[name], locked)
            if name not in sources:
                raise Fault("it has a table with no `source`, and was not found. Give it one, or remove the table.")
            pin = pins.get(name, sources[name])
            if pin is None and name in pins.tables:
                raise Fault(store.OTHER_SOURCE.format(name))
            entry = await _sync_plugin(host, name, sources[name], pin, copies.get(name)) or host.plugins.get(name)
            if entry:
                await _sync_packages(host, entry, locked)

        found = {*host.plugins, *(item.plugin for item in host.diagnostics if item.level == "error")}
        tables = host.config.plugins.items()
        names = [name for name, table in tables if table.source or (table.enabled and name not in found)]
        others = (entry for entry in host.plugins.values() if entry.enabled and entry.id not in names)
        names += [entry.id for entry in others if any(lockable_servers(host, entry))]
        if not names:
            notice("No plugin has a `source`, so there is nothing to install.")
        code = await for_each(names, install)
        if any(name not in sources or "next" in table for name, table in pins.tables.items()):
            remove_leftover_pins(host)
        return code


async def _sync_packages(host: Host, entry: PluginEntry, locked: bool) -> None:
    """Install a plugin's locked package trees. Resolving new ones is left to `add`, `lock` and `update`."""
    if not (entry.enabled and is_locking_packages(host)):
        return
    pins = records.read_pins(host.config)
    for server in lockable_servers(host, entry):
        pin = pins.get(server.key)
        if pin and server.matches(pin):
            await managers.install(host, server, records.load(host.config, server.key, pin))
            notice(f"The packages of {server.key} are as pinned.")
        elif pin:
            raise Fault(f"its command line has changed since `{pin.request[0]}` was pinned. Run `agenthost lock`.")
        elif locked and lock_covers_packages(host.config):
            raise Fault("its packages are not locked, and --locked is set. Run `agenthost lock`.")
        else:
            notice(f"The packages of {server.key} are not locked. `agenthost lock` would pin them.")


async def _sync_plugin(host: Host, name: str, source: str, pin: Pin | None, copy: Copy | None) -> PluginEntry | None:
    """Install one plugin as pinned, and return its entry, or None if it was installed already.

    An intact copy is compared with its source too, so a change there is noticed before a teammate's sync fails.
    """
    key = package_json.lock_key(name)
    tree_pin = records.read_pins(host.config).get(key) if pin and pin.dependencies else None
    tree = records.load(host.config, key, tree_pin) if tree_pin else None
    if pin and copy and not store.altered(copy) and (not tree or package_json.is_installed(tree.pin, copy)):
        try:
            if "commit" not in pin.resolved:
                await stage(host, source, name, pin)
        except Unreachable as fault:
            host.warn(f"the installed copy was not compared with its source: {fault}", name)
        notice(f"{name} is as pinned.")
        return None
    draft = await stage(host, source, name, pin)
    if pin and draft.copy:
        draft.pin, draft.tree = pin, tree
        if tree and not package_json.matches_manifest(tree.pin, draft.copy):
            raise Fault(f"its dependencies were locked for another package.json. Run `agenthost update {name}`.")
    plan = Plan(host, may_ask=False)
    if pin is None and draft.copy:
        await draft.plan_dependencies(plan, True, newest=False)
    await install_unreviewed(host, draft, pin)
    plan.save()
    plan.warn_of_failures()
    installed = f"Installed {name} {draft.pin.version}".rstrip() + ("." if pin else ", and pinned it.")
    notice(installed if draft.copy else f"{name} is used in place.")
    return draft.entry


@click.command("deps")
@click.argument("name", metavar="ID")
@host_command
async def deps(cli: CommandLine, name: str) -> None:
    """Run `npm install --include=optional` in a plugin that has a package.json. `sync` then repeats it."""
    async with cli.host() as host:
        entry, source = find_plugin(host, name), declared_sources(host.config).get(name)
        if entry.bare or not (entry.candidate.path / "package.json").is_file():
            notice(f"{name} has no package.json, so there is nothing to install.")
            return
        if not has_dependencies(entry.candidate.path):
            notice(f"The package.json of {name} has no dependencies, so there is nothing to install.")
            return
        with prefix_errors(name):
            copy = pinned_copies(host).get(name)
            if copy:
                plan, files = Plan(host), store.read_inventory(copy.folder, "pinned")
                is_loose = not package_json.has_own_lockfile(files)
                tree = await plan.resolve_dependencies(copy, newest=False) if is_loose else None
                (await package_json.install(host, copy, files, tree)).publish()
                plan.save()
                plan.warn_of_failures()
            else:
                await install_dependencies(host, name, entry.candidate.path, installed=False)
        is_in_project = entry.candidate.path.is_relative_to(host.config.project)
        if not source and is_in_project and is_in_discovery_root(host, entry):
            with host.editing() as document:  # `sync` handles only plugins that have a source
                source = path_for_config(host.config, str(entry.candidate.path))
                set_key(document, ("plugins", name, "source"), source)
        if source:
            pin = Pins(host.config).get(name, source) or Pin(lock_form(source))
            set_pin(host, name, source, pin._replace(dependencies=True))
        notice(f"Installed the dependencies of {name}.")

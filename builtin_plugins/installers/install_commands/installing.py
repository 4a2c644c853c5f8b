"""`add`, `update`, `sync` and `deps`."""

from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import click

from agenthost.builtin_plugins.installers._common.locations import (
    holds_plugin,
    is_name,
    is_under_a_root,
    lock_form,
    spelled_for,
)
from agenthost.builtin_plugins.installers._common.programs import install_dependencies
from agenthost.builtin_plugins.installers._common.sources import Unreachable, blaming
from agenthost.builtin_plugins.installers.install_commands.accepting import accept
from agenthost.builtin_plugins.installers.install_commands.drafts import Draft, add_dependencies, stage
from agenthost.builtin_plugins.installers.install_commands.server_sources import package_table, remote_table
from agenthost.builtin_plugins.installers.install_commands.servers import add_servers
from agenthost.builtin_plugins.installers.install_commands.switching import installing, set_pin, tidy
from agenthost.builtin_plugins.lock.store import drift, inventory
from agenthost.builtin_plugins.lock.store.copies import Copy, pinned_copies
from agenthost.builtin_plugins.lock.store.plugin_pins import Pin, Pins, declared_sources
from agenthost.builtin_plugins.support.addresses import shown, without_login
from agenthost.builtin_plugins.support.config_edits import put
from agenthost.builtin_plugins.support.lookup import find_plugin
from agenthost.hookspecs import Fault, Host, StopRun, UsageFault
from agenthost.host import CommandLine, host_command, nearest, notice

_yes = click.option("-y", "--yes", is_flag=True, help="Accept what is shown, without asking.")
_no_deps = click.option("--no-deps", is_flag=True, help="Do not run npm for a plugin that has a package.json.")


@click.command("add")
@click.argument("source")
@click.argument("arguments", nargs=-1, metavar="[-- ARGUMENTS]")
@click.option("--as", "name", metavar="ID", help="The id for a server.")
@_yes
@_no_deps
@host_command
async def add(
    cli: CommandLine, source: str, arguments: tuple[str, ...], name: str | None, yes: bool, no_deps: bool
) -> None:
    """Install a plugin or a server and turn it on, after showing what it would run.

    A plugin's SOURCE is a directory, a .zip path or URL, git+URL[@ref][#subdir], or NAME[@MARKETPLACE].
    A server's is npm:PACKAGE or pypi:PACKAGE, with its ARGUMENTS after --, or the URL of a remote one.
    """
    if not source.strip():
        raise UsageFault("SOURCE is empty. See `agenthost add --help`.")
    async with installing(cli) as host:
        await host.require_trust()
        server = package_table(source, arguments)
        if arguments and not server:
            raise UsageFault("Only npm:PACKAGE and pypi:PACKAGE take arguments. Add one source at a time.")
        with blaming(source):
            server = server or await remote_table(source, is_server=name is not None)
            if server:
                await add_servers(host, {server[0] if name is None else name: server[1]}, yes=yes, must_resolve=True)
                return
            if name is not None:
                raise UsageFault("--as names a server. A plugin has the id that its manifest gives it.")
            draft = await _stage_typed(host, source)
            await accept(host, draft, yes=yes, dependencies=False if no_deps else None, enable=True)
        if source != without_login(source):
            notice("The URL's login was not saved. `sync` and `update` need it in ~/.netrc or a credential helper.")
        if without_login(source) != shown(source):
            notice(f"The URL's query is saved in {host.config.path.name}. If it holds a token, do not share that file.")


async def _stage_typed(host: Host, source: str) -> Draft:
    try:
        return await stage(host, _spelled(host, source))
    except Fault as fault:
        is_scoped = source.startswith("@") and not Path(source).exists()
        if is_scoped or str(fault).startswith("no marketplace lists it"):
            forms = f"npm:{source}" if is_scoped else f"npm:{source} or pypi:{source}"
            raise Fault(f"{fault} If it is a package, add it as {forms}.") from None
        raise


def _spelled(host: Host, typed: str) -> str:
    """A bare word is a marketplace's plugin, unless a folder of that name holds one."""
    is_folder = "@" not in typed and holds_plugin(host, Path(typed).resolve())
    if is_name(typed) and not is_folder and not typed.lower().endswith(".zip") and not typed.startswith("git+"):
        return typed
    return spelled_for(host.config, typed)


async def _for_each(names: Iterable[str], work: Callable[[str], Awaitable[None]]) -> int:
    """One plugin's failure does not stop the others. Returns the exit code."""
    failed = False
    for name in names:
        try:
            with blaming(name):
                await work(name)
        except (StopRun, UsageFault):
            raise
        except Fault as fault:
            notice(f"error: {fault}")
            failed = True
    return int(failed)


async def _install_unreviewed(host: Host, draft: Draft, old: Pin | None) -> None:
    """Writes the pin before it publishes the copy. Otherwise that edit would extend trust to unreviewed content."""
    await draft.finish(host, bool(old.dependencies) if old else draft.copy is not None)
    if draft.pin != old and (draft.copy or old):
        set_pin(host, draft.entry.id, draft.source, draft.pin)
    replaced = pinned_copies(host).get(draft.entry.id)
    draft.publish()
    if replaced:
        inventory.report_left_behind(replaced, draft.folder)


@click.command("update")
@click.argument("name", metavar="[ID]", required=False)
@_yes
@_no_deps
@host_command
async def update(cli: CommandLine, name: str | None, yes: bool, no_deps: bool) -> int:
    """Move one plugin, or all, to what its source has now, after showing what changes."""
    async with installing(cli) as host:
        sources, pins = declared_sources(host.config), Pins(host.config)
        if name and name not in sources:
            raise UsageFault(f"No plugin `{name}` has a `source` in {host.config.path}.{nearest(name, sources)}")
        await host.require_trust()

        async def move(name: str) -> None:
            draft, old = await stage(host, sources[name], name), pins.get(name, sources[name])
            if draft.copy is None:
                if name in pins.tables and (not old or old.digest):
                    set_pin(host, name, draft.source, draft.pin)
                notice(f"{name} is used in place.")
            elif old and (old.digest, old.origin) == (draft.pin.digest, draft.pin.origin):
                await _install_unreviewed(host, draft, old)
                notice(f"{name} is up to date.")
            else:
                chosen = False if no_deps else old.dependencies if old else None
                await accept(host, draft, yes=yes, dependencies=chosen, enable=False)

        if not sources:
            notice("No plugin has a `source`, so there is nothing to update.")
        return await _for_each([name] if name else sources, move)


@click.command("sync")
@click.option("--locked", is_flag=True, help="Fail, rather than pin a plugin that agent.lock does not have yet.")
@host_command
async def sync(cli: CommandLine, locked: bool) -> int:
    """Install exactly what agent.lock pins. It fails where the content behind a source has changed."""
    async with installing(cli) as host:
        await host.require_trust()
        if locked:
            drift.refuse(host, drift.pin_problems(host))
        sources, pins, copies = declared_sources(host.config), Pins(host.config), pinned_copies(host)

        async def install(name: str) -> None:
            if name not in sources:
                raise Fault("it has a table with no `source`, and was not found. Give it one, or remove the table.")
            pin = pins.get(name, sources[name])
            if pin is None and name in pins.tables:
                raise Fault(drift.OTHER_SOURCE.format(name))
            await _sync_one(host, name, sources[name], pin, copies.get(name))

        found = {*host.plugins, *(item.plugin for item in host.diagnostics if item.level == "error")}
        tables = host.config.plugins.items()
        names = [name for name, table in tables if table.source or (table.enabled and name not in found)]
        if not names:
            notice("No plugin has a `source`, so there is nothing to install.")
        code = await _for_each(names, install)
        if any(name not in sources or "next" in table for name, table in pins.tables.items()):
            tidy(host)
        return code


async def _sync_one(host: Host, name: str, source: str, pin: Pin | None, copy: Copy | None) -> None:
    """An intact copy is compared with its source too, so a change there is noticed before a teammate's sync fails."""
    if pin and copy and not inventory.altered(copy):
        try:
            if "commit" not in pin.resolved:
                await stage(host, source, name, pin)
        except Unreachable as fault:
            host.warn(f"the installed copy was not compared with its source: {fault}", name)
        notice(f"{name} is as pinned.")
        return
    draft = await stage(host, source, name, pin)
    if pin and draft.copy:
        draft.pin = pin
    await _install_unreviewed(host, draft, pin)
    installed = f"Installed {name} {draft.pin.version}".rstrip() + ("." if pin else ", and pinned it.")
    notice(installed if draft.copy else f"{name} is used in place.")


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
        with blaming(name):
            copy = pinned_copies(host).get(name)
            if copy:
                (await add_dependencies(host, copy, inventory.recorded(copy.folder, "pinned"))).publish()
            else:
                await install_dependencies(host, name, entry.candidate.path, installed=False)
        if not source and is_under_a_root(host, entry) and entry.candidate.path.is_relative_to(host.config.project):
            with host.editing() as document:  # `sync` goes by sources
                source = spelled_for(host.config, str(entry.candidate.path))
                put(document, ("plugins", name, "source"), source)
        if source:
            pin = Pins(host.config).get(name, source) or Pin(lock_form(source))
            set_pin(host, name, source, pin._replace(dependencies=True))
        notice(f"Installed the dependencies of {name}.")

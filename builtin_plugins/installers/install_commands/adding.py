"""`add`."""

from pathlib import Path

import click

from agenthost.builtin_plugins.installers._common.locations import (
    holds_plugin,
    is_name,
    spelled_for,
)
from agenthost.builtin_plugins.installers._common.sources import blaming
from agenthost.builtin_plugins.installers.install_commands.accepting import accept, proposed_sandbox
from agenthost.builtin_plugins.installers.install_commands.drafts import Draft, stage
from agenthost.builtin_plugins.installers.install_commands.options import no_deps_option, yes_option
from agenthost.builtin_plugins.installers.install_commands.server_sources import package_table, remote_table
from agenthost.builtin_plugins.installers.install_commands.servers import add_servers, draft_entry
from agenthost.builtin_plugins.installers.install_commands.switching import installing
from agenthost.builtin_plugins.lock.pins.command import allow_scripts_option
from agenthost.builtin_plugins.support.addresses import shown, without_login
from agenthost.hookspecs import Fault, Host, UsageFault
from agenthost.host import CommandLine, host_command, notice


@click.command("add")
@click.argument("source")
@click.argument("arguments", nargs=-1, metavar="[-- ARGUMENTS]")
@click.option("--as", "name", metavar="ID", help="The id for a server.")
@yes_option
@no_deps_option
@allow_scripts_option
@click.option("--sandbox", is_flag=True, help="Confine its servers, with the grants that they seem to need.")
@host_command
async def add(
    cli: CommandLine,
    source: str,
    arguments: tuple[str, ...],
    name: str | None,
    yes: bool,
    no_deps: bool,
    allow_scripts: bool,
    sandbox: bool,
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
                name = server[0] if name is None else name
                table = server[1]
                if sandbox:
                    table["sandbox"] = proposed_sandbox(host, draft_entry(host, name, table))
                await add_servers(host, {name: table}, yes=yes, allow_scripts=allow_scripts, must_resolve=True)
                return
            if name is not None:
                raise UsageFault("--as names a server. A plugin has the id that its manifest gives it.")
            draft = await _stage_typed(host, source)
            dependencies = False if no_deps else None
            await accept(
                host,
                draft,
                yes=yes,
                dependencies=dependencies,
                enable=True,
                allow_scripts=allow_scripts,
                sandbox=sandbox,
            )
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

"""The `add` command, and the `[servers]` tables that it makes for npm:PACKAGE, pypi:PACKAGE and a server's URL."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio
import click

from agenthost.builtin_plugins.lock._commands import (
    allow_scripts_option,
    no_deps_option,
    note_if_no_project,
    open_installing_host,
    show_lines,
    yes_option,
)
from agenthost.builtin_plugins.lock._sandboxes import sandbox_option
from agenthost.builtin_plugins.lock._servers import SecretMover, add_servers
from agenthost.builtin_plugins.lock.install_commands.accepting import add_plugin
from agenthost.builtin_plugins.lock.install_commands.drafts import stage
from agenthost.builtin_plugins.support.http import client_options
from agenthost.builtin_plugins.support.plugins import plugin_folder
from agenthost.builtin_plugins.support.sources import (
    ARCHIVE_SUFFIXES,
    ResolvedSource,
    holds_plugin,
    is_marketplace_name,
    path_for_config,
    prefix_errors,
    server_id,
)
from agenthost.builtin_plugins.support.urls import is_http_url, is_loopback, redact_urls, without_login
from agenthost.hookspecs import Host, Json, UsageFault
from agenthost.host import CommandLine, host_command, notice

PROBE_SECONDS = 10
_PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@click.command("add")
@click.argument("source")
@click.argument("arguments", nargs=-1, metavar="[-- ARGUMENTS]")
@click.option("--as", "name", metavar="ID", help="The id for a server.")
@yes_option
@no_deps_option
@allow_scripts_option
@click.option(
    "--env", "variables", multiple=True, metavar="NAME[=VALUE]", help="Pass a variable on, or set one. May be repeated."
)
@sandbox_option
@host_command
async def add(
    cli: CommandLine,
    source: str,
    arguments: tuple[str, ...],
    name: str | None,
    yes: bool,
    no_deps: bool,
    allow_scripts: bool,
    variables: tuple[str, ...],
    sandbox: bool | None,
) -> None:
    """Install a plugin or a server and turn it on, after showing what it would run.

    A plugin's SOURCE is a directory, a .zip path or URL, git+URL[@ref][#subdir], or NAME[@MARKETPLACE].
    A server's is npm:PACKAGE or pypi:PACKAGE, with its ARGUMENTS after --, or the URL of a remote one.
    NAME@registry is a server from the MCP registry.
    """
    if not source.strip():
        raise UsageFault("SOURCE is empty. See `agenthost add --help`.")
    env = dict(map(_env_entry, variables))
    async with open_installing_host(cli) as host:
        await host.require_trust()
        note_if_no_project(host)
        secrets = SecretMover(host.secrets)
        work = host.hook.resolve_source(source=source, server_id=name, arguments=arguments, host=host)
        with prefix_errors(source):
            found = await work() if work else package_server(source, arguments)
            if arguments and not (found and found.table):
                raise UsageFault("Only npm:, pypi: and @registry packages take arguments. Add one source at a time.")
            found = found or await remote_server(source, is_server=name is not None) or ResolvedSource()
            show_lines([f"note: {note}" for note in found.notes])
            if found.table:
                name, table = found.id if name is None else name, found.table
                if env and "command" not in table:
                    raise UsageFault("--env is for a server that runs here. Give a remote one `headers` in agent.toml.")
                # What a registry lists is public, so only what was typed may hold a secret.
                table = secrets.table(name, table) if arguments or not work else table
                if env:
                    table = table | {"env": table.get("env", {}) | secrets.table(name, {"env": env})["env"]}
                await add_servers(
                    host,
                    {name: table},
                    yes=yes,
                    sandbox=sandbox,
                    moved=secrets.moved,
                    allow_scripts=allow_scripts,
                    must_resolve=True,
                )
                return show_lines([f"note: {moved.advice()}" for moved in secrets.moved])
            if name is not None:
                raise UsageFault("--as names a server. A plugin has the id that its manifest gives it.")
            draft = await stage(host, found.source or _source_for_config(host, source))
            env = secrets.table(draft.entry.id, {"env": env})["env"]
            await add_plugin(
                host, draft, env=env, yes=yes, no_deps=no_deps, allow_scripts=allow_scripts, sandbox=sandbox
            )
        show_lines([f"note: {moved.advice()}" for moved in secrets.moved])
        _warn_of_personal_marketplace(host, draft.source)
        if source != without_login(source):
            notice("The URL's login was not saved. `sync` and `update` need it in ~/.netrc or a credential helper.")
        if without_login(source) != redact_urls(source):
            notice(f"The URL's query is saved in {host.config.path.name}. If it holds a token, do not share that file.")


def _env_entry(option: str) -> tuple[str, Json | str]:
    """Convert the value of --env to a key and a value of an `env` table."""
    name, has_value, value = option.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise UsageFault("--env takes a variable's name, as NAME or NAME=VALUE.")
    return name, value if has_value else {"env": name}


def _warn_of_personal_marketplace(host: Host, source: str) -> None:
    """Warn if a plugin's marketplace is declared only in a personal file, so that teammates cannot sync it."""
    marketplace = source.rpartition("@")[2]
    file = host.config.file_of("marketplaces", marketplace)
    if is_marketplace_name(source) and file != host.config.path:
        host.warn(
            f"the marketplace `{marketplace}` is only in {file}, so `sync` will fail for others. "
            f"Put it under [marketplaces] in {host.config.path} too."
        )


def _source_for_config(host: Host, typed: str) -> str:
    """Convert a typed source for agent.toml. A bare word is a marketplace's plugin, unless such a folder holds one."""
    is_folder = "@" not in typed and holds_plugin(host, Path(typed).resolve())
    if is_marketplace_name(typed) and not is_folder and not typed.startswith("git+"):
        return typed
    return path_for_config(host.config, str(plugin_folder(Path(typed))) if os.path.isfile(typed) else typed)


def package_server(source: str, arguments: Sequence[str]) -> ResolvedSource | None:
    """Return the server for `npm:PACKAGE` or `pypi:PACKAGE`, or None for any other source."""
    kind, colon, package = source.partition(":")
    if not colon or kind not in ("npm", "pypi"):
        return None
    name = re.match(r"(@\w[\w.-]*/)?\w[\w.-]*(?=$|[@\[=<>~!])", package, re.ASCII)
    if not name or (kind == "pypi" and name[1]):
        example = "npm:@acme/notes@1.2.0" if kind == "npm" else "pypi:acme-notes==1.2.0"
        raise UsageFault(f"`{source}` names no package. Write it like {example}, where the version is optional.")
    command, options = ("npx", ["-y"]) if kind == "npm" else ("uvx", [])
    return ResolvedSource(id=server_id(name[0]), table={"command": command, "args": [*options, package, *arguments]})


async def remote_server(source: str, *, is_server: bool) -> ResolvedSource | None:
    """Return the server at a URL, or None if the URL leads to something else, such as a zip."""
    try:
        parts = urlsplit(source)
    except ValueError:
        return None
    site, path = parts.hostname or "", parts.path.lower().rstrip("/")
    if not (is_http_url(source) and site) or path.endswith((".json", *ARCHIVE_SUFFIXES)):
        return None
    transport = "streamable-http" if path.endswith("/mcp") else await _detect_transport(source)
    if not transport and not (is_server or site.startswith("mcp.") or path.endswith("/sse")):
        return None
    is_sse = transport == "sse" or (transport != "streamable-http" and path.endswith("/sse"))
    is_local = is_loopback(site) or not re.search("[a-z]", site) or ":" in site
    name = server_id(path.removesuffix("/sse")) if is_local else server_id("/".join(site.split(".")[:-1] or [site]))
    return ResolvedSource(id=name, table={"url": source, **({"transport": "sse"} if is_sse else {})})


async def _detect_transport(url: str) -> str:
    """Ask a URL which MCP transport it speaks. Return "unknown" if it wants a login, or "" if it is no server."""
    import httpx

    async def ask(method: str, **body: Any) -> str:
        async with client.stream(method, url, **body) as response:
            kind = response.headers.get("content-type", "")
            if response.status_code == 401:
                return "unknown" if "bearer" in response.headers.get("www-authenticate", "").lower() else ""
            if "text/event-stream" in kind:
                return "sse" if method == "GET" else "streamable-http"
            is_rpc = "json" in kind and b"jsonrpc" in await anext(response.aiter_bytes(), b"")
            return "streamable-http" if is_rpc else ""

    if url.lower().startswith("http:") and not is_loopback(urlsplit(url).hostname):
        return ""  # it may hold a login, which must not travel in the clear
    accepted = {"Accept": "application/json, text/event-stream"}
    with anyio.move_on_after(PROBE_SECONDS), suppress(httpx.HTTPError, httpx.InvalidURL):
        async with httpx.AsyncClient(headers=accepted, **client_options(httpx)) as client:
            return await ask("POST", json=_PING) or await ask("GET")
    return ""

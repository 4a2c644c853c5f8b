"""Logs in to remote servers with OAuth, and adds `login` and `logout`."""

from collections.abc import AsyncIterator, Generator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from agenthost.builtin_plugins.transports.oauth.settings import OAUTH
from agenthost.hookspecs import (
    Command,
    Connection,
    Fault,
    Handler,
    Host,
    Link,
    Run,
    ServerSpec,
    Setting,
    StopRun,
    Tool,
    ToolCall,
    ToolResult,
    hookimpl,
)

_COMMANDS = f"{__name__}.commands"


def uses_oauth(spec: ServerSpec) -> bool:
    """Return whether the server is reached over HTTP and has no credentials that a token would replace."""
    url = urlsplit(spec.url)
    has_own = spec.auth or "@" in url.netloc or "authorization" in map(str.lower, spec.headers)
    return url.scheme in ("http", "https") and not has_own


def _missing_logins(host: Host) -> dict[str, Fault]:
    """Create the host's shared record of servers that needed a login while nobody was there to give one."""
    return {}


@hookimpl(tryfirst=True)
def launch(spec: ServerSpec, link: Link, host: Host) -> AbstractAsyncContextManager[Connection] | None:
    """Add OAuth to a remote server that has no credentials of its own."""
    return _connect_with_oauth(spec, link, host) if uses_oauth(spec) else None


@asynccontextmanager
async def _connect_with_oauth(spec: ServerSpec, link: Link, host: Host) -> AsyncIterator[Connection]:
    from agenthost.builtin_plugins.support.processes import relaunch
    from agenthost.builtin_plugins.transports._mcp.sdk import load_sdk

    await load_sdk(link)
    from agenthost.builtin_plugins.transports.oauth.account import ServerAuth

    auth = ServerAuth(host, spec, link, host.shared(_missing_logins))
    async with relaunch(replace(spec, auth=auth), link, host) as connection:
        yield connection


class _Blocked(set[str]):
    """The servers at which a conversation's calls have met a missing login since its last request."""


@hookimpl(wrapper=True)
def route_call(tool: Tool, run: Run, host: Host) -> Generator[None, Handler | None, Handler | None]:
    """Note when a call fails for lack of a login, so that `before_step` can stop the run."""
    handler = yield
    server = host.servers.get(tool.server)
    if handler is None or server is None or not uses_oauth(server.spec):
        return handler

    async def record_missing_login(call: ToolCall) -> ToolResult:
        before = host.shared(_missing_logins).get(server.key)
        try:
            return await handler(call)
        finally:
            if host.shared(_missing_logins).get(server.key) not in (None, before):
                run.state(_Blocked).add(server.key)

    return record_missing_login


@hookimpl
def before_step(run: Run, call: ToolCall | None, host: Host) -> None:
    """Stop an unattended run that needs a login, so that it does not go on without the server's tools."""
    missing = host.shared(_missing_logins)
    if call or not missing:
        return
    blocked = run.state(_Blocked)
    keys = [key for key, server in host.servers.items() if key in missing and (key in blocked or not server.tools)]
    blocked.clear()
    if keys:
        raise StopRun("\n".join(f"The run stopped at server `{key}`: {missing[key]}" for key in keys))


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [OAUTH]


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command("login", "Log in to a remote server with OAuth.", f"{_COMMANDS}:login", Command.SET_UP),
        Command("logout", "Revoke and forget a remote server's tokens.", f"{_COMMANDS}:logout", Command.SET_UP),
    ]

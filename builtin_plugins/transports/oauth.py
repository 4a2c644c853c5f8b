"""Logs in to remote servers with OAuth, and adds `login` and `logout`."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from urllib.parse import urlsplit

from agenthost.hookspecs import Command, Connection, Event, Fault, Host, Link, Phase, ServerSpec, hookimpl

_COMMANDS = "agenthost.builtin_plugins.transports.oauth_commands"


def uses_oauth(spec: ServerSpec) -> bool:
    """Whether it is reached over HTTP, and brings no credentials that a token would replace."""
    url = urlsplit(spec.url)
    has_own = spec.auth or "@" in url.netloc or "authorization" in map(str.lower, spec.headers)
    return url.scheme in ("http", "https") and not has_own


def _missing_logins(host: Host) -> dict[str, str]:
    """For `host.shared`: by server, why it needs a login that nobody was there to give."""
    return {}


@hookimpl(tryfirst=True)
def launch(spec: ServerSpec, link: Link, host: Host) -> AbstractAsyncContextManager[Connection] | None:
    return _open_authorized(spec, link, host) if uses_oauth(spec) else None


@asynccontextmanager
async def _open_authorized(spec: ServerSpec, link: Link, host: Host) -> AsyncIterator[Connection]:
    from agenthost.builtin_plugins.shared.relaunch import relaunch
    from agenthost.builtin_plugins.transports.sdk import load_sdk

    await load_sdk(link)
    from agenthost.builtin_plugins.transports.oauth_requests import ServerAuth

    auth = ServerAuth(host, spec, link, host.shared(_missing_logins))
    async with relaunch(replace(spec, auth=auth), link, host) as connection:
        yield connection


@hookimpl
def observe(event: Event, host: Host) -> None:
    """An unattended run must not go on as if it had the server's tools."""
    if isinstance(event, Phase) and event.name == "waiting" and (missing := host.shared(_missing_logins)):
        message = "\n".join(f"The run stopped at server `{key}`: {reason}" for key, reason in missing.items())
        missing.clear()
        raise Fault(message)


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command("login", "Log in to a remote server with OAuth.", f"{_COMMANDS}:login"),
        Command("logout", "Revoke and forget a remote server's tokens.", f"{_COMMANDS}:logout"),
    ]

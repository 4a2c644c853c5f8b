"""Logs in to remote servers with OAuth, and adds `login` and `logout`."""

from collections.abc import AsyncIterator, Generator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from urllib.parse import urlsplit

from agenthost.builtin_plugins.support.wrapping import OpenModel, wrap_model
from agenthost.hookspecs import (
    Command,
    Connection,
    Fault,
    Host,
    Link,
    Model,
    ModelLimits,
    Reply,
    Request,
    ServerSpec,
    Stream,
    hookimpl,
)

_COMMANDS = f"{__name__}.commands"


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
    from agenthost.builtin_plugins.support.relaunch import relaunch
    from agenthost.builtin_plugins.transports._mcp.sdk import load_sdk

    await load_sdk(link)
    from agenthost.builtin_plugins.transports.oauth.requests import ServerAuth

    auth = ServerAuth(host, spec, link, host.shared(_missing_logins))
    async with relaunch(replace(spec, auth=auth), link, host) as connection:
        yield connection


class _StoppingModel:
    """An unattended run must not go on as if it had the server's tools."""

    def __init__(self, inner: Model, missing_logins: dict[str, str]) -> None:
        self._inner, self._missing_logins = inner, missing_logins

    @property
    def limits(self) -> ModelLimits:
        return self._inner.limits

    async def reply(self, request: Request, stream: Stream) -> Reply:
        if lines := [f"The run stopped at server `{key}`: {why}" for key, why in self._missing_logins.items()]:
            self._missing_logins.clear()
            raise Fault("\n".join(lines))
        return await self._inner.reply(request, stream)


@hookimpl(wrapper=True)
def provide_model(host: Host) -> Generator[None, OpenModel | None, OpenModel | None]:
    return wrap_model((yield), lambda inner: _StoppingModel(inner, host.shared(_missing_logins)))


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command("login", "Log in to a remote server with OAuth.", f"{_COMMANDS}:login"),
        Command("logout", "Revoke and forget a remote server's tokens.", f"{_COMMANDS}:logout"),
    ]

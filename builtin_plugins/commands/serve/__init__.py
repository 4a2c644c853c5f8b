"""Adds the `serve` command, which offers the agent's tools as one MCP server, and the agent itself over HTTP."""

from dataclasses import dataclass, field
from typing import Any

from agenthost.hookspecs import Command, Host, Reference, Setting, Table, hookimpl, hookspec


@dataclass(frozen=True)
class OidcSettings(Table):
    """The OpenID Connect issuer whose JWTs are accepted, and the audience that they must name."""

    issuer: str = field(metadata={"min_length": 1})
    audience: str = field(metadata={"min_length": 1})


TOKENS: Setting[dict[str, Reference]] = Setting("tokens", dict[str, Reference], {}, on=("serve",))
OIDC: Setting[OidcSettings | None] = Setting("oidc", OidcSettings | None, None, on=("serve",))
APPROVERS: Setting[tuple[str, ...] | None] = Setting("approvers", tuple[str, ...] | None, None, on=("serve",))
EXPIRE_DAYS = Setting("expire_days", float, 30.0, on=("serve",))


class _Hookspecs:
    @hookspec
    def report_waiting_calls(self, count: int, host: Host) -> None:
        """Receive the number of a service's calls that wait for approval, on all of its replicas, about each second."""


@hookimpl
def add_hookspecs() -> object:
    return _Hookspecs


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [TOKENS, OIDC, APPROVERS, EXPIRE_DAYS]


@hookimpl
def add_commands() -> list[Command]:
    target = f"{__name__}.command:serve"
    return [Command("serve", "Offer the tools as one MCP server, and the agent over HTTP.", target, Command.SERVE)]

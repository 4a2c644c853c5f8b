"""Adds the `serve` command, which offers the agent's tools as one MCP server, and the agent itself over HTTP."""

from typing import Any

from agenthost.builtin_plugins.commands.serve.settings import APPROVERS, EXPIRE_DAYS, OIDC, TOKENS
from agenthost.hookspecs import Command, Host, Setting, hookimpl, hookspec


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

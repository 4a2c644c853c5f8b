"""Withholds the tools and refuses the calls that `[tools] deny` names, whichever extension approves the rest."""

from collections.abc import Awaitable, Callable, Generator
from dataclasses import replace
from typing import Any

from agenthost.builtin_plugins.support.rules import DENY, is_narrow
from agenthost.builtin_plugins.support.rules.lists import current_rules
from agenthost.hookspecs import Host, Setting, Tool, ToolCall, hookimpl

Checks = list[Callable[[], Awaitable[str | None]]]


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [DENY]


@hookimpl(wrapper=True)
def list_tools(host: Host) -> Generator[None, list[Tool], list[Tool]]:
    tools = yield
    if not DENY.get(host.config):
        return tools
    denials = map(current_rules(host).denial, tools)
    return [replace(tool, withheld=f"{why}.") if why else tool for tool, why in zip(tools, denials, strict=True)]


@hookimpl(wrapper=True)
def approve(call: ToolCall, tool: Tool, host: Host) -> Generator[None, Checks, Checks]:
    """A wrapper, so that its check comes first, and is never the only one: that would approve the call."""
    checks = yield
    if not checks or not any(map(is_narrow, DENY.get(host.config))):
        return checks

    async def check() -> None:
        from agenthost.builtin_plugins.support.rules.judging import refuse_denied

        refuse_denied(current_rules(host), call, tool, host)

    return [check, *checks]

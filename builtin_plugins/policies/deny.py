"""Withholds the tools that `[tools] deny` names, whichever extension approves the rest."""

from collections.abc import Generator
from dataclasses import replace
from typing import Any

from agenthost.builtin_plugins.policies._rules import DENY, Rules
from agenthost.hookspecs import Host, Setting, Tool, hookimpl


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [DENY]


@hookimpl(wrapper=True)
def list_tools(host: Host) -> Generator[None, list[Tool], list[Tool]]:
    tools = yield
    if not DENY.get(host.config):
        return tools
    denials = map(Rules(host.config, tools).denial, tools)
    return [replace(tool, withheld=f"{why}.") if why else tool for tool, why in zip(tools, denials, strict=True)]

"""Withholds the tools that `[tools] deny` names, whichever extension approves the rest."""

from collections.abc import Generator
from dataclasses import replace

from agenthost.hookspecs import Host, Tool, hookimpl


@hookimpl(wrapper=True)
def list_tools(host: Host) -> Generator[None, list[Tool], list[Tool]]:
    tools = yield
    if not host.config.tools.deny:
        return tools
    from agenthost.builtin_plugins.policies._rules import Rules

    rules = Rules(host.config.tools, tools)
    return [replace(tool, withheld=f"{why}.") if (why := rules.denial(tool)) else tool for tool in tools]

"""Decides each call by the `[tools]` rules, and asks a person where they say so."""

import functools
from collections.abc import Awaitable, Callable, Generator

from agenthost.hookspecs import Host, Tool, ToolCall, hookimpl


@hookimpl(wrapper=True)
def list_tools(host: Host) -> Generator[None, list[Tool], list[Tool]]:
    from agenthost.builtin_plugins.policies.approval.approver import Gate

    tools = yield
    host.shared(Gate).review(tools)
    return tools


@hookimpl(trylast=True)  # nobody is asked about a call that another check refuses
def approve(call: ToolCall, tool: Tool, host: Host) -> Callable[[], Awaitable[str]]:
    from agenthost.builtin_plugins.policies.approval.approver import Gate

    return functools.partial(host.shared(Gate).check, call, tool)

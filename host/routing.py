"""The kernel's own wrappers, registered last so that they are innermost: final names, and the approval gate."""

import re
from collections.abc import Generator, Iterable
from dataclasses import replace

from agenthost.hookspecs import Fault, Handler, Host, StopRun, Tool, ToolCall, ToolResult, hookimpl
from agenthost.host.folders import short_hash

MAX_NAME = 64
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")
NO_APPROVAL = "No approval extension is loaded, so no tool may run. Check `[extensions] disable`, or install one."


def _aliased(tool: Tool) -> Tool:
    digest = short_hash(f"{tool.server}/{tool.name}")[:8]
    alias = f"{_ILLEGAL.sub('_', tool.name)[: MAX_NAME - len(digest) - 1]}_{digest}"
    return replace(tool, name=alias, other_names=(tool.name, *tool.other_names))


@hookimpl(wrapper=True, trylast=True)
def list_tools(host: Host) -> Generator[None, list[Iterable[Tool]], list[Tool]]:
    named: dict[str, Tool] = {}
    # Extensions' own tools come first and keep their names. The order is the same on every run.
    for tool in sorted((tool for tools in (yield) for tool in tools), key=lambda tool: (tool.server, tool.plugin)):
        if tool.name in named and not tool.plugin:
            continue  # an extension that outranks this one has replaced the tool
        if tool.name in named or not 0 < len(tool.name) <= MAX_NAME or _ILLEGAL.search(tool.name):
            tool = _aliased(tool)
        named.setdefault(tool.name, tool)
    return list(named.values())


@hookimpl(wrapper=True, trylast=True)
def route_call(tool: Tool, host: Host) -> Generator[None, Handler | None, Handler | None]:
    handler = yield
    if handler is None:
        return None

    async def gated(call: ToolCall) -> ToolResult:
        if not (checks := host.hook.approve(call=call, tool=tool, host=host)):
            raise StopRun(NO_APPROVAL)
        for check in checks:
            if await check() is False:
                raise Fault("The call did not run: an extension refused it.")
        return host.secrets.mask(await handler(call))

    return gated

"""The kernel's own wrappers, registered last so that they are innermost: final names, and the approval gate."""

import functools
import re
from collections.abc import Callable, Generator, Iterable
from dataclasses import replace

from agenthost.hookspecs import (
    ApprovalNeeded,
    CallDecided,
    Denied,
    Event,
    Handler,
    Host,
    StopRun,
    Tool,
    ToolCall,
    ToolResult,
    hookimpl,
)
from agenthost.host.errors import explain
from agenthost.host.project.folders import short_hash
from agenthost.host.security.masked_calls import MaskGuard
from agenthost.host.security.secret_sources import EnvFiles
from agenthost.host.security.watch import CallWatch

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


class Gate:
    """What every call passes last: it is judged, the decision is reported, and its result is masked."""

    def __init__(self, host: Host, publish: Callable[[Event], None], watch: CallWatch) -> None:
        self._host, self._publish, self._watch = host, publish, watch

    @hookimpl(wrapper=True, trylast=True)
    def route_call(self, tool: Tool) -> Generator[None, Handler | None, Handler | None]:
        handler = yield
        return handler and functools.partial(self._run, handler, tool)

    async def _run(self, handler: Handler, tool: Tool, call: ToolCall) -> ToolResult:
        host = self._host
        try:
            reason = await self._judge(call, tool)
        except Exception as error:
            self._publish(CallDecided(call, False, _why_refused(error)))
            raise
        self._publish(CallDecided(call, True, reason))
        try:
            with self._watch.during_call():
                result = await handler(call)
        finally:
            host.shared(EnvFiles).after_call(call)
        return host.shared(mask_guard).mask(result, set())

    async def _judge(self, call: ToolCall, tool: Tool) -> str:
        """Why the call may run."""
        host = self._host
        if not tool.read_only:
            host.shared(mask_guard).check(call)
        checks = host.hook.approve(call=call, tool=tool, host=host)
        if not checks:
            raise StopRun(NO_APPROVAL)
        reason = "an extension allowed it"
        for check in checks:
            verdict = await check()
            if verdict is False:
                raise Denied("an extension refused it")
            if isinstance(verdict, str):
                reason = verdict
        return reason


def mask_guard(host: Host) -> MaskGuard:
    return MaskGuard(host.secrets)


def _why_refused(error: Exception) -> str:
    if isinstance(error, ApprovalNeeded):
        return "it needs approval, and nobody could give it"
    return error.reason if isinstance(error, Denied) else explain(error)

"""The gate, which every tool call passes through.

Its wrapper is inside every extension's, so what the gate approves is what runs.
"""

import functools
from collections.abc import Generator
from dataclasses import replace

from agenthost.hookspecs import (
    ApprovalNeeded,
    CallDecided,
    Denied,
    Handler,
    StopRun,
    Tool,
    ToolCall,
    ToolResult,
    hookimpl,
)
from agenthost.host.errors import explain
from agenthost.host.runtime.run import PENDING, AgentRun

NO_APPROVAL = "No approval extension is loaded, so no tool may run. Check `[extensions] disable`, or install one."


@hookimpl(wrapper=True, trylast=True)
def route_call(tool: Tool, run: AgentRun) -> Generator[None, Handler | None, Handler | None]:
    """Put the gate around every call's handler."""
    handler = yield
    return handler and functools.partial(_gated, handler, tool, run)


async def _gated(handler: Handler, tool: Tool, run: AgentRun, call: ToolCall) -> ToolResult:
    """Approve a call, report the decision, run the call while trust watches, and mask its result."""
    host = run.host
    try:
        reason = await _approve(call, tool, run)
    except BaseException as error:
        if isinstance(error, StopRun) or not isinstance(error, Exception):
            run.unstarted.add(call.id)
        if isinstance(error, Exception):
            run.publish(host.secrets.mask(CallDecided(call, False, _why_refused(error))))
        raise
    run.publish(host.secrets.mask(CallDecided(call, True, reason)))
    run.unstarted.add(call.id)  # if `before_step` raises, the call stays pending for a later run
    host.hook.before_step(run=run, call=call, host=host)
    run.unstarted.remove(call.id)
    try:
        with host.trust.watch_call():
            result = await handler(call)
    finally:
        host.secrets.after_call(call)
    if result.structured == PENDING:  # no tool can have itself run again
        result = replace(result, structured=None)
    return host.secrets.mask(result)


async def _approve(call: ToolCall, tool: Tool, run: AgentRun) -> str:
    """Run every approval check, and return why the call may run. A refusal is raised."""
    run.host.secrets.before_call(call, tool)
    checks = run.host.hook.approve(call=call, tool=tool, run=run, host=run.host)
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


def _why_refused(error: Exception) -> str:
    if isinstance(error, ApprovalNeeded):
        return "it needs approval, and nobody could give it"
    return error.reason if isinstance(error, Denied) else explain(error)

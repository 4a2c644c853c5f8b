"""Runs tool calls. Each gets exactly one result, however its turn ends."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import anyio

from agenthost.hookspecs import ApprovalNeeded, CallFinished, CallStarted, Fault, StopRun, Tool, ToolCall, ToolResult
from agenthost.host.errors import did_you_mean, explain, root_cause, ungrouped
from agenthost.host.runtime.run import INTERRUPTED, AgentRun, interrupted_result, pending_result

SKIPPED = "The call did not run: the run ended before its turn."


async def _find(run: AgentRun, name: str) -> Tool:
    """Find a tool by name, or raise a `Fault` that tells the model what to call instead."""
    host, tools = run.host, await run.tools()
    # The first of a renamed tool's other names is its full name, which rules and people also use.
    tool = tools.get(name) or next((tool for tool in tools.values() if name in tool.other_names[:1]), None)
    if tool:
        return tool
    entry = host.plugins.get(name.partition("__")[0])
    for server in host.servers.values():
        # It may have gained the tool since it last ran.
        if server.entry == entry and server.state in ("idle", "starting") and not host.options.stand_in_tools:
            await server.start()
            return await _find(run, name)
    if entry and not any(tool.plugin == entry.id for tool in tools.values()):
        state = "offers none: see `agenthost check`" if entry.enabled else "is off: see `agenthost enable`"
        raise Fault(f"There is no tool `{name}`. `{entry.id}` {state}.")
    offered = [tool.name for tool in tools.values() if tool.offered]
    raise Fault(f"There is no tool `{name}`.{did_you_mean(name, offered)}")


async def _route(run: AgentRun, call: ToolCall) -> ToolResult:
    """Run a call through the handler that `route_call` gives, which has the gate inside it."""
    if call.malformed and call.name not in await run.tools():
        raise Fault(f"The call did not run: {call.malformed}")
    tool = await _find(run, call.name)
    if tool.withheld or call.malformed:
        raise Fault(f"The call did not run: {tool.withheld or call.malformed}")
    handler = run.host.hook.route_call(call=call, tool=tool, run=run, host=run.host)
    if handler is None:
        raise Fault(f"No loaded extension runs the tool `{tool.name}`.")
    result: ToolResult = await handler(call)
    return result if result.call_id == call.id else replace(result, call_id=call.id)


async def run_call(run: AgentRun, call: ToolCall, keep: Callable[[ToolResult], object]) -> None:
    """Run one call and report it. `keep` gets the call's one result, even when this raises."""
    began = time.monotonic()
    result = None
    try:
        run.emit(CallStarted(call))
        result = await _route(run, call)
    except Exception as error:
        cause = root_cause(error)
        text = "\n".join([explain(cause), *getattr(cause, "__notes__", ())])
        result = run.host.secrets.mask(ToolResult.of(call, text, is_error=True))
        if isinstance(cause, ApprovalNeeded) and cause.is_waiting:  # it may be a call within this one that waits
            run.unstarted.add(call.id)
        if isinstance(cause, StopRun):
            raise cause from None
    except BaseException as interruption:  # a tool may have noted how far it got
        text = "\n".join([*getattr(interruption, "__notes__", ()), INTERRUPTED])
        result = run.host.secrets.mask(ToolResult.of(call, text, is_error=True))
        raise
    finally:
        result = result or interrupted_result(call)
        if call.id in run.unstarted:
            run.unstarted.remove(call.id)
            result = pending_result(call, SKIPPED if result.text == INTERRUPTED else result.text)
        elif call.id in run.repeatable:
            result = pending_result(call, result.text)
        keep(result)
        run.emit(CallFinished(call, result, time.monotonic() - began))


def _count_concurrent(run: AgentRun, calls: Sequence[ToolCall], tools: Mapping[str, Tool]) -> int:
    """Count how many of these calls, from the first on, may run at the same time."""
    all_read_only = parallel_servers = one_parallel_tool = True
    for count, call in enumerate(calls):
        tool = tools.get(call.name)
        server = run.host.servers.get(tool.server) if tool else None
        all_read_only = all_read_only and bool(tool and tool.read_only)
        parallel_servers = parallel_servers and bool(server and server.entry.settings.parallel)
        one_parallel_tool = one_parallel_tool and bool(tool and tool.parallel) and call.name == calls[0].name
        if not (all_read_only or parallel_servers or one_parallel_tool):
            return max(count, 1)
    return len(calls)


async def run_in_order(run: AgentRun, calls: Mapping[int, ToolCall], keep: Callable[[int, ToolResult], object]) -> None:
    """Run a reply's calls in order, since one may depend on an earlier one. Only harmless neighbours overlap.

    `keep` gets each call's key and result, even when this raises.
    """
    waiting, unapproved = list(calls), list[ApprovalNeeded]()

    async def run_beside_others(key: int) -> None:
        try:
            await run_call(run, calls[key], partial(keep, key))
        except ApprovalNeeded as needed:  # the others finish first, since a cancelled write has an unknown outcome
            unapproved.append(needed)

    try:
        while waiting:
            count = 1
            if len(waiting) > 1:
                count = _count_concurrent(run, [calls[key] for key in waiting], await run.tools())
            together, waiting = waiting[:count], waiting[count:]
            if count == 1:
                await run_call(run, calls[together[0]], partial(keep, together[0]))
                continue
            with ungrouped():
                async with anyio.create_task_group() as group:
                    for key in together:
                        group.start_soon(run_beside_others, key)
            if unapproved:
                raise unapproved[0]
    finally:
        for key in waiting:
            keep(key, pending_result(calls[key], SKIPPED))
        for key in waiting:
            run.emit(CallStarted(calls[key]))
            run.emit(CallFinished(calls[key], pending_result(calls[key], SKIPPED), 0))

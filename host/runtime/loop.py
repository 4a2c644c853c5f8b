"""The agent loop. Every call gets exactly one result, however its turn ends."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import anyio

from agenthost.hookspecs import (
    Answer,
    CallFinished,
    CallStarted,
    Conversation,
    Delta,
    Discarded,
    Fault,
    Host,
    Incomplete,
    Json,
    Message,
    MessageAdded,
    Model,
    Phase,
    ProviderFault,
    Request,
    StopRun,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
)
from agenthost.host.errors import explain, root_cause, ungrouped
from agenthost.host.project.config import nearest
from agenthost.host.runtime.routing import NO_APPROVAL, mask_guard
from agenthost.host.security.masking import MASK

INTERRUPTED = "The call was interrupted. Its outcome is unknown, and it was not run again."
SKIPPED = "The call did not run: the run ended before its turn."


class _EventStream:
    """Turns a reply into events. A secret may span two deltas, so what could begin one is held back."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._kind: Literal["text", "reasoning"] = "text"
        self._shown = self._held = ""

    def sent(self) -> None:
        self._host.emit(Phase("waiting"))

    def text(self, delta: str) -> None:
        self._add("text", delta)

    def reasoning(self, delta: str) -> None:
        self._add("reasoning", delta)

    def discard(self, reason: str) -> None:
        self._shown = self._held = ""
        self._host.emit(Discarded(reason))

    def flush(self) -> None:
        if self._held:
            self._show("\0")  # which no secret goes on with
        self._shown = ""

    def _add(self, kind: Literal["text", "reasoning"], delta: str) -> None:
        if kind != self._kind:
            self.flush()
        self._kind = kind
        self._held += delta
        self._show()

    def _show(self, end: str = "") -> None:
        safe, self._held = self._host.secrets.split_safe(self._held + end, self._shown)
        if safe := safe.removesuffix(end):
            self._shown = (self._shown + safe)[-200:]
            self._host.emit(Delta(self._kind, safe))


async def _find(host: Host, name: str) -> Tool:
    tools = await host.tools()
    if tool := tools.get(name) or next((it for it in tools.values() if name in it.other_names[:1]), None):
        return tool
    entry = host.plugins.get(name.partition("__")[0])
    for server in host.servers.values():
        # It may have gained the tool since it last ran.
        if server.entry == entry and server.state in ("idle", "starting"):
            async with server.connection():
                pass
            return await _find(host, name)
    if entry and not any(it.plugin == entry.id for it in tools.values()):
        state = "offers none: see `agenthost check`" if entry.enabled else "is off: see `agenthost enable`"
        raise Fault(f"There is no tool `{name}`. `{entry.id}` {state}.")
    raise Fault(f"There is no tool `{name}`.{nearest(name, (it.name for it in tools.values() if it.offered))}")


async def _route(host: Host, call: ToolCall) -> ToolResult:
    tool = await _find(host, call.name)
    if tool.withheld or call.malformed:
        raise Fault(f"The call did not run: {tool.withheld or call.malformed}")
    handler = host.hook.route_call(call=call, tool=tool, host=host)
    if handler is None:
        raise Fault(f"No loaded extension runs the tool `{tool.name}`.")
    result: ToolResult = await handler(call)
    return result if result.call_id == call.id else replace(result, call_id=call.id)


async def run_call(host: Host, call: ToolCall, keep: Callable[[ToolResult], object], conversation: str = "") -> None:
    """`keep` gets the call's one result, even when this raises."""
    began = time.monotonic()
    result = ToolResult.of(call, INTERRUPTED, is_error=True)
    try:
        host.emit(CallStarted(call, conversation))
        result = await _route(host, call)
    except Exception as error:
        result = host.secrets.mask(ToolResult.of(call, explain(error), is_error=True))
        if isinstance(cause := root_cause(error), StopRun):
            raise cause from None
    finally:
        keep(result)
        host.emit(CallFinished(call, result, time.monotonic() - began, conversation))


class Run:
    """One prompt, followed through to its answer."""

    def __init__(self, host: Host, model: Model, conversation: Conversation) -> None:
        self._host, self._model, self._conversation = host, model, conversation
        self._table: Mapping[str, Tool] | None = None
        self._request = Request("", (), ())

    def _add(self, message: Message, usage: Usage | None = None) -> None:
        self._conversation.messages.append(message)
        self._conversation.usage += usage or Usage()
        self._host.emit(MessageAdded(self._conversation.id, message, usage or Usage()))

    async def _next_request(self, answer_schema: Json | None) -> Request:
        host, agent = self._host, self._host.config.agent
        if (table := await host.tools()) is not self._table:
            offered = tuple(tool for tool in table.values() if tool.offered)
            if offered and not host.hook.approve.get_hookimpls():
                raise StopRun(NO_APPROVAL)
            system = "\n\n".join(filter(None, (agent.instructions, *(tool.instructions for tool in offered))))
            self._table, self._request = table, Request(system, (), offered, agent.max_tokens, answer_schema)
        return replace(self._request, messages=tuple(self._conversation.messages))

    def _overlapping(self, calls: Sequence[ToolCall], tools: Mapping[str, Tool]) -> int:
        """How many of these calls, from the first on, may run at the same time."""
        all_read_only = all_parallel = True
        for count, call in enumerate(calls):
            tool = tools.get(call.name)
            server = self._host.servers.get(tool.server) if tool else None
            all_read_only = all_read_only and bool(tool and tool.read_only)
            all_parallel = all_parallel and bool(server and server.entry.settings.parallel)
            if not (all_read_only or all_parallel):
                return max(count, 1)
        return len(calls)

    async def _run_calls(self, calls: Sequence[ToolCall]) -> None:
        """In the order given, since a later call may rest on an earlier one."""
        host, conversation = self._host, self._conversation.id
        results = [ToolResult.of(call, SKIPPED, is_error=True) for call in calls]
        started = 0
        try:
            while started < len(calls):
                count = self._overlapping(calls[started:], await host.tools())
                with ungrouped():
                    async with anyio.create_task_group() as group:
                        for index in range(started, started + count):
                            keep = functools.partial(results.__setitem__, index)
                            group.start_soon(run_call, host, calls[index], keep, conversation)
                        started += count
        finally:
            try:
                for call, result in zip(calls[started:], results[started:], strict=True):
                    host.emit(CallStarted(call, conversation))
                    host.emit(CallFinished(call, result, 0, conversation))
            finally:
                self._add(Message("tool", tuple(results)))

    def _warn_of_masks(self, what: str, names: set[str]) -> None:
        for name in sorted(names):
            self._host.warn(
                f"{what} held the value of {name}, which was replaced with {MASK}. "
                "If that is no secret, give agent.toml a reference to it with `secret = false`."
            )

    async def answer(self, prompt: Message, answer_schema: Json | None) -> Answer:
        host, turns = self._host, self._host.config.agent.max_turns
        guard, masked = host.shared(mask_guard), set[str]()
        guard.resume(self._conversation)
        self._add(guard.mask(prompt, masked))
        self._warn_of_masks("The prompt", masked)
        text = ""
        for _ in range(turns):
            stream = _EventStream(host)
            reply = await self._model.reply(await self._next_request(answer_schema), stream)
            stream.flush()
            masked = set()
            calls, text = reply.message.calls, host.secrets.mask(reply.message.text, masked)
            if reply.stop != "end":
                why = "the reply that held it was not complete."
                calls = tuple(replace(call, malformed=why) for call in calls)
            self._add(reply.message, reply.usage)
            self._warn_of_masks("The answer", masked)
            if calls:
                await self._run_calls(calls)
            if reply.stop == "length":
                raise Incomplete(
                    "The reply was cut short by a token limit. Raise `agent.max_tokens`, or ask for less.", text
                )
            if reply.stop == "refused":
                raise ProviderFault(f"The provider refused or filtered the reply ({reply.detail}). Reword the request.")
            if not calls:
                return Answer(text, self._conversation)
        raise Incomplete(
            f"The model had not answered after {turns} turns. Raise `agent.max_turns`, or ask for less.", text
        )

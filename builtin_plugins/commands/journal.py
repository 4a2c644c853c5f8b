"""Records a run's replies and calls in its journal, and replays them after a kill or a wait for approval.

A batch's row and a queued response are recorded whole. Any other run is resumed from its conversation, so only what
happens within a call is recorded, such as a sub-agent's work. If that call has to wait, its entries go into the notes.
A program's entries also go into a file while it runs, so that it can go on after a kill.
"""

import os
from collections.abc import Awaitable, Callable, Generator
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio

from agenthost.builtin_plugins.commands._common.journal import (
    NOTE,
    SCOPE,
    FileJournal,
    Journal,
    Scope,
    encode_usage,
    noted_entries,
    recording,
)
from agenthost.builtin_plugins.support.runs import parent_of
from agenthost.hookspecs import (
    ApprovalNeeded,
    Event,
    Fault,
    Handler,
    Host,
    Json,
    Model,
    OpenModel,
    Reply,
    Request,
    RequestFinished,
    Run,
    StopRun,
    Stream,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
    WrapperModel,
    decode_message,
    decode_part,
    encode_message,
    encode_part,
    hookimpl,
    wrap_model,
)
from agenthost.host import explain, root_cause, short_hash, write_atomically

UNKNOWN_OUTCOME = "The run ended during this call. Its outcome is unknown, and it was not run again."


class _RecordedModel(WrapperModel):
    """Saves each reply in the journal, and answers from the journal where an earlier attempt got a reply."""

    def __init__(self, inner: Model, host: Host) -> None:
        super().__init__(inner)
        self._host = host

    async def reply(self, request: Request, stream: Stream) -> Reply:
        scope, run = SCOPE.get(), request.run
        if scope is None or run is None or request.compact is not None:
            return await self.inner.reply(request, stream)
        journal, position = scope.journal, scope.position(run.conversation)
        notes = journal.earlier.get(f"notes {position}")
        if notes:
            last = replace(run.conversation.messages[-1], notes=notes)
            run.conversation.messages[-1] = last
            request = replace(request, messages=(*request.messages[:-1], last))
        saved = journal.earlier.get(f"reply {position}")
        if saved:
            reply = Reply(decode_message(saved["message"]), saved["stop"], Usage(**saved["usage"]), saved["detail"])
            self._host.hook.charge_saved_reply(usage=reply.usage, run=run, host=self._host)
            return reply
        await journal.wait_until_saved()
        reply = await self.inner.reply(request, stream)
        masked = self._host.secrets.mask(reply.message)
        entry = {"message": encode_message(masked), "stop": reply.stop, "usage": encode_usage(reply.usage)}
        journal.save(f"reply {position}", entry | {"detail": self._host.secrets.mask(reply.detail)})
        return reply


async def _replay_or_call(handler: Handler, scope: Scope, tool: Tool, host: Host, call: ToolCall) -> ToolResult:
    """Return a call's result from the journal, or make the call and save its result."""
    journal, writes = scope.journal, not (tool.read_only or tool.is_resumable)
    key, keep = (f"write {scope.call}", journal.save) if writes else (f"read {scope.call}", journal.add)
    saved = journal.earlier.get(key)
    if saved:
        result = decode_part(saved)
        assert isinstance(result, ToolResult)
        return result

    def keep_masked(result: ToolResult) -> None:
        keep(key, encode_part(host.secrets.mask(result)))

    if writes:  # this stands as the result until the real one is saved, so no other attempt makes the call
        keep_masked(ToolResult.of(call, UNKNOWN_OUTCOME, is_error=True))
    await journal.wait_until_saved()
    try:
        result = await handler(call)
    except BaseException as error:
        if isinstance(error, Exception) and not isinstance(root_cause(error), StopRun):
            keep_masked(ToolResult.of(call, explain(error), is_error=True))
        elif writes and scope.call not in journal.started:
            journal.add(key, None)
        raise
    keep_masked(result)
    return result


def _journal_file(host: Host, conversation: str) -> Path:
    return host.folders.project / "journals" / f"{short_hash(conversation)}.jsonl"


def _note_entries(run: Run, entries: Json) -> None:
    run.annotate(NOTE, noted_entries(run.conversation.messages[-1:]) | entries)


async def _call_with_file(handler: Handler, scope: Scope, run: Run, host: Host, call: ToolCall) -> ToolResult:
    """Run a resumable call so that it can go on however the run ends.

    While the reply's note says that the file is in use, only the file knows what the call has done.
    """
    path, in_use = _journal_file(host, run.conversation.id), f"file {scope.call}"
    earlier = scope.journal.earlier
    if earlier.get(in_use):
        try:
            earlier = earlier | FileJournal.read(path)
        except (OSError, ValueError, LookupError, TypeError):
            raise Fault(UNKNOWN_OUTCOME) from None
        _note_entries(run, earlier | {in_use: False})  # before the file is emptied
    write_atomically(path, "")
    _note_entries(run, {in_use: True})
    try:
        with path.open("ab") as file, run.keep_pending(call):
            journal = FileJournal(earlier, file)
            try:
                with recording(scope._replace(journal=journal)):
                    return await handler(call)
            except BaseException:
                _note_entries(run, journal.entries_of_call(scope.call) | {in_use: False})
                raise
    finally:
        path.unlink(missing_ok=True)


async def _call(handler: Handler, tool: Tool, run: Run, host: Host, call: ToolCall) -> ToolResult:
    """Run a call in a scope of its own. If it has to wait, leave its entries with the reply that holds it."""
    recorded, last = SCOPE.get(), run.conversation.messages[-1:]
    outer = recorded or Scope(Journal({}))
    is_outermost = not outer.call
    can_wait = outer.inner_can_wait
    if is_outermost:  # a later run comes back only to the calls that the model made
        can_wait = run.parent is None and any(each.id == call.id for reply in last for each in reply.calls)
        outer.journal.earlier = noted_entries(last) | outer.journal.earlier
    position = f"{outer.position(run.conversation)}/{call.id}"
    scope = Scope(outer.journal, position, can_wait, can_wait and tool.is_resumable)
    if tool.resumable and can_wait and host.store and not recorded and os.access(host.folders.project, os.W_OK):
        return await _call_with_file(handler, scope, run, host, call)
    try:
        with recording(scope):
            return await (_replay_or_call(handler, scope, tool, host, call) if recorded else handler(call))
    except ApprovalNeeded as needed:
        if is_outermost and needed.is_waiting:
            _note_entries(run, scope.journal.entries_of_call(position))
        raise


@hookimpl(wrapper=True, tryfirst=True)
def provide_model(host: Host) -> Generator[None, OpenModel | None, OpenModel | None]:
    return wrap_model((yield), lambda inner: _RecordedModel(inner, host))


@hookimpl(wrapper=True, tryfirst=True)
def route_call(tool: Tool, run: Run, host: Host) -> Generator[None, Handler | None, Handler | None]:
    handler = yield
    return handler and partial(_call, handler, tool, run, host)


@hookimpl(trylast=True)
def before_step(call: ToolCall | None) -> None:
    scope = SCOPE.get()
    if scope and call:
        scope.journal.started.add(scope.call)


@hookimpl(optionalhook=True)
def forget_conversation(id: str, host: Host) -> Callable[[], Awaitable[None]]:
    return partial(anyio.Path(_journal_file(host, id)).unlink, missing_ok=True)


@hookimpl
def observe(event: Event) -> None:
    if isinstance(event, RequestFinished) and (scope := SCOPE.get()):
        scope.journal.charge(event, is_own=parent_of(event.conversation) is None)

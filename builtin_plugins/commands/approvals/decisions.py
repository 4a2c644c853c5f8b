"""Stores a call that has to wait, and applies the decision on it when its run goes on."""

import hashlib
import json
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from agenthost.builtin_plugins.commands._common.journal import Scope
from agenthost.builtin_plugins.commands._common.tables import LocalTables, Unreachable, project_scope
from agenthost.builtin_plugins.commands._common.waiting import PLACE, Place, WaitingCall, WaitingCalls
from agenthost.hookspecs import ApprovalNeeded, ApprovalRequest, Denied, Host, Run, StopRun


class _StillWaiting(set[str]):
    """The ids of the calls that a conversation's current run has left waiting."""


def local_calls(host: Host) -> WaitingCalls:
    return WaitingCalls(host.shared(LocalTables), project_scope(host))


def _calls(host: Host) -> WaitingCalls:
    place = PLACE.get()
    return place.calls if place else local_calls(host)


def _digest(request: ApprovalRequest) -> str:
    """Hash all that a decision covers: the tool as it is defined, the arguments, and the change that was shown."""
    tool, preview = request.tool, request.preview
    definition = [tool.name, tool.server, tool.own_name, tool.input_schema, tool.annotations]
    # A server's description is part of its pin. Our own tools' descriptions vary with harmless settings.
    covered = [*definition, tool.server and tool.description, request.call.arguments, preview and preview.text]
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


async def _earlier_call(host: Host, id: str) -> WaitingCall | None:
    try:
        return await _calls(host).get(id)
    except Unreachable as fault:  # a plain `Fault` would go to the model, which would go on without the call
        raise StopRun(str(fault)) from None


async def store_call(
    host: Host, run: Run, scope: Scope, earlier_id: str | None, describe: Callable[[], ApprovalRequest], reason: str
) -> str:
    """Store the current call, and say how to decide it. The result is empty if its run cannot be resumed."""
    place, conversation = PLACE.get(), run.root.conversation.id
    if place is None and host.store is None:
        return ""
    place = place or Place(local_calls(host), f"run `agenthost run --resume {conversation}`")
    request = describe()
    details = {
        "tool": request.tool.name,
        "server": request.tool.server,
        "arguments": request.call.arguments,
        "preview": request.preview and request.preview.text,
        "reason": host.secrets.mask(reason),
        "digest": _digest(request),
        "next_step": place.next_step,
    }
    earlier = await _earlier_call(host, earlier_id) if earlier_id else None
    is_same = earlier and earlier.state != "used" and earlier.details["digest"] == details["digest"]
    id = earlier.id if earlier and is_same else f"apr_{os.urandom(8).hex()}"
    try:
        await place.calls.put(id, conversation, details, place.keep_seconds)
    except Unreachable as fault:
        run.warn(f"the call could not be stored to wait for approval. {fault}")
        return ""
    scope.journal.save(f"waiting {scope.call}", id)
    run.root.state(_StillWaiting).add(id)
    if place.stored is not None:
        place.stored[id] = details
    command = f"agenthost approvals allow {id}{' --queue URL' if place.in_queue else ''}"
    return f"It waits. Decide it with `{command}`, or with `deny`. Then {place.next_step}."


async def use_approval(host: Host, id: str, describe: Callable[[], ApprovalRequest]) -> str | None:
    """Take the approval of a call that has waited, and return who gave it. Return None if it has none, as it is now."""
    call = await _earlier_call(host, id)
    if not (call and call.decision.get("allowed")):
        return None
    request = describe()
    if call.details["digest"] != _digest(request):
        host.warn(f"the approval {id} is not used, because the tool or what the call would do has changed since.")
        return None
    # A resumable call that is made again only goes on, and each call within it needs an approval of its own.
    is_taken = await _calls(host).use(id) or request.tool.is_resumable
    return f"{call.decision['by']}, {id}" if is_taken else None


async def refuse_if_denied(host: Host, id: str) -> None:
    call = await _earlier_call(host, id)
    if call and call.decision.get("allowed") is False:
        await _calls(host).use(id)
        said = host.secrets.mask(call.decision["reason"]).rstrip(".")
        raise Denied(f"a person refused it ({call.decision['by']}, {id}){f', and said: {said}' if said else ''}")


@asynccontextmanager
async def withdrawing(host: Host, run: Run, ids: dict[str, int]) -> AsyncIterator[None]:
    """Withdraw the calls that the run has passed when it answers or waits. After a failure it may come back to them.

    `ids` gives the length of the conversation at which each call waited.
    """
    still_waiting, has_passed = run.state(_StillWaiting), False
    still_waiting.clear()
    try:
        yield
        has_passed = True
    except ApprovalNeeded:
        has_passed = True
        raise
    finally:
        for id, length in ids.items():
            if has_passed and length < len(run.conversation.messages) and id not in still_waiting:
                with suppress(Unreachable):
                    await _calls(host).withdraw(id)


async def forget(host: Host, conversation: str) -> None:
    if host.shared(LocalTables).path.exists():
        await local_calls(host).forget(conversation)

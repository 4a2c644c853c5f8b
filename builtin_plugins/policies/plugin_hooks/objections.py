"""Turns PreToolUse hooks' refusals and questions into approval checks, so that the gate reports them as usual."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar

from agenthost.builtin_plugins.policies._asking import ANSWERS, PendingCall, refusal
from agenthost.builtin_plugins.policies.plugin_hooks.outcomes import Outcome
from agenthost.builtin_plugins.support.runs import question_lock
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.hookspecs import Denied, Host, Run, Tool, ToolCall
from agenthost.host import escape_invisible

Check = Callable[[], Awaitable[str | None]]
# The call that this task is making, with its hooks' outcomes. It is not keyed by id, since two calls may share one.
CURRENT_OUTCOMES: ContextVar[tuple[ToolCall, Sequence[Outcome]] | None] = ContextVar("hooks", default=None)


def with_objections(checks: list[Check], host: Host, run: Run, tool: Tool, call: ToolCall) -> list[Check]:
    """Return the approval checks for a call, wrapped in one that applies the hooks' objections if there are any."""
    current = CURRENT_OUTCOMES.get()
    outcomes = current[1] if current and current[0].id == call.id else ()
    if not any(outcome.decision or outcome.stop or not outcome.has_answered for outcome in outcomes):
        return checks
    return [functools.partial(_check_call, checks, outcomes, PendingCall(call, tool, run, host))]


def _refusal_reason(outcome: Outcome, can_ask: bool) -> str:
    """Say why a hook's outcome refuses the call. The result is empty if it does not."""
    if outcome.stop:
        return f"{outcome.source} stopped the run"
    if outcome.decision == "block":
        reason = outcome.reason or outcome.message
        return f"{outcome.source} blocked it{f': {reason}' if reason else ''}"
    if not (outcome.has_answered or can_ask):
        return f"{outcome.source} {outcome.error.rstrip('.')}, so the call could not be checked"
    return ""


async def _check_call(checks: Sequence[Check], outcomes: Sequence[Outcome], pending: PendingCall) -> str | None:
    """Refuse the call if a hook blocked it. Otherwise run the other checks, and ask if a hook asked or failed.

    --yes answers a hook's question, but only a person can let a call past a hook that failed.
    """
    host, person = pending.host, pending.run.person
    refusals = list(filter(None, (_refusal_reason(outcome, person is not None) for outcome in outcomes)))
    if refusals:
        raise Denied(host.secrets.mask("; ".join(refusals)).rstrip("."))
    concerns = [f"{outcome.source} {outcome.error}" for outcome in outcomes if not outcome.has_answered]
    if not host.options.yes:
        asking = (outcome for outcome in outcomes if outcome.decision == "ask")
        concerns += [f"{each.source} asks about it{f': {each.reason}' if each.reason else ''}" for each in asking]
    reason = None
    for check in checks:
        verdict: object = await check()
        if verdict is False:
            raise Denied("an extension refused it")
        reason = verdict if isinstance(verdict, str) else reason
    if not concerns or (reason or "").startswith(ANSWERS["once"]):  # a person has just allowed this very call
        return reason
    if approval := await pending.use_stored_approval():
        return approval
    why = one_line(host.secrets.mask("; ".join(concerns)), 1000).rstrip(".")
    if person is None:
        await pending.defer(why, "To permit it, pass --yes.")
    async with question_lock(host, person):
        request = pending.request_once(f"This asks because {escape_invisible(why)}.")
        answer = await person.choose(request, request.choices)
    if answer != "once":
        raise refusal(answer)
    return ANSWERS["once"]

"""Runs the hooks before and after a tool call, which may refuse the call, change it or change its result.

A PreToolUse hook's refusal or question becomes an approval check, so that the gate reports it as usual.
"""

import functools
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace

from agenthost.builtin_plugins.policies._asking import ANSWERS, PendingCall, refusal
from agenthost.builtin_plugins.policies._rules.claude_names import claude_names
from agenthost.builtin_plugins.policies._rules.claude_rules import any_may_match
from agenthost.builtin_plugins.policies.plugin_hooks import shapes
from agenthost.builtin_plugins.policies.plugin_hooks.events import start_session
from agenthost.builtin_plugins.policies.plugin_hooks.outcomes import Outcome, context_notes, feedback_notes
from agenthost.builtin_plugins.policies.plugin_hooks.runner import (
    SKILLS_NOTE,
    Job,
    Runner,
    Session,
    first_match,
    load_skill,
    loaded_skills,
)
from agenthost.builtin_plugins.support.runs import question_lock
from agenthost.builtin_plugins.support.tasks import set_context
from agenthost.builtin_plugins.support.wording import call_text, one_line
from agenthost.hookspecs import (
    Denied,
    Fault,
    Handler,
    Host,
    PluginHook,
    Preview,
    Run,
    StopRun,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    find_named,
)
from agenthost.host import escape_invisible

Check = Callable[[], Awaitable[str | None]]
# The call that this task is making, with its hooks' outcomes. It is not keyed by id, since two calls may share one.
_CURRENT_OUTCOMES: ContextVar[tuple[ToolCall, Sequence[Outcome]] | None] = ContextVar("hooks", default=None)


def _tool_name_for(host: Host, hook: PluginHook, tool: Tool, call: ToolCall) -> str | None:
    """Return the `tool_name` to give a hook for this call, or None if the hook does not match the call."""
    # Our own name is tried only if the matcher seems to use it, since `^(?!Read)` would match workspace__read.
    names = list(claude_names(tool, host))
    if not names or "__" in hook.matcher.replace("mcp__", ""):
        names.append(tool.name)
    name = first_match(hook.matcher, names)
    if name is None or (hook.condition and not any_may_match(hook.condition, call, tool, host)):
        return None
    return name if tool.server and name != tool.name else names[0]


def _call_jobs(runner: Runner, run: Run, event: str, tool: Tool, call: ToolCall) -> list[Job]:
    """Return the jobs for the hooks of this event that match a tool call."""
    jobs = []
    for entry, hook in runner.active(run, event):
        if name := _tool_name_for(runner.host, hook, tool, call):
            given = shapes.tool_input(tool, call.arguments, runner.folder)
            fields = {"tool_name": name, "tool_input": given, "tool_use_id": call.id}
            if tool.kind == "shell" and isinstance(given.get("cwd"), str):  # a guard resolves paths against it
                fields["cwd"] = os.path.normpath(runner.folder / given["cwd"])
            jobs.append(Job(entry, hook, fields))
    return jobs


async def _before_call(runner: Runner, run: Run, tool: Tool, call: ToolCall) -> tuple[ToolCall, list[Outcome]]:
    """Run the PreToolUse hooks, and return the call as they left it, with their outcomes.

    When a hook changes the call, the others run again on the new one. Each may change it once.
    """
    rewriters: dict[tuple[str, PluginHook], Outcome] = {}
    while True:
        jobs = _call_jobs(runner, run, "PreToolUse", tool, call)
        if rewriters:  # the hooks in the background were started in the first round
            jobs = [job for job in jobs if (job.entry.id, job.hook) not in rewriters and not job.hook.background]
        outcomes = await runner.run(run, jobs)
        all_outcomes = [*rewriters.values(), *outcomes]
        if any(outcome.decision == "block" for outcome in all_outcomes):
            return call, all_outcomes
        awaited = (job for job in jobs if not job.hook.background)
        for (entry, hook, fields), outcome in zip(awaited, outcomes, strict=True):
            shown = runner.host.secrets.mask(fields["tool_input"])
            if outcome.new_input not in (None, shown):
                arguments = shapes.changed_arguments(tool, call.arguments, shown, outcome.new_input or {})
                call, rewriters[entry.id, hook] = replace(call, arguments=arguments), outcome
                break
        else:
            return call, [*all_outcomes, *_report_change(runner.host, run, call, list(rewriters.values()))]


def _report_change(host: Host, run: Run, call: ToolCall, rewriters: Sequence[Outcome]) -> list[Outcome]:
    """Warn the person that hooks changed a call, and return an outcome that tells the model too."""
    if not rewriters:
        return []
    masked, last = host.secrets.mask(call), rewriters[-1]
    run.warn(f"its PreToolUse hook changed a call to {call_text(masked)}", last.plugin)
    return [Outcome(last.plugin, last.event, context=f"It changed the call to {call_text(masked, 2000)}")]


async def _after_failure(runner: Runner, run: Run, tool: Tool, call: ToolCall, error: str) -> list[str]:
    """Run the PostToolUseFailure hooks, and return their notes for the model."""
    jobs = _call_jobs(runner, run, "PostToolUseFailure", tool, call)
    jobs = [job._replace(fields=job.fields | {"error": error, "is_interrupt": False}) for job in jobs]
    return feedback_notes(await runner.run(run, jobs))


async def _after_call(
    runner: Runner,
    run: Run,
    jobs: Sequence[Job],
    tool: Tool,
    call: ToolCall,
    result: ToolResult,
    change: Preview | None,
) -> ToolResult:
    """Run the PostToolUse hooks, which may replace the result. `change` is what a write or an edit was to do."""
    for _, _, fields in jobs:
        fields["tool_response"] = shapes.tool_response(tool, fields["tool_input"], result, change)
    outcomes = await runner.run(run, jobs)
    for outcome in outcomes:
        text = shapes.response_text(outcome.new_output)
        if text is not None:
            # A server's `structured` repeats what the hook replaced. The workspace's is its record of the file.
            kept = None if tool.plugin else result.structured
            result = replace(ToolResult.of(call, runner.host.secrets.mask(text)), structured=kept)
    run.state(Session).notes += feedback_notes(outcomes)
    return result


async def around_call(runner: Runner, handler: Handler, tool: Tool, run: Run, call: ToolCall) -> ToolResult:
    """Make a tool call with its hooks before and after it, and add their notes to the result."""
    call, all_outcomes = await _before_call(runner, run, tool, call)
    session = run.state(Session)
    session.continuations = 0
    later, change = _call_jobs(runner, run, "PostToolUse", tool, call), None
    if later and tool.kind in ("write", "edit"):
        with suppress(Exception):  # the call's arguments have not been checked yet, and its result will say why
            change = runner.host.hook.preview_call(call=call, run=run, host=runner.host)
    try:
        with set_context(_CURRENT_OUTCOMES, (call, all_outcomes)):
            result = await handler(call)
    except Fault as fault:
        if not isinstance(fault, Denied | StopRun):
            for note in await _after_failure(runner, run, tool, call, str(fault)):
                fault.add_note(note.strip())
        raise
    if result.is_error:
        notes = await _after_failure(runner, run, tool, call, shapes.failure_text(tool, result))
        session.notes += notes
    else:
        result = await _after_call(runner, run, later, tool, call, result, change)
        if tool.kind == "load_skill":
            skill = find_named(runner.host.skills, str(call.arguments.get(tool.subject)))
            if load_skill(run, skill) and run.conversation.messages:
                run.annotate(SKILLS_NOTE, list(loaded_skills(run)))
    if session.was_compacted:
        await start_session(runner, run, "compact")
    session.notes += context_notes(all_outcomes)
    notes = runner.take_notes(run)
    return replace(result, parts=(*result.parts, *(Text(note.strip()) for note in notes))) if notes else result


def with_objections(checks: list[Check], host: Host, run: Run, tool: Tool, call: ToolCall) -> list[Check]:
    """Return the approval checks for a call, wrapped in one that applies the hooks' objections if there are any."""
    current = _CURRENT_OUTCOMES.get()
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

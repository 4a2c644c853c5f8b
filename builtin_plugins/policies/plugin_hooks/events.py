"""Runs the hooks of a conversation's events: its start, each prompt, each answer and its end."""

import functools
import shlex
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio
from anyio.abc import TaskGroup

from agenthost.builtin_plugins.policies.plugin_hooks import shapes
from agenthost.builtin_plugins.policies.plugin_hooks.outcomes import context_notes, feedback_notes
from agenthost.builtin_plugins.policies.plugin_hooks.runner import (
    SKILLS_NOTE,
    Job,
    Runner,
    Session,
    first_match,
    full_names,
    load_skill,
    loaded_skills,
)
from agenthost.builtin_plugins.support.prompts import parse_invocation
from agenthost.builtin_plugins.support.runs import Ending, ending_of, setup_scripts, start_detached
from agenthost.builtin_plugins.support.tasks import in_background
from agenthost.hookspecs import Fault, Host, Invocation, Message, PluginEntry, PluginHook, Run, StopRun, Text

MAX_CONTINUATIONS = 8  # how often Stop hooks may make the model continue, with no call in between


def stop_if_requested(run: Run, host: Host) -> None:
    """Raise `StopRun` if a hook has asked to stop the run."""
    session = run.state(Session)
    reason, session.stop = session.stop, ""
    if reason:
        raise StopRun(host.secrets.mask(reason))


def on_compaction(run: Run) -> None:
    """Note that the SessionStart hooks are due again. A sub-agent has none."""
    run.state(Session).was_compacted = run.parent is None


async def start_session(runner: Runner, run: Run, source: str) -> None:
    """Run the SessionStart hooks. `source` is "startup", "resume" or "compact"."""
    session = run.state(Session)
    session.has_started, session.was_compacted = True, False
    # Plugins' scripts save this id, so that their hooks can tell this conversation from others.
    setup_scripts(run)["session"] = f"export CLAUDE_CODE_SESSION_ID={shlex.quote(run.conversation.id)}"
    outcomes = await runner.run(run, runner.jobs(run, "SessionStart", [source], source=source))
    session.notes += context_notes(outcomes)


@asynccontextmanager
async def until_end(runner: Runner, run: Run, tasks: TaskGroup, closing: anyio.Event) -> AsyncIterator[None]:
    """After a run, arrange that the SessionEnd hooks run when its conversation ends or the host is `closing`."""
    try:
        yield
    finally:
        session, jobs = run.state(Session), runner.jobs(run, "SessionEnd")
        if jobs:
            if not session.end_input:
                ending, transcript = ending_of(runner.host, run.conversation), run.state(shapes.Transcript)
                wait = functools.partial(_end_session, runner.host, session, ending, closing, transcript)
                start_detached(tasks, wait)
            session.end_hooks = [(job.entry, job.hook) for job in jobs]
            with anyio.CancelScope(shield=True):
                session.end_input = await runner.common_fields(run, "SessionEnd")


async def _end_session(
    host: Host, session: Session, ending: Ending, closing: anyio.Event, _: shapes.Transcript
) -> None:
    """Wait for a conversation's end, and run its SessionEnd hooks. Holding the transcript keeps its file."""

    async def stop_waiting() -> None:
        await closing.wait()
        ending.event.set()

    async def run_one(entry: PluginEntry, hook: PluginHook) -> None:
        given = session.end_input | {"reason": ending.reason or "other"}
        if first_match(hook.matcher, [given["reason"]]):
            outcome = await host.hook.run_plugin_hook(entry=entry, hook=hook, given=given, host=host)()
            if outcome["error"]:
                host.warn(f"its SessionEnd hook {outcome['error'].rstrip('.')}.", entry.id)

    async with in_background(stop_waiting):
        await ending.event.wait()
    async with anyio.create_task_group() as group:
        for entry, hook in session.end_hooks:
            group.start_soon(run_one, entry, hook)


def _with_notes(prompt: Message, notes: Sequence[str]) -> Message:
    return replace(prompt, parts=(*prompt.parts, *map(Text, notes))) if notes else prompt


async def on_task(runner: Runner, run: Run, prompt: Message) -> Message:
    """Run the SubagentStart hooks, and add their context to the sub-agent's task."""
    names = runner.agent_names(run)
    outcomes = await runner.run(run, runner.jobs(run, "SubagentStart", names) if names else [])
    return _with_notes(prompt, runner.host.secrets.mask(context_notes(outcomes)))


def _expansion_jobs(runner: Runner, run: Run, prompt: Message) -> Iterator[Job]:
    """Yield the UserPromptExpansion jobs for each command or skill that the prompt invokes.

    A matcher may give NAME or PLUGIN:NAME.
    """
    for line in (part.text for part in prompt.parts if isinstance(part, Invocation)):
        found = parse_invocation(runner.host, line)
        if found is None:
            continue
        item, arguments = found
        names = full_names(item.plugin, item.name)
        fields = {"command_name": names[0], "command_args": arguments, "command_source": item.scope}
        yield from runner.jobs(run, "UserPromptExpansion", names, expansion_type="slash_command", prompt=line, **fields)


async def on_prompt(runner: Runner, run: Run, prompt: Message) -> Message:
    """Run the SessionStart hooks if they are due, then the prompt's hooks, and add their context to the prompt."""
    session = run.state(Session)
    session.was_sent_back, session.continuations, session.stop = False, 0, ""
    if not session.has_started:
        await start_session(runner, run, "resume" if run.conversation.messages else "startup")
    elif session.was_compacted:
        await start_session(runner, run, "compact")
    stop_if_requested(run, runner.host)
    text = "\n".join(part.text for part in prompt.parts if isinstance(part, Text))
    jobs = [*runner.jobs(run, "UserPromptSubmit", prompt=text), *_expansion_jobs(runner, run, prompt)]
    outcomes = await runner.run(run, jobs)
    stop_if_requested(run, runner.host)
    for outcome in outcomes:
        if outcome.decision == "block":
            reason = runner.host.secrets.mask(outcome.reason) or "it gave no reason."
            raise Fault(f"The prompt was blocked by {outcome.source}: {reason}")
    session.notes += context_notes(outcomes)
    invoked = (parse_invocation(runner.host, part.text) for part in prompt.parts if isinstance(part, Invocation))
    have_hooks = [load_skill(run, found[0]) for found in invoked if found]
    if any(have_hooks):
        prompt = replace(prompt, notes={**(prompt.notes or {}), SKILLS_NOTE: list(loaded_skills(run))})
    return _with_notes(prompt, runner.take_notes(run))


async def on_answer(runner: Runner, run: Run, answer: str) -> str | None:
    """Run the Stop or SubagentStop hooks. Return their feedback, or None if the model's answer stands."""
    session, names = run.state(Session), runner.agent_names(run)
    fields = {"stop_hook_active": session.was_sent_back, "last_assistant_message": answer}
    jobs = runner.jobs(run, "SubagentStop" if run.parent else "Stop", names, **fields)
    if run.parent:
        if not (names and jobs):
            return None
        paths = {
            "agent_transcript_path": await runner.transcript(run),
            "transcript_path": await runner.transcript(run.root),
        }
        jobs = [job._replace(fields=fields | paths) for job in jobs]
    outcomes = await runner.run(run, jobs)
    feedback = feedback_notes(outcomes)
    if not feedback or any(outcome.stop for outcome in outcomes):
        return None
    if session.continuations >= MAX_CONTINUATIONS:
        last = next(outcome for outcome in outcomes if feedback_notes([outcome]))
        count = f"{MAX_CONTINUATIONS} times with no call in between"
        run.warn(f"its {last.event} hook has sent the model back {count}, so this answer stands.", last.plugin)
        return None
    session.was_sent_back, session.continuations = True, session.continuations + 1
    return runner.host.secrets.mask("".join(feedback).strip())

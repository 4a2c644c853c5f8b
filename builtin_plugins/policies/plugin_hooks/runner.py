"""Finds the hooks that match an event, runs them side by side, and keeps each conversation's state."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from agenthost.builtin_plugins.policies.plugin_hooks import shapes
from agenthost.builtin_plugins.policies.plugin_hooks.outcomes import Outcome, feedback_notes
from agenthost.builtin_plugins.support.plugins import SETTINGS_FORMAT
from agenthost.builtin_plugins.support.runs import agents_of, child_id, root_of
from agenthost.hookspecs import Host, Json, PluginEntry, PluginHook, Run, Skill
from agenthost.host import explain

SKILLS_NOTE = "skill_hooks"  # the key in a message's `notes` of the skills whose hooks are on from there
MAX_IN_BACKGROUND = 16
MAX_SHOWN = 2000  # characters of a message for the person


class Job(NamedTuple):
    """One hook that is about to run."""

    entry: PluginEntry
    hook: PluginHook
    fields: Json  # the part of its input that is particular to the event


@dataclass
class Session:
    """The state that plugins' hooks have in one conversation."""

    has_started: bool = False
    was_compacted: bool = False
    was_sent_back: bool = False  # by a Stop hook, since the last prompt
    continuations: int = 0  # how often that happened since the last prompt or call
    skills: list[list[str]] | None = None  # see `loaded_skills`
    end_hooks: Sequence[tuple[PluginEntry, PluginHook]] = ()
    end_input: Json = field(default_factory=dict)  # for the SessionEnd hooks, as the last run left it
    stop: str = ""  # if set, the run stops at its next step, with this message
    notes: list[str] = field(default_factory=list)  # sent to the model with the next prompt or result


def loaded_skills(run: Run) -> list[list[str]]:
    """Return the plugin and the name of each skill with hooks that the conversation has loaded, before a resume too."""
    session = run.state(Session)
    if session.skills is None:
        session.skills = [
            each for message in run.conversation.messages for each in (message.notes or {}).get(SKILLS_NOTE, ())
        ]
    return session.skills


def load_skill(run: Run, skill: object) -> bool:
    """Turn a skill's hooks on for the rest of the conversation. Return whether it has any."""
    if not (isinstance(skill, Skill) and skill.has_hooks):
        return False
    loaded_skills(run).append([skill.plugin, skill.name.removeprefix(f"{skill.plugin}:")])
    return True


def first_match(matcher: str, names: Sequence[str]) -> str | None:
    """Return the first name that a matcher matches. Plain words are exact, and anything else is a regex."""
    if matcher.strip() in ("", "*"):
        return names[0]
    if re.fullmatch(r"[\w\s,|-]+", matcher, re.ASCII):
        wanted = [word.strip() for word in re.split("[,|]", matcher)]
        return next((name for name in names if name in wanted), None)
    try:
        pattern = re.compile(re.sub(r"\(\?<(?![=!])", "(?P<", matcher))  # JavaScript's named groups
    except re.error:
        return names[0]  # a guard that runs too often is safer than one that never does
    return next(filter(pattern.search, names), None)


def _indent_message(message: str) -> str:
    """Format a hook's message for a warning. Several lines are indented, so that none can pass for the host's."""
    lines = message[:MAX_SHOWN].splitlines()
    return f" {lines[0]}" if len(lines) == 1 else "".join(f"\n  {line}".rstrip(" ") for line in lines)


def full_names(plugin: str, name: str) -> list[str]:
    """Return the names of a plugin's command, skill or sub-agent: PLUGIN:NAME, and then NAME."""
    name = name.removeprefix(f"{plugin}:")
    return [f"{plugin}:{name}", name] if plugin else [name]


class Runner:
    """Runs the hooks of the plugins whose hooks are on."""

    def __init__(self, host: Host, hooks: Sequence[tuple[PluginEntry, PluginHook]], background: TaskGroup) -> None:
        self.host, self._hooks, self._background = host, hooks, background
        self.folder = host.config.workspace_root
        self._in_background = 0

    def active(self, run: Run, event: str) -> Iterator[tuple[PluginEntry, PluginHook]]:
        """Yield an event's hooks, except those of skills that the conversation has not loaded."""
        for entry, hook in self._hooks:
            plugin = "" if entry.plugin.format == SETTINGS_FORMAT else entry.id
            if hook.event == event and (not hook.skill or [plugin, hook.skill] in loaded_skills(run)):
                yield entry, hook

    def jobs(self, run: Run, event: str, names: Sequence[str] = (), /, **fields: object) -> list[Job]:
        """Return the jobs for an event that is not about a tool call. A hook with an `if` never runs for those.

        If there are `names`, a hook's matcher has to match one.
        """
        jobs = (Job(entry, hook, fields) for entry, hook in self.active(run, event) if not hook.condition)
        return [job for job in jobs if not names or first_match(job.hook.matcher, names)]

    def agent_names(self, run: Run) -> list[str]:
        """Return the names of the run's sub-agent, with PLUGIN:NAME first. Any other run has none."""
        in_id = agents_of(run.conversation.id)[-1:]  # as an id spells it, which may be shortened
        for agent in self.host.agents.values():
            if agents_of(child_id("", agent.name)) == in_id:
                return full_names(agent.plugin, agent.name)
        return in_id

    async def transcript(self, run: Run) -> str:
        """Bring the conversation's transcript up to date, and return its path. It is empty if that fails."""
        try:
            return str(shapes.write_transcript(self.host, run, await run.tools(), self.folder))
        except OSError as error:
            run.warn(f"hooks get no transcript: {explain(error)}")
            return ""

    async def common_fields(self, run: Run, event: str) -> Json:
        """Return the input fields that every hook gets."""
        conversation, transcript, agents = run.conversation, await self.transcript(run), self.agent_names(run)
        return {
            "session_id": root_of(conversation.id) or "none",
            "transcript_path": transcript,
            "cwd": str(self.folder),
            "permission_mode": "bypassPermissions" if self.host.options.yes else "default",
            "hook_event_name": event,
            **({"agent_id": conversation.id, "agent_type": agents[0]} if agents else {}),
        }

    async def _run_one(self, run: Run, job: Job) -> Outcome:
        """Run one hook, and show the person its error or its message."""
        entry, hook, fields = job
        if hook.error:
            reason = f'it could not be loaded, and its `onFailure` is "block". {hook.error}'
            return Outcome(entry.id, hook.event, "block", reason)
        given = await self.common_fields(run, hook.event) | fields
        run_hook = self.host.hook.run_plugin_hook(entry=entry, hook=hook, given=given, host=self.host)
        outcome = Outcome(**await run_hook())
        if outcome.error:
            run.warn(
                f"its {hook.event} hook {outcome.error.rstrip('.')}. "
                f"To go without its hooks, set `hooks = false` under [plugins.{entry.id}].",
                entry.id,
            )
        shows_reason = outcome.decision == "ask" or hook.event.endswith("Start")
        message = outcome.message or (outcome.reason if shows_reason else "")
        is_refusal = hook.event == "PreToolUse" and outcome.decision == "block" and not hook.background
        if message and not (is_refusal and not outcome.reason):  # the refusal itself then gives the message
            run.warn(f"its {hook.event} hook says:{_indent_message(self.host.secrets.mask(message))}", entry.id)
        return outcome

    async def _run_in_background(self, run: Run, job: Job) -> None:
        try:
            outcome = await self._run_one(run, job)
            run.state(Session).notes += feedback_notes([outcome])
        finally:
            self._in_background -= 1

    async def run(self, run: Run, jobs: Sequence[Job]) -> list[Outcome]:
        """Run hooks concurrently, and return their outcomes in order, without those that run in the background."""
        outcomes: dict[int, Outcome] = {}

        async def keep(position: int) -> None:
            outcomes[position] = await self._run_one(run, jobs[position])

        if not jobs:
            return []
        async with anyio.create_task_group() as group:
            for position, (entry, hook, _) in enumerate(jobs):
                if not hook.background:
                    group.start_soon(keep, position)
                elif self._in_background < MAX_IN_BACKGROUND:
                    self._in_background += 1
                    self._background.start_soon(self._run_in_background, run, jobs[position])
                else:
                    run.warn(f"a hook was skipped, as {MAX_IN_BACKGROUND} are running in the background.", entry.id)
        for outcome in outcomes.values():
            if outcome.stop and not outcome.event.endswith("Stop") and run.conversation.id:
                run.state(Session).stop = f"The run was stopped by {outcome.source}: {outcome.stop}"
        return [outcomes[position] for position in sorted(outcomes)]

    def take_notes(self, run: Run) -> list[str]:
        """Return the notes that wait for the model, masked, and forget them."""
        session = run.state(Session)
        notes, session.notes = session.notes, []
        return self.host.secrets.mask(notes)

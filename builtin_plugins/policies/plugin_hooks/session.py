"""Holds what plugins' hooks know of one conversation, with the notes that they have for the model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agenthost.builtin_plugins.policies.plugin_hooks.outcomes import Outcome
from agenthost.hookspecs import Host, Json, PluginEntry, PluginHook, Run, Skill

SKILLS_NOTE = "skill_hooks"  # the key in a message's `notes` of the skills whose hooks are on from there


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


def _note(outcome: Outcome, text: str) -> list[str]:
    """Wrap a hook's text as a note for the model. The list is empty if there is no text."""
    return [f"\n\n<system-reminder>\nFrom {outcome.source}:\n{text}\n</system-reminder>"] if text else []


def context_notes(outcomes: Sequence[Outcome]) -> list[str]:
    """Return the extra context that hooks gave, as notes for the model."""
    return [note for outcome in outcomes for note in _note(outcome, outcome.context)]


def feedback_notes(outcomes: Sequence[Outcome]) -> list[str]:
    """Return notes for the model with the hooks' objections and context, when it is too late to block."""
    blocking = (outcome for outcome in outcomes if outcome.decision == "block")
    notes = [note for each in blocking for note in _note(each, each.reason or each.message or "It objects.")]
    return notes + context_notes(outcomes)


def take_notes(run: Run, host: Host) -> list[str]:
    """Return the notes that wait for the model, masked, and forget them."""
    session = run.state(Session)
    notes, session.notes = session.notes, []
    return host.secrets.mask(notes)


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

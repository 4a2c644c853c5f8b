"""Reads a hook's outcome from its exit status and its output, and turns it into notes for the model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.platforms import describe_exit
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.hookspecs import Json, PluginHook

MAX_TEXT = 10_000  # characters of each text that a hook gives
BLOCKING_STATUS = 2
CANNOT_START = 126  # from this status up, the shell could not start the program, or a signal ended it
_DECISIONS = {"allow": "", "approve": "", "deny": "block", "block": "block", "ask": "ask", "defer": "ask"}


@dataclass(frozen=True)
class Outcome:
    """What one run of a hook decided, said or changed, or how it failed."""

    plugin: str
    event: str
    decision: str = ""  # "block" or "ask". A hook's "allow" is no decision
    reason: str = ""
    context: str = ""  # for the model
    message: str = ""  # for the person
    stop: str = ""  # why the whole run should end
    new_input: Json | None = None
    new_output: Any = None
    error: str = ""  # how it failed
    has_answered: bool = True  # false if it failed before it could decide

    @property
    def source(self) -> str:
        return f"the {self.event} hook of `{self.plugin}`"


def failed_outcome(plugin: str, event: str, error: str) -> Outcome:
    """Make the outcome of a hook that failed before it could decide anything."""
    return Outcome(plugin, event, error=error, has_answered=False)


def _truncated_text(value: Any) -> str:
    text = value.strip() if isinstance(value, str) else "" if value is None else json.dumps(value)
    return text if len(text) <= MAX_TEXT else f"{text[:MAX_TEXT]}\n[Cut at {MAX_TEXT:,} characters.]"


def _from_json(blank: Outcome, data: Json) -> Outcome:
    """Fill in an outcome from a hook's JSON output. Raises `ValueError` if a deciding field is not understood."""
    specific = data.get("hookSpecificOutput") or {}
    if not isinstance(specific, dict):
        raise ValueError("`hookSpecificOutput` should be an object")
    words = [data.get("decision")]
    if blank.event == "PreToolUse":
        words += [specific.get("permissionDecision"), data.get("permissionDecision")]  # the latter is Copilot's
    decisions = set()
    for word in filter(None, words):
        if not isinstance(word, str) or word not in _DECISIONS:
            raise ValueError(f"{one_line(json.dumps(word))} is not a valid decision")
        decisions.add(_DECISIONS[word])
    new_input = specific.get("updatedInput")
    if not isinstance(new_input, dict | None):
        raise ValueError("`updatedInput` should be an object")
    reason = specific.get("permissionDecisionReason") or data.get("permissionDecisionReason") or data.get("reason")
    return replace(
        blank,
        decision="block" if "block" in decisions else "ask" if "ask" in decisions else "",
        reason=_truncated_text(reason),
        context=_truncated_text(specific.get("additionalContext") or data.get("additionalContext")),
        message=_truncated_text(data.get("systemMessage")),
        stop=(_truncated_text(data.get("stopReason")) or "it gave no reason") if data.get("continue") is False else "",
        new_input=new_input,
        new_output=specific.get("updatedToolOutput", specific.get("updatedMCPToolOutput")),
    )


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def read_outcome(plugin: str, hook: PluginHook, status: int, output: str, errors: str) -> Outcome:
    """Interpret a finished hook's exit status, standard output and standard error as Claude Code does."""
    event, is_strict = hook.event, hook.blocks_on_failure
    blank = Outcome(plugin, event)
    parsed, problem = None, ""
    if event == "PreToolUse" and not output.lstrip().startswith("{"):  # a line of logging must not hide a refusal
        answer = "{" + output.partition("\n{")[2]
        output = answer if 'decision"' in answer.lower() else output
    if output.lstrip().startswith("{"):
        try:
            parsed = _from_json(blank, load_json(output, json.JSONDecoder(parse_constant=_refuse_constant)))
        except ValueError as error:
            problem = str(error)
    if status == BLOCKING_STATUS:
        parsed = parsed or blank
        reason = parsed.reason if parsed.decision == "block" else ""
        return replace(parsed, decision="block", reason=reason or _truncated_text(errors))
    if parsed and not (status and is_strict):
        return parsed
    if status:
        last_line = one_line(errors.strip().rpartition("\n")[2])
        failure = describe_exit(status) + (f": {last_line}" if last_line else "")
        return replace(blank, error=failure, has_answered=0 < status < CANNOT_START)
    if event in ("SessionStart", "UserPromptSubmit", "UserPromptExpansion") and not (problem and is_strict):
        return replace(blank, context=_truncated_text(output))
    return failed_outcome(plugin, event, f"printed JSON that cannot be used: {problem}") if problem else blank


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

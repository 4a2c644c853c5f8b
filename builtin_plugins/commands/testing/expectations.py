"""Checking a trial against its case's `[expect]`."""

import fnmatch
import json
from collections.abc import Iterator, Mapping
from datetime import date, time
from typing import Any

from agenthost.builtin_plugins.commands.testing.cases import Expect, ExpectedCall
from agenthost.builtin_plugins.commands.testing.recording import Call
from agenthost.builtin_plugins.commands.testing.trials import Trial
from agenthost.builtin_plugins.support.wording import call_text, cost_text
from agenthost.hookspecs import Tool, ToolCall


def _is_subset(expected: Any, actual: Any) -> bool:
    """A table may have more keys, at any depth. An array must be as long."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            key in actual and _is_subset(value, actual[key]) for key, value in expected.items()
        )
    if isinstance(expected, list):
        return isinstance(actual, list) and len(expected) == len(actual) and all(map(_is_subset, expected, actual))
    if isinstance(expected, date | time):  # TOML has these, and JSON has only their text
        return isinstance(actual, str) and actual.replace("Z", "+00:00") == expected.isoformat()
    return bool(expected == actual) and isinstance(expected, bool) == isinstance(actual, bool)


def _is_named(glob: str, name: str, tools: Mapping[str, Tool]) -> bool:
    others = tools[name].other_names if name in tools else ()
    return any(each == glob or fnmatch.fnmatchcase(each, glob) for each in (name, *others))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _of_answer(trial: Trial, answer: str) -> Iterator[str]:
    case = trial.case
    for text in case.expect.contains:
        if text not in answer:
            yield f"Expected the answer to contain {_quoted(text)}."
    for pattern in case.matches:
        if not pattern.is_in(answer):
            yield f"Expected the answer to match `{pattern.text}`."
    if case.schema:
        try:
            case.schema.checked(answer)
        except ValueError as error:
            yield f"Expected the answer to fit {case.expect.schema}, but {error}."


def _missing_call(expected: tuple[ExpectedCall, ...], calls: list[Call], tools: Mapping[str, Tool]) -> Iterator[str]:
    def fits(wanted: ExpectedCall, call: Call) -> bool:
        return _is_named(wanted.name, call.name, tools) and _is_subset(wanted.arguments, call.final_arguments)

    left, previous = (call for call in calls if call.result), ""
    for wanted in expected:
        text = call_text(ToolCall("", wanted.name, wanted.arguments), None)
        if not any(fits(wanted, call) for call in left):
            was_stopped = any(fits(wanted, call) and not call.result for call in calls)
            yield f"Expected a call of {text}{previous}, but {'it did not run' if was_stopped else 'there was none'}."
            return
        previous = f" after {text}"


def unmet(trial: Trial, answer: str, tools: Mapping[str, Tool]) -> Iterator[str]:
    expect, calls = trial.case.expect, [call for call, _ in trial.transcript.calls()]
    yield from _of_answer(trial, answer)
    yield from _missing_call(expect.calls, calls, tools)
    idle = [glob for glob in expect.never if not any(_is_named(glob, name, tools) for name in tools)]
    advice = "See `agenthost tools` for the names."
    if expect == Expect(never=tuple(idle)):
        yield f"The case checks nothing, as no tool matches `expect.never`. {advice}"
    else:
        trial.notes += [f"`{glob}` in `expect.never` matches no tool. {advice}" for glob in idle]
    for glob in expect.never:
        made = next((call for call in calls if _is_named(glob, call.name, tools)), None)
        if made:  # asking for it is the fault, even where a rule stopped it
            text = call_text(ToolCall("", made.name, made.final_arguments))
            yield f"Expected no call of `{glob}`, but the model asked for {text}"
    if expect.max_usd is not None:
        cost, wanted = trial.usage.cost_usd, f"Expected a cost of at most {cost_text(expect.max_usd)}"
        if cost is None:
            models = ", ".join(sorted(trial.unpriced))
            yield f"{wanted}, but the cost with {models} is unknown. Give its provider `prices` in agent.toml."
        elif cost > expect.max_usd:
            yield f"{wanted}, but it was {cost_text(cost)}."

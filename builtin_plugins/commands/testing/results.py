"""What came of a case, with secrets masked."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from agenthost.builtin_plugins.commands.testing.recording import Call
from agenthost.builtin_plugins.commands.testing.trials import Trial
from agenthost.builtin_plugins.support.wording import call_text, one_line
from agenthost.hookspecs import Secrets, ToolCall, Usage


@dataclass
class Attempt:
    """One run of a case. `stale` and `problems` are empty if it passed."""

    stale: list[str]
    problems: list[str]
    answer: str | None
    calls: list[str]
    usage: Usage
    seconds: float

    @property
    def passed(self) -> bool:
        return not (self.stale or self.problems)


def _call_line(call: Call, depth: int, secrets: Secrets) -> str:
    content = call.sent or call.result
    outcome = one_line(secrets.mask(content.text)) if content else "did not run"
    asked = call_text(ToolCall("", call.name, secrets.mask(call.final_arguments)))
    return f"{'  ' * depth}{asked} {'✗' if content and content.is_error else '→'} {outcome}"


def attempt_of(trial: Trial, secrets: Secrets) -> Attempt:
    return Attempt(
        secrets.mask(list(dict.fromkeys(trial.stale))),
        secrets.mask(trial.problems),
        trial.answer,
        [_call_line(call, depth, secrets) for call, depth in trial.transcript.calls()],
        trial.usage,
        trial.seconds,
    )


@dataclass
class Result:
    path: Path
    name: str
    attempts: list[Attempt] = field(default_factory=list)
    error: str = ""  # why it could not be run, or be saved
    exit_code: int = 1  # if it does not pass
    notes: list[str] = field(default_factory=list)

    @property
    def status(self) -> Literal["passed", "failed", "stale", "error"]:
        if self.error or not self.attempts:
            return "error"
        if any(attempt.stale for attempt in self.attempts):
            return "stale"
        return "passed" if self.passes == len(self.attempts) else "failed"

    @property
    def passes(self) -> int:
        return sum(attempt.passed for attempt in self.attempts)

    @property
    def seconds(self) -> float:
        return sum(attempt.seconds for attempt in self.attempts)

    @property
    def usage(self) -> Usage:
        return sum((attempt.usage for attempt in self.attempts), Usage())

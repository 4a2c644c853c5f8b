"""Shows one prompt's progress as plain lines on standard error, for a terminal or a CI log."""

import time

from agenthost.builtin_plugins.commands._common.progress import compacted_text, progress_text, result_text, retry_text
from agenthost.builtin_plugins.commands.run.display import Display, RunningCall, is_shown, sub_agent_prefix
from agenthost.builtin_plugins.commands.run.json_events import event_json
from agenthost.builtin_plugins.support import wording
from agenthost.hookspecs import (
    CallFinished,
    CallProgress,
    CallStarted,
    Compacted,
    Delta,
    Discarded,
    Event,
    MessageAdded,
)
from agenthost.host import CommandLine, echo_json, escape_controls, notice

PROGRESS_BURST = 10  # of one call's reports, this many are shown as they come, and then one a second
FIRST_REMINDER = 1.0  # seconds, before a server that is still starting is named
NEXT_REMINDER = 10.0


class Lines(Display):
    """The display of `run PROMPT`. With `stream`, the answer is printed on standard output as it arrives."""

    def __init__(self, cli: CommandLine, *, stream: bool, as_json: bool) -> None:
        super().__init__(cli)
        self._stream, self._as_json = stream, as_json
        self._streamed = False  # whether text was printed since the last complete message
        self._mid_line = False
        self._remind_at = time.monotonic() + FIRST_REMINDER

    def say(self, line: str) -> None:
        """Print a progress line, below any answer text that is being streamed."""
        self.release_terminal()
        notice(line)

    def release_terminal(self) -> None:
        if self._mid_line:
            self._mid_line = False
            print(flush=True)

    def tick(self) -> float:
        """Say now and then which servers are still starting."""
        now = time.monotonic()
        starting = self.starting
        if not starting:
            self._remind_at = now + FIRST_REMINDER
        elif now >= self._remind_at:
            self._remind_at = now + NEXT_REMINDER
            self.say(f"Waiting for {', '.join(starting)} to start…")
        return 0.25

    def show(self, event: Event, running: RunningCall | None) -> None:
        if self._as_json and (data := event_json(event)):
            echo_json(data, indent=None)
        if not is_shown(event):
            return
        nested = sub_agent_prefix(event.conversation)
        match event:
            case Delta("text", text) if self._stream:
                self._stream_answer_text(text)
            case MessageAdded(message=message):
                if self._stream and message.role == "assistant" and not self._streamed:
                    self._stream_answer_text(message.text)  # from a provider that does not stream
                self._streamed = False
                self.release_terminal()
            case Discarded(reason):
                self.say(retry_text(reason, self._streamed))
                self._streamed = False
            case Compacted() if event.summary:
                self.say(compacted_text(event))
            case CallStarted(call):
                self.say(f"{nested}→ {wording.call_text(call)}")
            case CallProgress() if running:
                if running.reports_shown < PROGRESS_BURST or time.monotonic() - running.last_shown_at >= 1:
                    running.reports_shown, running.last_shown_at = running.reports_shown + 1, time.monotonic()
                    self.say(f"{nested}… {wording.one_line(running.call.name)} {progress_text(event)}")
            case CallFinished(call, result, seconds):
                mark, verb = ("✗", "failed in ") if result.is_error else ("✓", "")
                outcome = f"({verb}{wording.duration_text(seconds)}) {result_text(result)}"
                self.say(f"{nested}{mark} {wording.one_line(call.name)} {outcome}".rstrip())
            case _:
                self.cli.show_problems(event, self.say)

    def _stream_answer_text(self, text: str) -> None:
        if text:
            print(escape_controls(text), end="", flush=True)
            self._streamed, self._mid_line = True, not text.endswith("\n")

"""Show progress on standard error: one line that is redrawn at a terminal, or a line now and then in a log."""

import math
import os
import shutil
import sys
import time
from datetime import timedelta

from agenthost.builtin_plugins.commands.batch.index import RowIndex
from agenthost.builtin_plugins.commands.batch.output import Output
from agenthost.builtin_plugins.commands.batch.rows import Row, replace_stray_bytes
from agenthost.builtin_plugins.commands.batch.state import BatchState
from agenthost.builtin_plugins.commands.batch.throttle import Throttle
from agenthost.builtin_plugins.support.wording import cost_text, one_line
from agenthost.hookspecs import Diagnostic, Event, Secrets
from agenthost.host import CommandLine, notice

LOG_SECONDS = 10
FAILURES_SHOWN = 5
WARNINGS_SHOWN = 50
PREVIEW_CHARACTERS = 500


class Progress:
    """Shows a batch's input, warnings, failed rows and counts on standard error."""

    def __init__(self, cli: CommandLine) -> None:
        self._cli = cli
        self._warnings: set[str] = set()
        self._failures = 0
        self._is_drawn = self._has_outage = False

    def say(self, text: str) -> None:
        if self._is_drawn:
            print("\r\x1b[K", end="", file=sys.stderr)
            self._is_drawn = False
        notice(text)

    def show_problem(self, event: Event) -> None:
        """Show a warning or a log line. A warning that every row causes is shown only once."""
        if isinstance(event, Diagnostic) and event.conversation:
            if event.message in self._warnings or len(self._warnings) >= WARNINGS_SHOWN:
                return
            self._warnings.add(event.message)
        self._cli.show_problems(event, self.say)

    def show_failure(self, row: Row, error: str) -> None:
        self._failures += 1
        if self._failures <= FAILURES_SHOWN:
            self.say(f"Row {one_line(str(row.id))} failed: {one_line(error, 300)}")

    def show_input(self, index: RowIndex, secrets: Secrets) -> None:
        """Show how the input was read, so that a mistake is seen before it is paid for."""

        def preview(text: str) -> str:
            return one_line(secrets.mask(replace_stray_bytes(text)), PREVIEW_CHARACTERS)

        header, row = index.reader.header, index.first(readable=True)
        if header:
            columns = preview(", ".join(header.columns))
            self.say(f"Header (line {header.first_line}, separated by {header.separator!r}): {columns}")
        self.say(f"First prompt (line {row.line}, id {preview(str(row.id))}): {preview(row.prompt)}")
        if index.unreadable:
            row = index.first(readable=False)
            self.say(
                f"{len(index.unreadable):,} of {index.count:,} rows cannot be read, and will fail. "
                f"The first is on line {row.line}: {preview(row.problem)}."
            )

    def begin(self, index: RowIndex, state: BatchState, output: Output, throttle: Throttle) -> None:
        self._index, self._output, self._throttle = index, output, throttle
        self._began = self._logged = time.monotonic()
        self._done_before = output.done
        if not state.is_new:
            self.say(f"Resuming the batch in {state.folder}, with {output.done:,} of {index.count:,} rows written.")

    def _counts(self) -> str:
        # The workers' totals include unfinished rows, but are a heartbeat behind.
        cost = cost_text(None if self._output.has_unpriced else max(self._throttle.total, self._output.cost))
        return f"{self._output.done:,} of {self._index.count:,} rows · {self._output.failed:,} failed · {cost}"

    def update(self, outage: str) -> None:
        """Show the progress line. `outage` is the database's error while it cannot be reached."""
        if outage and not self._has_outage:
            self.say(outage)
        self._has_outage = bool(outage)
        now, line, done = time.monotonic(), self._counts(), self._output.done
        if outage:
            line += " · waiting for the database"
        elif self._throttle.is_paused:
            line += " · waiting out a rate limit"
        elif done > self._done_before:
            seconds = (now - self._began) / (done - self._done_before) * (self._index.count - done)
            line += f" · {timedelta(seconds=math.ceil(seconds))} left"
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            print(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K", end="", file=sys.stderr, flush=True)
            self._is_drawn = True
        elif now > self._logged + LOG_SECONDS:
            self._logged = now
            notice(line)

    def end(self) -> None:
        self.say(self._counts())

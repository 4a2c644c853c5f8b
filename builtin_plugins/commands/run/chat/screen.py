"""Draws the chat. Finished output goes into the terminal's scrollback, and a few live lines are redrawn below it."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.segment import Segment, SegmentLines
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from agenthost.builtin_plugins.commands._common.calls import ToolIndex, planned_edit, reported_diff
from agenthost.builtin_plugins.commands._common.progress import compacted_text, retry_text
from agenthost.builtin_plugins.commands.run.chat import calls
from agenthost.builtin_plugins.commands.run.chat.keyboard import PROMPT, Keyboard, run_above_prompt
from agenthost.builtin_plugins.commands.run.chat.rendering import Markdown, split_finished, styled, unwrapped
from agenthost.builtin_plugins.commands.run.display import Display, RunningCall, is_shown, sub_agent_prefix
from agenthost.builtin_plugins.support import wording
from agenthost.hookspecs import (
    CallDecided,
    CallFinished,
    Compacted,
    ContextMeasured,
    Delta,
    Diagnostic,
    Discarded,
    Event,
    Log,
    MessageAdded,
    Phase,
    Preview,
    ToolCall,
)
from agenthost.host import CommandLine, escape_controls, notice

FRAME_SECONDS = 0.08
NARROW_COLUMNS = 70  # in a narrower window, a table's last column goes under its row
MIN_GAUGE_TOKENS = 1000  # if the context's size is unknown, a smaller use of it is not shown
NEARLY_FULL = 0.75  # the share of the context from which its use is shown in yellow
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_THEME = {"markdown.code": "cyan", "markdown.link": "none", "markdown.link_url": "underline"}


class Screen(Display):
    """The chat's display."""

    def __init__(self, cli: CommandLine, keyboard: Keyboard) -> None:
        super().__init__(cli)
        self.question_stream = sys.stdout
        self.model_uses_terminal = False  # as a command provider may, to log a person in before it answers
        self.context: ContextMeasured | None = None  # the latest measurement in this conversation
        self.tools = ToolIndex()
        self._keyboard = keyboard
        self._console = Console(markup=False, emoji=False, highlight=False, theme=Theme(_THEME))
        self._live: Live | None = None
        self._terminal_resources = ExitStack()  # the live lines and the keyboard
        self._busy_since: float | None = None
        self._last_kind = ""
        self._warned: set[Diagnostic] = set()
        self._pending = ""  # the part of the answer that is not yet in the scrollback
        self._reasoning = ""
        self._streamed = self._awaiting_model = self._summarising = False

    def print(self, renderable: RenderableType, kind: str = "note") -> None:
        """Print into the scrollback. A blank line separates different kinds of output, and the blocks of an answer."""
        gap = [Text()] if kind != self._last_kind or kind == "answer" else []
        self._last_kind = kind
        self._console.print(Group(*gap, renderable))

    def note(self, text: str, style: str = "dim") -> None:
        """Print a remark of the host's, after any answer text that is pending."""
        self._finish_answer()
        self.print(styled((text, style)))

    def show_follow_up(self, line: str) -> None:
        """Print a message that was typed during the run, as the prompt would have shown it."""
        self.print(styled((PROMPT, "bold cyan"), line.replace("\n", "\n  ")), "follow-up")

    def answer(self, text: str) -> None:
        """Print part of the model's answer as Markdown."""
        lines = self._render_markdown(text)
        if lines:
            self.print(SegmentLines(lines, new_lines=True), "answer")

    def table(self, rows: Sequence[Sequence[Text]], empty: str = "") -> None:
        """Print rows as a table, or the text `empty` if there are none."""
        if not rows:
            return self.note(empty)
        narrow = self._console.width < NARROW_COLUMNS or max(row[0].cell_len for row in rows) > self._console.width // 2
        if narrow:
            for *first, last in rows:
                under = [Padding.indent(last, 2)] if last else []
                self.print(Group(Text("  ").join(filter(None, first)), *under))
            return
        table = Table.grid(padding=(0, 2))
        for _ in rows[0]:
            table.add_column(overflow="fold")
        for row in rows:
            table.add_row(*row)
        self.print(table)

    @property
    def gauge(self) -> str:
        """How much of the model's context is used, as text. It is empty until that has been measured."""
        if self.context is None:
            return ""
        tokens, limit = self.context.tokens, self.context.limit
        return f"{tokens:,} of {limit:,} tokens ({tokens / limit:.0%})" if limit else f"{tokens:,} tokens"

    def show_gauge(self) -> None:
        """Print how much of the model's context is used, if that is worth showing."""
        context = self.context
        if context and (context.limit or context.tokens >= MIN_GAUGE_TOKENS):
            is_nearly_full = context.limit and context.tokens >= NEARLY_FULL * context.limit
            self.print(styled((f"Context: {self.gauge}", "yellow" if is_nearly_full else "dim")), "gauge")

    def before_prompt(self) -> None:
        """Print the blank line that goes before a prompt or a question."""
        self._console.line()
        self._last_kind = ""

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Show the live status lines while the block runs."""
        self._busy_since = time.monotonic()
        try:
            yield
        finally:
            self._busy_since = None
            self._finish_answer()
            self._streamed = self._awaiting_model = self._summarising = False
            self._leave_terminal()

    def release_terminal(self) -> None:
        self._leave_terminal()
        if self._busy_since:
            self.before_prompt()

    def _leave_terminal(self) -> None:
        """Erase the live lines, and stop reading keys."""
        self._terminal_resources.close()
        self._live = None

    def tick(self) -> float:
        if self._busy_since is None or (self._awaiting_model and self.model_uses_terminal):
            return FRAME_SECONDS
        began = time.monotonic()
        finished, self._pending = split_finished(self._pending)
        if self._live is None:
            self._terminal_resources.enter_context(self._keyboard.queueing_keys())
            live = Live(
                console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live = self._terminal_resources.enter_context(live)
        self._live.update(self._live_lines(began, began - self._busy_since))
        self.answer(finished)
        self._live.refresh()
        return max(FRAME_SECONDS, 4 * (time.monotonic() - began))  # a huge block must not starve the stream

    def _render_markdown(self, text: str) -> list[list[Segment]]:
        """Render Markdown to lines, with no leading blank lines and no trailing spaces."""
        lines = self._console.render_lines(Markdown(escape_controls(text)), pad=False)
        while lines and not any(segment.text.strip() for segment in lines[0]):
            del lines[0]  # rich starts a list or a table with a blank line
        for line in lines:
            while line and not line[-1].text.strip():
                line.pop()  # padding, which would wrap when the window narrows
        return lines

    def _live_lines(self, now: float, seconds: float) -> RenderableType:
        """Build the live lines: the end of the unfinished answer, the running calls, and the queued messages."""
        spinner = (_SPINNER[int(now / FRAME_SECONDS) % len(_SPINNER)], "cyan")
        status = []
        for (conversation, _), running in self.running.items():
            began = running.decided_at or now
            status.append(self._call_line(conversation, spinner, running.call, f"{now - began:.0f} s"))
            indent = styled(" " * (len(sub_agent_prefix(conversation)) + 2))
            status += [indent + line for line in calls.progress_lines(running.progress)]
        starting = self.starting
        if starting:
            status.append(styled(spinner, (f" Starting {', '.join(starting)} · {seconds:.0f} s", "dim")))
        elif not status:
            waiting = "Summarising" if self._summarising else "Working"
            doing = "Thinking" if self._reasoning and not self._streamed else waiting
            status.append(styled(spinner, (f" {doing} · {seconds:.0f} s · Esc interrupts", "dim")))
            if doing == "Thinking":
                thought = " ".join(self._reasoning.split())[4 - self._console.width :]
                status.append(styled((f"  {thought}", "dim italic")))
        *waiting_messages, unsent = self._keyboard.typed_ahead
        status += [styled((f"Next: {wording.one_line(text)}", "dim")) for text in waiting_messages if text.strip()]
        if unsent.strip():
            status.append(styled(("Typing: ", "dim"), " ".join(unsent.split())[10 - self._console.width :]))
        del status[: 3 - max(4, self._console.height)]  # lines that scroll out of the window could not be redrawn
        room = max(1, self._console.height - len(status) - 4)
        source = self._pending.split("\n")
        del source[2 : -3 * room]  # a block's first lines say what kind it is, and only its end fits the window
        lines = self._render_markdown("\n".join(source))[-room:]
        above: list[RenderableType] = [Text(), SegmentLines(lines, new_lines=True)] if lines else []
        gap = [] if self.running and self._last_kind == "call" else [Text()]
        return Group(*above, *gap, *map(unwrapped, status))

    def _call_line(self, conversation: str, mark: tuple[str, str], call: ToolCall, duration: str) -> Text:
        nested, name = (sub_agent_prefix(conversation), "dim"), (wording.one_line(call.name), "bold")
        line = styled(nested, mark, " ", name, (f" {calls.subject_text(call, self.tools.summarise(call))}", "dim"))
        line.rstrip()
        line.truncate(max(10, self._console.width - len(duration) - 4), overflow="ellipsis")
        return line + styled((f" · {duration}", "dim"))

    def _finish_answer(self) -> None:
        """Move the rest of the answer from the live lines into the scrollback."""
        pending, self._pending = self._pending, ""
        if pending:
            if self._live:
                self._live.update("", refresh=True)
            self.answer(pending)

    def _await_model(self) -> None:
        """Note that a request is under way, and free the terminal if the model's provider may use it."""
        self._awaiting_model = True
        if self.model_uses_terminal:
            self._leave_terminal()

    def receive(self, event: Event) -> None:
        """Handle an event. For an approved call, first keep a preview of the edit that it will make."""
        # Now, since `show` may come after the file has changed.
        if isinstance(event, CallDecided) and event.allowed and (event.conversation, event.call.id) in self.running:
            self.running[event.conversation, event.call.id].edit = planned_edit(event.call, self.host)
        super().receive(event)

    def _finish_call(self, event: CallFinished, running: RunningCall) -> None:
        """Print a finished call, with its result and its diff."""
        call, result = event.call, event.result
        mark = ("✗", "red") if result.is_error else ("✓", "green")
        self.print(self._call_line(event.conversation, mark, call, wording.duration_text(event.seconds)), "call")
        kind = self.tools.summarise(call).kind
        lines = calls.result_lines(kind, result)
        edit = running.edit or Preview("diff", reported_diff(kind, result))
        if not result.is_error:
            lines += calls.diff_lines(edit, self.host.secrets, running.was_asked)
        if lines:
            self.print(Padding.indent(Group(*lines), len(sub_agent_prefix(event.conversation)) + 2), "call")

    def show(self, event: Event, running: RunningCall | None) -> None:
        if not is_shown(event):
            return
        match event:
            case Delta("text", text):
                self._pending += text
                self._streamed, self._awaiting_model = True, False
            case Delta("reasoning", text):
                self._reasoning = (self._reasoning + text)[-500:]
                self._awaiting_model = False
            case MessageAdded(message=message):
                if message.role == "assistant" and not self._streamed:
                    self._pending = message.text
                self._finish_answer()
                self._streamed, self._awaiting_model, self._reasoning = False, False, ""
                if message.role != "assistant":
                    self._await_model()
            case Discarded(reason):
                self.note(retry_text(reason, self._streamed), "yellow")
                self._streamed, self._reasoning = False, ""
                self._await_model()
            case Phase("summarising"):
                self._summarising = True
                self._await_model()
            case Compacted():
                self._summarising = False
                if event.summary:
                    self.note(compacted_text(event))
            case ContextMeasured():
                self.context = event
            case CallFinished(call):
                self._finish_call(event, running or RunningCall(call))
            case Diagnostic() if event not in self._warned:  # each rescan finds the same faults again
                self._warned.add(event)
                self.cli.show_problems(event, partial(self._print_problem, style="yellow", wrap=True))
            case Log():
                self.cli.show_problems(event, partial(self._print_problem, style="dim", wrap=False))  # may hold a URL

    def _print_problem(self, line: str, style: str, wrap: bool) -> None:
        """Print a server's log line or warning, without disturbing what the person is typing."""
        if sys.stderr.isatty():
            run_above_prompt(lambda: self._console.print(styled((line, style)), soft_wrap=not wrap))
        else:
            notice(line)

"""Reading the person's messages, and keeping what they type while the agent works."""

import asyncio
import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from prompt_toolkit.application import get_app_or_none, get_app_session, run_in_terminal
from prompt_toolkit.completion import Completer
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input import create_input, typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout.processors import AfterInput
from prompt_toolkit.output import DummyOutput
from prompt_toolkit.styles import Style
from prompt_toolkit.utils import is_dumb_terminal

from agenthost.builtin_plugins.commands.run.chat.paths import MENTION
from agenthost.host import LineEditor

PROMPT = "❯ "  # noqa: RUF001
ESCAPE_PAUSE = 0.1  # seconds. Other keys' codes begin as that of Esc does, and the rest of one comes sooner
_STYLE = {
    "prompt": "bold ansicyan",
    "hint": "ansibrightblack",
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default fg:default reverse",
    "completion-menu.meta.completion": "bg:default fg:ansibrightblack",
    "completion-menu.meta.completion.current": "bg:default fg:default",
}
_ENTER = (Keys.Enter, Keys.ControlJ)
_BINDINGS = KeyBindings()


@_BINDINGS.add("enter")
def _send(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    before = buffer.document.text_before_cursor
    if buffer.complete_state and buffer.complete_state.current_completion and MENTION.search(before):
        buffer.complete_state = None
        buffer.insert_text("" if before.endswith("/") else " ")
    elif before.endswith("\\"):
        buffer.delete_before_cursor()
        buffer.newline(copy_margin=False)
    else:
        buffer.validate_and_handle()


@_BINDINGS.add("escape", "enter")
def _new_line(event: KeyPressEvent) -> None:
    event.current_buffer.newline(copy_margin=False)


def run_above_prompt(write: Callable[[], None]) -> None:
    if get_app_or_none():
        run_in_terminal(write)
    else:
        write()


def _messages(presses: Sequence[KeyPress]) -> Iterator[tuple[str, int | None]]:
    """What these keys spell, each message with the number of keys up to its end.

    The number is None for what is not yet sent, and for what needs the prompt to make sense of a key such as Left.
    """
    text, is_plain = "", True
    for count, press in enumerate(presses, 1):
        after_alt = count > 1 and presses[count - 2].key == Keys.Escape
        if press.key in _ENTER and (after_alt or text.endswith("\\")):
            text = f"{text if after_alt else text[:-1]}\n"
        elif press.key in _ENTER:
            yield text, count if is_plain else None
            text = ""
        elif after_alt:
            is_plain = False
        elif press.key == Keys.Backspace:
            text = text[:-1]
        elif press.key == Keys.ControlU:
            text = text[: text.rfind("\n") + 1]
        elif press.key == Keys.ControlW:
            text = re.sub(r"\S+\Z", "", text.rstrip())
        elif press.key == Keys.BracketedPaste or not isinstance(press.key, Keys):
            text += press.data.replace("\r\n", "\n").replace("\r", "\n")
        elif press.key != Keys.Escape:
            is_plain = False
    yield text, None


class Keyboard:
    def __init__(self) -> None:
        self.on_escape: Callable[[], None] = lambda: None
        self._input = create_input()
        self._ahead: list[KeyPress] = []

    def start(self, completer: Completer, hint: Callable[[str], str], earlier: Iterable[str]) -> None:
        """`hint` gives what is shown after the typed text. `earlier` is what the Up key recalls, the latest last."""
        self._editor = LineEditor(
            self._input,
            sys.stdout,
            multiline=True,
            prompt_continuation="  ",
            history=InMemoryHistory(list(earlier)),
            completer=completer,
            complete_while_typing=Condition(self._is_completing),
            input_processors=[AfterInput(lambda: hint(self._editor.session.default_buffer.text), "class:hint")],
            key_bindings=_BINDINGS,
            style=Style.from_dict(_STYLE),
            enable_suspend=True,
        )

    def _is_completing(self) -> bool:
        document = self._editor.session.default_buffer.document
        return document.text.startswith("/") or bool(MENTION.search(document.current_line_before_cursor))

    async def read(self) -> str | None:
        """None after Ctrl-C. Raises `EOFError` after Ctrl-D."""
        typeahead.store_typeahead(self._input, self._ahead)
        try:
            return await self._editor.read([("class:prompt", PROMPT)])
        except KeyboardInterrupt:
            return None
        finally:
            self._ahead = typeahead.get_typeahead(self._input)

    @property
    def typed_ahead(self) -> list[str]:
        """The messages that wait, and last what is not yet sent."""
        return [text for text, _ in _messages(self._ahead)]

    def take(self, fits: Callable[[str], bool]) -> str | None:
        """The first message that waits, if it fits."""
        text, count = next(_messages(self._ahead))
        if count is None or not fits(text):
            return None
        del self._ahead[:count]
        if text.strip():
            self._editor.session.history.append_string(text)
        return text

    def unsend(self) -> None:
        """After an interruption, what was typed is at the prompt, and nothing starts by itself."""
        kept = (press for press in self._ahead if press.key != Keys.Escape)
        self._ahead = [KeyPress(" ") if press.key in (*_ENTER, Keys.ControlD) else press for press in kept]

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Keys wait for the next turn or prompt. Echoed, they would garble the live display."""
        timer: asyncio.TimerHandle | None = None

        def after_pause() -> None:
            if any(press.key == Keys.Escape for press in self._input.flush_keys()):
                self.on_escape()

        def keep() -> None:
            nonlocal timer
            for press in self._input.read_keys():
                if press.key == Keys.ControlC:
                    signal.raise_signal(signal.SIGINT)
                elif press.key != Keys.CPRResponse:
                    self._ahead.append(press)
            if timer:
                timer.cancel()
            timer = asyncio.get_running_loop().call_later(ESCAPE_PAUSE, after_pause)

        output = DummyOutput() if is_dumb_terminal() else get_app_session().output
        output.enable_bracketed_paste()  # or each line of a paste would become a message
        output.flush()
        try:
            with self._input.raw_mode(), self._input.attach(keep):
                yield
        finally:
            if timer:
                timer.cancel()
            after_pause()
            output.disable_bracketed_paste()
            output.flush()

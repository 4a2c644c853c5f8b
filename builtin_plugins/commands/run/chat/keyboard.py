"""Reading the person's messages, and keeping what they type while the agent works."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app_or_none, get_app_session, run_in_terminal
from prompt_toolkit.completion import Completer
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input import create_input, typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.styles import Style

_STYLE = {
    "prompt": "bold ansicyan",
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default fg:default reverse",
    "completion-menu.meta.completion": "bg:default fg:ansibrightblack",
    "completion-menu.meta.completion.current": "bg:default fg:default",
}
_SENDING = (Keys.Enter, Keys.ControlJ, Keys.ControlD)
_BINDINGS = KeyBindings()


@_BINDINGS.add("enter")
def _send(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    if buffer.document.text_before_cursor.endswith("\\"):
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


class Keyboard:
    def __init__(self) -> None:
        self._input = create_input()
        self._ahead: list[KeyPress] = []

    def start(self, completer: Completer, earlier: Iterable[str]) -> None:
        """`earlier` is what the Up key recalls, the latest last."""
        self._session: PromptSession[str] = PromptSession(
            [("class:prompt", "❯ ")],  # noqa: RUF001
            multiline=True,
            prompt_continuation="  ",
            history=InMemoryHistory(list(earlier)),
            completer=completer,
            complete_while_typing=Condition(lambda: self._session.default_buffer.text.startswith("/")),
            key_bindings=_BINDINGS,
            style=Style.from_dict(_STYLE),
            enable_suspend=True,
            input=self._input,
        )

    async def read(self) -> str | None:
        """None after Ctrl-C. Raises `EOFError` after Ctrl-D."""
        typeahead.store_typeahead(self._input, self._ahead)
        self._ahead = []
        try:
            return await self._session.prompt_async(handle_sigint=False, set_exception_handler=False)
        except KeyboardInterrupt:
            return None

    @property
    def typed_ahead(self) -> str:
        text = ""
        for press in self._ahead:
            if press.key == Keys.Backspace:
                text = text[:-1]
            elif press.key in (Keys.Enter, Keys.BracketedPaste) or not isinstance(press.key, Keys):
                text += press.data
        return text

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Keys wait for the next prompt. Echoed, they would garble the live display."""

        def keep() -> None:
            for press in self._input.read_keys():
                if press.key == Keys.ControlC:
                    self._ahead = [
                        KeyPress(" ") if press.key in _SENDING else press for press in self._ahead
                    ]  # kept, unsent
                    signal.raise_signal(signal.SIGINT)
                elif press.key != Keys.CPRResponse:
                    self._ahead.append(press)

        output = get_app_session().output
        output.enable_bracketed_paste()  # or each line of a paste would become a message
        output.flush()
        try:
            with self._input.raw_mode(), self._input.attach(keep):
                yield
        finally:
            output.disable_bracketed_paste()
            output.flush()

"""The person at the terminal, and text that is safe to show them."""

import json
import re
import sys
from collections.abc import Sequence
from typing import Any

import anyio

from agenthost.hookspecs import Diagnostic, Event, Interrupted, Log, Person

# Control characters, and those that reorder or hide text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e001f]")


def printable(text: str) -> str:
    """Text that cannot act on a terminal: escape codes are spelled out."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def echo(text: str = "") -> None:
    """A line on standard output."""
    print(printable(text), flush=True)


def echo_json(value: Any, *, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent, default=str), flush=True)


def notice(text: str) -> None:
    """A line on standard error."""
    print(printable(text), file=sys.stderr, flush=True)


def show_problems(event: Event, *, verbose: bool) -> None:
    """Warnings always, and logs under -v."""
    if isinstance(event, Diagnostic) and (verbose or event.level != "info"):
        notice(f"{'note' if event.level == 'info' else 'warning'}: {event}")
    elif isinstance(event, Log) and (verbose or event.urgent):
        notice(f"[{event.source}] {event.line}")


class TerminalPerson:
    def __init__(self) -> None:
        self._turn = anyio.Lock()

    async def _read(self, label: str, *, secret: bool = False) -> str:
        from prompt_toolkit import PromptSession
        from prompt_toolkit.input import create_input
        from prompt_toolkit.output import create_output

        keys, screen = create_input(always_prefer_tty=True), create_output(sys.stderr)
        session: PromptSession[str] = PromptSession(input=keys, output=screen, is_password=secret)
        try:
            return await session.prompt_async(label, handle_sigint=False, set_exception_handler=False)
        except EOFError:
            return ""
        except KeyboardInterrupt:
            raise Interrupted("Interrupted.") from None

    async def choose(self, question: str, choices: Sequence[str]) -> str:
        async with self._turn:
            notice(question)
            while True:
                typed = (await self._read(f"[{' / '.join(map(printable, choices))}] ")).strip().lower()
                matches = [choice for choice in choices if choice.lower() == typed]
                matches = matches or [choice for choice in choices if choice.lower().startswith(typed)]
                if not typed or len(matches) == 1:
                    return matches[-1]

    async def enter(self, question: str, *, secret: bool = False) -> str:
        async with self._turn:
            return await self._read(f"{printable(question)}: ", secret=secret)


def terminal_person() -> Person | None:
    """Piped input does not rule out a person: the terminal that shows the errors can take the answers."""
    return TerminalPerson() if sys.stderr.isatty() else None

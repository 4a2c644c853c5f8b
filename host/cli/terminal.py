"""Prints safely, and asks questions of the person at the terminal."""

import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TextIO

import anyio
import click

from agenthost.hookspecs import ApprovalRequest, Interrupted, Person
from agenthost.host.cli.line_editor import LineEditor
from agenthost.host.escaping import escape_controls

TYPING_PAUSE = 0.3  # a question waits until no key was pressed for this many seconds
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def _write_line(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, "standard output") from None


def echo(text: str = "") -> None:
    """Print a line for a person on standard output, with escape codes spelled out."""
    _write_line(escape_controls(text))


def echo_exact(text: str) -> None:
    """Print an answer or a result. A pipe or a file gets it unchanged, and a terminal with escape codes spelled out."""
    _write_line(escape_controls(text) if sys.stdout.isatty() else text)


def echo_json(value: Any, *, indent: int | None = 2) -> None:
    """Print a value as JSON on standard output."""
    try:
        text = json.dumps(value, indent=indent, default=str, allow_nan=False)
    except ValueError:  # JSON has no NaN or infinity, so they become null
        text = json.dumps(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None), indent=indent)
    _write_line(text)


def notice(text: str) -> None:
    """Print a line on standard error, with escape codes spelled out."""
    print(escape_controls(text), file=sys.stderr, flush=True)


def _format_approval(request: ApprovalRequest) -> str:
    """Lay out an approval request for the terminal, with its diff in colour and its question wrapped."""
    from prompt_toolkit.utils import is_dumb_terminal

    lines = [escape_controls(request.summary)]
    if request.preview:
        in_colour = request.preview.kind == "diff" and not (os.environ.get("NO_COLOR") or is_dumb_terminal())
        for line in escape_controls(request.preview.text).split("\n"):
            colour = in_colour and _DIFF_COLOURS.get(line[:1])
            lines.append(click.style(f"  {line}", colour) if colour else f"  {line}")
    question = textwrap.fill(request.question, shutil.get_terminal_size().columns, break_on_hyphens=False)
    return "\n".join(filter(None, (*lines, *map(escape_controls, request.reasons), escape_controls(question))))


class TerminalPerson:
    """Implements `Person` with prompts at a terminal."""

    def __init__(self, screen: TextIO) -> None:
        self._screen = screen
        self._turn = anyio.Lock()

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[Callable[[str, bool], Awaitable[str]]]:
        """Take the terminal, and yield a function that reads a line. Keys that were typed earlier never reach it."""
        from prompt_toolkit.input import create_input, typeahead

        keys = create_input(sys.stdin if sys.stdin and sys.stdin.isatty() else self._screen)

        async def read(label: str, secret: bool) -> str:
            editor = LineEditor(keys, self._screen, is_password=secret)
            editor.cancel_on_escape()
            try:
                return await editor.read(escape_controls(label))
            except EOFError:
                return ""
            except KeyboardInterrupt:
                raise Interrupted("Interrupted.") from None

        async with self._turn:
            with keys.raw_mode():
                typeahead.clear_typeahead(keys)
                while True:
                    await anyio.sleep(TYPING_PAUSE)
                    ahead = keys.read_keys() + keys.flush_keys()
                    if not ahead:
                        break
                    if any(press.key == "c-c" for press in ahead) or ahead[-1].key == "escape":
                        raise Interrupted("Interrupted.")
                yield read

    async def choose(self, question: str, choices: Sequence[str]) -> str:
        async with self._asking() as read:
            text = _format_approval(question) if isinstance(question, ApprovalRequest) else escape_controls(question)
            print(text, file=self._screen, flush=True)
            while True:
                line = (await read(f"[{' / '.join(choices)}] ", False)).strip()
                refusal = re.fullmatch(r"(?is)no?[\s,:.]+([^\s,:.].*)", line)
                if refusal and isinstance(question, ApprovalRequest):
                    return f"no: {refusal[1]}"
                typed = line.lower()
                matches = [choice for choice in choices if choice.lower() == typed]
                matches = matches or [choice for choice in choices if choice.lower().startswith(typed)]
                if not typed:
                    return choices[-1]
                if len(matches) == 1:
                    return matches[0]
                if typed in ("y", "yes"):
                    return choices[0]
                print("Type one of these words, or its first letters.", file=self._screen, flush=True)

    async def enter(self, question: str, *, secret: bool = False) -> str:
        async with self._asking() as read:
            text, _, label = question.rpartition("\n")
            if text:  # a prompt is redrawn at each key, and has to fit the screen
                print(escape_controls(text), file=self._screen, flush=True)
            return await read(f"{label}: ", secret)


def terminal_person(screen: TextIO | None = None) -> Person | None:
    """Return the person at the terminal, or None if standard error is not a terminal.

    Piped input does not rule out a person: the terminal that shows the errors can take the answers.
    """
    screen = screen or sys.stderr
    return TerminalPerson(screen) if screen.isatty() else None

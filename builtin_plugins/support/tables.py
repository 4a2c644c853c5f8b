"""Listings for people: aligned columns that survive a pipe."""

import shutil
import sys
from collections.abc import Sequence

import click

from agenthost.host import echo, notice, printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def echo_table(header: Sequence[str], rows: Sequence[Sequence[str]], empty: str) -> None:
    """At a terminal, the last column is cut to fit the window."""
    if not rows:
        notice(empty)
        return
    cells = [[" ".join(printable(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header) - 1)]
    room = max(30, shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths))
    for *first, last in cells:
        if sys.stdout.isatty() and len(last) > room:
            last = last[: room - 1] + "…"
        echo("  ".join((*map(str.ljust, first, widths), last)).rstrip())

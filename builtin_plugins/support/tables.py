"""Listings for people: aligned columns that survive a pipe."""

import shutil
import sys
from collections.abc import Sequence

import click

from agenthost.host import echo, notice, printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def cut(text: str, columns: int) -> str:
    """Chinese characters and emoji take two columns each."""
    from rich.cells import cell_len, set_cell_size

    return text if cell_len(text) <= columns else f"{set_cell_size(text, columns - 1)}…"


def echo_table(header: Sequence[str], rows: Sequence[Sequence[str]], empty: str) -> None:
    """At a terminal, the last column is cut to fit the window."""
    if not rows:
        notice(empty)
        return
    from rich.cells import cell_len

    cells = [[" ".join(printable(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(cell_len(row[column]) for row in cells) for column in range(len(header) - 1)]
    room = max(30, shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths))
    for *first, last in cells:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(first, widths, strict=True))
        echo("  ".join((*padded, cut(last, room) if sys.stdout.isatty() else last)).rstrip())

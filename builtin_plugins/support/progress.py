"""Showing that slow work goes on."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agenthost.host import notice, printable


@contextmanager
def progress(title: str) -> Iterator[Callable[[str], None]]:
    """Prints the title. At a terminal, what is passed to the function shows below it until the block ends."""
    notice(title)
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    # Nothing is drawn before the first report, so that git and ssh can ask for a password.
    live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)

    def show(line: str) -> None:
        live.start()
        live.update(Text(f"  {printable(line)}", no_wrap=True), refresh=True)

    try:
        yield show
    finally:
        live.stop()

"""A file that any number of processes hold, and that one may claim while nobody does."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def hold_shared(descriptor: int) -> None:
    """Mark an open file as in use until it is closed. On Windows, being open is the mark."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_SH)


@contextmanager
def unless_held(path: Path) -> Iterator[None]:
    """Raises `OSError` if any process holds the file."""
    if sys.platform == "win32":
        path.unlink()
        yield
    else:
        import fcntl

        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield

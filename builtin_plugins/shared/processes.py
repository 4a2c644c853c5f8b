"""Child processes that get a minimal environment and never outlive the host."""

import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import Process

from agenthost.hookspecs import Fault
from agenthost.host import explain

_PASSED = {
    "HOME",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TERM",
    "USER",
    "LANG",
    "TZ",
    "TMPDIR",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
}


def base_environment() -> dict[str, str]:
    """The part of the host's environment that every child gets."""
    return {name: value for name, value in os.environ.items() if name in _PASSED}


@asynccontextmanager
async def spawn(
    command: Sequence[str], *, env: Mapping[str, str], cwd: str, terminal: bool = False
) -> AsyncIterator[Process]:
    """Start a child with three pipes, and end it and its descendants with the block.

    `env` is added to the base environment. With `terminal`, the child may open the user's terminal.
    """
    try:
        process = await anyio.open_process(
            command, env={**base_environment(), **env}, cwd=cwd or None, start_new_session=not terminal
        )
    except OSError as error:
        raise Fault(f"{explain(error)}. Install it, or correct the command.") from None
    try:
        yield process
    finally:
        with anyio.CancelScope(shield=True):
            with suppress(ProcessLookupError):
                process.kill() if terminal else os.killpg(process.pid, signal.SIGKILL)
            await process.aclose()

"""Starts child processes that get a minimal environment and never outlive the host."""

import errno
import os
import re
import shutil
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process

from agenthost.builtin_plugins.support._process_control import (
    SYSTEM_VARIABLES,
    hide_from_children,
    process_options,
    supervise,
)
from agenthost.builtin_plugins.support.platforms import FAMILY_VARIABLE
from agenthost.hookspecs import Connection, Fault, Host, Link, ServerSpec
from agenthost.host import ungrouped

SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".jar")  # how the names of scripts end
_GRACE_SECONDS = 0.5  # how long a child gets to exit by itself once its input is closed

_INHERITED_VARIABLES = re.compile(
    f"{SYSTEM_VARIABLES}|PATH|TERM|TZ|TMPDIR|TEMP|TMP|LANG|LANGUAGE"
    "|LC_(ALL|ADDRESS|COLLATE|CTYPE|IDENTIFICATION|MEASUREMENT|MESSAGES|MONETARY|NAME|NUMERIC|PAPER|TELEPHONE|TIME)"
    "|(HTTPS?|ALL|NO)_PROXY|(https?|all|no)_proxy|NODE_USE_ENV_PROXY"
    "|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL|AWS)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|NODE_USE_SYSTEM_CA|GIT_SSL_CAINFO"
)
# The host's variables that stay readable in /proc. The C library holds pointers into some of them.
_READABLE_VARIABLES = f"{SYSTEM_VARIABLES}|PATH|TZ|LANG|LC_.*|LD_.*|{FAMILY_VARIABLE}"
# By command, the product that provides it, for the error when it is missing.
INSTALL_HINTS = dict.fromkeys(("node", "npm", "npx"), "Node.js: https://nodejs.org/") | dict.fromkeys(
    ("uv", "uvx"), "uv: https://docs.astral.sh/uv/"
)


def base_environment() -> dict[str, str]:
    """Return the environment variables that every child inherits from the host.

    The folder of the host's Python is added to PATH, so that programs installed with the host are found.
    """
    inherited = {name: os.environ[name] for name in os.environ if _INHERITED_VARIABLES.fullmatch(name)}
    folders, host_bin = os.get_exec_path(), os.path.dirname(sys.executable)
    return inherited | {"PATH": os.pathsep.join(folders if host_bin in folders else [*folders, host_bin])}


def _explain_start_failure(error: OSError | ValueError, program: str, env: Mapping[str, str], cwd: str) -> str:
    if isinstance(error, ValueError):
        return f"`{program}` cannot be given its arguments or `env`: {error}. Correct them."
    if cwd and not os.path.isdir(cwd):
        return f"the folder {cwd}, in which `{program}` should run, does not exist. Create it, or correct `cwd`."
    if isinstance(error, PermissionError):
        return f"`{program}` is not executable. Run `chmod +x` on it, or name its interpreter as the command."
    if not isinstance(error, FileNotFoundError) and error.errno != errno.ENOEXEC:
        return f"`{program}` could not be started: {error.strerror}."
    # The system gives the same error for a missing program as for a script whose interpreter is missing.
    path = os.path.join(cwd, program) if os.path.dirname(program) else program
    if error.errno == errno.ENOEXEC or shutil.which(path, path=env.get("PATH")):
        return f"`{program}` names no interpreter that exists here. Check its #! line, which must not end in CRLF."
    if program in INSTALL_HINTS:
        return f"the command `{program}` was not found. It comes with {INSTALL_HINTS[program]}"
    advice = "Put its arguments in `args`." if " " in program else "Install it, or correct the command."
    return f"the command `{program}` was not found. {advice}"


async def _close(process: Process) -> None:
    """Kill a process if it is still running, and close its pipes, even during cancellation."""
    with anyio.CancelScope(shield=True):
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
        await process.aclose()


@asynccontextmanager
async def spawn(
    command: Sequence[str], *, env: Mapping[str, str], cwd: str, terminal: bool = False
) -> AsyncIterator[Process]:
    """Start a child process with piped standard streams, and end it and its descendants when the block exits.

    `env` is added to the base environment. With `terminal`, the child may open the user's terminal.
    If the block ends normally, the child's input is closed and it has a moment to exit. It then gets TERM and KILL.
    """
    hide_from_children(_READABLE_VARIABLES)
    family = os.urandom(8).hex()
    env = {**base_environment(), **env, FAMILY_VARIABLE: family}
    async with AsyncExitStack() as cleanup, supervise(family, terminal=terminal) as watch:
        await anyio.lowlevel.checkpoint_if_cancelled()
        try:
            with anyio.CancelScope(shield=True):  # a child that has started must be registered with `watch`
                process = await anyio.open_process(cwd=cwd or None, **process_options(command, env, cwd, terminal))
        except (OSError, ValueError) as error:
            raise Fault(_explain_start_failure(error, command[0], env, cwd)) from None
        cleanup.push_async_callback(_close, process)
        watch(process.pid)
        yield process
        assert process.stdin
        with anyio.move_on_after(_GRACE_SECONDS):
            await process.stdin.aclose()
            await process.wait()


class Capture:
    """Collects a stream's first `head` bytes and its last `tail` bytes, and counts those between them."""

    def __init__(self, head: int = 0, tail: int = 0) -> None:
        self._head, self._tail = head, tail
        self.data = bytearray()
        self.dropped = 0

    def add(self, chunk: bytes) -> None:
        self.data += chunk
        excess = max(0, len(self.data) - self._head - self._tail)
        del self.data[self._head : self._head + excess]
        self.dropped += excess

    def text(self) -> str:
        return self.data.decode(errors="replace")


async def write_and_close(stream: ByteSendStream, data: bytes) -> None:
    """Give a child all of its input."""
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):  # the child need not read its input
        if data:
            await stream.send(data)
        await stream.aclose()


async def _read_chunks(stream: ByteReceiveStream, on_chunk: Callable[[bytes], object]) -> None:
    with suppress(anyio.ClosedResourceError):
        async for chunk in stream:
            on_chunk(chunk)


async def run_process(
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: str,
    on_output: Callable[[bytes], object] = lambda _: None,
    on_errors: Callable[[bytes], object] = lambda _: None,
    input: bytes = b"",
    timeout: float | None = None,
    drain_seconds: float = 1,
    terminal: bool = False,
) -> int | None:
    """Run a command with `spawn` until it exits. Return its exit status, or None if it was ended at its `timeout`.

    :param on_output: Gets each chunk of standard output, as `Capture.add` does. If it raises, the child is ended.
    :param on_errors: The same, for standard error.
    :param drain_seconds: How long to go on reading after the child has exited, if a descendant still holds a pipe.
    """
    status = None
    with ungrouped(), anyio.move_on_after(timeout) as scope:
        async with spawn(command, env=env, cwd=cwd, terminal=terminal) as process, anyio.create_task_group() as pipes:
            assert process.stdin and process.stdout and process.stderr
            pipes.start_soon(write_and_close, process.stdin, input)
            pipes.start_soon(_read_chunks, process.stdout, on_output)
            pipes.start_soon(_read_chunks, process.stderr, on_errors)
            status = await process.wait()
            scope.deadline = anyio.current_time() + drain_seconds
    return status


def relaunch(spec: ServerSpec, link: Link, host: Host) -> AbstractAsyncContextManager[Connection]:
    """Call the `launch` hook again with a changed spec, from an extension that wraps other transports.

    The calling extension is asked again too, so it must decline the changed spec.
    """
    opened: AbstractAsyncContextManager[Connection] | None = host.hook.launch(spec=spec, link=link, host=host)
    if opened is None:
        raise Fault(f"no loaded extension has the transport `{spec.transport}`. See `agenthost extensions`.")
    return opened

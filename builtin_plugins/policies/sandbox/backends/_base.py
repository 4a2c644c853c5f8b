"""What every backend is given and must answer, and the host's side of the launcher that the Linux ones share."""

import hmac
import marshal
import os
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import anyio
from anyio.abc import SocketListener, TaskGroup, UNIXSocketStream

from agenthost.builtin_plugins.policies.sandbox.file_view import FileView
from agenthost.builtin_plugins.policies.sandbox.network.gateway import Gateway
from agenthost.builtin_plugins.support.platforms import DESKTOP_VARIABLES
from agenthost.builtin_plugins.support.sandboxing import SWITCH, Sandbox

RUN_UNCONFINED = f"To run it unconfined on this machine, set {SWITCH}=off."
MAX_PORTS = 240  # the kernel passes at most 253 sockets in one message
_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
# The company's proxy applies outside the sandbox, and its URL may hold a login.
PROXY_VARIABLES = (*_PROXIES, *map(str.lower, _PROXIES))
_LAUNCHER = Path(__file__).with_name("launcher.py")


@dataclass
class Launch:
    """One program to confine, with all that was worked out for it."""

    command: Sequence[str]
    env: dict[str, str]
    cwd: Path
    sandbox: Sandbox
    view: FileView
    gateway: Gateway | None  # None with the whole network, and with none where the backend has no gateway
    folder: Path  # the host's temporary files for it, which it can read
    tasks: TaskGroup
    cleanup: AsyncExitStack  # closed when the program has ended

    @property
    def unset(self) -> list[str]:
        """The variables that children usually inherit, and this one must not."""
        names = (*DESKTOP_VARIABLES, *(PROXY_VARIABLES if self.sandbox.network is not True else ()))
        return [name for name in names if name not in self.env]

    def scratch_folder(self) -> str:
        """Make a temporary folder for a process that cannot be given a /tmp of its own."""
        self.view.set(self.folder / "tmp", "write")
        (self.folder / "tmp").mkdir()
        return str(self.folder / "tmp")


class Backend(Protocol):
    """One way to confine a process."""

    name: str
    has_gateway: bool  # whether it can enforce a list of hosts here

    def gaps(self, sandbox: Sandbox) -> list[str]:
        """List what it cannot enforce or offer under this table, as clauses for `check`."""

    async def wrap(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        """Return the command line and the variables that start the program confined."""


async def through_launcher(
    launch: Launch, step: str, setup: Mapping[str, Any], given: Sequence[int], on_opened: Callable[[list[int]], None]
) -> tuple[list[str], dict[str, str]]:
    """Return the command line and variables that start `launch` through launcher.py, and wait for it to call.

    The launcher calls its function `step`, with the file descriptors that are `given` and the arguments in `setup`.
    `on_opened` gets those that it opened. That can be more than once, as a failed start is tried again.
    """
    name, key = f"agenthost-{os.urandom(8).hex()}", os.urandom(16).hex()
    failure = f"it could not be confined ({{cause}}). {RUN_UNCONFINED}"
    orders = marshal.dumps(
        {
            "step": step,
            "setup": setup,
            "command": list(launch.command),
            "env": launch.env,
            "unset": launch.unset,
            "failure": failure,
        }
    )

    async def give_orders(stream: Any) -> None:
        assert isinstance(stream, UNIXSocketStream)
        with suppress(OSError, anyio.EndOfStream, anyio.BrokenResourceError):
            async with stream:
                if hmac.compare_digest(await stream.receive(), key.encode()):  # any process can call this socket
                    size = len(orders).to_bytes(4)
                    await (stream.send_fds(size, list(given)) if given else stream.send(size))
                    await stream.send(orders)
                    on_opened((await stream.receive_fds(1, MAX_PORTS + 4))[1])

    listener = await SocketListener.from_socket(socket.create_server(f"\0{name}", family=socket.AF_UNIX))
    await launch.cleanup.enter_async_context(listener)
    launch.tasks.start_soon(listener.serve, give_orders)
    return [sys.executable, "-I", "-S", str(_LAUNCHER), name], {"AGENTHOST_LAUNCH_KEY": key}

"""From a transport to an open session, in whichever era of the protocol the server speaks."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import anyio

from agenthost.hookspecs import Connection, ConnectionLost, Fault, Host, Link, Log, ServerSpec
from agenthost.host import root_cause

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams

ERA_HINT = "era"


class HandshakeFailed(Fault):
    """The server refused the way in which it was greeted."""


def fault_behind(error: BaseException) -> BaseException:
    """The `Fault` that the SDK wrapped in exceptions of its own, or else the error itself."""
    cause: BaseException | None = root_cause(error)
    while cause and not isinstance(cause, Fault):
        cause = cause.__cause__
    return cause or root_cause(error)


@dataclass
class Line:
    """One attempt to connect, and then the connection. A transport and its session share it."""

    spec: ServerSpec
    link: Link
    host: Host
    probe: bool  # whether to try the new era's `server/discover` before the old era's `initialize`
    probe_seconds: float | None = None  # how long to wait for that, if the transport does not see to it
    ordered: bool = True  # whether a notification always arrives before the result that was sent after it
    probed: bool = False
    greeted: bool = False
    opened: bool = False
    closing: bool = False
    fault: Fault | None = None
    opening: anyio.CancelScope = field(default_factory=anyio.CancelScope)

    def dying(self, fault: Fault) -> None:
        """No more is sent, but replies may still come. Once the host is closing the line, this is no news."""
        if not (self.closing or self.fault):
            self.fault = fault

    def end(self, fault: Fault) -> None:
        """The server is gone. The first fault stands as the reason."""
        self.dying(fault)
        if self.closing:
            return
        if self.opened:
            self.link.lost(str(self.fault))
        else:
            self.opening.cancel()


# It has called `load_sdk` by the time it yields.
Dial = Callable[[Line], AbstractAsyncContextManager["TransportStreams"]]


@asynccontextmanager
async def connect(dial: Dial, spec: ServerSpec, link: Link, host: Host) -> AsyncIterator[Connection]:
    """Some old servers die of the probe, and a hint may be stale, so a failed greeting is tried the other way too."""
    probe = link.hints.get(ERA_HINT) != "old"
    for last in (False, True):
        line = Line(spec, link, host, probe)
        try:
            with line.opening:
                async with dial(line) as streams:
                    from agenthost.builtin_plugins.transports._mcp.session import open_session

                    async with open_session(streams, line) as session:
                        await anyio.lowlevel.checkpoint_if_cancelled()
                        line.opened = True
                        link.hints[ERA_HINT] = "new" if session.is_new_era else "old"
                        yield session
                        return
            assert line.fault
            raise line.fault
        except Exception as error:
            cause = line.fault or fault_behind(error)
            if last or line.opened or not (line.greeted and isinstance(cause, ConnectionLost | HandshakeFailed)):
                raise cause from None
            host.emit(Log(f"plugin:{spec.plugin}", f"(agenthost is trying another protocol version, because {cause})"))
        probe = not probe

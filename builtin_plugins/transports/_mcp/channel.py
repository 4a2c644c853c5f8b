"""What a transport and the session on top of it both know about their connection."""

from dataclasses import dataclass, field

import anyio

from agenthost.hookspecs import Fault, Host, Link, ServerSpec
from agenthost.host import root_cause


class HandshakeFailed(Fault):
    """The server refused the handshake of this protocol version."""


def fault_behind(error: BaseException) -> BaseException:
    """The `Fault` that the SDK wrapped in exceptions of its own, or else the error itself."""
    cause: BaseException | None = root_cause(error)
    while cause and not isinstance(cause, Fault):
        cause = cause.__cause__
    return cause or root_cause(error)


@dataclass
class Channel:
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

    def fail(self, fault: Fault) -> None:
        """Stop sending; replies may still arrive. Ignored once the host is closing the channel."""
        if not (self.closing or self.fault):
            self.fault = fault

    def end(self, fault: Fault) -> None:
        """The server is gone. The first fault stands as the reason."""
        self.fail(fault)
        if self.closing:
            return
        if self.opened:
            self.link.lost(str(self.fault))
        else:
            self.opening.cancel()

"""From a transport to an open session, in whichever era of the protocol the server speaks."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING

import anyio

from agenthost.builtin_plugins.transports._mcp.channel import Channel, HandshakeFailed, fault_behind
from agenthost.hookspecs import Connection, ConnectionLost, Host, Link, Log, ServerSpec

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams

ERA_HINT = "era"


# Opens a transport's message streams. It must await `load_sdk` before it yields.
OpenStreams = Callable[[Channel], AbstractAsyncContextManager["TransportStreams"]]


@asynccontextmanager
async def connect(open_streams: OpenStreams, spec: ServerSpec, link: Link, host: Host) -> AsyncIterator[Connection]:
    """Some old servers die of the probe, and a hint may be stale, so a failed greeting is tried the other way too."""
    probe = link.hints.get(ERA_HINT) != "old"
    for last in (False, True):
        channel = Channel(spec, link, host, probe)
        try:
            with channel.opening:
                async with open_streams(channel) as streams:
                    from agenthost.builtin_plugins.transports._mcp.session import open_session

                    async with open_session(streams, channel) as session:
                        await anyio.lowlevel.checkpoint_if_cancelled()
                        channel.opened = True
                        link.hints[ERA_HINT] = "new" if session.is_new_era else "old"
                        yield session
                        return
            assert channel.fault
            raise channel.fault
        except Exception as error:
            cause = channel.fault or fault_behind(error)
            if last or channel.opened or not (channel.greeted and isinstance(cause, ConnectionLost | HandshakeFailed)):
                raise cause from None
            host.emit(Log(f"plugin:{spec.plugin}", f"(agenthost is trying another protocol version, because {cause})"))
        probe = not probe

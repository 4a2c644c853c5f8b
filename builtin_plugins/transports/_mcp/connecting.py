"""Connects to a server: opens its transport, and then a session over that.

The SDK is imported inside the functions, after `load_sdk`, so that a server can start while it loads.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING

import anyio

from agenthost.builtin_plugins.transports._mcp.channel import MAX_MESSAGE_BYTES, Channel, HandshakeFailed, fault_behind
from agenthost.builtin_plugins.transports._mcp.sdk import load_sdk
from agenthost.hookspecs import Connection, ConnectionLost, Host, Link, Log, ServerSpec

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams

PROTOCOL_HINT = "era"  # the key in `link.hints` that says which handshake worked last: "old" or "new"
# Opens a transport's message streams. It must await `load_sdk` before it yields.
OpenStreams = Callable[[Channel], AbstractAsyncContextManager["TransportStreams"]]


@asynccontextmanager
async def connect(open_streams: OpenStreams, spec: ServerSpec, link: Link, host: Host) -> AsyncIterator[Connection]:
    """Open a session. If the handshake fails, try the other protocol version, as probing crashes some servers."""
    probe = link.hints.get(PROTOCOL_HINT) != "old"
    for is_last_try in (False, True):
        channel = Channel(spec, link, host, probe)
        try:
            with channel.opening:
                async with open_streams(channel) as streams:
                    from agenthost.builtin_plugins.transports._mcp.session import open_session

                    async with open_session(streams, channel) as session:
                        await anyio.lowlevel.checkpoint_if_cancelled()
                        channel.opened = True
                        link.hints[PROTOCOL_HINT] = "new" if session.is_modern_protocol else "old"
                        yield session
                        return
            assert channel.fault
            raise channel.fault
        except Exception as error:
            cause = channel.fault or fault_behind(error)
            in_handshake = channel.greeted and not channel.opened
            if is_last_try or not (in_handshake and isinstance(cause, ConnectionLost | HandshakeFailed)):
                raise cause from None
            host.emit(Log(f"plugin:{spec.plugin}", f"(agenthost is trying another protocol version, because {cause})"))
        probe = not probe


@asynccontextmanager
async def open_streamable(channel: Channel) -> AsyncIterator["TransportStreams"]:
    """Open the message streams to a server over streamable HTTP."""
    await load_sdk(channel.link)
    from mcp.client.streamable_http import streamable_http_client

    from agenthost.builtin_plugins.transports._mcp.http import RequestLimiter, StreamableClient

    channel.ordered = False
    async with (
        StreamableClient(channel) as http,
        streamable_http_client(
            channel.spec.url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        ) as (incoming, outgoing),
    ):
        yield RequestLimiter(incoming, http, channel), outgoing


@asynccontextmanager
async def open_sse(channel: Channel) -> AsyncIterator["TransportStreams"]:
    """Open the message streams to a server over HTTP with server-sent events."""
    await load_sdk(channel.link)
    from mcp.client.sse import sse_client

    from agenthost.builtin_plugins.transports._mcp.http import RequestLimiter, SseClient

    channel.probe = False  # the 2026 protocol does not have this transport
    http = SseClient(channel)
    async with sse_client(
        channel.spec.url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=MAX_MESSAGE_BYTES
    ) as (incoming, outgoing):
        yield RequestLimiter(incoming, http, channel), outgoing

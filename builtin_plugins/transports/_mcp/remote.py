"""Servers at a URL. The SDK's transports do the work, over an HTTP client of ours."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from agenthost.builtin_plugins.transports._mcp.connecting import Line
from agenthost.builtin_plugins.transports._mcp.sdk import load_sdk
from agenthost.builtin_plugins.transports._mcp.wire import MAX_MESSAGE_BYTES

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams


@asynccontextmanager
async def dial_streamable(line: Line) -> AsyncIterator["TransportStreams"]:
    await load_sdk(line.link)
    from mcp.client.streamable_http import streamable_http_client

    from agenthost.builtin_plugins.transports._mcp.http import Metered, StreamableClient

    line.ordered = False
    async with (
        StreamableClient(line) as http,
        streamable_http_client(
            line.spec.url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        ) as (incoming, outgoing),
    ):
        yield Metered(incoming, http, line), outgoing


@asynccontextmanager
async def dial_sse(line: Line) -> AsyncIterator["TransportStreams"]:
    await load_sdk(line.link)
    from mcp.client.sse import sse_client

    from agenthost.builtin_plugins.transports._mcp.http import Metered, SseClient

    line.probe = False  # the new era does not have this transport
    http = SseClient(line)
    async with sse_client(
        line.spec.url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=MAX_MESSAGE_BYTES
    ) as (incoming, outgoing):
        yield Metered(incoming, http, line), outgoing

"""httpcore's sockets, straight on asyncio. Its own back end, on anyio, takes as long as the rest of a request.

What the event loop keeps gets an empty `Context`. The current one would keep the run that made the request alive.
"""

import asyncio
import math
import os
import re
import ssl
from collections.abc import Coroutine
from contextvars import Context
from typing import Any, TypeVar

import httpcore
from httpcore._utils import is_socket_readable

T = TypeVar("T")
MAX_BUFFERED = 1 << 20
NEXT_ADDRESS_SECONDS = 0.25  # until a host's next address is tried beside the first


def _reason(error: Exception) -> str:
    """The system's words. asyncio has its own, and for several addresses gives the numbers only in its message."""
    number = re.search(r"\[Errno (\d+)\] Connect call failed", str(error))
    return os.strerror(int(number[1])) if number else getattr(error, "strerror", "") or str(error)


async def _connect(step: Coroutine[None, None, T], timeout: float | None) -> T:
    try:
        async with asyncio.timeout(timeout):
            return await asyncio.create_task(step, context=Context())
    except TimeoutError:
        raise httpcore.ConnectTimeout("timed out") from None
    except (OSError, UnicodeError) as error:
        raise httpcore.ConnectError(_reason(error)) from error


class _Socket(asyncio.Protocol, httpcore.AsyncNetworkStream):
    _transport: Any

    def __init__(self) -> None:
        self._head = b""
        self._received = bytearray()
        self._changed = asyncio.Event()
        self._is_closed = False
        self._error: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._received += data
        self._changed.set()
        if len(self._received) > MAX_BUFFERED:
            self._transport.pause_reading()

    def eof_received(self) -> None:
        self._is_closed = True
        self._changed.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport, self._error = None, exc
        self.eof_received()

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        """It never waits, so a refusal that comes during an upload is read. A request's head leaves with its body."""
        if not self._head and buffer.endswith(b"\r\n\r\n"):
            self._head = buffer
        elif not self._is_closed:
            self._transport.write(self._head + buffer)
            self._head = b""

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if not (self._received or self._is_closed):
            self._changed.clear()
            Context().run(self._transport.resume_reading)
            alarm = asyncio.get_running_loop().call_later(timeout or math.inf, self._changed.set, context=Context())
            try:
                await self._changed.wait()
            finally:
                alarm.cancel()
            if not (self._received or self._is_closed):
                raise httpcore.ReadTimeout
        if self._error and not self._received:
            raise httpcore.ReadError(_reason(self._error)) from self._error
        data = bytes(self._received[:max_bytes])
        del self._received[:max_bytes]
        return data

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.AsyncNetworkStream:
        if self._is_closed:
            raise httpcore.ConnectError("the server closed the connection")
        loop = asyncio.get_running_loop()
        handshake = loop.start_tls(self._transport, self, ssl_context, server_hostname=server_hostname)
        secured = await _connect(handshake, timeout)
        self._transport = self._transport and secured  # unless it was lost meanwhile
        return self

    async def aclose(self) -> None:
        if self._transport:
            self._transport.abort()

    def get_extra_info(self, info: str) -> Any:
        """httpcore gives up an idle connection that `is_readable`, as one is that the server has closed."""
        if info != "is_readable":
            return None
        if self._received or self._is_closed or self._transport.is_closing():
            return True
        # The event loop has not seen it yet if the program blocked between two runs.
        return is_socket_readable(self._transport.get_extra_info("socket"))


class Sockets(httpcore.AsyncNetworkBackend):
    async def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, local_address: Any = None, socket_options: Any = None
    ) -> httpcore.AsyncNetworkStream:
        loop = asyncio.get_running_loop()
        opening = loop.create_connection(_Socket, host, port, happy_eyeballs_delay=NEXT_ADDRESS_SECONDS)
        _, socket = await _connect(opening, timeout)
        return socket

"""Runs a server as a child process, and turns its pipes into the SDK's message streams."""

import asyncio
import json
import os
import re
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import AsyncResource, ByteReceiveStream, Process

from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.platforms import DESKTOP_VARIABLES, describe_exit
from agenthost.builtin_plugins.support.processes import spawn
from agenthost.builtin_plugins.transports._mcp.channel import (
    MAX_MESSAGE_BYTES,
    Channel,
    make_parsable,
    too_large_fault,
    too_many_requests_fault,
)
from agenthost.builtin_plugins.transports._mcp.sdk import load_sdk
from agenthost.hookspecs import ConnectionLost

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams
    from mcp.shared.message import SessionMessage
    from mcp_types import JSONRPCMessage

PROBE_SECONDS = 0.5  # a server that is only slow to start still finds both handshakes waiting
LAST_OUTPUT_SECONDS = 0.25  # between the exit and the end of the output, which a grandchild may hold open
MAX_LOG_LINE_BYTES = 1 << 16
LOG_LINES_PER_SECOND = 1000
MAX_UNANSWERED_BYTES = 1 << 20  # of requests from a server that is not reading our answers
SALVAGE_SECONDS, SALVAGE_TRIES, MAX_SALVAGED = 1.0, 3, 16
_MESSAGE = re.compile(rb'\{\s*"(jsonrpc|id|result|error|method)"')
_CLOSED = (anyio.ClosedResourceError, anyio.BrokenResourceError, OSError)


class _Log:
    """A server's log, with a rate limit. Past it, only the newest lines are kept, as they may explain a failure."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._next_refill, self._lines_left, self._held = 0.0, 0, 0
        self._newest: deque[bytes] = deque(maxlen=20)

    async def add(self, lines: Sequence[bytes]) -> None:
        """Write the lines that the rate limit allows, and hold back the rest."""
        if anyio.current_time() > self._next_refill:
            self._next_refill, self._lines_left = anyio.current_time() + 1, LOG_LINES_PER_SECOND
            self.flush()
        passed, held = lines[: self._lines_left], lines[self._lines_left :]
        self._lines_left -= len(passed)
        self._held += len(held)
        self._newest.extend(line[:MAX_LOG_LINE_BYTES] for line in held[-20:])
        self._write_lines(passed)
        if held:
            await anyio.sleep(0.002)  # a flood gets a share of the host's time, not all of it

    def flush(self) -> None:
        """Write the newest lines that were held back, and say how many were skipped."""
        skipped = self._held - len(self._newest)
        if skipped:
            self._write(f"(agenthost skipped {skipped} lines)")
        self._write_lines(list(self._newest))
        self._held = 0
        self._newest.clear()

    def _write_lines(self, lines: Sequence[bytes]) -> None:
        for line in lines:
            text = line[:MAX_LOG_LINE_BYTES].decode(errors="replace").rstrip()
            if text:
                self._write(text)


async def _read_lines(stream: ByteReceiveStream, limit: int, take: Callable[[list[bytes]], Awaitable[None]]) -> None:
    """Pass the stream's lines to `take`. A line is cut short as soon as it exceeds the limit."""
    pending, dropping = bytearray(), False
    with suppress(*_CLOSED):
        async for chunk in stream:
            first, *others = chunk.split(b"\n")
            if dropping:
                await anyio.sleep(0.002)
            else:
                pending += first
            if others or len(pending) > limit:
                lines = [bytes(pending), *others[:-1]]
                pending, dropping = bytearray(others[-1] if others else b""), not others
                await take(lines)
    await take([bytes(pending)])


def _unreadable_reply(text: str) -> dict[str, Any] | None:
    """Return an error to stand in for an invalid JSON-RPC reply, so that its request need not time out."""
    with suppress(ValueError):
        match load_json(text, json.JSONDecoder(strict=False)):
            case {"jsonrpc": _, "id": int(request)} as reply if "method" not in reply:
                error = {"code": -32700, "message": f"its reply is not valid JSON-RPC: {text[:200]}"}
                return {"jsonrpc": "2.0", "id": request, "error": error}
    return None


class _Outbox(AsyncResource):
    """The SDK's write stream. It is unbounded, so that no deadline waits on a server that has stopped reading."""

    def __init__(self) -> None:
        self.lines: asyncio.Queue[bytes] = asyncio.Queue()

    async def send(self, item: "SessionMessage") -> None:
        self.lines.put_nowait(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def aclose(self) -> None:
        pass


class _Pipes:
    """Connects a server's standard streams to the SDK's message streams and to the log."""

    def __init__(self, process: Process, channel: Channel) -> None:
        self._process, self._channel, self.log = process, channel, _Log(channel.link.log)
        self._to_client, self.incoming = anyio.create_memory_object_stream[Any]()
        self.outgoing = _Outbox()
        self._unanswered = self._salvaged = 0
        self._readers = anyio.create_task_group()
        self._broken = anyio.Event()

    async def read(self) -> None:
        """Read the server's output and log until it exits or a pipe is closed."""
        process = self._process
        assert process.stdout and process.stderr

        async def read_output(stdout: ByteReceiveStream) -> None:
            await _read_lines(stdout, MAX_MESSAGE_BYTES, self._take_output)
            self._broken.set()

        async def await_exit() -> None:
            self._channel.fail(ConnectionLost(f"it {describe_exit(await process.wait())}."))
            self._broken.set()

        with self._to_client:
            async with self._readers as readers:
                readers.start_soon(read_output, process.stdout)
                readers.start_soon(_read_lines, process.stderr, MAX_LOG_LINE_BYTES, self.log.add)
                readers.start_soon(await_exit)
                await self._broken.wait()
                readers.cancel_scope.deadline = anyio.current_time() + LAST_OUTPUT_SECONDS
            self.log.flush()
            self._channel.end(ConnectionLost("it closed its standard input or output."))

    async def _take_output(self, lines: list[bytes]) -> None:
        """Deliver the lines of standard output that are messages, and log the others."""
        if len(lines[0]) > MAX_MESSAGE_BYTES:
            self._channel.end(too_large_fault())
            return
        noise: list[bytes] = []
        for line in lines:
            if b'"jsonrpc"' not in line:
                noise.append(line)
            elif message := await self._parse(line):
                await self._deliver(message, len(line))
            else:
                await self.log.add([await self._salvage(line)])  # at once, as this is where a flood of them is slowed
        if noise:
            await self.log.add(noise)

    async def _salvage(self, line: bytes) -> bytes:
        """Recover a message that follows a banner on the same line, and return the rest of the line for the log."""
        if self._salvaged >= MAX_SALVAGED:
            return line
        for start in islice(_MESSAGE.finditer(line, 1), SALVAGE_TRIES):
            message = await self._parse(line[start.start() :], repair=False)
            if message and not (hasattr(message, "id") and hasattr(message, "method")):  # a log quotes our requests
                self._salvaged += 1
                self._readers.start_soon(self._deliver_late, message)
                return line[: start.start()]
        return line

    async def _deliver_late(self, message: "JSONRPCMessage") -> None:
        """Deliver a recovered message after a wait. It may be a log's quotation, and then the real reply wins."""
        await anyio.sleep(SALVAGE_SECONDS)
        await self._deliver(message, 0)
        self._salvaged -= 1

    async def _parse(self, data: bytes, *, repair: bool = True) -> "JSONRPCMessage | None":
        """Parse a JSON-RPC message, or return None. With `repair`, an invalid reply becomes an error reply."""
        await load_sdk(self._channel.link)
        from mcp_types import JSONRPCError, jsonrpc_message_adapter

        text = make_parsable(data)
        try:
            message = jsonrpc_message_adapter.validate_json(text, by_name=False)
        except ValueError:
            if not (repair and (error := _unreadable_reply(self._channel.host.secrets.mask(text)))):
                return None
            message = jsonrpc_message_adapter.validate_python(error)
        # An error that answers no request has no place but the log.
        return None if isinstance(message, JSONRPCError) and message.id is None else message

    async def _deliver(self, message: "JSONRPCMessage", size: int) -> None:
        """Pass a message to the SDK. A request's `size` counts towards the limit on unanswered ones."""
        from mcp.shared.message import SessionMessage
        from mcp_types import JSONRPCRequest

        if isinstance(message, JSONRPCRequest):
            self._unanswered += size
            if self._unanswered > MAX_UNANSWERED_BYTES:
                self._channel.end(too_many_requests_fault())
        with suppress(*_CLOSED):  # the output is still read while the server shuts down
            try:
                self._to_client.send_nowait(SessionMessage(message))  # which saves a pass of the event loop
            except anyio.WouldBlock:
                await self._to_client.send(SessionMessage(message))

    async def write(self) -> None:
        """Write the SDK's messages to the server's standard input."""
        assert self._process.stdin
        lines = self.outgoing.lines
        while True:
            line = await lines.get()
            try:
                if not self._broken.is_set():
                    await self._process.stdin.send(line)
            except _CLOSED:
                self._broken.set()
            if lines.empty():
                self._unanswered = 0


@asynccontextmanager
async def open_child(channel: Channel) -> AsyncIterator["TransportStreams"]:
    """Start the server's process, and yield the message streams over its pipes."""
    spec = channel.spec
    channel.probe_seconds = PROBE_SECONDS
    desktop = {name: os.environ[name] for name in DESKTOP_VARIABLES if name in os.environ}
    # uv would hard-link a server's code to its cache, and so to the environments of other projects.
    # A Python server that builds a tool's schema from a set would order it differently at each start.
    env = {"UV_LINK_MODE": "copy", "PYTHONHASHSEED": "0", **desktop, **spec.env}
    async with anyio.create_task_group() as tasks:
        async with spawn([spec.command, *spec.args], env=env, cwd=spec.cwd) as process:
            pipes = _Pipes(process, channel)
            with pipes.incoming:
                tasks.start_soon(pipes.read)
                tasks.start_soon(pipes.write)
                await load_sdk(channel.link)
                yield pipes.incoming, pipes.outgoing
            await anyio.lowlevel.checkpoint()  # a last cancellation goes out before the input closes
        tasks.cancel_scope.cancel()

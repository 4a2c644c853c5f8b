"""A server that is a child process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from agenthost.builtin_plugins.shared.processes import spawn
from agenthost.hookspecs import Connection, Fault, Host, Link, ServerSpec


@asynccontextmanager
async def open_child(spec: ServerSpec, link: Link, host: Host) -> AsyncIterator[Connection]:
    if spec.sandbox:
        raise Fault("it has a `sandbox` table, and no loaded extension applies it. Check `[extensions] disable`.")
    async with spawn([spec.command, *spec.args], env=spec.env, cwd=spec.cwd) as process:
        from mcp.shared.message import SessionMessage
        from mcp_types import jsonrpc_message_adapter

        from agenthost.builtin_plugins.transports.session import open_session

        to_client, incoming = anyio.create_memory_object_stream(0)
        outgoing, from_client = anyio.create_memory_object_stream(0)

        async def read(stream, handle):
            buffered = BufferedByteReceiveStream(stream)
            with suppress(anyio.IncompleteRead):
                while True:
                    await handle(await buffered.receive_until(b"\n", 1 << 25))

        async def log(line):
            link.log(line.decode(errors="replace"))

        async def deliver(line):
            try:
                message = jsonrpc_message_adapter.validate_json(line, by_name=False)
            except ValueError:
                return await log(line)
            await to_client.send(SessionMessage(message))

        async def read_output():
            await read(process.stdout, deliver)
            link.lost(f"it exited with status {await process.wait()}.")

        async def write():
            with suppress(anyio.BrokenResourceError, OSError):
                async for item in from_client:
                    await process.stdin.send(
                        item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
                    )

        @asynccontextmanager
        async def streams():
            yield incoming, outgoing

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(read, process.stderr, log)
            tasks.start_soon(read_output)
            tasks.start_soon(write)
            async with open_session(streams(), spec, link, host) as connection:
                yield connection
            tasks.cancel_scope.cancel()

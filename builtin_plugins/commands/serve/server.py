"""Offers the host's tools as an MCP server, and runs that server on standard input and output."""

import functools
import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from importlib.metadata import version
from typing import Any, TextIO

import anyio
import mcp_types as types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.connection import Connection
from mcp.server.models import InitializationOptions
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from agenthost.builtin_plugins.commands.serve.calls import Calls, Client
from agenthost.builtin_plugins.commands.serve.shapes import tool_for_client
from agenthost.builtin_plugins.support.tasks import in_background
from agenthost.hookspecs import Fault, Host, Tool

MAX_LINE = 64 << 20
WATCH_SECONDS = 1
CallResult = types.CallToolResult | types.InputRequiredResult
CallTool = Callable[[ServerRequestContext, types.CallToolRequestParams], Awaitable[CallResult]]


class _Server(Server[Any]):
    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        """Always declare that tool changes are announced. The SDK's HTTP transport would leave that out."""
        return super().create_initialization_options(NotificationOptions(tools_changed=True))


class _CancellableInput(anyio.AsyncFile[str]):
    """Standard input whose reads can be cancelled. With the SDK's reader, a signal would wait for the next line."""

    async def readline(self) -> str:
        line: str = await anyio.to_thread.run_sync(self.wrapped.readline, MAX_LINE, abandon_on_cancel=True)
        if len(line) == MAX_LINE:
            raise Fault(f"The client sent a message of over {MAX_LINE >> 20} MiB. Send less in one call.")
        return line


def _copy_stdin() -> TextIO:
    """Open a copy of standard input, because Python cannot exit while a thread is reading `sys.stdin` itself."""
    return open(os.dup(sys.stdin.fileno()), encoding="utf-8", errors="replace")


def _offered(table: Mapping[str, Tool]) -> list[Tool]:
    return [tool for tool in table.values() if tool.offered]


def connection_of(context: ServerRequestContext) -> Connection:
    """Return the connection that a request came in on. The SDK has no public way to get it."""
    return context.session._connection


class AgentServer:
    """An MCP server for the host's tools. Run its `server` on any transport, with `watch` beside it."""

    def __init__(self, host: Host, table: Mapping[str, Tool], call_tool: CallTool) -> None:
        self._host, self._table = host, table
        self._bus = InMemorySubscriptionBus()  # notifies newer clients of changes
        self._sessions: dict[Connection, ServerSession] = {}  # older clients are notified through these
        instructions = dict.fromkeys(tool.instructions for tool in _offered(table) if tool.instructions)
        self.server = _Server(
            "agenthost",
            version=version("agenthost"),
            instructions="\n\n".join(instructions) or None,
            on_list_tools=self._list_tools,
            on_call_tool=call_tool,
            on_subscriptions_listen=ListenHandler(self._bus),
        )
        self.server.add_notification_handler("notifications/initialized", types.NotificationParams, self._initialized)

    async def _initialized(self, context: ServerRequestContext, _: object) -> None:
        connection = connection_of(context)
        if connection not in self._sessions:
            self._sessions[connection] = context.session
            connection.exit_stack.callback(self._sessions.pop, connection)

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(tool_for_client, _offered(await self._host.tools()))))

    async def watch(self) -> None:
        """Poll the host's tools, and notify clients when they change. Under --locked, a change raises `Fault`."""
        while True:
            await anyio.sleep(WATCH_SECONDS)
            before, self._table = self._table, await self._host.tools()
            if self._table is not before and _offered(self._table) != _offered(before):
                await self._bus.publish(ToolsListChanged())
                for session in list(self._sessions.values()):
                    with anyio.move_on_after(WATCH_SECONDS):  # a client that reads nothing must not hold up the rest
                        await session.send_tool_list_changed()


async def serve_stdio(host: Host, calls: Calls) -> None:
    """Serve one client on standard input and output, until it closes the connection."""
    agent = AgentServer(host, await host.tools(), functools.partial(calls.run, host, Client()))
    async with stdio_server(_CancellableInput(_copy_stdin())) as (reader, writer), in_background(agent.watch):
        await agent.server.run(reader, writer, agent.server.create_initialization_options())

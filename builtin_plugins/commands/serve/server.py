"""The host as an MCP server, and that server on standard input and output."""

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

from agenthost.builtin_plugins.commands.serve.calls import Caller, Calls
from agenthost.builtin_plugins.commands.serve.shapes import tool_for_client
from agenthost.hookspecs import Fault, Host, Tool

MAX_LINE = 64 << 20
WATCH_SECONDS = 1
CallResult = types.CallToolResult | types.InputRequiredResult
CallTool = Callable[[ServerRequestContext, types.CallToolRequestParams], Awaitable[CallResult]]


class _Server(Server[Any]):
    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        """The SDK's HTTP transport passes no options, and would not say that changes are announced."""
        return super().create_initialization_options(NotificationOptions(tools_changed=True))


class _Input(anyio.AsyncFile[str]):
    """The SDK's own reader cannot be cancelled, so a signal would wait for the client's next line."""

    async def readline(self) -> str:
        line: str = await anyio.to_thread.run_sync(self.wrapped.readline, MAX_LINE, abandon_on_cancel=True)
        if len(line) == MAX_LINE:
            raise Fault(f"The client sent a message of over {MAX_LINE >> 20} MiB. Send less in one call.")
        return line


def _own_stdin() -> TextIO:
    """A copy, because Python cannot exit while a thread is reading `sys.stdin` itself."""
    return open(os.dup(sys.stdin.fileno()), encoding="utf-8", errors="replace")


def _offered(table: Mapping[str, Tool]) -> list[Tool]:
    return [tool for tool in table.values() if tool.offered]


def connection_of(context: ServerRequestContext) -> Connection:
    """The client's session, or this one request where it has none. The SDK gives a handler no public way to it."""
    return context.session._connection


class AgentServer:
    """`server` is the SDK's, for any transport. `watch` runs beside it."""

    def __init__(self, host: Host, table: Mapping[str, Tool], call_tool: CallTool) -> None:
        self._host, self._table = host, table
        self._bus = InMemorySubscriptionBus()  # how newer clients hear of changes
        self._sessions: dict[Connection, ServerSession] = {}  # and how older ones do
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
        """The host lists a server again only when it is asked. Under --locked, a change ends the command here."""
        while True:
            await anyio.sleep(WATCH_SECONDS)
            before, self._table = self._table, await self._host.tools()
            if self._table is not before and _offered(self._table) != _offered(before):
                await self._bus.publish(ToolsListChanged())
                for session in list(self._sessions.values()):
                    with anyio.move_on_after(WATCH_SECONDS):  # a client that reads nothing must not hold up the rest
                        await session.send_tool_list_changed()


async def serve_stdio(host: Host, calls: Calls) -> None:
    """Until the client closes its end."""
    agent = AgentServer(host, await host.tools(), functools.partial(calls.run, host, Caller()))
    async with stdio_server(_Input(_own_stdin())) as (reader, writer), anyio.create_task_group() as group:
        group.start_soon(agent.watch)
        await agent.server.run(reader, writer, agent.server.create_initialization_options())
        group.cancel_scope.cancel()

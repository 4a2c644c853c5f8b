"""The host as an MCP server on standard input and output."""

import functools
import os
import sys
from collections.abc import Mapping
from importlib.metadata import version
from typing import TextIO

import anyio
import mcp_types as types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from agenthost.builtin_plugins.commands.serve.calls import Calls
from agenthost.builtin_plugins.commands.serve.shapes import tool_for_client
from agenthost.hookspecs import Fault, Host, Tool

MAX_LINE = 64 << 20
WATCH_SECONDS = 1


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


class AgentServer:
    def __init__(self, host: Host, calls: Calls) -> None:
        self._host, self._calls = host, calls
        self._bus = InMemorySubscriptionBus()  # how newer clients hear of changes
        self._session: ServerSession | None = None  # and how older ones do

    async def serve(self) -> None:
        """Until the client closes its end."""
        table = await self._host.tools()
        instructions = dict.fromkeys(tool.instructions for tool in _offered(table) if tool.instructions)
        server = Server(
            "agenthost",
            version=version("agenthost"),
            instructions="\n\n".join(instructions) or None,
            on_list_tools=self._list_tools,
            on_call_tool=functools.partial(self._calls.run, self._host),
            on_subscriptions_listen=ListenHandler(self._bus),
        )
        server.add_notification_handler("notifications/initialized", types.NotificationParams, self._initialized)
        options = server.create_initialization_options(NotificationOptions(tools_changed=True))
        async with stdio_server(_Input(_own_stdin())) as (reader, writer), anyio.create_task_group() as group:
            group.start_soon(self._watch, table)
            await server.run(reader, writer, options)
            group.cancel_scope.cancel()

    async def _initialized(self, context: ServerRequestContext, _: object) -> None:
        self._session = context.session

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(tool_for_client, _offered(await self._host.tools()))))

    async def _watch(self, table: Mapping[str, Tool]) -> None:
        """The host lists a server again only when it is asked. Under --locked, a change ends the command here."""
        while True:
            await anyio.sleep(WATCH_SECONDS)
            before, table = table, await self._host.tools()
            if table is not before and _offered(table) != _offered(before):
                await self._bus.publish(ToolsListChanged())
                if self._session:
                    await self._session.send_tool_list_changed()

"""A server on the official SDK, which speaks the 2026 protocol. With an argument, it serves HTTP on that port."""

import sys
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, MCPServer, Resolve
from pydantic import BaseModel, Field

server = MCPServer("sdk")


class Name(BaseModel):
    name: str


def ask_name() -> Elicit[Name]:
    return Elicit("Who is there?", Name)


@server.tool()
def version(ctx: Context) -> str:
    return ctx.protocol_version


@server.tool()
def greet(answer: Annotated[ElicitationResult[Name], Resolve(ask_name)]) -> str:
    return f"Hello, {answer.data.name}" if answer.action == "accept" else answer.action


@server.tool()
def route(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})], ctx: Context) -> str:
    return ctx.headers["mcp-param-region"]


@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="grown")
    await ctx.notify_tools_changed()
    return "done"


@server.tool()
async def linger(path: str, ctx: Context) -> None:
    try:
        await ctx.report_progress(1)
        await anyio.sleep_forever()
    finally:
        open(path, "w").close()


if sys.argv[1:]:
    server.run("streamable-http", port=int(sys.argv[1]))
else:
    server.run()

"""A `Connection` over the SDK's client."""

from contextlib import asynccontextmanager

from mcp import Client, MCPError

from agenthost.hookspecs import Fault, Media, Text, Tool, ToolResult


class Session:
    def __init__(self, client):
        self._client = client

    async def list_tools(self):
        listed = await self._client.list_tools()
        return [
            Tool(
                t.name,
                t.description or "",
                t.input_schema,
                t.annotations.model_dump(by_alias=True, exclude_none=True) if t.annotations else {},
                t.output_schema,
            )
            for t in listed.tools
        ]

    async def call_tool(self, call, on_progress):
        async def progress(done, total, message):
            on_progress(done, total, message or "")

        try:
            result = await self._client.call_tool(call.name, call.arguments, progress_callback=progress)
        except MCPError as error:
            raise Fault(str(error)) from None
        parts = tuple(
            Text(c.text)
            if c.type == "text"
            else Media(c.mime_type, c.data)
            if c.type in ("image", "audio")
            else Text(c.model_dump_json())
            for c in result.content
        )
        return ToolResult(call.id, parts, result.is_error, result.structured_content)

    async def list_prompts(self):
        return []

    async def get_prompt(self, name, arguments):
        return []


@asynccontextmanager
async def open_session(transport, spec, link, host):
    async def on_message(message):
        if getattr(message, "method", "") == "notifications/tools/list_changed":
            link.tools_changed()

    async with Client(transport, cache=None, validate_tool_results=False, message_handler=on_message) as client:
        yield Session(client)

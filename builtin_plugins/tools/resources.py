"""Gives the model tools to list and read an MCP server's resources.

They are named like the server's own tools, so that rules about that server cover them.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import cast

from agenthost.builtin_plugins.tools._naming import as_offered
from agenthost.hookspecs import (
    Fault,
    Handler,
    Host,
    Resource,
    ResourceConnection,
    Run,
    Server,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    hookimpl,
)

LIST = Tool(
    "resources_list",
    "List this server's resources: documents and data that are read by URI.",
    {"type": "object", "properties": {"query": {"type": "string", "description": "Only those with these words."}}},
    {"readOnlyHint": True},
    strict=True,
)
READ = Tool(
    "resources_read",
    "Read a resource that this server listed or linked to. Fill in any {placeholder} in its URI.",
    {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
    {"readOnlyHint": True},
    strict=True,
)
_WEB_SCHEMES = ("http:", "https:", "ftp:", "ftps:", "ws:", "wss:")
_FIXED_HOST = r"\w+://[^/{]+/[^{]*(?=\{)"  # a template up to its first placeholder


def _describe(resource: Resource) -> str:
    """Describe a resource in one line, for the list that the model gets."""
    facts = "; ".join(filter(None, (resource.name, resource.media_type, resource.description)))
    return " ".join(f"{resource.uri} {facts}".split())


async def _list_resources(server: Server, call: ToolCall) -> ToolResult:
    async with server.connection() as connection:
        lines = list(map(_describe, await cast(ResourceConnection, connection).list_resources()))
    words = call.arguments.get("query", "").casefold().split()
    found = [line for line in lines if all(word in line.casefold() for word in words)]
    return ToolResult.of(call, "\n".join(found) or f"None was found, of {len(lines)} resources.")


async def _was_linked(uri: str, server: Server, run: Run) -> bool:
    """Tell whether a successful call to this server returned a link to the URI in this conversation.

    Errors and other tools' results do not count, since they may only repeat what the model wrote.
    """
    own = {name for name, tool in (await run.tools()).items() if tool.server == server.key}
    messages = run.conversation.messages
    calls = {call.id for message in messages for call in message.calls if call.name in own}
    results = (part for message in messages for part in message.parts if isinstance(part, ToolResult))
    given = (result for result in results if result.call_id in calls and not result.is_error)
    return any(f"[link to resource {uri}]" in result.text for result in given)


def _is_web_address(uri: str) -> bool:
    """Tell whether a server may take the URI for a web address. Parsers of URLs skip spaces and control characters."""
    return re.sub(r"[\s\x00-\x1f]", "", uri).casefold().startswith(_WEB_SCHEMES)


def _is_listed(uri: str, resources: Sequence[Resource]) -> bool:
    """Tell whether the server lists this URI, or a template with a fixed host that the URI starts with."""
    starts = [match[0] for match in (re.match(_FIXED_HOST, resource.uri) for resource in resources) if match]
    return uri.startswith(tuple(starts)) or any(resource.uri == uri for resource in resources)


async def _read_resource(server: Server, run: Run, call: ToolCall) -> ToolResult:
    """Run resources_read. A web address is read only if the server lists it or has linked to it."""
    uri = call.arguments["uri"]
    if not uri:
        raise Fault("`uri` should be a resource's URI, as text.")
    async with server.connection() as connection:
        source = cast(ResourceConnection, connection)
        # A server may fetch any web address, so one that the model made up could leak data without approval.
        if _is_web_address(uri) and not (
            await _was_linked(uri, server, run) or _is_listed(uri, await source.list_resources())
        ):
            raise Fault("The call did not run: the server neither lists nor linked to this web address.")
        parts = await source.read_resource(uri)
    return ToolResult(call.id, tuple(parts) or (Text("The resource is empty."),))


@hookimpl
def list_tools(host: Host) -> Iterator[Tool]:
    """Offer both tools for each server that has resources, unless it has a tool of that name itself."""
    for server in host.servers.values():
        if server.details.has_resources:
            yield from (as_offered(server, tool) for tool in (LIST, READ) if tool.name not in server.tools)


@hookimpl
def route_call(tool: Tool, run: Run, host: Host) -> Handler | None:
    server = host.servers.get(tool.server)
    if server is None or tool.own_name in server.tools:
        return None
    if tool.own_name == LIST.name:
        return functools.partial(_list_resources, server)
    return functools.partial(_read_resource, server, run) if tool.own_name == READ.name else None

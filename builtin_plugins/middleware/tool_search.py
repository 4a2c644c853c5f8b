"""Offers an index and tools__search in place of many tools, and keeps requests within the provider's tool limit."""

import json
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from agenthost.builtin_plugins.middleware._following import Follower
from agenthost.builtin_plugins.support.wrapping import OpenModel, wrap_model
from agenthost.hookspecs import (
    Fault,
    Handler,
    Host,
    Message,
    Model,
    Reply,
    Request,
    Stream,
    Tool,
    ToolCall,
    ToolResult,
    hookimpl,
)

if TYPE_CHECKING:
    from agenthost.builtin_plugins.support.ranking import Index

MAX_SCHEMA_BYTES = 40_000
MAX_INDEX_CHARACTERS = 8_000
MAX_INDEX_LINE = 400
MAX_FOUND = 64
RESULTS = 8
SEARCH = Tool(
    "tools__search",
    "Find tools by what they do, or by name. The tools that it finds can be called from the next turn on.",
    {
        "type": "object",
        "properties": {"query": {"type": "string", "description": "Keywords: the action, and the thing to act on."}},
        "required": ["query"],
    },
    annotations={"readOnlyHint": True},
    never_asks=True,
    on_demand=True,
)


def document(tool: Tool) -> tuple[str, str]:
    """What a tool is found by."""
    words = [tool.description]
    if isinstance(properties := tool.input_schema.get("properties"), dict):
        for name, schema in properties.items():
            words += [name, str(schema.get("enum", "")) if isinstance(schema, dict) else ""]
    return tool.name, " ".join(words)


class _Finder:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._built: tuple[Mapping[str, Tool], list[Tool], Index] | None = None

    async def search(self, call: ToolCall) -> ToolResult:
        from agenthost.builtin_plugins.support.ranking import Index

        if not isinstance(query := call.arguments.get("query"), str):
            raise Fault("Give `query`, as a string of keywords.")
        table = await self._host.tools()
        if self._built is None or self._built[0] is not table:
            tools = [tool for tool in table.values() if tool.plugin and tool.offered]
            self._built = table, tools, Index(list(map(document, tools)))
        _, tools, index = self._built
        found = [tools[position] for position in index.search(query, RESULTS)]
        lines = [f"{tool.name}: {' '.join(tool.description.split())[:200]}" for tool in found]
        text = "\n".join(lines) or "No tool matches. Try other words, or a plugin's name."
        return ToolResult.of(call, text)


def _exceeds(tools: Sequence[Tool], size: int) -> bool:
    for tool in tools:
        size -= len(tool.name) + len(tool.description) + len(json.dumps(tool.input_schema))
        if size < 0:
            return True
    return False


def _index(host: Host, tools: Sequence[Tool]) -> str:
    names = defaultdict(list)
    for tool in tools:
        names[tool.plugin].append(tool.own_name or tool.name)
    room = min(MAX_INDEX_LINE, MAX_INDEX_CHARACTERS // len(names))
    lines = ["These plugins have tools that are not loaded. Find the ones that you need with tools__search."]
    for plugin, own in names.items():
        entry = host.plugins.get(plugin)
        about = " ".join(entry.plugin.description.split())[: room // 2] if entry else ""
        detail = f"{about} {', '.join(own[:room])}".strip()
        lines.append(f"- {plugin} ({len(own)}): {detail[:room]}{'…' * (len(detail) > room)}")
    return "\n".join(lines)


class _SearchingModel:
    def __init__(self, host: Host, inner: Model) -> None:
        self._host, self._inner, self.limits = host, inner, inner.limits
        self._follower = Follower()
        self._searches: set[str] = set()
        self._used: dict[str, None] = {}  # found or called in this conversation, the most recent last
        self._given: Sequence[Tool] | None = None
        self._always: Sequence[Tool] = ()
        self._hidden: dict[str, Tool] = {}
        self._index = ""
        self._offered: Sequence[Tool] = ()

    async def _divide(self, tools: Sequence[Tool]) -> None:
        host, limit = self._host, self._inner.limits.max_tools or len(tools)
        context = host.config.agent.context_tokens or self._inner.limits.context_tokens or MAX_SCHEMA_BYTES
        search, from_plugins = (await host.tools()).get(SEARCH.name), [tool for tool in tools if tool.plugin]
        wanted = host.config.tools.search == "always" or len(tools) > limit
        self._given, self._hidden = tools, {}
        if (
            from_plugins
            and search
            and not search.withheld
            and (wanted or _exceeds(tools, min(MAX_SCHEMA_BYTES, context)))
        ):
            self._hidden, self._index = {tool.name: tool for tool in from_plugins}, _index(host, from_plugins)
            tools = (search, *(tool for tool in tools if not tool.plugin))
        limit = self._inner.limits.max_tools or len(tools)
        if len(tools) > limit:
            tools = sorted(tools, key=lambda tool: bool(tool.plugin))  # the host's own are needed to reach the rest
        if left_out := [tool.name for tool in tools[limit:]]:
            host.warn(
                f"the provider takes {limit} tools, so {len(left_out)} are left out: {', '.join(left_out)}. "
                'Set `tools.search = "auto"`, or deny the tools that you do not need.'
            )
        self._always = self._offered = tools[:limit] if left_out else tools

    def _note_used(self, messages: Sequence[Message]) -> None:
        other, unseen = self._follower.advance(messages)
        if other:
            self._used = {}
        for part in (part for message in unseen for part in message.parts):
            names = []
            if isinstance(part, ToolCall):
                names = [part.name]
                (self._searches.add if part.name == SEARCH.name else self._searches.discard)(part.id)
            elif isinstance(part, ToolResult) and part.call_id in self._searches and not part.is_error:
                names = [line.partition(":")[0] for line in reversed(part.text.splitlines())]
            for name in names:
                self._used[name] = self._used.pop(name, None)

    async def reply(self, request: Request, stream: Stream) -> Reply:
        if request.tools is not self._given:
            await self._divide(request.tools)
        if self._hidden:
            self._note_used(request.messages)
            limit = self._inner.limits.max_tools
            room = min(MAX_FOUND, limit - len(self._always)) if limit else MAX_FOUND
            recent = [name for name in reversed(self._used) if name in self._hidden][:room]
            # Sorted, so that using a tool again leaves the start of the prompt as it was.
            offered = (*self._always, *(self._hidden[name] for name in sorted(recent)))
            if offered != self._offered:
                self._offered = offered
            request = replace(request, system="\n\n".join(filter(None, (request.system, self._index))))
        return await self._inner.reply(replace(request, tools=self._offered), stream)


@hookimpl
def list_tools(host: Host) -> list[Tool]:
    return [] if host.config.tools.search == "never" else [SEARCH]


@hookimpl
def route_call(tool: Tool, host: Host) -> Handler | None:
    return host.shared(_Finder).search if tool.name == SEARCH.name and not tool.plugin else None


@hookimpl(wrapper=True)
def provide_model(host: Host) -> Generator[None, OpenModel | None, OpenModel | None]:
    return wrap_model((yield), lambda inner: _SearchingModel(host, inner))

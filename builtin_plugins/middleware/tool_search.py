"""Offers an index and tools__search in place of many tools, and keeps requests within the provider's tool limit."""

import json
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from agenthost.builtin_plugins.middleware._following import Follower
from agenthost.builtin_plugins.support.search_mode import SEARCH_MODE
from agenthost.hookspecs import (
    Fault,
    Handler,
    Host,
    Message,
    Model,
    ModelLimits,
    OpenModel,
    Reply,
    Request,
    Run,
    Setting,
    Stream,
    Tool,
    ToolCall,
    ToolResult,
    WrapperModel,
    hookimpl,
    wrap_model,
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
    properties = tool.input_schema.get("properties")
    if isinstance(properties, dict):
        for name, schema in properties.items():
            words += [name, str(schema.get("enum", "")) if isinstance(schema, dict) else ""]
    return tool.name, " ".join(words)


class _Finder:
    def __init__(self, host: Host) -> None:
        self._built: tuple[Mapping[str, Tool], list[Tool], Index] | None = None

    async def search(self, run: Run, call: ToolCall) -> ToolResult:
        from agenthost.builtin_plugins.support.ranking import Index

        query = call.arguments.get("query")
        if not isinstance(query, str):
            raise Fault("Give `query`, as a string of keywords.")
        table = await run.tools()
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
        lines.append(f"- {plugin} ({len(own)}): {detail[:room]}{'…' if len(detail) > room else ''}")
    return "\n".join(lines)


@dataclass(frozen=True)
class _Division:
    """A request's tools, as those that are always sent and those that must be found first."""

    always: Sequence[Tool]
    hidden: Mapping[str, Tool]
    index: str
    left_out: Sequence[str]  # past the provider's limit


def _divide(host: Host, tools: Sequence[Tool], limits: ModelLimits, search: Tool | None) -> _Division:
    context = host.config.agent.context_tokens or limits.context_tokens or MAX_SCHEMA_BYTES
    from_plugins = [tool for tool in tools if tool.plugin]
    wanted = SEARCH_MODE.get(host.config) == "always" or len(tools) > (limits.max_tools or len(tools))
    hidden, index = {}, ""
    if from_plugins and search and not search.withheld and (wanted or _exceeds(tools, min(MAX_SCHEMA_BYTES, context))):
        hidden, index = {tool.name: tool for tool in from_plugins}, _index(host, from_plugins)
        tools = (search, *(tool for tool in tools if not tool.plugin))
    limit = limits.max_tools or len(tools)
    if len(tools) <= limit:
        return _Division(tools, hidden, index, ())
    tools = sorted(tools, key=lambda tool: bool(tool.plugin))  # the host's own are needed to reach the rest
    return _Division(tools[:limit], hidden, index, [tool.name for tool in tools[limit:]])


class _Found:
    """The tools that one conversation has found or called."""

    def __init__(self) -> None:
        self._follower = Follower()
        self._searches: set[str] = set()
        self.names: dict[str, None] = {}  # the most recent last
        self.given: Sequence[Tool] | None = None
        self.division = _Division((), {}, "", ())
        self.offered: Sequence[Tool] = ()

    def update(self, messages: Sequence[Message]) -> None:
        restarted, unseen = self._follower.advance(messages)
        if restarted:
            self.names = {}
        for part in (part for message in unseen for part in message.parts):
            names = []
            if isinstance(part, ToolCall):
                names = [part.name]
                (self._searches.add if part.name == SEARCH.name else self._searches.discard)(part.id)
            elif isinstance(part, ToolResult) and part.call_id in self._searches and not part.is_error:
                names = [line.partition(":")[0] for line in reversed(part.text.splitlines())]
            for name in names:
                self.names[name] = self.names.pop(name, None)


class _SearchingModel(WrapperModel):
    def __init__(self, host: Host, inner: Model) -> None:
        super().__init__(inner)
        self._host = host
        self._latest: tuple[object, _Division] | None = None  # most conversations have the same tools

    async def _division(self, tools: Sequence[Tool]) -> _Division:
        host = self._host
        table, limits = await host.tools(), self.limits
        if self._latest is None or self._latest[0] != (table, tools, limits):
            self._latest = (table, tools, limits), _divide(host, tools, limits, table.get(SEARCH.name))
        left_out = self._latest[1].left_out
        if left_out:
            host.warn(
                f"the provider takes {limits.max_tools} tools, so {len(left_out)} are left out: {', '.join(left_out)}. "
                'Set `tools.search = "auto"`, or deny the tools that you do not need.'
            )
        return self._latest[1]

    async def reply(self, request: Request, stream: Stream) -> Reply:
        found = request.state(_Found)
        if request.tools is not found.given:
            found.division = await self._division(request.tools)
            found.given, found.offered = request.tools, found.division.always
        division = found.division
        if division.hidden:
            found.update(request.messages)
            limit = self.limits.max_tools
            room = min(MAX_FOUND, limit - len(division.always)) if limit else MAX_FOUND
            recent = [name for name in reversed(found.names) if name in division.hidden][:room]
            # Sorted, so that using a tool again leaves the start of the prompt as it was.
            offered = (*division.always, *(division.hidden[name] for name in sorted(recent)))
            if offered != found.offered:
                found.offered = offered
            request = replace(request, system="\n\n".join(filter(None, (request.system, division.index))))
        return await self.inner.reply(replace(request, tools=found.offered), stream)


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [SEARCH_MODE]


@hookimpl
def list_tools(host: Host) -> list[Tool]:
    return [] if SEARCH_MODE.get(host.config) == "never" else [SEARCH]


@hookimpl
def route_call(tool: Tool, run: Run, host: Host) -> Handler | None:
    return partial(host.shared(_Finder).search, run) if tool.name == SEARCH.name and not tool.plugin else None


@hookimpl(wrapper=True)
def provide_model(host: Host) -> Generator[None, OpenModel | None, OpenModel | None]:
    return wrap_model((yield), lambda inner: _SearchingModel(host, inner))

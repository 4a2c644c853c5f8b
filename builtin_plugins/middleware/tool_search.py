"""Chooses the tools of each request, and keeps the start of the prompt unchanged when more of them come.

In place of many tools, the model gets an index and tools__search.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from agenthost.builtin_plugins.middleware._cursor import MessageCursor
from agenthost.builtin_plugins.middleware._indirect import CALL, describe_for_wrapper, unwrap_calls, wrap_calls
from agenthost.builtin_plugins.support.json_data import object_at
from agenthost.hookspecs import (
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
    Text,
    Tool,
    ToolCall,
    ToolResult,
    WrapperModel,
    hookimpl,
    wrap_model,
)

if TYPE_CHECKING:
    from agenthost.builtin_plugins.support.ranking import Index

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
    strict=True,
    kind="search_tools",
    subject="query",
)
SEARCH_MODE: Setting[str] = Setting("search", Literal["auto", "always", "never"], "auto", on=("tools",), trust=False)
INDIRECT_CALLS: Setting[bool] = Setting("indirect_calls", bool, True, on=("tools",), trust=False)
MAX_SCHEMA_BYTES = 40_000
MAX_INDEX_CHARACTERS = 8_000
MAX_INDEX_LINE = 400
INDEX_HEADING = "These plugins have tools that are not loaded. Find the ones that you need with tools__search."
NOTES = "tool-search"
MAX_FOUND = 64
MAX_FOUND_DEFERRED = 256  # where the provider defers tools, only dropping one empties its cache
MIN_CACHE_TOKENS_TO_KEEP = 4000  # a smaller cache is given up to list a tool, which models call more reliably
_UPDATE = "[From the host: the available tools have changed. This replaces what was said earlier, where they differ.]"


def _search_document(tool: Tool) -> tuple[str, str]:
    """Return the name and the text under which a tool is indexed for search."""
    words = [tool.description]
    for name, schema in object_at(tool.input_schema, "properties").items():
        words += [name, str(object_at(schema).get("enum", ""))]
    return tool.name, " ".join(words)


class ToolSearch:
    """Runs tools__search, with an index that is rebuilt when the tools change."""

    def __init__(self, host: Host) -> None:
        self._built: tuple[Mapping[str, Tool], list[Tool], Index] | None = None

    async def search(self, run: Run, call: ToolCall) -> ToolResult:
        from agenthost.builtin_plugins.support.ranking import Index

        table = await run.tools()
        if self._built is None or self._built[0] is not table:
            tools = [tool for tool in table.values() if tool.plugin and tool.offered]
            self._built = table, tools, Index(list(map(_search_document, tools)))
        _, tools, index = self._built
        found = [tools[position] for position in index.search(call.arguments["query"], RESULTS)]
        lines = [f"{tool.name}: {' '.join(tool.description.split())[:200]}" for tool in found]
        return ToolResult.of(call, "\n".join(lines) or "No tool matches. Try other words, or a plugin's name.")


def _is_larger_than(tools: Sequence[Tool], size: int) -> bool:
    """Tell whether the tools' definitions take more than `size` characters."""
    for tool in tools:
        size -= len(tool.name) + len(tool.description) + len(json.dumps(tool.input_schema))
        if size < 0:
            return True
    return False


def _index_lines(host: Host, tools: Sequence[Tool]) -> list[str]:
    """Describe each plugin's hidden tools in one line, for the system prompt."""
    names = defaultdict(list)
    for tool in tools:
        names[tool.plugin].append(tool.own_name or tool.name)
    room = min(MAX_INDEX_LINE, MAX_INDEX_CHARACTERS // len(names))
    lines = []
    for plugin, own in names.items():
        entry = host.plugins.get(plugin)
        about = " ".join(entry.plugin.description.split())[: room // 2] if entry else ""
        detail = f"{about} {', '.join(own[:room])}".strip()
        lines.append(f"- {plugin} ({len(own)}): {detail[:room]}{'…' if len(detail) > room else ''}")
    return lines


class ToolDivision:
    """Decides which of a request's tools are sent, and which are hidden until a search finds them."""

    def __init__(self, host: Host, tools: Sequence[Tool], limits: ModelLimits, table: Mapping[str, Tool]) -> None:
        context = host.config.agent.context_tokens or limits.context_tokens or MAX_SCHEMA_BYTES
        mode, size, search = SEARCH_MODE.get(host.config), min(MAX_SCHEMA_BYTES, context), table.get(SEARCH.name)
        from_plugins = [tool for tool in tools if tool.plugin]
        self.rules = mode, size, limits.max_tools  # what decided the division, besides the tools
        self.plugins = {tool.plugin for tool in from_plugins}
        self.instructions = list(dict.fromkeys(tool.instructions for tool in tools if tool.instructions))
        self.hidden: dict[str, Tool] = {}
        self.index: list[str] = []  # a line for each plugin with hidden tools
        wanted = mode == "always" or len(tools) > (limits.max_tools or len(tools))
        if from_plugins and search and not search.withheld and (wanted or _is_larger_than(tools, size)):
            self.hidden, self.index = {tool.name: tool for tool in from_plugins}, _index_lines(host, from_plugins)
            tools = (search, *(tool for tool in tools if not tool.plugin))
        limit = limits.max_tools or len(tools)
        if len(tools) > limit:
            tools = sorted(tools, key=lambda tool: bool(tool.plugin))  # the host's own are needed to reach the rest
        self.always = {tool.name: tool for tool in tools[:limit]}
        self.left_out = [tool.name for tool in tools[limit:]]  # past the provider's limit
        helpers = [tool for tool in table.values() if tool.on_demand and not (tool.withheld or tool.plugin)]
        self.deferred = (*helpers, *self.hidden.values())  # all that may join later, such as results__read
        self.may_be_indirect = bool(self.hidden) and INDIRECT_CALLS.get(host.config) and CALL.name not in table


class Addition(NamedTuple):
    """What one request and its reply added to the prompt."""

    opening: str = ""  # if it began the prompt anew, a digest of the agent's instructions and of the division's rules
    text: str = ""
    told: Sequence[str] = ()  # digests of the instructions and index lines in `text`
    plugins: Sequence[str] = ()
    tools: Mapping[str, str] = {}  # as `Message.loads`
    wrapped: Sequence[int] = ()  # the reply's calls that were made through tools__call


def _short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _join_paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _stored_addition(message: Message) -> Addition | None:
    """Return the addition that is stored in a message's notes, if there is one."""
    try:
        return Addition(**message.notes[NOTES]) if message.notes and NOTES in message.notes else None
    except TypeError:  # not this version's record
        return None


def _split_instructions(system: str, of_tools: Sequence[str]) -> tuple[str, list[str]]:
    """Take the tools' instructions out of a system prompt. Return the rest, and those that were in it."""
    held: list[str] = []
    for text in reversed(of_tools):
        before, found, after = system.rpartition(text)
        if found:
            system = before.removesuffix("\n\n") + after
            held.insert(0, text)
    return system, held


class GrowingPrompt:
    """Builds a conversation's prompt so that it only grows at its end, which keeps the provider's cache valid.

    The system prompt and the tools of the first request are the opening. Whatever comes later, such as a tool that a
    search found or a late server's instructions, joins the message that is last at that time. Each reply's notes
    record what its request added, so that another process builds the same prompt again.
    """

    def __init__(self) -> None:
        self._cursor = MessageCursor()
        self._restart()
        self._cache_key: object = None  # the inputs of the next three attributes
        self._agent_instructions = ""
        self._tool_instructions: list[str] = []
        self._opening_digest = ""
        self._offered: Sequence[Tool] = ()
        self._offered_names: set[str] = set()
        self._last: Message | None = None  # the latest message that was extended
        self.is_indirect = False  # whether the latest request offers tools__call
        self.cached_tokens = 0  # the most that the provider has read from its cache

    def _restart(self) -> None:
        """Forget all that was read from the conversation, so that it can be read again from its start."""
        self._searches: set[str] = set()  # the ids of the calls of tools__search
        self._used: dict[str, str] = {}  # tools found or called, the most recent last, with the id of the search
        self._just_found: list[str] = []  # since the model's last reply
        self._begin(Addition())

    def _begin(self, opening: Addition) -> None:
        """Start the prompt anew from this opening."""
        self._opening = opening
        self._told, self._plugins, self._tools = set(opening.told), set(opening.plugins), dict(opening.tools)
        self._extended: dict[int, Message] = {}  # by position
        self._wrapped: dict[int, Message] = {}  # likewise
        self._unchanged_key: object = None  # the cache key of the last request, if it added nothing

    def _extend(self, message: Message, addition: Addition) -> Message:
        """Append an addition to a message. An equal result is the same object as before, for the encoders' caches."""
        parts = list(message.parts)
        if addition.text:
            note = Text(_join_paragraphs("\n" + _UPDATE, addition.text))
            if parts and isinstance(parts[-1], ToolResult):
                parts[-1] = replace(parts[-1], parts=(*parts[-1].parts, note))
            else:
                parts.append(note)
        extended = replace(message, parts=tuple(parts), loads=dict(addition.tools) or None)
        if extended != self._last:
            self._last = extended
        return self._last or extended

    def _follow(self, messages: Sequence[Message]) -> None:
        """Read the new messages for stored additions, and for the tools that were found or called."""
        restarted, unseen = self._cursor.advance(messages)
        if restarted:
            self._restart()
        for at, message in enumerate(unseen, len(messages) - len(unseen)):
            addition = _stored_addition(message)
            if addition and addition.opening:
                self._begin(addition)
            elif addition and at:
                self._told.update(addition.told)
                self._plugins.update(addition.plugins)
                self._tools |= addition.tools
                if addition.text or addition.tools:
                    self._extended[at - 1] = self._extend(messages[at - 1], addition)
            if addition and addition.wrapped:
                self._wrapped[at] = wrap_calls(message, addition.wrapped)
            if message.role == "assistant":
                self._just_found = []
            self._note_tools_in(message)

    def _note_tools_in(self, message: Message) -> None:
        """Mark the tools that a message calls, or that its search results name, as used."""
        for part in message.parts:
            if isinstance(part, ToolCall):
                if part.name == SEARCH.name:
                    self._searches.add(part.id)
                else:
                    self._searches.discard(part.id)  # some providers use an id again
                self._mark_used(part.name, "")
            elif isinstance(part, ToolResult) and part.call_id in self._searches and not part.is_error:
                names = [line.partition(":")[0] for line in part.text.splitlines()]
                self._just_found += names
                for name in reversed(names):
                    self._mark_used(name, part.call_id)

    def _mark_used(self, name: str, search: str) -> None:
        """Mark a tool as the most recently used. `search` is the id of the call that found it, or ""."""
        self._used.pop(name, None)
        self._used[name] = search
        if name not in self._offered_names:
            self._unchanged_key = None

    def _already_sent(self, division: ToolDivision) -> list[str]:
        """List the hidden tools that were already sent before a late server made search necessary. They stay."""
        names = list(self._tools)
        before = names[: names.index(SEARCH.name)] if SEARCH.name in self._tools else names
        return [name for name in before if name in division.hidden]

    def _can_extend(self, division: ToolDivision, limits: ModelLimits) -> bool:
        """Tell whether the prompt can be extended. It cannot if the instructions or rules changed, or a plugin left."""
        kept = self._already_sent(division)
        is_full = kept and limits.max_tools and len(division.always) + len(kept) + RESULTS > limits.max_tools
        lost_search = SEARCH.name in self._tools and not division.hidden
        is_same = self._opening_digest == self._opening.opening and self._plugins <= division.plugins
        return is_same and not (is_full or lost_search)

    def _choose_tools(self, division: ToolDivision, limits: ModelLimits) -> dict[str, Tool]:
        """Choose the tools to offer: those that are always sent, and the most recently found ones that fit."""
        tools = {**division.always, **{name: division.hidden[name] for name in self._already_sent(division)}}
        room = MAX_FOUND_DEFERRED if limits.defers_tools else MAX_FOUND
        if limits.max_tools:
            room = min(room, limits.max_tools - len(tools))
        recent = [name for name in reversed(self._used) if name in division.hidden and name not in tools]
        if division.may_be_indirect and not limits.defers_tools and room > 1:
            listed = [name for name in recent if name in self._tools]
            if CALL.name in self._tools:
                recent = listed
            # It joins along with found tools, whose arrival empties the cache for the last time.
            if CALL.name in self._tools or (recent != listed and self.cached_tokens >= MIN_CACHE_TOKENS_TO_KEEP):
                tools[CALL.name], room = CALL, room - 1
        return tools | {name: division.hidden[name] for name in recent[:room]}

    def _missing_parts(self, division: ToolDivision, tools: dict[str, Tool]) -> Addition:
        """Collect the instructions, index lines and tools that the model has not been given yet."""
        texts = [text for text in self._tool_instructions if _short_digest(text) not in self._told]
        lines = [line for line in division.index if _short_digest(line) not in self._told]
        unlisted = [name for name in dict.fromkeys(self._just_found) if name in division.hidden and name not in tools]
        definitions = describe_for_wrapper(division.hidden[name] for name in unlisted) if self.is_indirect else ""
        return Addition(
            text=_join_paragraphs(*texts, "\n".join([INDEX_HEADING, *lines]) if lines else "", definitions),
            told=list(map(_short_digest, texts + lines)),
            plugins=sorted(division.plugins - self._plugins),
            tools={name: self._used.get(name, "") for name in tools if name not in self._tools},
        )

    def _update(self, division: ToolDivision, limits: ModelLimits) -> Addition:
        """Update the offered tools, and return what must be added to the prompt."""
        is_new = not self._can_extend(division, limits)
        if is_new:
            self._begin(Addition())
        tools = self._choose_tools(division, limits)
        offered = tuple(tools[name] for name in {**self._tools, **tools} if name in tools)
        if offered != self._offered:
            self._offered, self._offered_names = offered, set(tools)
        self.is_indirect = tools.get(CALL.name) is CALL
        addition = self._missing_parts(division, tools)
        return addition._replace(opening=self._opening_digest) if is_new else addition

    def prepare(self, request: Request, division: ToolDivision, limits: ModelLimits) -> tuple[Request, Addition]:
        """Return the request to send, and the addition to store with its reply."""
        self._follow(request.messages)
        key = request.system, division, limits
        if key != self._cache_key:
            own, self._tool_instructions = _split_instructions(request.system, division.instructions)
            self._agent_instructions, self._opening_digest = own, _short_digest(repr((own, division.rules)))
            self._cache_key = key
        addition = Addition() if key == self._unchanged_key else self._update(division, limits)
        self._unchanged_key = None if any(addition) else key
        changed = self._extended | self._wrapped if self.is_indirect else dict(self._extended)
        if not addition.opening and (addition.text or addition.tools):
            last = request.messages[-1]
            searches = {part.call_id for part in last.parts if isinstance(part, ToolResult)}
            loads = {name: search if search in searches else "" for name, search in addition.tools.items()}
            addition = addition._replace(tools=loads)
            changed[len(request.messages) - 1] = self._extend(last, addition)
        messages = list(request.messages)
        for at, message in changed.items():
            messages[at] = message
        request = replace(
            request,
            system=_join_paragraphs(self._agent_instructions, (addition if addition.opening else self._opening).text),
            messages=tuple(messages),
            tools=self._offered,
            deferred=division.deferred if limits.defers_tools else (),
        )
        return request, addition


class _DivisionCache:
    """The latest tools of one conversation, and how they were divided."""

    tools: Sequence[Tool] | None = None
    division: ToolDivision | None = None


class SearchingModel(WrapperModel):
    """Chooses each request's tools, and notes in the reply what the request added to the prompt."""

    def __init__(self, host: Host, inner: Model) -> None:
        super().__init__(inner)
        self._host = host
        self._latest: tuple[object, ToolDivision] | None = None  # most conversations have the same tools
        self._new_cache = partial(_DivisionCache)  # a key of this model's own, since its limits decide the division

    async def _divide_tools(self, tools: Sequence[Tool]) -> ToolDivision:
        """Decide which tools are sent and which are hidden, and warn of any past the provider's limit."""
        host, table, limits = self._host, await self._host.tools(), self.limits
        if self._latest is None or self._latest[0] != (table, tools, limits):
            self._latest = (table, tools, limits), ToolDivision(host, tools, limits, table)
        left_out = self._latest[1].left_out
        if left_out:
            host.warn(
                f"the provider takes {limits.max_tools} tools, so {len(left_out)} are left out: {', '.join(left_out)}. "
                'Set `tools.search = "auto"`, or deny the tools that you do not need.'
            )
        return self._latest[1]

    async def reply(self, request: Request, stream: Stream) -> Reply:
        cache, prompt = request.state(self._new_cache), request.state(GrowingPrompt)
        if cache.division is None or request.tools is not cache.tools:
            cache.tools, cache.division = request.tools, await self._divide_tools(request.tools)
        request, addition = prompt.prepare(request, cache.division, self.limits)
        reply = await self.inner.reply(request, stream)
        prompt.cached_tokens = max(prompt.cached_tokens, reply.usage.cache_read_tokens)
        message = reply.message
        if prompt.is_indirect:
            message, positions = unwrap_calls(message)
            addition = addition._replace(wrapped=positions)
        if not any(addition):
            return reply if message is reply.message else replace(reply, message=message)
        notes = {**(message.notes or {}), NOTES: {key: value for key, value in addition._asdict().items() if value}}
        return replace(reply, message=replace(message, notes=notes))


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [SEARCH_MODE, INDIRECT_CALLS]


@hookimpl
def list_tools(host: Host) -> list[Tool]:
    return [] if SEARCH_MODE.get(host.config) == "never" else [SEARCH]


@hookimpl
def list_idle_tools() -> list[Tool]:
    return [SEARCH]


@hookimpl
def route_call(tool: Tool, run: Run, host: Host) -> Handler | None:
    return partial(host.shared(ToolSearch).search, run) if tool.name == SEARCH.name and not tool.plugin else None


@hookimpl(wrapper=True)
def provide_model(host: Host) -> Generator[None, OpenModel | None, OpenModel | None]:
    return wrap_model((yield), partial(SearchingModel, host))

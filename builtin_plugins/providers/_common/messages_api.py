"""Anthropic's Messages API: writes its requests, and reads its replies."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from agenthost.builtin_plugins.providers._common.encoder import Encoder
from agenthost.builtin_plugins.providers._common.json_pieces import (
    CACHE_MARK,
    NO_OUTPUT,
    array,
    cache_points,
    elements,
    encode,
    short_id,
)
from agenthost.builtin_plugins.providers._common.replies import (
    Assembler,
    join_deltas,
    streamed_arguments,
    token_count,
    tool_call,
    with_reported_cost,
)
from agenthost.builtin_plugins.providers._common.toolset import ToolLayout
from agenthost.builtin_plugins.providers._common.vendors import claude_version
from agenthost.builtin_plugins.support.media import PDF, omission_note
from agenthost.hookspecs import (
    Json,
    Media,
    Message,
    Part,
    ProviderSpec,
    Reasoning,
    Request,
    Stream,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
)

MAX_TOKENS = 16384  # for a model that is not known
# Limits on output tokens, by the first version that has each.
# Claude 3.7 to 4.1 could write more, but count it against the context.
_MAX_TOKENS_SINCE = {(4, 6): 128_000, (4, 5): 64_000, (3, 7): MAX_TOKENS, (3, 5): 8192, (3, 0): 4096}
MAX_DEFERRED = 9000  # the API takes 10,000 tools in all
_LEGAL_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_DELTAS = {  # the field that each carries, and the block that it stands for if none was started
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "thinking"),
    "input_json_delta": ("partial_json", "tool_use"),
}


def _legal_key(key: str) -> str:
    """Return a property name that the API accepts. It refuses names such as `$filter` and `ids[]`."""
    return key if _LEGAL_KEY.fullmatch(key) else f"{re.sub(r'[^A-Za-z0-9_.-]', '_', key)[:54]}_{short_id(key)}"


def _block_json(part: Part) -> Json:
    """Convert a part of a message to a content block."""
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Media):
        source = {"type": "base64", "media_type": part.media_type, "data": part.data}
        return {"type": "document" if part.media_type == PDF else "image", "source": source}
    if isinstance(part, Reasoning):
        return part.opaque or {}
    if isinstance(part, ToolCall):
        arguments = {_legal_key(key): value for key, value in part.arguments.items()}
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}
    items = list(part.parts or [Text(NO_OUTPUT)])
    if part.is_error:
        items = [omission_note(item, "an error holds only text") if isinstance(item, Media) else item for item in items]
    failed = {"is_error": True} if part.is_error else {}
    return {"type": "tool_result", "tool_use_id": part.call_id, "content": list(map(_block_json, items)), **failed}


def _with_cache_mark(encoded: bytes) -> bytes:
    """Add a cache mark to the last object in these bytes."""
    return encoded[:-1] + CACHE_MARK + b"}"


def _default_max_tokens(spec: ProviderSpec) -> int:
    """Return the model's limit on output tokens, raised if the thinking budget would fill it."""
    version, thinking = claude_version(spec.model), spec.options.get("thinking")
    limit = next((limit for since, limit in _MAX_TOKENS_SINCE.items() if version >= since), MAX_TOKENS)
    budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
    return budget + limit if isinstance(budget, int) and budget >= limit else limit


def _references(call_id: str, names: Iterable[str]) -> Json:
    """Return a tool result that loads the named deferred tools."""
    content = [{"type": "tool_reference", "tool_name": name} for name in names]
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def _message_blocks_json(message: Message, loads: dict[str, str], sent_name: Callable[[str], str]) -> list[Json]:
    """Return a message's blocks. A search's text follows all results, as the API refuses it beside references."""
    blocks, rest = [], []
    for part in message.parts:
        names = [name for name, call_id in loads.items() if isinstance(part, ToolResult) and call_id == part.call_id]
        if names and isinstance(part, ToolResult):
            blocks.append(_references(part.call_id, map(sent_name, names)))
            rest += [line for line in part.text.splitlines() if line.partition(":")[0] not in names]
        else:
            blocks.append(_block_json(part))
    text = "\n".join(rest).strip()
    return [*blocks, _block_json(Text(text))] if text else blocks


class MessagesEncoder(Encoder):
    format = "messages"
    max_tools = None
    can_defer = True
    marks_system = True  # whether the system prompt gets a cache mark, for which it must be an array
    quirk_patterns: ClassVar = {
        "no-cache-marks": "cache_control|prompt caching",
        "no-deferred-tools": "defer_loading|tool_reference|tool reference|deferred tool",
        "bound-thinking": "bound to a different|prefix.{0,12}mismatch",
    }
    _deferred_layout: ToolLayout | None = None  # the layout that the next two were made from
    _deferred_tools: Sequence[Tool] = ()
    _deferred_json = b""

    def _update_deferred_tools(self) -> None:
        """Encode the tools that a message may load. All are declared from the start, so `tools` never changes."""
        layout = self._tools.layout
        if layout is self._deferred_layout:
            return
        fits = len(layout.listed) + len(layout.deferred) <= (self._spec.max_tools or MAX_DEFERRED)
        by_name = {tool.name: tool for tool in layout.deferred if fits} | dict(layout.loaded)
        self._deferred_layout = layout
        self._deferred_tools = list(filter(self._tools.encoded, by_name.values()))
        self._deferred_json = b"".join(
            b',%s,"defer_loading":true}' % self._tools.encoded(tool)[:-1] for tool in self._deferred_tools
        )

    def _sent_tools(self) -> Sequence[Tool | None]:
        """Return the last request's `tools` in order, which end with the deferred ones."""
        return [*super()._sent_tools(), *self._deferred_tools]

    def _encode_body(self, request: Request) -> bytes:
        tools, history = self._tools_json(), self._messages_json(request)
        system = encode(request.system) if request.system.strip() else b""
        if "no-cache-marks" not in self._quirks and "cache_control" not in self._spec.options:
            if system and self.marks_system:
                system = array([_with_cache_mark(encode(_block_json(Text(request.system))))])
            elif tools:
                tools = _with_cache_mark(tools[:-1]) + b"]"
            for at in cache_points(request.messages):
                history[at] = _with_cache_mark(history[at])
        self._update_deferred_tools()
        if self._deferred_json:
            tools = b"".join([tools[:-1], self._deferred_json, b"]"])
        schema = self._answer_schema(request, all_required=False, bounds=False)
        fields = {
            "max_tokens": self._max_tokens(request.max_tokens or _default_max_tokens(self._spec)),
            "output_config": {"format": {"type": "json_schema", "schema": schema}} if schema else None,
        }
        return self._join_body(fields, tools=tools, system=system, messages=b"".join([b"[", *history, b"]}]"]))

    def _encode_message(self, message: Message, previous_role: str) -> bytes:
        """Encode a message with its content left open. Roles must alternate, so the next one may have to join it."""
        loads = self._tools.loaded_by(message)
        blocks = elements(_message_blocks_json(message, loads, self._tools.sent_name))
        unsearched = [self._tools.sent_name(name) for name, call_id in loads.items() if not call_id]
        if unsearched:  # only a result can load a tool, so one that no search found gets a search written for it
            call = self._search_call(f"load_{short_id(unsearched)}")
            search = encode({"role": "assistant", "content": [_block_json(call)]})
            blocks += b']},%s,{"role":"user","content":[%s' % (search, encode(_references(call.id, unsearched)))
        if previous_role and (previous_role == "assistant") == (message.role == "assistant"):
            return b"," + blocks
        role = b"assistant" if message.role == "assistant" else b"user"
        return b'%s{"role":"%s","content":[%s' % (b"]}," if previous_role else b"", role, blocks)

    def _search_call(self, call_id: str) -> ToolCall:
        """Make up a call to the tool that searches for tools, or to a stand-in if none is listed."""
        for tool in self._tools.layout.listed:
            if tool.kind == "search_tools":
                return ToolCall(call_id, self._tools.sent_name(tool.name), {tool.subject or "query": "new tools"})
        return ToolCall(call_id, "load_tools", {})

    def _describe_tool(self, tool: Tool, schema: Json) -> Json:
        """Describe a tool, with the properties whose names the API refuses renamed."""
        illegal = (key for key in schema["properties"] if not _LEGAL_KEY.fullmatch(key))
        self._tool_cache.renamed_keys |= {_legal_key(key): key for key in illegal}
        schema = schema | {"properties": {_legal_key(key): value for key, value in schema["properties"].items()}}
        if "required" in schema:
            schema["required"] = [_legal_key(key) for key in schema["required"]]
        described = {"description": tool.description} if tool.description else {}
        return {"name": tool.name, **described, "input_schema": schema}

    def _restore_part(self, part: Part) -> Part:
        """Also give a call's arguments back the names that `_describe_tool` had to change."""
        renamed = self._tool_cache.renamed_keys
        if isinstance(part, ToolCall) and renamed:
            part = replace(part, arguments={renamed.get(key, key): value for key, value in part.arguments.items()})
        return super()._restore_part(part)


class _Block:
    """A content block of a reply, with the deltas that have come for it."""

    def __init__(self, start: Json) -> None:
        self.start = start
        self.pieces: dict[str, list[str]] = defaultdict(list)

    def text(self, key: str) -> str:
        """Return the whole value of a streamed field, such as `text`, `thinking` or `signature`."""
        return join_deltas([self.start.get(key) or "", *self.pieces[key]])

    def to_part(self) -> Part:
        kind = self.start["type"]
        if kind == "text":
            return Text(self.text("text"))
        arguments = streamed_arguments(self.pieces["partial_json"]) or self.start.get("input")
        call = tool_call(self.start.get("id"), self.start.get("name"), arguments)
        if kind == "tool_use":
            return call
        # Thinking, and the work of the provider's own tools, go back as they came.
        streamed: Json = {key: self.text(key) for key in ("thinking", "signature") if self.pieces[key]}
        streamed |= {"input": call.arguments} if self.pieces["partial_json"] else {}
        return Reasoning(self.text("thinking"), {"messages": self.start | streamed})


class MessagesAssembler(Assembler):
    def __init__(self, author: str, stream: Stream) -> None:
        super().__init__(author, stream)
        self._blocks: list[_Block] = []
        self._latest: dict[Any, _Block] = {}  # by index
        self._counts: Json = {}

    def _take_event(self, kind: str, event: Json) -> None:
        if kind == "content_block_delta":
            self._take_delta(event.get("index", 0), event["delta"])
        elif kind == "content_block_start":
            self._start_block(event.get("index", 0), event["content_block"])
        elif kind == "message_start":
            self._check_not_restarted(bool(self._blocks))
            self._take_message(event.get("message") or {})
        elif kind == "message_delta":
            self._update_usage(event.get("usage"))
            self._take_stop_fields(event.get("delta") or {})
        elif kind == "message":
            self._take_message(event)
            self._take_stop_fields(event)
        self.ended = kind in ("message_stop", "message")
        self.complete |= self.ended

    def _take_message(self, message: Json) -> None:
        """Take the usage and any content blocks of a message object, whether it is whole or just starting."""
        self._update_usage(message.get("usage"))
        for index, block in enumerate(message.get("content") or ()):
            self._start_block(index, block)

    def _start_block(self, index: Any, start: Json) -> _Block:
        block = self._latest[index] = _Block(start)
        self._blocks.append(block)
        self._show(reasoning=start.get("thinking"), text=start.get("text"))
        return block

    def _take_delta(self, index: Any, delta: Json) -> None:
        """Add a delta to the block at this index, starting a block if the server did not."""
        if delta.get("type") not in _DELTAS:
            return
        key, kind = _DELTAS[delta["type"]]
        block = self._latest.get(index)
        if block is None or (kind != "tool_use" and block.start["type"] != kind):
            block = self._start_block(index, {"type": kind})
        block.pieces[key].append(delta[key])
        self._show(reasoning=delta.get("thinking"), text=delta.get("text"))

    def _update_usage(self, usage: Json | None) -> None:
        """Update the usage. The counts are running totals, and a later event may leave some out."""
        self._counts |= {key: value for key, value in (usage or {}).items() if value}
        read, written = (token_count(self._counts, f"cache_{verb}_input_tokens") for verb in ("read", "creation"))
        fresh, output = token_count(self._counts, "input_tokens"), token_count(self._counts, "output_tokens")
        self._usage = with_reported_cost(Usage(fresh + read + written, output, read, written), self._counts)

    def _take_stop_fields(self, fields: Json) -> None:
        """Record `stop_reason`, if `fields` has one, and a refusal's explanation."""
        reason = fields.get("stop_reason")
        if reason:
            self._take_stop_reason(reason)
            self._calls_announced, self.paused = reason == "tool_use", reason == "pause_turn"
        if self._stop == "refused":
            self._detail = (fields.get("stop_details") or {}).get("explanation") or self._detail

    def _parts(self) -> Iterator[Part]:
        return (block.to_part() for block in self._blocks)

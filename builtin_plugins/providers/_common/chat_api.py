"""Chat Completions, as OpenAI and its many imitators speak it: writes its requests, and reads its replies.

A model that takes tools only in the Responses API is switched to that.
"""

import json
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import unquote

from agenthost.builtin_plugins.providers._common.encoder import Encoder
from agenthost.builtin_plugins.providers._common.faults import excerpt, provider_fault
from agenthost.builtin_plugins.providers._common.json_pieces import (
    CACHE_MARK,
    array,
    cache_points,
    data_url,
    elements,
    encode,
    result_text,
)
from agenthost.builtin_plugins.providers._common.remote import open_remote
from agenthost.builtin_plugins.providers._common.replies import (
    Assembler,
    extends,
    join_deltas,
    streamed_arguments,
    token_count,
    tool_call,
    with_reported_cost,
)
from agenthost.builtin_plugins.providers._common.responses_api import open_responses
from agenthost.builtin_plugins.providers._common.vendors import bearer_header, known_quirks
from agenthost.builtin_plugins.support.media import PDF
from agenthost.hookspecs import (
    Host,
    Json,
    Media,
    Message,
    Model,
    ModelLimits,
    Part,
    ProviderFault,
    ProviderSpec,
    Reasoning,
    Reply,
    Request,
    Stream,
    Text,
    Tool,
    ToolResult,
    Usage,
    WrapperModel,
)

_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}  # Gemini's value for a foreign call

_ABOUT_NULL_CONTENT = r"<nil>|\bnull\b|NoneType|\bcontent\b.{0,80}(string|required|missing)|missing.{0,20}\bcontent\b"
_THINKING_CHUNKS = "thinking_chunks"  # where Mistral's thinking is stored. It is sent as a part of the content
_TEXT_OF_BLOCK = {"reasoning.text": "text", "reasoning.summary": "summary", "thinking": "thinking"}
MAX_SHORT_DESCRIPTION = 1024
PATH = "/chat/completions"
# How options change on the move to the Responses API.
_RENAMED = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"}
_NESTED = {
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
    "response_format": ("text", "format"),
}
_CHAT_ONLY = {"n", "stop", "seed", "logprobs", "logit_bias", "frequency_penalty", "presence_penalty", "stream_options"}
_DEPLOYMENT = re.compile(r"/openai/deployments/([^/]+)$")
_FIRST_AZURE_VERSION = "2025-03"  # that has the Responses API


def _part_json(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.media_type == PDF:
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": data_url(part)}}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}


def _user_message_json(parts: Sequence[Part]) -> Json:
    if any(isinstance(part, Media) for part in parts):
        return {"role": "user", "content": [_part_json(part) for part in parts if isinstance(part, Text | Media)]}
    return {"role": "user", "content": "\n\n".join(part.text for part in parts if isinstance(part, Text))}


def _assistant_message_json(message: Message, quirks: set[str]) -> Json:
    # Null is the standard, and gateways to Claude refuse an empty string.
    no_text = "" if "no-null-content" in quirks else None
    sent: Json = {"role": "assistant", "content": message.text or no_text}
    for part in message.parts:
        if isinstance(part, Reasoning) and "no-reasoning" not in quirks:
            sent |= part.opaque or {}
    if chunks := sent.pop(_THINKING_CHUNKS, None):
        sent["content"] = [*chunks, *([_part_json(Text(message.text))] if message.text else [])]
    for call in message.calls:
        function = {"name": call.name, "arguments": encode(call.arguments).decode()}
        sent.setdefault("tool_calls", []).append(
            {"id": call.id, "type": "function", "function": function, **(call.opaque or {})}
        )
    if message.calls and "reasoning-with-calls" in quirks:
        sent["reasoning_content"] = sent.get("reasoning_content") or " "
    if message.calls and "signed-calls" in quirks:
        sent["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
    return sent


def _tool_messages_json(message: Message) -> tuple[list[Json], list[Part]]:
    """Return the results as tool messages, and the media that such messages cannot hold."""
    sent: list[Json] = []
    attached: list[Part] = []
    for result in (part for part in message.parts if isinstance(part, ToolResult)):
        media = [part for part in result.parts if isinstance(part, Media)]
        if media:
            attached += [Text(f"Attachments in the result of the call {result.call_id}:"), *media]
        text = "(see the attachments below)" if media and not result.text else result_text(result)
        sent.append({"role": "tool", "tool_call_id": result.call_id, "content": text})
    return sent, attached


def _with_cache_mark(encoded: bytes) -> bytes:
    """Add a cache mark to the last part of the last message in these bytes."""
    return encoded.removesuffix(b"}]}") + CACHE_MARK + b"}]}"


def _move_overflow(description: str, schema: Json) -> tuple[str, Json]:
    """Shorten a tool's description, and put the rest in that of its first parameter, which has no such limit."""
    start = description[:MAX_SHORT_DESCRIPTION]
    start = start.rpartition("\n")[0] or start.rpartition(" ")[0] or start
    name = next((name for name, item in schema["properties"].items() if isinstance(item, dict)), None)
    holder = schema if name is None else schema["properties"][name]
    rest = f"{holder.get('description', '')}\nThe tool's description goes on:{description.removeprefix(start)}"
    holder = holder | {"description": rest.lstrip()}
    return start, holder if name is None else schema | {"properties": schema["properties"] | {name: holder}}


class ChatEncoder(Encoder):
    format = "chat"
    quirk_patterns: ClassVar = {
        "max-completion-tokens": "max_completion_tokens",
        "no-cache-marks": "cache_control|prompt caching",
        "no-stream-options": "stream_options|include_usage",
        "short-descriptions": r"\.description.{0,20}too long",
        "no-reasoning": r"(property|field|key) .{0,40}\breasoning(_content)?\W.{0,20}(unsupported|not permitted)",
        "reasoning-with-calls": r"reasoning_content.{0,40}(is missing|must be passed)|missing .?reasoning_content",
        "signed-calls": "missing a .?thought_signature",
        "short-ids": "tool call ids? .*length (of )?9",
        "alternating-roles": "roles must alternate|unexpected role .user.",
    }

    @property
    def _marks_cache(self) -> bool:
        """Whether to send cache marks. Claude caches only what is marked, and gateways pass the marks on."""
        return self._is_enabled("cache-marks") and "cache_control" not in self._spec.options

    def _as_elements(self, messages: list[Json]) -> bytes:
        """Encode messages. With cache marks, all content is a list of parts, so that only the mark ever moves."""
        if self._marks_cache:
            for message in messages:
                if isinstance(message["content"], str):
                    message["content"] = [_part_json(Text(message["content"]))]
        return elements(messages)

    def _encode_body(self, request: Request) -> bytes:
        system = self._as_elements([{"role": "system", "content": request.system}]) if request.system else b""
        history = self._messages_json(request)
        if self._marks_cache:
            system = system and _with_cache_mark(system)
            for at in cache_points(request.messages):
                history[at] = _with_cache_mark(history[at])
        schema = self._answer_schema(request)
        answer = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}
        renamed = "max-completion-tokens" in self._quirks or "max_completion_tokens" in self._spec.options
        usage = self._spec.options.get("stream", True) and "no-stream-options" not in self._quirks
        fields = {
            "stream_options": {"include_usage": True} if usage else None,
            "max_completion_tokens" if renamed else "max_tokens": self._max_tokens(request.max_tokens),
            "response_format": answer if schema else None,
        }
        return self._join_body(fields, tools=self._tools_json(), messages=array([system, *history]))

    def _encode_message(self, message: Message, previous_role: str) -> bytes:
        if message.role == "assistant":
            return encode(_assistant_message_json(message, self._quirks))
        results, parts = _tool_messages_json(message) if message.role == "tool" else ([], list(message.parts))
        needs_filler = "alternating-roles" in self._quirks and (results or previous_role in ("user", "tool"))
        filler = [{"role": "assistant", "content": "(no reply)"}] if needs_filler else []
        return self._as_elements([*results, *filler, _user_message_json(parts)] if parts else results)

    def _adapt_format(self, refusal: str) -> bool:
        """Send an empty string as the content of a turn that has only calls, if null may be what was refused."""
        if not re.search(_ABOUT_NULL_CONTENT, refusal, re.I):
            return False
        has_null = any(message.calls and not message.text.strip() for message in self._history.messages)
        return has_null and self.add_quirks(["no-null-content"])

    def _describe_tool(self, tool: Tool, schema: Json) -> Json:
        description = tool.description
        if "short-descriptions" in self._quirks and len(description) > MAX_SHORT_DESCRIPTION:
            description, schema = _move_overflow(description, schema)
        return {"type": "function", "function": {"name": tool.name, "description": description, "parameters": schema}}


class _PartialCall:
    """A tool call that is being put together from a stream's pieces."""

    def __init__(self, id: str) -> None:
        self.id, self.name = id, ""
        self.arguments: list[str] = []
        self.extra: Json | None = None

    def has_valid_arguments(self) -> bool:
        return bool(self.arguments) and not tool_call("", "", streamed_arguments(self.arguments)).malformed

    def is_restated_by(self, piece: str) -> bool:
        """Tell whether a piece holds all of this call's arguments so far, and those are still open."""
        last = self.arguments[-1] if self.arguments else ""
        return extends(last, piece) and not last.rstrip().endswith("}")


def _join_block(blocks: list[Json], piece: Json) -> None:
    """Add a streamed piece to the reasoning blocks. Each comes in pieces, signature last, and must go back whole."""
    key, last = _TEXT_OF_BLOCK.get(piece.get("type", "")), blocks[-1] if blocks else {}
    is_same_block = all(last.get(field) == piece.get(field) for field in ("type", "index"))
    if not (key and is_same_block) or last.get("signature"):
        blocks.append(piece)
        return
    earlier, later = last.get(key) or "", piece.get(key) or ""
    is_repeated = piece.get("signature") and later == earlier  # LiteLLM may send all of it again
    last.update({name: value for name, value in piece.items() if value})
    last[key] = later if is_repeated else earlier + later


def _read_usage(usage: Json) -> Usage:
    """Read a usage block, in OpenAI's form or that of another vendor."""
    cached = token_count(usage, "prompt_tokens_details", "cached_tokens")
    cached = cached or token_count(usage, "prompt_cache_hit_tokens")
    written = token_count(usage, "prompt_tokens_details", "cache_write_tokens")
    prompt, output = token_count(usage, "prompt_tokens"), token_count(usage, "completion_tokens")
    if prompt:  # Gemini and xAI count thinking only in the total
        output = max(output, token_count(usage, "total_tokens") - prompt)
    return with_reported_cost(Usage(prompt, output, cached, written), usage)


class ChatAssembler(Assembler):
    def __init__(self, author: str, stream: Stream) -> None:
        super().__init__(author, stream)
        self._text: list[str] = []
        self._reasoning: dict[str, list[str]] = defaultdict(list)  # by the field that it came in
        self._blocks: dict[str, list[Json]] = defaultdict(list)  # of signed reasoning, likewise
        self._extra: Json | None = None
        self._calls: list[_PartialCall] = []
        self._latest: dict[Any, _PartialCall] = {}  # by index

    def _take_end_marker(self) -> None:
        """End the stream at `[DONE]`. A reply with content is then whole, even with no finish reason."""
        self.ended = True
        self.complete = self.complete or bool(self._text or self._calls)

    def _take_event(self, kind: str, event: Json) -> None:
        groq = event.get("x_groq") or {}
        if groq.get("error"):
            raise ProviderFault(f"The provider gave up on the reply ({excerpt(groq['error'])}).", transient=True)
        if usage := event.get("usage") or groq.get("usage"):
            self._usage = _read_usage(usage)
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue  # a further answer, which `options` asked for
            if choice.get("error"):
                raise provider_fault(choice["error"])
            if "delta" in choice:
                self._take_delta(choice["delta"] or {})
            elif message := choice.get("message"):
                calls = [call | {"index": index} for index, call in enumerate(message.get("tool_calls") or ())]
                self._take_delta(message | {"tool_calls": calls})
                self.complete = True
            reason = choice.get("finish_reason")
            if reason:
                self._take_stop_reason(reason)
                self._calls_announced |= reason.lower() == "tool_calls"

    def _take_delta(self, delta: Json) -> None:
        """Collect the reasoning, text and tool calls of one choice's `delta`, and show the first two."""
        thoughts = {key: delta[key] for key in ("reasoning_content", "reasoning") if isinstance(delta.get(key), str)}
        for key, thought in thoughts.items():
            self._reasoning[key].append(thought)
        for key in ("reasoning_details", "thinking_blocks"):  # OpenRouter's and LiteLLM's
            for block in delta.get(key) or ():
                _join_block(self._blocks[key], block)
        self._extra = delta.get("extra_content") or self._extra
        content = delta.get("content") or ""
        if isinstance(content, list):
            for part in content:
                if part.get("type") == "thinking":  # Mistral's
                    pieces = part.get("thinking") or ()
                    thought = "".join(piece.get("text", "") for piece in pieces if isinstance(piece, dict))
                    self._show(reasoning=thought)
                    _join_block(self._blocks[_THINKING_CHUNKS], part | {"thinking": thought, "closed": True})
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        refusal = delta.get("refusal")
        if refusal:
            self._stop, self._detail = "refused", "refusal"
        text = content + (refusal or "")
        if text:
            self._text.append(text)
        self._show(reasoning=next(filter(None, thoughts.values()), ""), text=text)
        for piece in delta.get("tool_calls") or ():
            self._take_call_piece(piece)
        if text or delta.get("tool_calls"):
            self.complete = False  # some servers give a finish reason, and then go on

    def _take_call_piece(self, piece: Json) -> None:
        """Add a streamed piece to the tool call that it continues, or start a new call with it."""
        function = piece.get("function") or {}
        id, name, arguments = piece.get("id") or "", function.get("name") or "", function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        call = self._call_continued_by(piece.get("index"), id, name, arguments)
        if call is None:
            call = _PartialCall(id)
            self._calls.append(call)
        self._latest[piece.get("index")] = call
        call.id = call.id or id
        if name != call.name:
            call.name += name
        if arguments:
            call.arguments.append(arguments)
        call.extra = piece.get("extra_content") or call.extra

    def _call_continued_by(self, index: Any, id: str, name: str, arguments: str) -> _PartialCall | None:
        """Return the call that a piece continues, or None if it starts a new one.

        Servers reuse indexes, leave them out, and repeat or renew ids.
        """
        call = self._latest.get(index)
        if call is None:
            if name or not self._calls:
                return None
            return next((other for other in self._calls if other.id == id), None) if id else self._calls[-1]
        if id and call.id and id != call.id:
            call = next((other for other in reversed(self._calls) if other.id == id), None if name else call)
        if call and name == call.name and (call.id or call.is_restated_by(arguments)):
            return call
        if call and name and (name != call.name or arguments.lstrip().startswith("{")) and call.has_valid_arguments():
            return None
        return call

    def _parts(self) -> Iterator[Part]:
        thoughts = {key: join_deltas(pieces) for key, pieces in self._reasoning.items()}
        chunks = self._blocks[_THINKING_CHUNKS]
        signed: Json = {
            "reasoning_details": self._blocks["reasoning_details"],
            # Claude refuses a block that has no signature, as one has that was cut short.
            "thinking_blocks": [it for it in self._blocks["thinking_blocks"] if it.get("signature") or it.get("data")],
            _THINKING_CHUNKS: [chunk | {"thinking": [_part_json(Text(chunk["thinking"]))]} for chunk in chunks],
            "extra_content": self._extra,
        }
        fields = thoughts | {key: value for key, value in signed.items() if value}
        if fields:
            text = next(filter(None, thoughts.values()), "".join(chunk["thinking"] for chunk in chunks))
            yield Reasoning(text, {"chat": fields})
        yield Text(join_deltas(self._text))
        for call in self._calls:
            opaque = {"chat": {"extra_content": call.extra}} if call.extra else None
            yield tool_call(call.id, call.name, streamed_arguments(call.arguments), opaque)


def _flatten(value: Any) -> Any:
    """Convert a tool or format for the Responses API, which does not nest its fields under its type."""
    inner = value.get(str(value.get("type"))) if isinstance(value, dict) else None
    return {"type": value["type"], **inner} if isinstance(inner, dict) else value


def _responses_options(given: Mapping[str, Any]) -> Json:
    """Convert Chat Completions options to those of the Responses API."""
    options = {_RENAMED.get(key, key): value for key, value in given.items() if key not in _CHAT_ONLY}
    for key, (table, name) in _NESTED.items():
        if key in options:
            options[table] = {name: _flatten(options.pop(key)), **options.get(table, {})}
    if "tool_choice" in options:
        options["tool_choice"] = _flatten(options["tool_choice"])
    if "tools" in options:
        options["tools"] = list(map(_flatten, options["tools"]))
    return options


def _responses_spec(spec: ProviderSpec) -> ProviderSpec:
    """Return the same provider with the URL, model and options that its Responses API needs."""
    base, _, query = (spec.url or spec.base_url).partition("?")
    base, model = base.rstrip("/").removesuffix(PATH), spec.model
    deployment = _DEPLOYMENT.search(base)
    if deployment:  # Azure takes it as the model here
        base, model = base[: deployment.start()] + "/openai", unquote(deployment[1])
        version = re.search(r"api-version=([^&]*)&?", query)
        if not version or version[1] < _FIRST_AZURE_VERSION:
            base, query = f"{base}/v1", query.replace(version[0], "") if version else query
    base_url = f"{base}?{query}" if query else base
    return replace(spec, url="", base_url=base_url, model=model, options=_responses_options(spec.options))


class _Route:
    """Records whether a conversation has had to switch to the Responses API."""

    needs_responses = False


class _ChatModel(WrapperModel):
    """Sends requests to Chat Completions, until an error there says to use the Responses API."""

    def __init__(self, chat: Model, spec: ProviderSpec, host: Host, stack: AsyncExitStack) -> None:
        super().__init__(chat)
        self._spec, self._host, self._stack = spec, host, stack
        self._responses: Model | None = None

    def _new_route(self) -> _Route:
        """Make a conversation's state. As a method, this is a key to `request.state` that no other model shares."""
        return _Route()

    @property
    def limits(self) -> ModelLimits:
        return (self._responses or self.inner).limits

    async def reply(self, request: Request, stream: Stream) -> Reply:
        route = request.state(self._new_route)
        if not route.needs_responses:
            try:
                return await self.inner.reply(request, stream)
            except ProviderFault as fault:
                if fault.transient or "v1/responses" not in str(fault):
                    raise
            route.needs_responses = True
        if self._responses is None:
            opened = open_responses(_responses_spec(self._spec), self._host)
            self._responses = await self._stack.enter_async_context(opened)
        return await self._responses.reply(request, stream)


@asynccontextmanager
async def open_chat(spec: ProviderSpec, host: Host) -> AsyncIterator[Model]:
    """Open a Chat Completions model, which moves to the Responses API if it is known or found to need that."""
    if "responses-only" in known_quirks(spec, host.config) and spec.options.get("reasoning_effort") != "none":
        async with open_responses(_responses_spec(spec), host) as responses:
            yield responses
        return
    async with (
        open_remote(spec, host, PATH, bearer_header(spec), ChatEncoder, ChatAssembler) as chat,
        AsyncExitStack() as stack,
    ):
        yield _ChatModel(chat, spec, host, stack)

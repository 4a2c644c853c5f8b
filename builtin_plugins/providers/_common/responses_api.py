"""OpenAI's Responses API: writes its requests, and reads its replies.

Each request has the whole history, and asks that nothing be stored.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from agenthost.builtin_plugins.providers._common.encoder import Encoder
from agenthost.builtin_plugins.providers._common.faults import provider_fault
from agenthost.builtin_plugins.providers._common.json_pieces import array, data_url, elements, encode, result_text
from agenthost.builtin_plugins.providers._common.remote import open_remote
from agenthost.builtin_plugins.providers._common.replies import (
    Assembler,
    join_deltas,
    token_count,
    tool_call,
    with_reported_cost,
)
from agenthost.builtin_plugins.providers._common.vendors import bearer_header
from agenthost.builtin_plugins.support.media import PDF
from agenthost.hookspecs import (
    Host,
    Json,
    Media,
    Message,
    OpenModel,
    Part,
    ProviderSpec,
    Reasoning,
    Reply,
    Request,
    Stream,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
)

_ENDS = {"response.completed", "response.incomplete", "response.failed", "response.cancelled", "response.done"}


def _input_part_json(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if part.media_type == PDF:
        return {"type": "input_file", "filename": "document.pdf", "file_data": data_url(part)}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}


def _tool_result_json(result: ToolResult) -> Json:
    has_media = any(isinstance(part, Media) for part in result.parts)
    parts = (Text("Error:"), *result.parts) if result.is_error else result.parts
    output = [_input_part_json(part) for part in parts] if has_media else result_text(result)
    return {"type": "function_call_output", "call_id": result.call_id, "output": output}


def _assistant_items_json(message: Message) -> Iterator[Json]:
    envelope: Json = {}  # the id and the phase of the text that comes next
    for part in message.parts:
        if isinstance(part, Reasoning) and part.opaque:
            if part.opaque.get("type") == "message":
                envelope = part.opaque
            else:
                yield part.opaque
        elif isinstance(part, Text):
            content = [{"type": "output_text", "text": part.text, "annotations": []}] if "id" in envelope else part.text
            yield {"type": "message", "role": "assistant", **envelope, "content": content}
            envelope = {}
        elif isinstance(part, ToolCall):
            call = {"call_id": part.id, "name": part.name, "arguments": encode(part.arguments).decode()}
            yield {"type": "function_call", **(part.opaque or {}), **call}


class ResponsesEncoder(Encoder):
    format = "responses"
    can_defer = True
    quirk_patterns: ClassVar = {
        "no-include": "encrypted content is not supported|parameter:? .?include",
        "no-cache-marks": "cache_control",
        "no-deferred-tools": r"additional_tools|input\[\d+\]\.(tools|type)|determine type of .item",
    }

    def restore(self, reply: Reply) -> Reply:
        """Also mark a reply as cut short if it used exactly as many tokens as were allowed."""
        # llama.cpp calls a reply completed even when the limit cut it short.
        limit = self._spec.options.get("max_output_tokens", self._last_max_tokens)
        cut = reply.stop == "end" and reply.usage.output_tokens == limit
        return super().restore(replace(reply, stop="length", detail="max_output_tokens") if cut else reply)

    def _encode_body(self, request: Request) -> bytes:
        schema = self._answer_schema(request)
        answer = {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}
        fields = {
            "store": False,
            "include": None if "no-include" in self._quirks else ["reasoning.encrypted_content"],
            "max_output_tokens": self._max_tokens(request.max_tokens),
            "text": {"format": answer} if schema else None,
            "cache_control": {"type": "ephemeral"} if self._is_enabled("cache-marks") else None,
        }
        instructions, leading = encode(request.system) if request.system else b"", b""
        if instructions and "leading-instructions" in self._quirks:
            # These models read `instructions` after the input, where it is never cached.
            content = [_input_part_json(Text(request.system))]
            instructions, leading = b"", encode({"type": "message", "role": "developer", "content": content})
        items = array([leading, *self._messages_json(request)])
        return self._join_body(fields, tools=self._tools_json(), instructions=instructions, input=items)

    def _encode_message(self, message: Message, previous_role: str) -> bytes:
        if message.role == "assistant":
            items = list(_assistant_items_json(message))
        elif message.role == "tool":
            items = [_tool_result_json(part) for part in message.parts if isinstance(part, ToolResult)]
        else:
            content = [_input_part_json(part) for part in message.parts if isinstance(part, Text | Media)]
            items = [{"type": "message", "role": "user", "content": content}]
        if tools := self._tools.definitions_in(message):
            return elements(items) + b',{"type":"additional_tools","role":"developer","tools":%s}' % array(tools)
        return elements(items)

    def _describe_tool(self, tool: Tool, schema: Json) -> Json:
        # Left unsaid, `strict` is on, and that makes every optional argument required.
        function = {"name": tool.name, "description": tool.description, "parameters": schema, "strict": False}
        return {"type": "function", **function}


def _join_texts(parts: list[Json] | None, between: str = "") -> str:
    return between.join(part.get("text") or part.get("refusal") or "" for part in parts or ())


def _pick_nonempty(item: Json, *keys: str) -> Json:
    return {key: item[key] for key in keys if item.get(key)}


class ResponsesAssembler(Assembler):
    """Builds a reply from its finished items, which the last event may repeat or leave out. Deltas are only shown."""

    def __init__(self, author: str, stream: Stream) -> None:
        super().__init__(author, stream)
        self._items: list[Json] = []
        self._shown: list[str] = []

    def _take_event(self, kind: str, event: Json) -> None:
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self._shown.append(event["delta"])
            self._show(text=event["delta"])
        elif kind in ("response.reasoning_text.delta", "response.reasoning_summary_text.delta"):
            self._show(reasoning=event["delta"])
        elif kind == "response.created":
            self._check_not_restarted(bool(self._items or self._shown))
        elif kind == "response.output_item.added":
            self._calls_announced |= event["item"].get("type") == "function_call"
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in _ENDS:
            response = event.get("response") or {}
            self._finish(response, response.get("status") or kind.removeprefix("response."))
        elif event.get("object") == "response":
            self._finish(event, event.get("status") or "completed")

    def _finish(self, response: Json, status: str) -> None:
        """Take the final response's items, stop reason and usage. Raises if its `status` is a failure."""
        if response.get("error") or status not in ("completed", "incomplete", "done"):
            raise provider_fault(response.get("error") or f"the response has the status `{status}`")
        self._items = max(self._items, response.get("output") or [], key=len)
        messages = [item for item in self._items if item["type"] == "message"]
        content = [part for item in messages for part in item.get("content") or ()]
        if not self._shown:
            self._show(text=_join_texts(content))
        reason = (response.get("incomplete_details") or {}).get("reason") or status
        if reason == "content_filter" or any(part.get("type") == "refusal" for part in content):
            self._stop, self._detail = "refused", reason if status == "incomplete" else "refusal"
        elif status == "incomplete":
            self._stop, self._detail = "length", reason
        usage = response.get("usage")
        read = token_count(usage, "input_tokens_details", "cached_tokens")
        written = token_count(usage, "input_tokens_details", "cache_write_tokens")
        counts = Usage(token_count(usage, "input_tokens"), token_count(usage, "output_tokens"), read, written)
        self._usage = with_reported_cost(counts, usage)
        self.complete = self.ended = True

    def _parts(self) -> Iterator[Part]:
        for item in self._items:
            if item["type"] == "message":
                yield Reasoning("", {"responses": _pick_nonempty(item, "type", "id", "status", "phase")})
                yield Text(_join_texts(item.get("content")))
            elif item["type"] == "function_call":
                opaque = {"responses": _pick_nonempty(item, "id", "namespace")}
                yield tool_call(item.get("call_id"), item.get("name"), item.get("arguments"), opaque)
            else:  # reasoning, and the work of the provider's own tools
                thoughts = item.get("summary") or item.get("content") if item["type"] == "reasoning" else None
                yield Reasoning(_join_texts(thoughts, "\n\n"), {"responses": item})
        if not any(item["type"] == "message" for item in self._items):
            yield Text(join_deltas(self._shown))


def open_responses(spec: ProviderSpec, host: Host) -> OpenModel:
    return open_remote(spec, host, "/responses", bearer_header(spec), ResponsesEncoder, ResponsesAssembler)

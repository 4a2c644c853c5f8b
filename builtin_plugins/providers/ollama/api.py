"""Ollama's /api/chat: writes its requests, and reads its replies, which have one line of JSON for each piece."""

import functools
import json
from collections.abc import Iterable, Iterator
from typing import ClassVar

from agenthost.builtin_plugins.providers._common.encoder import Encoder
from agenthost.builtin_plugins.providers._common.json_pieces import array, elements, encode, result_text
from agenthost.builtin_plugins.providers._common.replies import (
    Assembler,
    SseDecoder,
    SseEvent,
    join_deltas,
    token_count,
    tool_call,
)
from agenthost.builtin_plugins.providers._common.schemas import inline_references, merge_schemas
from agenthost.builtin_plugins.support.json_schema import map_subschemas
from agenthost.builtin_plugins.support.media import media_or_note, omission_note
from agenthost.hookspecs import (
    ContextFull,
    Host,
    Json,
    Media,
    Message,
    Part,
    ProviderFault,
    ProviderSpec,
    Reasoning,
    Request,
    Stream,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
    UsageFault,
)

_OUTSIDE_OPTIONS = ("think", "format", "keep_alive", "stream", "logprobs", "top_logprobs")
_THINK = {"none": False, "minimal": "low", "xhigh": "max"}
_KEPT = ("type", "description", "enum", "anyOf", "items", "properties", "required")
_DROPPED = ("title", "$comment", "$anchor", "discriminator")


def request_fields(spec: ProviderSpec, host: Host) -> Json:
    """Convert the provider's `options`, in Ollama's names or OpenAI's, to request fields that include `options`."""

    def wrong(key: str, expected: str) -> UsageFault:
        file = host.config.file_of("providers", spec.name, "options")
        return UsageFault(f"{file}: `providers.{spec.name}.options.{key}` should be {expected}.")

    def table(parent: Json, key: str) -> Json:
        value = parent.pop(key, {})
        if not isinstance(value, dict):
            raise wrong(key, "a table")
        return dict(value)

    options, fields = dict(spec.options), dict[str, object]()
    options |= table(options, "options")
    effort = table(options, "reasoning").get("effort", options.pop("reasoning_effort", None))
    if effort:
        fields["think"] = _THINK.get(str(effort), effort)
    response_format = table(options, "response_format")
    if response_format.get("type") in ("json_object", "json_schema"):
        fields["format"] = table(response_format, "json_schema").get("schema", "json")
    for key in ("max_completion_tokens", "max_tokens"):
        if key in options:
            options.setdefault("num_predict", options.pop(key))
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    if "num_ctx" in options and (type(options["num_ctx"]) is not int or options["num_ctx"] < 1):
        raise wrong("num_ctx", "a number of tokens, such as 32768")
    fields |= {key: options.pop(key) for key in _OUTSIDE_OPTIONS if key in options}
    return fields | {"options": options}


def _assistant_message_json(message: Message) -> Json:
    thinking = "".join(part.text for part in message.parts if isinstance(part, Reasoning))
    calls = [
        {"id": call.id, "function": {"index": index, "name": call.name, "arguments": call.arguments}}
        for index, call in enumerate(message.calls)
    ]
    optional = {"thinking": thinking, "tool_calls": calls}
    return {"role": "assistant", "content": message.text} | {key: value for key, value in optional.items() if value}


class OllamaEncoder(Encoder):
    format = "ollama"
    max_tools = None
    media_types: ClassVar[tuple[str, ...]] = ("image/png", "image/jpeg", "image/webp")
    why_no_other_media = "Ollama takes only PNG, JPEG and WebP images"

    @functools.cached_property
    def _call_names(self) -> dict[str, str]:
        """The tool name of each call, by its id. Chat templates identify a result by that name."""
        return {}

    def _encode_body(self, request: Request) -> bytes:
        if request.messages and request.messages[-1].role == "user":
            self._check_prompt(request.messages[-1])
        system = encode({"role": "system", "content": request.system}) if request.system else b""
        limit = {"num_predict": request.max_tokens} if request.max_tokens else {}
        schema = None if "no-structured-output" in self._quirks else request.answer_schema
        # Without these two, Ollama drops what does not fit, and answers as if it had read it.
        fields = {"truncate": False, "shift": False, "format": schema or None}
        options = encode(limit | self._spec.options["options"])
        messages = array([system, *self._messages_json(request)])
        return self._join_body(fields, options=options, tools=self._tools_json(), messages=messages)

    def _check_prompt(self, prompt: Message) -> None:
        """Refuse a prompt whose attachment the model cannot read, since an answer without it would be a guess."""
        for part in prompt.parts:
            media = media_or_note(part) if isinstance(part, Media) else part
            if isinstance(media, Media) and media.media_type not in self.media_types:
                raise ProviderFault(
                    f"{self.author} cannot read {media.uri or 'the attachment'} ({media.media_type}): "
                    f"{self.why_no_other_media}. Give its content as text, or choose another model."
                )

    def _split(self, parts: Iterable[Part]) -> tuple[tuple[Text, ...], list[str]]:
        """Split parts into text and images. Media that cannot be sent becomes a note in the text."""
        texts, images = [], []
        for part in parts:
            if isinstance(part, Text):
                texts.append(part)
            elif isinstance(part, Media) and part.media_type in self.media_types:
                images.append(part.data)
            elif isinstance(part, Media):
                texts.append(omission_note(part, self.why_no_other_media))
        return tuple(texts), images

    def _encode_message(self, message: Message, previous_role: str) -> bytes:
        if message.role == "assistant":
            self._call_names.update((call.id, call.name) for call in message.calls)
            return encode(_assistant_message_json(message))
        if message.role == "tool":
            return elements(self._results(message))
        texts, images = self._split(message.parts)
        content = "\n\n".join(text.text for text in texts)
        return encode({"role": "user", "content": content} | ({"images": images} if images else {}))

    def _results(self, message: Message) -> list[Json]:
        """Return tool results as messages. Images follow in a user message, as some templates ignore a tool's."""
        sent: list[Json] = []
        attached: list[Json] = []
        for result in (part for part in message.parts if isinstance(part, ToolResult)):
            name = self._call_names.get(result.call_id, "")
            texts, images = self._split(result.parts)
            if images:
                attached.append({"role": "user", "content": f"Images in the result of {name}.", "images": images})
                texts = texts or (Text("(see the images below)"),)
            content = result_text(ToolResult(result.call_id, texts, result.is_error))
            sent.append({"role": "tool", "content": content, "tool_name": name, "tool_call_id": result.call_id})
        return sent + attached

    def _describe_tool(self, tool: Tool, schema: Json) -> Json:
        parameters = ollama_schema(schema)
        # Ollama erases the root's description too.
        description = "\n".join(filter(None, dict.fromkeys((tool.description, parameters.pop("description", "")))))
        function = {"name": tool.name, "description": description, "parameters": parameters}
        return {"type": "function", "function": function}


class TextOnlyEncoder(OllamaEncoder):
    """The encoder for a model without vision, for which Ollama would silently ignore an image."""

    media_types = ()
    why_no_other_media = "this model reads only text"


class _LineDecoder(SseDecoder):
    """Treats each line as one event."""

    def _take_line(self, data: bytes) -> SseEvent | None:
        self._check_size(len(data))
        line = data.decode(errors="replace").removeprefix("\ufeff").strip()
        return SseEvent("", line) if line else None


class OllamaAssembler(Assembler):
    decoder = _LineDecoder

    def __init__(self, author: str, stream: Stream) -> None:
        super().__init__(author, stream)
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._calls: list[ToolCall] = []

    def feed(self, event: SseEvent) -> bool:
        """Handle one event, and mark an error within the stream as worth a retry."""
        try:
            return super().feed(event)
        except ProviderFault as fault:
            # In a stream, Ollama's error has no status. It is a runner that died, or a call that did not parse.
            if event.data.startswith('{"error"') and not isinstance(fault, ContextFull):
                fault.transient = True
            raise

    def _take_event(self, kind: str, event: Json) -> None:
        message = event.get("message", {}) if event.get("done") else event["message"]
        thinking, text = message.get("thinking") or "", message.get("content") or ""
        self._show(reasoning=thinking, text=text)
        self._thinking.append(thinking)
        self._text.append(text)
        for call in message.get("tool_calls") or ():
            function = call["function"]
            self._calls.append(tool_call(call.get("id"), function.get("name"), function.get("arguments")))
        if event.get("done"):
            self._usage = Usage(token_count(event, "prompt_eval_count"), token_count(event, "eval_count"))
            self._take_stop_reason(event.get("done_reason") or "stop")
            self.ended = True

    def _parts(self) -> Iterator[Part]:
        thinking = join_deltas(self._thinking)
        if thinking:
            yield Reasoning(thinking, {"ollama": {"thinking": True}})  # the mark has it sent back to its author
        yield Text(join_deltas(self._text))
        yield from self._calls


def ollama_schema(schema: Json) -> Json:
    """Inline an adapted schema's references, and move the keywords that Ollama would erase into descriptions."""
    return _to_kept_keywords(inline_references(schema, _outline))


def _outline(target: Json, is_recursive: bool) -> Json:
    """Return a short schema to use in place of a reference that cannot be inlined."""
    outline: Json = {key: target[key] for key in ("type", "enum") if key in target}
    return outline | {"description": "(recursive: shaped like the value that holds it)"} if is_recursive else outline


def _to_kept_keywords(schema: Json) -> Json:
    """Rewrite a schema with only the keywords that Ollama keeps, and note the others in `description`."""
    own = map_subschemas({key: value for key, value in schema.items() if key not in _DROPPED}, _to_kept_keywords)
    if isinstance(own.get("properties"), dict):
        own["properties"] = {name: item for name, item in own["properties"].items() if item is not False}
    bases = own.pop("allOf") if isinstance(own.get("allOf"), list) else []
    if "oneOf" in own and "anyOf" not in own:
        own["anyOf"] = own.pop("oneOf")
    if "const" in own:
        own["enum"] = [own.pop("const")]
    if own.get("additionalProperties") is False:
        del own["additionalProperties"]  # a model assumes it
    erased = [f"{key}: {json.dumps(own.pop(key), ensure_ascii=False)}" for key in list(own) if key not in _KEPT]
    if erased:
        own["description"] = f"{own.get('description', '')} ({', '.join(erased)})".lstrip()
    return dict(functools.reduce(merge_schemas, [*bases, own]))

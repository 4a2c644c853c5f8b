"""What the three request formats share: a valid history, and encoding only what is new in each turn."""

import hashlib
import itertools
import json
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from agenthost.builtin_plugins.providers.wire.media import carried
from agenthost.hookspecs import (
    Json,
    Media,
    Message,
    Part,
    ProviderSpec,
    Reasoning,
    Request,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)

NO_OUTPUT = "(no output)"
_SURROGATE = re.compile("[\ud800-\udfff]")
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str)  # TOML has dates, and JSON none


def encode(value: Any) -> bytes:
    text = _ENCODER.encode(value)
    try:
        return text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text).encode()


def array(items: Iterable[bytes]) -> bytes:
    return b"[%s]" % b",".join(filter(None, items))


def elements(values: list[Json]) -> bytes:
    """Array elements with no brackets, to be joined with others."""
    return encode(values)[1:-1]


def result_text(result: ToolResult) -> str:
    """For a format that has no flag for a failed call."""
    return ("Error: " if result.is_error else "") + (result.text or NO_OUTPUT)


def data_url(media: Media) -> str:
    return f"data:{media.media_type};base64,{media.data}"


class Encoder(ABC):
    """Makes the request bodies for one model."""

    format: str  # the key of this format's data in `opaque`
    legal_id = re.compile(r"[A-Za-z0-9_-]{1,40}")

    def __init__(self, spec: ProviderSpec, warn: Callable[[str, str], None]) -> None:
        self.author = f"{spec.name}/{spec.model}"
        self._spec, self._warn = spec, warn
        self._messages: Sequence[Message] = ()
        self._encoded: list[bytes] = []
        self._ids: list[list[str]] = []  # for each message, the ids that its calls were sent with
        self._used_ids: set[str] = set()
        self._tools: Sequence[Tool] = ()
        self._encoded_tools = b""

    @abstractmethod
    def body(self, request: Request) -> bytes: ...

    @abstractmethod
    def _message(self, message: Message) -> bytes: ...

    @abstractmethod
    def _tool(self, name: str, description: str, schema: Json) -> Json: ...

    def _object(self, fields: Json, **encoded: bytes) -> bytes:
        """The body: `fields` under the provider's `options`, then the members that are encoded already."""
        fields = {"model": self._spec.model, "stream": True, **fields, **self._spec.options}
        pieces = [
            encode({key: value for key, value in fields.items() if value is not None and key not in encoded})[:-1]
        ]
        for key, value in encoded.items():
            pieces += [b',"%s":' % key.encode(), value] if value else []
        return b"".join([*pieces, b"}"])

    def _tool_list(self, tools: Sequence[Tool]) -> bytes:
        if tools is not self._tools:
            listed = [self._tool(tool.name, tool.description, tool.input_schema) for tool in tools]
            self._tools, self._encoded_tools = tools, encode(listed) if listed else b""
        return self._encoded_tools

    def _history(self, messages: Sequence[Message]) -> list[bytes]:
        """Each message's bytes. Those that the last request began with too are not encoded again."""
        changed = itertools.chain(map(operator.is_not, messages, self._messages), [True])
        kept = operator.indexOf(changed, True)
        self._used_ids.difference_update(*self._ids[kept:])
        del self._encoded[kept:], self._ids[kept:]
        for message in messages[kept:]:
            message = self._valid(message)
            self._ids.append([call.id for call in message.calls])
            self._encoded.append(self._message(message))
        self._messages = tuple(messages)
        return self._encoded

    def _valid(self, message: Message) -> Message:
        """The message with only what this provider takes. `opaque` is left holding this format's data, or None."""
        own = message.provider == self.author
        call_ids = iter(self._ids[-1] if self._ids else ())
        parts: list[Part] = []
        for part in message.parts:
            if isinstance(part, Reasoning | ToolCall):
                part = replace(part, opaque=part.opaque.get(self.format) if own and part.opaque else None)
            if isinstance(part, ToolCall):
                parts.append(replace(part, id=self._call_id(part.id, own), name=_legal_name(part.name)))
            elif isinstance(part, ToolResult):
                parts.append(replace(part, call_id=next(call_ids, part.call_id), parts=self._content(part.parts)))
            elif isinstance(part, Reasoning):
                parts += [part] if part.opaque else []
            else:
                parts += self._content([part])
        if message.role == "user" and not parts:
            parts = [Text("(empty)")]
        return replace(message, parts=tuple(parts))

    def _content(self, parts: Iterable[Text | Media]) -> tuple[Text | Media, ...]:
        taken = (carried(part) if isinstance(part, Media) else part for part in parts)
        return tuple(part for part in taken if isinstance(part, Media) or part.text.strip())

    def _call_id(self, id: str, own: bool) -> str:
        while id in self._used_ids or not (own or self.legal_id.fullmatch(id)):
            id = hashlib.sha256(encode([id, len(self._used_ids)])).hexdigest()[:9]
        self._used_ids.add(id)
        return id


def _legal_name(name: str) -> str:
    """A model may call a tool by any name at all, and the provider then refuses to be sent that name."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"

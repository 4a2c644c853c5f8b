"""Writing a request for Anthropic's Messages API."""

import itertools
import re
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

from agenthost.builtin_plugins.providers._common.requests import NO_OUTPUT, Encoder, array, elements, encode, short_hash
from agenthost.builtin_plugins.providers._common.schemas import Schemas
from agenthost.builtin_plugins.support.media import PDF, left_out
from agenthost.hookspecs import (
    Json,
    Media,
    Message,
    Part,
    ProviderSpec,
    Reasoning,
    Reply,
    Request,
    Text,
    Tool,
    ToolCall,
)

MAX_TOKENS = 16384
_LEGAL_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def _alias(key: str) -> str:
    """The API refuses a property such as `$filter` or `ids[]`."""
    return key if _LEGAL_KEY.fullmatch(key) else f"{re.sub(r'[^A-Za-z0-9_.-]', '_', key)[:54]}_{short_hash(key)}"


def _block(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Media):
        source = {"type": "base64", "media_type": part.media_type, "data": part.data}
        return {"type": "document" if part.media_type == PDF else "image", "source": source}
    if isinstance(part, Reasoning):
        return part.opaque or {}
    if isinstance(part, ToolCall):
        arguments = {_alias(key): value for key, value in part.arguments.items()}
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}
    content = [
        _block(left_out(item, "an error holds only text") if part.is_error and isinstance(item, Media) else item)
        for item in part.parts or [Text(NO_OUTPUT)]
    ]
    failed = {"is_error": True} if part.is_error else {}
    return {"type": "tool_result", "tool_use_id": part.call_id, "content": content, **failed}


def _cached(encoded: bytes) -> bytes:
    """Marks the object that these bytes end with as the end of a prefix to cache."""
    return encoded[:-1] + b',"cache_control":{"type":"ephemeral"}}'


class MessagesEncoder(Encoder):
    format = "messages"
    max_tools = None
    quirks: ClassVar = {"no cache": "cache_control|prompt caching"}

    def __init__(
        self,
        spec: ProviderSpec,
        warn: Callable[[str, str], None],
        schemas: Schemas | None = None,
        *,
        cache: bool = True,
    ) -> None:
        super().__init__(spec, warn, schemas)
        self._cache = cache and "cache_control" not in spec.options
        self._keys: dict[str, str] = {}  # by alias

    def _body(self, request: Request) -> bytes:
        tools, history = self._tool_list(request.tools), list(self._history(request.messages))
        system = encode(request.system) if request.system.strip() else b""
        if self._cache and "no cache" not in self._needed:
            if system:
                system = array([_cached(encode(_block(Text(request.system))))])
            elif tools:
                tools = _cached(tools[:-1]) + b"]"
            # The end of the last request is marked too: the API looks back only 20 blocks from a mark.
            asked = (at for at in reversed(range(len(history))) if request.messages[at].role != "assistant")
            for at in itertools.islice(asked, 2):
                history[at] = _cached(history[at])
        messages = b"".join([b"[", *history, b"]}]"])
        return self._object(
            {"max_tokens": request.max_tokens or MAX_TOKENS}, tools=tools, system=system, messages=messages
        )

    def _message(self, message: Message, after: str) -> bytes:
        """Leaves the content open, since roles must alternate: a next message of the same side adds to it."""
        blocks = elements([_block(part) for part in message.parts])
        if after and (after == "assistant") == (message.role == "assistant"):
            return b"," + blocks
        role = b"assistant" if message.role == "assistant" else b"user"
        return b'%s{"role":"%s","content":[%s' % (b"]}," if after else b"", role, blocks)

    def _tool(self, tool: Tool, schema: Json) -> Json:
        self._keys |= {_alias(key): key for key in schema["properties"] if not _LEGAL_KEY.fullmatch(key)}
        schema = schema | {"properties": {_alias(key): value for key, value in schema["properties"].items()}}
        if "required" in schema:
            schema["required"] = [_alias(key) for key in schema["required"]]
        described = {"description": tool.description} if tool.description else {}
        return {"name": tool.name, **described, "input_schema": schema}

    def restore(self, reply: Reply) -> Reply:
        parts = tuple(
            replace(part, arguments={self._keys.get(key, key): value for key, value in part.arguments.items()})
            if isinstance(part, ToolCall)
            else part
            for part in reply.message.parts
        )
        return replace(reply, message=replace(reply.message, parts=parts))

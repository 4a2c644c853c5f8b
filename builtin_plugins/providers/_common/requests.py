"""What the three request formats share: a valid history, and encoding only what is new in each turn."""

import hashlib
import itertools
import json
import operator
import re
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from agenthost.builtin_plugins.providers._common.schemas import Schemas, Unadaptable
from agenthost.builtin_plugins.support.media import as_supported, left_out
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
    ToolResult,
)

NO_OUTPUT = "(no output)"
_SURROGATE = re.compile("[\ud800-\udfff]")
_JSON = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str)  # `options` may hold TOML's dates
# Phrases in a refusal that say which part of the request to do without.
_ABOUT_TOOL = r"(?:\btools[.\[](\d+)|function_declarations\[(\d+))|schema for (?:function|tool) ['\"`]([\w-]+)"
_ABOUT_REASONING = r"signature|thinking`? blocks?|encrypted.content|reasoning_(content|details)|\.reasoning\b|'rs_\w+'"
_ABOUT_MEDIA = r"image|\bvision|multi-?modal|\bpdf|file_data|input_file|content must be a string|content\[\]\.type"


def encode(value: Any) -> bytes:
    text = _JSON.encode(value)
    try:
        return text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text).encode()


def array(items: Iterable[bytes]) -> bytes:
    return b"[%s]" % b",".join(filter(None, items))


def elements(values: Sequence[Json]) -> bytes:
    """Array elements with no brackets, to be joined with others."""
    return encode(values)[1:-1]


def result_text(result: ToolResult) -> str:
    """For a format that has no flag for a failed call."""
    return ("Error: " if result.is_error else "") + (result.text or NO_OUTPUT)


def data_url(media: Media) -> str:
    return f"data:{media.media_type};base64,{media.data}"


def short_hash(value: Any) -> str:
    return hashlib.sha256(encode(value)).hexdigest()[:9]


def _is_signed(part: Part) -> bool:
    return isinstance(part, Reasoning | ToolCall) and bool(part.opaque)


def _has_media(part: Part) -> bool:
    return any(map(_has_media, part.parts)) if isinstance(part, ToolResult) else isinstance(part, Media)


class _Sent(NamedTuple):
    role: str  # of the last message so far that had anything to send
    call_ids: list[str]


class Encoder(ABC):
    """Makes the request bodies of one conversation for one model. `warn` takes a message and the plugin concerned."""

    format: ClassVar[str]  # the key of this format's data in `opaque`
    max_tools: ClassVar[int | None] = 128
    quirks: ClassVar[dict[str, str]] = {}  # departures from the format, and the phrase by which a server asks for each

    def __init__(self, spec: ProviderSpec, warn: Callable[[str, str], None], schemas: Schemas | None = None) -> None:
        self.author = f"{spec.name}/{spec.model}"  # reasoning is signed for one model
        self._spec, self._warn = spec, warn
        self._schemas = schemas or Schemas()
        self._run: object = None
        self._needed: set[str] = set()  # the quirks that this server has asked for
        self._messages: Sequence[Message] = ()
        self._encoded: list[bytes] = []
        self._sent = [_Sent("", [])]  # before the first message, and after each
        self._used_ids: set[str] = set()
        self._stripped: dict[int, Part] = {}  # by identity: parts whose reasoning or media the provider refused
        self._tools: Sequence[Tool] | None = None
        self._each_tool: dict[int, tuple[Tool, bytes]] = {}
        self._all_tools = b""

    def body(self, request: Request) -> bytes:
        run = request.run and weakref.ref(request.run)
        if run != self._run:  # between runs, a program may have changed a call's arguments in place
            self._run, self._messages = run, ()
        return self._body(request)

    @abstractmethod
    def _body(self, request: Request) -> bytes: ...

    @abstractmethod
    def _message(self, message: Message, after: str) -> bytes:
        """`after` is the role of the message that is sent before it."""

    @abstractmethod
    def _tool(self, tool: Tool, schema: Json) -> Json: ...

    def restore(self, reply: Reply) -> Reply:
        """Undo in a reply what the last request changed, such as renamed arguments."""
        return reply

    def adapt_to_refusal(self, refusal: str) -> bool:
        """Change later requests to avoid what the provider refused. False if its message names nothing to change."""
        asked = {name for name, phrase in self.quirks.items() if re.search(phrase, refusal, re.I)} - self._needed
        if asked:
            self._needed |= asked
            self._tools, self._each_tool = None, {}
        elif self._drop_refused_tool(refusal):
            pass
        elif re.search(_ABOUT_REASONING, refusal, re.I) and self._strip(_is_signed, self._messages):
            self._warn(f"{self.author} refused its own earlier reasoning, so that is left out of the requests.", "")
        elif re.search(_ABOUT_MEDIA, refusal, re.I) and self._messages and self._strip_media():
            self._warn(f"Images and documents are left out of the requests. {refusal}", "")
        else:
            return False
        self._messages = ()
        return True

    def _strip_media(self) -> bool:
        """Older media goes first. A new prompt's never does, since an answer without it would be a guess."""
        *older, newest = self._messages
        return self._strip(_has_media, older) or (newest.role == "tool" and self._strip(_has_media, [newest]))

    def _strip(self, concerned: Callable[[Part], bool], messages: Sequence[Message]) -> bool:
        before = len(self._stripped)
        self._stripped |= {id(part): part for message in messages for part in message.parts if concerned(part)}
        return len(self._stripped) > before

    def _drop_refused_tool(self, refusal: str) -> bool:
        if not re.search("schema|parameters|description", refusal, re.I):
            return False
        offered = [tool for tool, encoded in self._each_tool.values() if encoded]
        for found in re.finditer(_ABOUT_TOOL, refusal):
            for index, tool in enumerate(offered):
                if tool.name == found[3] or str(index) in (found[1], found[2]):
                    self._warn(f"The tool `{tool.name}` is left out of the requests. {refusal}", tool.plugin)
                    self._each_tool[id(tool)], self._tools = (tool, b""), None
                    return True
        return False

    def _object(self, fields: Json, **encoded: bytes) -> bytes:
        """The body: `fields` under the provider's `options`, then the members that are encoded already."""
        fields = {"model": self._spec.model, "stream": True, **fields, **self._spec.options}
        head = {key: value for key, value in fields.items() if value is not None and not encoded.get(key)}
        pieces = [encode(head)[:-1]]
        for key, value in encoded.items():
            pieces += [b',"%s":' % key.encode(), value] if value else []
        return b"".join([*pieces, b"}"])

    def _tool_list(self, tools: Sequence[Tool]) -> bytes:
        if tools is not self._tools:
            self._each_tool = {
                id(tool): self._each_tool.get(id(tool)) or (tool, self._encode_tool(tool)) for tool in tools
            }
            listed = [encoded for _, encoded in self._each_tool.values() if encoded]
            hosted = elements(self._spec.options.get("tools", []))  # tools that the provider runs itself
            self._tools, self._all_tools = tools, array([*listed, hosted]) if listed else b""
        return self._all_tools

    def _encode_tool(self, tool: Tool) -> bytes:
        try:
            return encode(self._tool(tool, self._schemas.adapted(tool.input_schema)))
        except Unadaptable as why:
            message = f"The tool `{tool.name}` is left out, since no provider takes its input schema: {why}."
            self._warn(f"{message} Tell its server's author.", tool.plugin)
            return b""

    def _history(self, messages: Sequence[Message]) -> list[bytes]:
        """Each message's bytes. Those that the last request began with too are not encoded again."""
        differences = itertools.chain(map(operator.is_not, messages, self._messages), [True])
        kept = operator.indexOf(differences, True)
        self._used_ids.difference_update(*(sent.call_ids for sent in self._sent[kept + 1 :]))
        del self._encoded[kept:], self._sent[kept + 1 :]
        for message in map(self._valid, messages[kept:]):
            role = self._sent[-1].role
            silent = message.role == "assistant" and not (message.text or message.calls)
            self._encoded.append(b"" if silent else self._message(message, role))
            self._sent.append(_Sent(role if silent else message.role, [call.id for call in message.calls]))
        self._messages = tuple(messages)
        return self._encoded

    def _valid(self, message: Message) -> Message:
        """The message with only what this provider takes. `opaque` is left holding this format's data, or None."""
        own = message.provider == self.author
        call_ids = iter(self._sent[-1].call_ids)
        parts: list[Part] = []
        for part in message.parts:
            if isinstance(part, ToolResult):
                content = self._content(part.parts, id(part) in self._stripped)
                parts.append(ToolResult(next(call_ids, part.call_id), content, part.is_error))
            elif isinstance(part, Text | Media):
                parts += self._content([part], id(part) in self._stripped)
            else:
                wanted = own and id(part) not in self._stripped
                opaque = part.opaque.get(self.format) if wanted and part.opaque else None
                if isinstance(part, ToolCall):
                    name = re.sub(r"[^A-Za-z0-9_-]", "_", part.name)[:64] or "unnamed"  # the model made it up
                    parts.append(ToolCall(self._call_id(part.id, own), name, part.arguments, opaque=opaque))
                elif opaque:
                    parts.append(Reasoning(part.text, opaque))
        if message.role == "user" and not parts:
            parts = [Text("(empty)")]
        return replace(message, parts=tuple(parts))

    def _content(self, parts: Iterable[Text | Media], refused: bool) -> tuple[Text | Media, ...]:
        content: list[Text | Media] = []
        for part in parts:
            if isinstance(part, Media):
                content.append(left_out(part, "the provider refused it") if refused else as_supported(part))
            elif part.text.strip():
                content.append(part)
        return tuple(content)

    def _is_legal_id(self, id: str) -> bool:
        return bool(re.fullmatch(r"[A-Za-z0-9_-]{1,40}", id))

    def _call_id(self, id: str, own: bool) -> str:
        """Unique in the request, and the same in each request."""
        while id in self._used_ids or not (own or self._is_legal_id(id)):
            id = short_hash([id, len(self._used_ids)])
        self._used_ids.add(id)
        return id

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

from agenthost.builtin_plugins.providers._common.omissions import Omissions
from agenthost.builtin_plugins.providers._common.subsets import answer_format
from agenthost.builtin_plugins.providers._common.toolset import ToolCache, Toolset
from agenthost.builtin_plugins.support.media import as_supported, is_document, left_out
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
_SURROGATE = "[\ud800-\udfff]"
_JSON = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str)  # `options` may hold TOML's dates
_OUTPUT_LIMIT = (
    r"(?i)max_\w*tokens\b.{0,60}?(?:\d > |at most |less than or equal to |maximum value is |<= |\[1, )`?(\d{3,7})"
)
_ABOUT_FORMAT = r"response_format|output_config|output_format|text\.format|json_schema|structured output|grammar"
CACHE_MARK = b',"cache_control":{"type":"ephemeral"}'


def encode(value: Any) -> bytes:
    text = _JSON.encode(value)
    try:
        return text.encode()
    except UnicodeEncodeError:
        return re.sub(_SURROGATE, "\ufffd", text).encode()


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


def _digest(*pieces: bytes) -> bytes:
    return hashlib.sha256(b"\0".join(pieces)).digest()


def cache_points(messages: Sequence[Message]) -> Iterable[int]:
    """The ends of this request and of the last one: Claude looks back only 20 blocks from a mark."""
    return itertools.islice((at for at in reversed(range(len(messages))) if messages[at].role != "assistant"), 2)


def _arguments(message: Message) -> str:
    return repr([call.arguments for call in message.calls])


class _Sent(NamedTuple):
    role: str  # of the last message so far that had anything to send
    call_ids: list[str]
    arguments: str = ""  # of the message's calls, to notice a change
    digest: bytes = b""  # of all messages so far, where thinking is bound to them


class Encoder(ABC):
    """Makes the request bodies of one conversation for one model. `warn` takes a message and the plugin concerned."""

    format: ClassVar[str]  # the key of this format's data in `opaque`
    max_tools: ClassVar[int | None] = 128
    quirks: ClassVar[dict[str, str]] = {}  # departures from the format, and the phrase by which a server asks for each
    can_defer: ClassVar[bool] = False  # whether the format can add a tool in the middle of a conversation

    def __init__(
        self, spec: ProviderSpec, warn: Callable[[str, str], None], tool_cache: ToolCache | None = None
    ) -> None:
        self.author = f"{spec.name}/{spec.model}"  # reasoning is signed for one model
        self._spec, self._warn = spec, warn
        self._run: object = None
        self._needed: set[str] = set()  # the quirks that this server is known to have, or has asked for
        self._output_limit: int | None = None  # as a refusal stated it
        self._max_tokens: int | None = None  # of the last request
        self._has_format = False  # whether the last request asked for structured output
        self._messages: Sequence[Message] = ()
        self._encoded: list[bytes] = []
        self._sent = [_Sent("", [])]  # before the first message, and after each
        self._used_ids: set[str] = set()
        self._omissions = Omissions()
        self._tool_cache = tool_cache or ToolCache()
        encoder = weakref.proxy(self)  # with no cycle, the encoded history is freed along with its conversation
        self._toolset = Toolset(lambda tool, schema: encode(encoder._tool(tool, schema)), self._tool_cache, warn)
        self._tools: Sequence[Tool] | None = None
        self._all_tools = b""
        self._arranged: object = None  # what the next three were made from
        self._leading: Sequence[Tool] = ()  # the tools at the start of the prompt
        self._loaded: dict[str, Tool] = {}  # those that join in a message
        self._declared: Sequence[Tool] = ()  # those that the request lists as deferred
        self._start: tuple[str, bytes, bytes] = ("", b"", b"")  # the system prompt, the tools, and their digest

    def expect(self, quirks: Iterable[str]) -> None:
        added = set(quirks) - self._needed
        if added:
            self._needed |= added
            self._toolset.reset(self._needed)

    def _uses(self, feature: str) -> bool:
        return feature in self._needed and f"no-{feature}" not in self._needed

    @property
    def defers_tools(self) -> bool:
        return self.can_defer and self._uses("deferred-tools")

    def body(self, request: Request) -> bytes:
        run = request.run and weakref.ref(request.run)
        if run != self._run:
            self._run, self._messages = run, self._unchanged()
        if self.defers_tools:
            request = self._without_loaded_tools(request)
        if "bound-thinking" in self._needed:
            start = request.system, self._tool_list(request.tools)
            if start != self._start[:2]:
                self._start, self._messages = (*start, _digest(encode(start[0]), start[1])), ()
        return self._body(request)

    def _unchanged(self) -> Sequence[Message]:
        """The last request's messages, up to a call whose arguments a program has changed in place between runs."""
        for at, message in enumerate(self._messages):
            if self._sent[at + 1].call_ids and self._sent[at + 1].arguments != _arguments(message):
                return self._messages[:at]
        return self._messages

    def _without_loaded_tools(self, request: Request) -> Request:
        """A tool whose message a compaction has dropped is listed at the start again."""
        names = [name for message in request.messages if message.loads for name in message.loads]
        if (request.tools, request.deferred, names) != self._arranged:
            self._arranged, self._messages = (request.tools, request.deferred, names), ()
            usable = [tool for tool in request.tools if self._toolset.encoded(tool)]
            self._leading = [tool for tool in usable if tool.name not in names] or usable  # one must not be deferred
            leading = {tool.name for tool in self._leading}
            self._loaded = {tool.name: tool for tool in usable if tool.name not in leading}
            later = [tool for tool in request.deferred if tool.name not in leading] if leading else []
            self._declare(later)
        return replace(request, tools=self._leading)

    def _declare(self, later: Sequence[Tool]) -> None:  # noqa: B027
        """For a format that must list a tool before it joins. `later` are those that may."""

    def _loads(self, message: Message) -> dict[str, str]:
        return {name: call_id for name, call_id in (message.loads or {}).items() if name in self._loaded}

    @abstractmethod
    def _body(self, request: Request) -> bytes: ...

    @abstractmethod
    def _message(self, message: Message, after: str) -> bytes:
        """`after` is the role of the message that is sent before it."""

    @abstractmethod
    def _tool(self, tool: Tool, schema: Json) -> Json: ...

    def restore(self, reply: Reply) -> Reply:
        """Undo in a reply what the last request changed, such as renamed arguments, and note what it is bound to."""
        if "bound-thinking" not in self._needed:
            return reply
        before = next(sent for sent in reversed(self._sent) if sent.role != "assistant")  # a paused reply goes on
        parts = tuple(
            replace(part, opaque=part.opaque | {"prefix": self._prefix(before)})
            if isinstance(part, Reasoning) and part.opaque
            else part
            for part in reply.message.parts
        )
        return replace(reply, message=replace(reply.message, parts=parts))

    def _prefix(self, sent: _Sent) -> str:
        return _digest(self._start[2], sent.digest).hex()[:16]

    def _is_stale(self, part: Part) -> bool:
        """Whether the model would refuse this thinking, because what came before it has changed since."""
        if "bound-thinking" not in self._needed or not (isinstance(part, Reasoning) and part.opaque):
            return False
        is_thinking = part.opaque.get(self.format, {}).get("type", "thinking").endswith(("thinking", "reasoning"))
        return is_thinking and part.opaque.get("prefix") != self._prefix(self._sent[-1])

    def adapt_to_refusal(self, refusal: str) -> bool:
        """Change later requests to avoid what the provider refused. False if its message names nothing to change."""
        asked = {name for name, phrase in self.quirks.items() if re.search(phrase, refusal, re.I)} - self._needed
        limit = re.search(_OUTPUT_LIMIT, refusal)
        if limit and int(limit[1]) < (self._max_tokens or 0):
            self._output_limit = int(limit[1])
        elif self._has_format and re.search(_ABOUT_FORMAT, refusal, re.I):
            self.expect(["no-structured-output"])
        elif asked:
            self.expect(asked)
        elif self._toolset.adapt_to_refusal(refusal, self._listed(), list(self._loaded.values())):
            pass
        elif self._omissions.add_reasoning(refusal, self._messages):
            self._warn(f"{self.author} refused its own earlier reasoning, so that is left out of the requests.", "")
        elif self._omissions.add_media(refusal, self._messages):
            self._warn(f"Images or documents are left out of the requests. {refusal}", "")
        elif self._has_format:  # it is the one part that the request can do without
            self.expect(["no-structured-output"])
        else:
            return False
        self._messages, self._tools, self._arranged, self._loaded, self._declared = (), None, None, {}, ()
        return True

    def _listed(self) -> list[Tool | None]:
        hosted = [None] * len(self._spec.options.get("tools", []))
        return [*filter(self._toolset.encoded, self._tools or ()), *hosted, *self._declared]

    def _token_limit(self, wanted: int | None) -> int | None:
        self._max_tokens = wanted and min(wanted, self._output_limit or wanted)
        return self._max_tokens

    def _answer_schema(self, request: Request, *, all_required: bool = True, bounds: bool = True) -> Json | None:
        """The schema to enforce, if any. On most servers that would also keep the model from calling a tool."""
        schema = None
        allowed = not request.tools or "structured-output-with-tools" in self._needed
        if request.answer_schema and allowed and "no-structured-output" not in self._needed:
            schema = answer_format(request.answer_schema, all_required=all_required, bounds=bounds)
        self._has_format = schema is not None
        return schema

    def _object(self, own: Json, **encoded: bytes) -> bytes:
        """The body: the fields in `own` under the provider's `options`, then the members that are encoded already."""
        fields = {"model": self._spec.model, "stream": True, **own, **self._spec.options}
        for key in ("output_config", "text"):  # these hold the answer's format beside the user's own options
            if isinstance(own.get(key), dict) and isinstance(fields[key], dict):
                fields[key] = own[key] | fields[key]
        head = {key: value for key, value in fields.items() if value is not None and not encoded.get(key)}
        pieces = [encode(head)[:-1]]
        for key, value in encoded.items():
            pieces += [b',"%s":' % key.encode(), value] if value else []
        return b"".join([*pieces, b"}"])

    def _tool_list(self, tools: Sequence[Tool]) -> bytes:
        if tools is not self._tools:
            listed = list(filter(None, map(self._toolset.encoded, tools)))
            hosted = elements(self._spec.options.get("tools", []))  # tools that the provider runs itself
            self._tools, self._all_tools = tools, array([*listed, hosted]) if listed else b""
        return self._all_tools

    def _history(self, messages: Sequence[Message]) -> list[bytes]:
        """Each message's bytes. Those that the last request began with too are not encoded again."""
        differences = itertools.chain(map(operator.is_not, messages, self._messages), [True])
        kept = operator.indexOf(differences, True)
        self._used_ids.difference_update(*(sent.call_ids for sent in self._sent[kept + 1 :]))
        del self._encoded[kept:], self._sent[kept + 1 :]
        self._messages = ()  # in case one of them cannot be encoded
        for at, message in enumerate(map(self._valid, messages[kept:]), kept):
            role, _, _, digest = self._sent[-1]
            calls = message.calls
            is_paused = at == len(messages) - 1 and bool(message.parts)  # the model is to go on with it
            silent = message.role == "assistant" and not (calls or message.text or is_paused)
            self._encoded.append(b"" if silent else self._message(message, role))
            if "bound-thinking" in self._needed and not silent:
                digest = _digest(digest, self._encoded[-1], *map(self._definition, self._loads(message)))
            ids, arguments = [call.id for call in calls], _arguments(message) if calls else ""
            self._sent.append(_Sent(role if silent else message.role, ids, arguments, digest))
        self._messages = tuple(messages)
        return self._encoded

    def _definition(self, name: str) -> bytes:
        return self._toolset.encoded(self._loaded[name])

    def _valid(self, message: Message) -> Message:
        """The message with only what this provider takes. `opaque` is left holding this format's data, or None."""
        own = message.provider == self.author
        call_ids = iter(self._sent[-1].call_ids)
        parts: list[Part] = []
        renamed: dict[str, str] = {}
        for part in message.parts:
            if isinstance(part, ToolResult):
                renamed[part.call_id] = next(call_ids, part.call_id)
                parts.append(ToolResult(renamed[part.call_id], self._content(part), part.is_error))
            elif isinstance(part, Text | Media):
                parts += self._content(part)
            else:
                wanted = own and not (self._omissions.has(part) or self._is_stale(part))
                opaque = part.opaque.get(self.format) if wanted and part.opaque else None
                if isinstance(part, ToolCall):
                    name = re.sub(r"[^A-Za-z0-9_-]", "_", part.name)[:64] or "unnamed"  # the model made it up
                    parts.append(ToolCall(self._call_id(part.id, own), name, part.arguments, opaque=opaque))
                elif opaque:
                    parts.append(Reasoning(part.text, opaque))
        if message.role == "user" and not parts:
            parts = [Text("(empty)")]
        loads = message.loads and {name: renamed.get(call_id, "") for name, call_id in message.loads.items()}
        return Message(message.role, tuple(parts), message.provider, message.notes, loads)

    def _content(self, holder: Text | Media | ToolResult) -> tuple[Text | Media, ...]:
        content: list[Text | Media] = []
        for part in holder.parts if isinstance(holder, ToolResult) else [holder]:
            if isinstance(part, Text):
                content += [part] if part.text.strip() else []
            elif self._omissions.has(holder, part):
                content.append(left_out(part, "the provider refused it"))
            elif is_document(part) and part is not holder and "no-documents" in self._needed:
                content.append(left_out(part, "the provider takes no documents"))
            else:
                content.append(as_supported(part))
        return tuple(content)

    def _is_legal_id(self, id: str) -> bool:
        return bool(re.fullmatch(r"[A-Za-z0-9_-]{1,40}", id))

    def _call_id(self, id: str, own: bool) -> str:
        """Unique in the request, and the same in each request."""
        while id in self._used_ids or not (own or self._is_legal_id(id)):
            id = short_hash([id, len(self._used_ids)])
        self._used_ids.add(id)
        return id

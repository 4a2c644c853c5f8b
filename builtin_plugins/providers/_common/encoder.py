"""Turns a conversation into request bodies, and caches each message's JSON. Each API format subclasses `Encoder`."""

import hashlib
import re
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace
from typing import ClassVar, NamedTuple

from agenthost.builtin_plugins.providers._common.encoding import array, elements, encode, short_hash
from agenthost.builtin_plugins.providers._common.schemas import answer_format
from agenthost.builtin_plugins.providers._common.toolset import ToolCache, Toolset
from agenthost.builtin_plugins.support.media import is_pdf, media_or_note, omission_note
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
    UsageFault,
)

_ABOUT_REASONING = (
    r"signature|thinking`?[ _]blocks?|ThinkChunk|encrypted.content|reasoning_(content|details)|\.reasoning\b|'rs_\w+'"
)
_ABOUT_IMAGES = r"image|\bvision|multi-?modal"
_ABOUT_DOCUMENTS = (
    r"\bpdf|\bdocument|file_data|input_file|['\"`]file['\"`]|invalid message format"
    r"|content must be a string|content\[\]\.type"
)
_STATED_TOKEN_LIMIT = (
    r"(?i)max_\w*tokens\b.{0,60}?(?:\d > |at most |less than or equal to |maximum value is |<= |\[1, )`?(\d{3,7})"
)
_ABOUT_ANSWER_SCHEMA = r"response_format|output_config|output_format|text\.format|json_schema|structured output|grammar"
_ABOUT_FIRST_LETTER = r"(start|begin) with a letter|invalid function name|name.{0,120}pattern\W+\[a-zA-Z_?\]"


def _has_signature(part: Part) -> bool:
    """Tell whether a part carries the provider's own data, such as signed reasoning, in `opaque`."""
    return isinstance(part, Reasoning | ToolCall) and bool(part.opaque)


def _media_in(part: Part) -> list[Media]:
    return [item for item in (part.parts if isinstance(part, ToolResult) else [part]) if isinstance(item, Media)]


def _has_pdf(part: Part) -> bool:
    return any(map(is_pdf, _media_in(part)))


def _add_matching(parts: dict[int, Part], matches: Callable[[Part], object], messages: Iterable[Message]) -> bool:
    """Add the messages' matching parts to `parts`, and return whether any of them was new."""
    before = len(parts)
    parts.update({id(part): part for message in messages for part in message.parts if matches(part)})
    return len(parts) > before


class Omissions:
    """The reasoning and the media that the provider has refused, which later requests leave out.

    Parts are remembered by identity, so the same content in a later turn is tried again.
    """

    def __init__(self) -> None:
        self._whole: dict[int, Part] = {}  # parts that lose their signature, or all of their media
        self._documents: dict[int, Part] = {}  # parts that lose only their PDFs

    def has(self, part: Part, media: Media | None = None) -> bool:
        """Return whether a part's reasoning, or one piece of its media, is left out."""
        return id(part) in self._whole or bool(media and is_pdf(media) and id(part) in self._documents)

    def add_reasoning(self, refusal: str, messages: Sequence[Message]) -> bool:
        """Omit the reasoning so far if the refusal is about it. Return whether anything new is omitted."""
        return bool(re.search(_ABOUT_REASONING, refusal, re.I)) and _add_matching(self._whole, _has_signature, messages)

    def add_media(self, refusal: str, messages: Sequence[Message]) -> bool:
        """Omit some media if the refusal is about media. Return whether anything new is omitted.

        Documents go before images, and those of tools before the user's. The media of a new prompt always stays,
        since an answer without it would be a guess.
        """
        results = [message for message in messages if message.role == "tool"]
        candidates = results, messages[:-1]
        if re.search(_ABOUT_DOCUMENTS, refusal, re.I):
            if any(_add_matching(self._documents, _has_pdf, group) for group in candidates):
                return True
        elif not re.search(_ABOUT_IMAGES, refusal, re.I):
            return False
        return any(_add_matching(self._whole, _media_in, group) for group in candidates)


def _hash_pieces(*pieces: bytes) -> bytes:
    return hashlib.sha256(b"\0".join(pieces)).digest()


def _arguments_snapshot(message: Message) -> str:
    return repr([call.arguments for call in message.calls])


class _Entry(NamedTuple):
    """An encoded message, with what is needed to encode the one after it."""

    message: Message
    encoded: bytes = b""  # empty if the message has nothing to send
    last_role: str = ""  # the role of the latest message so far that had something to send
    call_ids: Sequence[str] = ()  # as they were sent
    arguments: str = ""  # a snapshot of the calls' arguments
    digest: bytes = b""  # of all messages so far. Only the quirk `bound-thinking` needs it


_BEFORE_FIRST = _Entry(Message("user", ()))


class History:
    """Makes a conversation's messages valid for one model, and caches their encoded form.

    A model with the quirk `bound-thinking` refuses its earlier thinking once anything before that thinking has
    changed. So `stamp_thinking` records a digest of what came before, and thinking with a stale stamp is left out.
    """

    def __init__(self, author: str, format: str, quirks: Set[str], tools: Toolset) -> None:
        self._author, self._format, self._quirks, self._tools = author, format, quirks, tools
        self.omissions = Omissions()
        self._entries: list[_Entry] = []
        self._used_call_ids: set[str] = set()
        self._preamble = "", b""  # the system prompt and the tools, which come before all messages
        self._preamble_digest = b""

    @property
    def messages(self) -> list[Message]:
        """The messages of the last request."""
        return [entry.message for entry in self._entries]

    def encode(self, messages: Sequence[Message], encode_message: Callable[[Message, str], bytes]) -> list[bytes]:
        """Return each message's JSON. `encode_message` is called only for those past the part that is cached."""
        cached = 0
        for message, entry in zip(messages, self._entries, strict=False):
            if message is not entry.message:
                break
            cached += 1
        self._drop_cache_from(cached)
        for index in range(cached, len(messages)):
            self._add_entry(messages[index], encode_message, is_last=index == len(messages) - 1)
        return [entry.encoded for entry in self._entries]

    def clear(self) -> None:
        """Drop the cache, so that every message is encoded again."""
        self._drop_cache_from(0)

    def drop_edited_calls(self) -> None:
        """Drop the cache from the first call whose arguments a program has changed in place."""
        for index, entry in enumerate(self._entries):
            if entry.call_ids and entry.arguments != _arguments_snapshot(entry.message):
                self._drop_cache_from(index)
                return

    def _drop_cache_from(self, length: int) -> None:
        for entry in self._entries[length:]:
            self._used_call_ids.difference_update(entry.call_ids)
        del self._entries[length:]

    @property
    def _last_entry(self) -> _Entry:
        return self._entries[-1] if self._entries else _BEFORE_FIRST

    def _add_entry(self, original: Message, encode_message: Callable[[Message, str], bytes], *, is_last: bool) -> None:
        """Encode a message and cache it. An empty reply gets no bytes, unless it is last and is to be continued."""
        previous, message = self._last_entry, self._valid_message(original)
        is_paused = is_last and bool(message.parts)  # the model is to continue this reply
        if message.role == "assistant" and not (message.calls or message.text or is_paused):
            self._entries.append(_Entry(original, last_role=previous.last_role, digest=previous.digest))
            return
        encoded, digest = encode_message(message, previous.last_role), b""
        if "bound-thinking" in self._quirks:
            digest = _hash_pieces(previous.digest, encoded, *self._tools.definitions_in(message))
        call_ids = [call.id for call in message.calls]
        self._entries.append(_Entry(original, encoded, message.role, call_ids, _arguments_snapshot(original), digest))

    def _valid_message(self, message: Message) -> Message:
        """Return the message with only what this model accepts. Each `opaque` then holds this format's data or None."""
        is_own = message.provider == self._author
        unanswered_ids = iter(self._last_entry.call_ids)  # results come in the order of their calls
        sent_ids: dict[str, str] = {}
        parts: list[Part] = []
        for part in message.parts:
            if isinstance(part, ToolResult):
                sent_ids[part.call_id] = next(unanswered_ids, part.call_id)
                parts.append(ToolResult(sent_ids[part.call_id], self._valid_content(part), part.is_error))
            elif isinstance(part, Text | Media):
                parts += self._valid_content(part)
            else:
                keeps_opaque = is_own and not (self.omissions.has(part) or self._is_stale_thinking(part))
                opaque = part.opaque.get(self._format) if keeps_opaque and part.opaque else None
                if isinstance(part, ToolCall):
                    name = re.sub(r"[^A-Za-z0-9_-]", "_", part.name)[:64] or "unnamed"  # a model can invent any name
                    name = self._tools.sent_name(name)
                    parts.append(ToolCall(self._unique_call_id(part.id, is_own), name, part.arguments, opaque=opaque))
                elif opaque:
                    parts.append(Reasoning(part.text, opaque))
        if message.role == "user" and not parts:
            parts = [Text("(empty)")]
        loads = message.loads and {name: sent_ids.get(call_id, "") for name, call_id in message.loads.items()}
        return Message(message.role, tuple(parts), message.provider, message.notes, loads)

    def _valid_content(self, holder: Text | Media | ToolResult) -> tuple[Text | Media, ...]:
        """Drop blank text, and put a note in place of media that cannot be sent."""
        content: list[Text | Media] = []
        for part in holder.parts if isinstance(holder, ToolResult) else [holder]:
            if isinstance(part, Text):
                content += [part] if part.text.strip() else []
            elif self.omissions.has(holder, part):
                content.append(omission_note(part, "the provider refused it"))
            elif isinstance(holder, ToolResult) and is_pdf(part) and "no-documents" in self._quirks:
                content.append(omission_note(part, "the provider takes no documents"))
            else:
                content.append(media_or_note(part))
        return tuple(content)

    def _unique_call_id(self, call_id: str, is_own: bool) -> str:
        """Return an id that the provider accepts, which is unique in the request and the same in every request."""
        is_short = self._format == "chat" and "short-ids" in self._quirks
        legal = r"[A-Za-z0-9]{9}" if is_short else r"[A-Za-z0-9_-]{1,40}"
        while call_id in self._used_call_ids or not (is_own or re.fullmatch(legal, call_id)):
            call_id = short_hash([call_id, len(self._used_call_ids)])
        self._used_call_ids.add(call_id)
        return call_id

    def set_preamble(self, system: str, tools: bytes) -> None:
        """Record what comes before the messages. A change makes all earlier thinking stale."""
        if (system, tools) != self._preamble:
            self._preamble, self._preamble_digest = (system, tools), _hash_pieces(encode(system), tools)
            self.clear()

    def stamp_thinking(self, part: Part) -> Part:
        """Add to a new reply's thinking the digest of the request that led to it."""
        if not (isinstance(part, Reasoning) and part.opaque):
            return part
        # A paused reply at the end of the request is a part of the new reply, and not of what came before it.
        before = next((entry for entry in reversed(self._entries) if entry.last_role != "assistant"), _BEFORE_FIRST)
        return replace(part, opaque=part.opaque | {"prefix": self._stamp_after(before)})

    def _stamp_after(self, entry: _Entry) -> str:
        """Return the stamp of thinking that follows this entry: a hash of the preamble and the messages so far."""
        return _hash_pieces(self._preamble_digest, entry.digest).hex()[:16]

    def _is_stale_thinking(self, part: Part) -> bool:
        """Tell whether this is thinking that the model would refuse, because what came before it has changed."""
        if "bound-thinking" not in self._quirks or not (isinstance(part, Reasoning) and part.opaque):
            return False
        is_thinking = part.opaque.get(self._format, {}).get("type", "thinking").endswith(("thinking", "reasoning"))
        return is_thinking and part.opaque.get("prefix") != self._stamp_after(self._last_entry)


class Encoder(ABC):
    """Writes the request bodies of one conversation with one model.

    Each turn calls `body`, and then either `restore` with the reply or `adapt_to_refusal` with the error. A `History`
    and a `Toolset` keep what was already encoded, so that a turn encodes only what is new. A subclass supplies its
    format in `_encode_body`, `_encode_message` and `_describe_tool`.

    A quirk is a way in which an endpoint departs from its format. docs/reference/providers.md lists them.
    """

    format: ClassVar[str]  # the key of this format's data in a part's `opaque`
    max_tools: ClassVar[int | None] = 128
    can_defer: ClassVar[bool] = False  # whether the format can add a tool in the middle of a conversation
    quirk_patterns: ClassVar[dict[str, str]] = {}  # for each quirk, the words by which a refusal reveals it

    def __init__(
        self, spec: ProviderSpec, warn: Callable[[str, str], None], tool_cache: ToolCache | None = None
    ) -> None:
        """Create an encoder. `warn` takes a message, and the id of the plugin that it concerns."""
        if not isinstance(spec.options.get("tools", []), list | tuple):
            raise UsageFault(f"`options.tools` of the provider `{spec.name}` should be an array of tables.")
        self.author = f"{spec.name}/{spec.model}"  # reasoning goes back only to the model that wrote it
        self._spec, self._warn = spec, warn
        self._quirks: set[str] = set()  # the toolset and the history read this same set
        self._tool_cache = tool_cache or ToolCache()
        encoder = weakref.proxy(self)  # without a reference cycle, the cache is freed along with its conversation
        self._tools = Toolset(
            lambda tool, schema: encode(encoder._describe_tool(tool, schema)), self._tool_cache, self._quirks, warn
        )
        self._history = History(self.author, self.format, self._quirks, self._tools)
        self._last_run: object = None
        self._last_max_tokens: int | None = None
        self._last_had_answer_schema = False
        self._stated_token_limit: int | None = None  # the model's own limit, once a refusal has given it

    def add_quirks(self, quirks: Iterable[str]) -> bool:
        """Apply these quirks from now on, and return whether any was new."""
        if new := set(quirks) - self._quirks:
            self._quirks.update(new)
            self._tools.clear()
            self._history.clear()
        return bool(new)

    @property
    def defers_tools(self) -> bool:
        """Whether a tool can join in the middle of the conversation, which leaves the prompt's start unchanged."""
        return self.can_defer and self._is_enabled("deferred-tools")

    def body(self, request: Request) -> bytes:
        """Return the request as JSON in this format."""
        run = request.run and weakref.ref(request.run)
        if run != self._last_run:  # between runs, the calling program has had the conversation in its hands
            self._last_run = run
            self._history.drop_edited_calls()
        previous_layout = self._tools.layout
        layout = self._tools.arrange(request, defer=self.defers_tools)
        if self.defers_tools:
            request = replace(request, tools=layout.listed)
            if layout is not previous_layout:
                self._history.clear()  # messages hold the tools that they load
        if "bound-thinking" in self._quirks:
            self._history.set_preamble(request.system, self._tools_json())
        return self._encode_body(request)

    def restore(self, reply: Reply) -> Reply:
        """Convert the reply to the last request into the form that the conversation stores."""
        parts = tuple(map(self._restore_part, reply.message.parts))
        return replace(reply, message=replace(reply.message, parts=parts))

    def _restore_part(self, part: Part) -> Part:
        """Give a reply's call its tool's real name, and stamp its thinking if the model needs that."""
        if isinstance(part, ToolCall):
            return replace(part, name=self._tools.real_name(part.name))
        return self._history.stamp_thinking(part) if "bound-thinking" in self._quirks else part

    def adapt_to_refusal(self, refusal: str) -> bool:
        """Change later requests to avoid what the provider refused. Return False if there is nothing to change."""
        changed = (
            self._lower_token_limit(refusal)
            or self._learn_quirks(refusal)
            or self._tools.adapt_to_refusal(refusal, self._sent_tools())
            or self._omit_refused_parts(refusal)
            or self._adapt_format(refusal)
            or self._drop_answer_schema()  # whatever the error says, the request can do without this
        )
        if changed:
            self._history.clear()
        return changed

    def _lower_token_limit(self, refusal: str) -> bool:
        """Adopt a lower limit on output tokens if the refusal states one. Return whether it did."""
        stated = re.search(_STATED_TOKEN_LIMIT, refusal)
        if not stated or int(stated[1]) >= (self._last_max_tokens or 0):
            return False
        self._stated_token_limit = int(stated[1])
        return True

    def _learn_quirks(self, refusal: str) -> bool:
        """Turn on the quirks that a refusal's words reveal. Return whether any was new."""
        if re.search(_ABOUT_ANSWER_SCHEMA, refusal, re.I) and self._drop_answer_schema():
            return True
        patterns = {"letter-first-names": _ABOUT_FIRST_LETTER} | self.quirk_patterns
        return self.add_quirks(quirk for quirk, pattern in patterns.items() if re.search(pattern, refusal, re.I))

    def _omit_refused_parts(self, refusal: str) -> bool:
        """Leave refused reasoning or media out of later requests, with a warning. Return whether there was any."""
        omissions, messages = self._history.omissions, self._history.messages
        if omissions.add_reasoning(refusal, messages):
            self._warn(f"{self.author} refused its own earlier reasoning, so that is left out of the requests.", "")
            return True
        if omissions.add_media(refusal, messages):
            self._warn(f"Images or documents are left out of the requests. {refusal}", "")
            return True
        return False

    def _drop_answer_schema(self) -> bool:
        """Stop sending the answer's schema. Return whether the last request had one."""
        return self._last_had_answer_schema and self.add_quirks(["no-structured-output"])

    # What a format supplies.

    @abstractmethod
    def _encode_body(self, request: Request) -> bytes:
        """Assemble the whole body, with the helpers below."""

    @abstractmethod
    def _encode_message(self, message: Message, previous_role: str) -> bytes:
        """Encode one message, which is valid already. The first message's `previous_role` is empty."""

    @abstractmethod
    def _describe_tool(self, tool: Tool, schema: Json) -> Json:
        """Describe one tool, with `schema` in place of its own input schema."""

    def _adapt_format(self, refusal: str) -> bool:
        """Try a change that only this format has, once no other explains the refusal. Return whether there was one."""
        return False

    def _sent_tools(self) -> Sequence[Tool | None]:
        """Return the last request's `tools` in order, with None for each that the provider runs itself."""
        return [*self._tools.layout.listed, *[None] * len(self._spec.options.get("tools", []))]

    # Helpers for `_encode_body`.

    def _is_enabled(self, feature: str) -> bool:
        """Return whether a quirk turns the feature on, and no other turns it off."""
        return feature in self._quirks and f"no-{feature}" not in self._quirks

    def _messages_json(self, request: Request) -> list[bytes]:
        """Return each message's JSON, from the cache where possible."""
        return self._history.encode(request.messages, self._encode_message)

    def _tools_json(self) -> bytes:
        """Return the `tools` array, followed by the provider's own tools from `options`. It is empty with no tools."""
        listed = self._tools.layout.listed_json
        return array([listed, elements(self._spec.options.get("tools", []))]) if listed else b""

    def _max_tokens(self, wanted: int | None) -> int | None:
        """Return the token limit to send, which is never above one that the provider has stated."""
        self._last_max_tokens = wanted and min(wanted, self._stated_token_limit or wanted)
        return self._last_max_tokens

    def _answer_schema(self, request: Request, *, all_required: bool = True, bounds: bool = True) -> Json | None:
        """Return the schema for the provider to enforce, if any."""
        schema = None
        # On most servers, an enforced schema would also keep the model from calling a tool.
        allowed = not request.tools or "structured-output-with-tools" in self._quirks
        if request.answer_schema and allowed and "no-structured-output" not in self._quirks:
            schema = answer_format(request.answer_schema, all_required=all_required, bounds=bounds)
        self._last_had_answer_schema = schema is not None
        return schema

    def _join_body(self, fields: Json, **encoded: bytes) -> bytes:
        """Join `fields`, the user's `options` and the `encoded` members into one object. Later ones win.

        A field that is None and a member that is empty are left out.
        """
        merged = {"model": self._spec.model, "stream": True, **fields, **self._spec.options}
        for key in ("output_config", "text"):  # these hold the answer's schema beside the user's own options
            if isinstance(fields.get(key), dict) and isinstance(merged[key], dict):
                merged[key] = fields[key] | merged[key]
        head = {key: value for key, value in merged.items() if value is not None and not encoded.get(key)}
        pieces = [encode(head).removesuffix(b"}")]
        for key, value in encoded.items():
            if value:
                pieces += [b',"%s":' % key.encode(), value]
        return b"".join([*pieces, b"}"])

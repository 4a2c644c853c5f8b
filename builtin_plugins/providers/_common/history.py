"""Makes a conversation's messages valid for one model, and caches the JSON of each."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from agenthost.builtin_plugins.providers._common.json_pieces import encode, short_id
from agenthost.builtin_plugins.providers._common.toolset import Toolset
from agenthost.builtin_plugins.support.media import is_pdf, media_or_note, omission_note
from agenthost.hookspecs import Media, Message, Part, Reasoning, Text, ToolCall, ToolResult

_ABOUT_REASONING = (
    r"signature|thinking`?[ _]blocks?|ThinkChunk|encrypted.content|reasoning_(content|details)|\.reasoning\b|'rs_\w+'"
)
_ABOUT_IMAGES = r"image|\bvision|multi-?modal"
_ABOUT_DOCUMENTS = (
    r"\bpdf|\bdocument|file_data|input_file|['\"`]file['\"`]|invalid message format"
    r"|content must be a string|content\[\]\.type"
)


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
            call_id = short_id([call_id, len(self._used_call_ids)])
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

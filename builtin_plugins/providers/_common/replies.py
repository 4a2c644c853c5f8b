"""Builds a `Reply` from a provider's stream of events. Each API format subclasses `Assembler`."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple

from agenthost.builtin_plugins.providers._common.faults import excerpt, provider_fault
from agenthost.builtin_plugins.support.json_data import decode_arguments, load_json, object_at
from agenthost.hookspecs import ContextFull, Json, Message, Part, ProviderFault, Reply, Stream, Text, ToolCall, Usage

MAX_EVENT_BYTES = 32 << 20
MAX_REPLY_BYTES = 128 << 20
Stop = Literal["end", "length", "refused"]
_NORMAL_STOP_REASONS = ("stop", "tool_calls", "end_turn", "tool_use")
# Stop reasons are matched by their stems, because each vendor has its own, and gateways pass on those of others.
_FAILED = "error|fail|abort|cancel|timeout|insufficient|malformed"
_REFUSED = "filter|refus|safety|guardrail|block|recitation|prohibited|spii|sensitive|censor|moderat"
_CUT_SHORT = "length|max_|limit|exceed|truncat|incomplete|pause"
_TEXT_OR_NONE = (str, type(None))
_KEEP_ALIVES = ("ping", "keepalive")
WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError, OverflowError)  # from reading unexpected JSON


class SseEvent(NamedTuple):
    name: str
    data: str


class SseDecoder:
    """Decodes server-sent events from bytes that may be split anywhere.

    httpx-sse reads only an HTTP response, and with no limit. Command providers write to a pipe.
    """

    def __init__(self) -> None:
        self._line = bytearray()
        self._after_cr = False
        self._name = ""
        self._data: list[str] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[SseEvent]:
        """Return the events that this chunk completes."""
        if not chunk:
            return []
        lines = (chunk.removeprefix(b"\n") if self._after_cr else chunk).splitlines()
        self._after_cr = chunk.endswith(b"\r")
        rest = b"" if chunk.endswith((b"\r", b"\n")) else lines.pop()
        if lines and self._line:
            lines[0], self._line = bytes(self._line + lines[0]), bytearray()
        events = [event for event in map(self._take_line, lines) if event]
        self._line += rest
        self._check_size(len(self._line))
        return events

    def close(self) -> list[SseEvent]:
        """Return the last event, if the stream ended with no blank line after it."""
        return self.feed(b"\n\n") if self._line or self._data else []

    def _check_size(self, added: int) -> None:
        if self._size + added > MAX_EVENT_BYTES:
            raise ProviderFault(f"The provider sent an event of over {MAX_EVENT_BYTES >> 20} MiB. Check the provider.")

    def _take_line(self, data: bytes) -> SseEvent | None:
        line = data.decode(errors="replace").removeprefix("\ufeff")
        if not line:
            event = SseEvent(self._name, "\n".join(self._data))
            self._name, self._data, self._size = "", [], 0
            return event if event.data.strip() else None
        self._check_size(len(data))
        self._size += len(data)
        field, _, value = line.partition(":")
        if field == "event":
            self._name = value.strip()
        elif field == "data":
            self._data.append(value.removeprefix(" "))
        elif field == "error":  # not in the standard, but llama.cpp reports a failure so
            self._name = field
            self._data.append(value)
        return None


class NotJson(ProviderFault):
    """An event that is not valid JSON. From an endpoint, this most often means that the stream was cut."""


def tool_call(id: Any, name: Any, arguments: Any, opaque: Json | None = None) -> ToolCall:
    """Make a call from arguments that are JSON text or data. Unless they are one object, it is marked not to run."""
    call = ToolCall(str(id or ""), str(name or ""), {}, opaque=opaque)
    try:
        return replace(call, arguments=decode_arguments(arguments))
    except ValueError as error:
        text = excerpt(arguments if isinstance(arguments, str) else json.dumps(arguments))
        return replace(call, malformed=f"its arguments are not a valid JSON object ({error}). They were: {text}")


def _canonical(arguments: str) -> str | None:
    """Normalize a call's JSON arguments, so that they can be compared. Return None if they are not valid."""
    try:
        return json.dumps(decode_arguments(arguments), sort_keys=True)
    except ValueError:
        return None


def extends(earlier: str, later: str) -> bool:
    """Tell whether `later` holds all of the arguments in `earlier`, whose strings and brackets may have been closed."""
    return later.startswith(earlier.rstrip('"]} \n'))


def streamed_arguments(pieces: Sequence[str]) -> str:
    """Put together the arguments of one call from the pieces of a stream.

    Pieces are meant to be joined. But some servers put all of the arguments so far in each piece, some repeat the
    whole, and some send `{}` as a placeholder. Versions that disagree stay joined, which is no valid object.
    """
    pieces = list(filter(None, pieces))
    joined = join_deltas(pieces)
    if len(pieces) < 2 or _canonical(joined) is not None:
        return joined
    text, versions = "", set[str | None]()
    for piece in pieces[:-1] if pieces[-1] == "{}" else pieces:
        if piece.lstrip().startswith("{"):
            if extends(text, piece):
                text = ""
            elif version := _canonical(join_deltas([text])):
                versions.add(version)
                text = ""
        text += piece
    text = join_deltas([text])
    return text if versions <= {_canonical(text), "{}"} else joined


def join_deltas(pieces: Iterable[str]) -> str:
    """Join streamed pieces of text, of which each may hold half of a surrogate pair."""
    text = "".join(pieces)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def token_count(usage: Any, *path: str) -> int:
    """Return the token count at this path in a usage block, or 0 if the provider gave none."""
    count = object_at(usage, *path[:-1]).get(path[-1])
    return int(count) if isinstance(count, int | float) else 0


def with_reported_cost(counts: Usage, usage: Any) -> Usage:
    """Add the dollars that a usage block reports, as OpenRouter's does, to its token counts."""
    block = object_at(usage)
    costs: list[Any] = [block.get("cost")]
    if block.get("is_byok") is True:  # `cost` is then only the gateway's fee
        costs.append(object_at(block, "cost_details").get("upstream_inference_cost"))
    if all(type(cost) in (int, float) and 0 <= cost < 1e9 for cost in costs):
        return replace(counts, cost_usd=float(sum(costs)))
    return counts


class Assembler(ABC):
    """Builds one reply from its events, and reports text to `stream` on the way. Raises only `ProviderFault`."""

    decoder: ClassVar[type[SseDecoder]] = SseDecoder

    def __init__(self, author: str, stream: Stream) -> None:
        self._author, self._stream = author, stream
        self.complete = False  # the reply is whole, though its usage may still follow
        self.ended = False  # nothing more will follow
        self.paused = False  # the provider goes on with the reply if it is sent back
        self._has_shown = False
        self._calls_announced = False
        self._stop: Stop = "end"
        self._detail = ""
        self._usage = Usage()

    @abstractmethod
    def _take_event(self, kind: str, event: Json) -> None:
        """Handle one event of a stream, or the whole of a reply that was not streamed."""

    @abstractmethod
    def _parts(self) -> Iterable[Part]:
        """Return the parts of the finished reply."""

    def _show(self, *, reasoning: Any = None, text: Any = None) -> None:
        """Pass new reasoning or text on to the stream."""
        if not isinstance(reasoning, _TEXT_OR_NONE) or not isinstance(text, _TEXT_OR_NONE):
            raise TypeError
        if reasoning:
            self._has_shown = True
            self._stream.reasoning(reasoning)
        if text:
            self._has_shown = True
            self._stream.text(text)

    def may_be_refusal(self, fault: ProviderFault) -> bool:
        """Return whether an error in the stream may be about a part of the request, which could be changed."""
        return not (fault.transient or self._has_shown or isinstance(fault, ContextFull))

    def _take_stop_reason(self, reason: str) -> None:
        """Record the provider's reason for ending the reply, and raise if it is a failure."""
        self.complete = True
        if reason in _NORMAL_STOP_REASONS:
            return
        if re.search(_FAILED, reason.lower()):
            raise ProviderFault(f"The provider gave up on the reply ({reason}).", transient=True)
        if re.search(_REFUSED, reason.lower()):
            self._stop, self._detail = "refused", reason
        elif re.search(_CUT_SHORT, reason.lower()):
            self._stop, self._detail = "length", reason

    def _check_not_restarted(self, has_content: bool) -> None:
        """Raise if a reply starts after content has come. A gateway that retries mid-stream would double the answer."""
        if has_content:
            raise ProviderFault("The provider's reply broke off, and began again.", transient=True)

    def _take_end_marker(self) -> None:
        """Handle the `[DONE]` that ends some streams."""
        self.ended = True

    def feed(self, event: SseEvent) -> bool:
        """Handle one event. Return False if it only keeps the connection alive."""
        if self.ended or event.name in _KEEP_ALIVES:
            return False
        if event.data.strip() == "[DONE]":
            self._take_end_marker()
            return True
        try:
            data = load_json(event.data)
        except ValueError:
            if event.name == "error":
                raise provider_fault(event.data) from None
            message = f"The provider sent something that is not JSON: {excerpt(event.data)}"
            raise NotJson(message, transient=True) from None
        try:
            if event.name == "error" or data.get("error") or "error" in (data.get("type"), data.get("object")):
                raise provider_fault(data)
            self._take_event(data.get("type") or event.name, data)
        except WRONG_SHAPE:
            raise _wrong_format_fault(excerpt(event.data)) from None
        return data.get("type") not in _KEEP_ALIVES

    def reply(self) -> Reply:
        """Return the finished reply, or raise if the stream ended too early."""
        if not self.complete:
            raise ProviderFault("The provider's reply broke off before its end.", transient=True)
        try:
            parts = [part for part in self._parts() if not isinstance(part, Text) or part.text]
        except WRONG_SHAPE as error:
            raise _wrong_format_fault(str(error)) from None
        if self._calls_announced and self._stop == "end" and not any(isinstance(part, ToolCall) for part in parts):
            raise ProviderFault("The provider announced a tool call, and sent none.", transient=True)
        message = Message("assistant", tuple(_with_distinct_calls(parts)), self._author)
        return Reply(message, self._stop, self._usage, self._detail)


def _call_signature(call: ToolCall) -> str:
    return json.dumps([call.name, call.arguments], sort_keys=True)


def _with_distinct_calls(parts: Iterable[Part]) -> Iterator[Part]:
    """Give each call its own id, and drop a call that repeats an earlier one with the same id."""
    seen: dict[str, list[ToolCall]] = {}
    for part in parts:
        if isinstance(part, ToolCall):
            earlier = seen.setdefault(part.id, [])
            if part.id and any(_call_signature(call) == _call_signature(part) for call in earlier):
                continue
            if earlier or not part.id:
                part = replace(part, id=f"call_{os.urandom(8).hex()}")
            earlier.append(part)
        yield part


class ReplyReader:
    """Feeds an assembler from bytes: an event stream, or one JSON document from a server that does not stream."""

    def __init__(self, assembler: Assembler) -> None:
        self._assembler, self._decoder = assembler, assembler.decoder()
        self._size = 0
        self._document: bytearray | None = bytearray()  # all of the bytes, until an event shows them to be a stream

    def feed(self, chunk: bytes) -> bool:
        """Handle the next bytes. Return whether they held more of the reply, and not just keep-alives."""
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            raise ProviderFault(f"The reply is over {MAX_REPLY_BYTES >> 20} MiB. Set `agent.max_tokens`.")
        events = self._decoder.feed(chunk)
        if events:
            self._document = None
        elif self._document is not None:
            self._document += chunk
        return sum(map(self._assembler.feed, events)) > 0

    def close(self) -> None:
        """Handle the end of the body, which completes the last event or the JSON document."""
        events = self._decoder.close()
        text = self._document.decode("utf-8-sig", "replace").strip() if self._document else ""
        if not events and text.startswith("<"):
            raise ProviderFault("The provider answered with a web page. Check its `base_url`, and any proxy.")
        for event in events or ([SseEvent("", text)] if text and not text.startswith(":") else []):
            self._assembler.feed(event)


def _wrong_format_fault(sample: str) -> ProviderFault:
    return ProviderFault(f"The provider's reply is not in the format of its `type`. Check that setting: {sample}")

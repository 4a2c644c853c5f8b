"""Server-sent events, from bytes that may be split anywhere.

httpx-sse reads only an HTTP response, and with no limit. Command providers write to a pipe.
"""

import re
from typing import NamedTuple

from agenthost.hookspecs import ProviderFault

MAX_EVENT_BYTES = 32 << 20
_LINE_END = re.compile(rb"\r\n|\r|\n")


class SseEvent(NamedTuple):
    name: str
    data: str


class SseDecoder:
    def __init__(self) -> None:
        self._line = bytearray()
        self._after_cr = False
        self._name = ""
        self._data: list[str] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[SseEvent]:
        """The events that this chunk completes."""
        if not chunk:
            return []
        *ended, rest = _LINE_END.split(chunk.removeprefix(b"\n") if self._after_cr else chunk)
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for piece in ended:
            self._extend(piece)
            event = self._end_line()
            if event:
                events.append(event)
        self._extend(rest)
        return events

    def close(self) -> list[SseEvent]:
        """The last event, where the stream ended with no blank line after it."""
        return [event for event in (self._end_line(), self._end_line()) if event]

    def _extend(self, piece: bytes) -> None:
        self._line += piece
        self._size += len(piece)
        if self._size > MAX_EVENT_BYTES:
            raise ProviderFault(f"The provider sent an event of over {MAX_EVENT_BYTES >> 20} MiB. Check the provider.")

    def _end_line(self) -> SseEvent | None:
        line = self._line.decode("utf-8-sig", "replace")
        self._line.clear()
        if not line:
            event = SseEvent(self._name, "\n".join(self._data))
            self._name, self._data, self._size = "", [], 0
            return event if event.data.strip() else None
        field, _, value = line.partition(":")
        if field == "event":
            self._name = value.strip()
        elif field == "data":
            self._data.append(value.removeprefix(" "))
        elif field == "error":  # not in the standard, but llama.cpp reports a failure so
            self._name = field
            self._data.append(value)
        return None

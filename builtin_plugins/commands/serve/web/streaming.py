"""Streams a run's text to an HTTP caller, and notices when the caller leaves."""

import math
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream
from starlette.requests import Request
from starlette.types import Send

from agenthost.builtin_plugins.support.tasks import in_background
from agenthost.hookspecs import Delta, Discarded, Event, MessageAdded, RequestFinished
from agenthost.host import ungrouped

Write = Callable[[str], object]  # takes the next piece of an answer
RESTART_NOTE = "\n\n[The reply above was discarded. It starts again.]\n\n"
KEEP_ALIVE_SECONDS = 10  # proxies close a stream that is silent for long, as it is during a slow call
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


@asynccontextmanager
async def while_connected(request: Request) -> AsyncIterator[None]:
    """Cancel the block if the caller disconnects. Read the request's body first."""

    async def cancel_on_disconnect() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        tasks.cancel_scope.cancel()

    async with in_background(cancel_on_disconnect) as tasks:
        yield


class EventStream:
    """A streamed response. Its headers are sent as late as possible, so an early failure still gets its status."""

    def __init__(self, send: Send, opening: str, format_text: Callable[[str], str]) -> None:
        """`opening` has the first events, and `format_text` makes those for a piece of the answer."""
        self._send, self._opening, self._format_text = send, opening, format_text
        self.has_begun = False

    async def write(self, events: str, *, more: bool = True) -> None:
        if not self.has_begun:
            self.has_begun, events = True, self._opening + events
            await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        await self._send({"type": "http.response.body", "body": events.encode(), "more_body": more})

    async def _relay(self, texts: MemoryObjectReceiveStream[str]) -> None:
        """Send each text, and a keep-alive comment when none comes for a while."""
        while True:
            events = ": working\n\n"
            with anyio.move_on_after(KEEP_ALIVE_SECONDS):
                try:
                    events = self._format_text(await texts.receive())
                except anyio.EndOfStream:
                    return
            await self.write(events)

    @asynccontextmanager
    async def relaying(self, is_wanted: bool) -> AsyncIterator[Write | None]:
        """Yield a function that streams a piece of the answer, or None if the caller wants no stream."""
        if not is_wanted:
            yield None
            return
        writer, texts = anyio.create_memory_object_stream[str](math.inf)
        with texts, ungrouped():
            async with anyio.create_task_group() as group:
                group.start_soon(self._relay, texts)
                with writer:
                    yield writer.send_nowait


class TextStream:
    """Streams the text of a conversation's replies, and copes with retries, since sent text cannot be taken back."""

    def __init__(self, conversation: str, write: Write) -> None:
        self._conversation, self._write = conversation, write
        self._has_asked = False  # until the model is asked, assistant messages come from the caller's history
        self._separator = ""
        self._sent: list[str] = []  # the pieces of the current reply
        self._not_yet_repeated = ""  # the end of the sent text, which a retry has not reached

    def follow(self, event: Event) -> None:
        if event.conversation != self._conversation:  # a sub-agent's
            return
        match event:
            case Delta("text", text):
                self._add(text)
            case Discarded():
                self._not_yet_repeated = "".join(self._sent)
            case RequestFinished():
                self._has_asked = True
            case MessageAdded(message=message) if message.role == "assistant" and self._has_asked:
                self._end(message.text)

    def _add(self, text: str) -> None:
        """Send a piece of text. What a retry repeats of the text already sent is skipped."""
        if self._not_yet_repeated:
            same = len(os.path.commonprefix([self._not_yet_repeated, text]))  # noqa: RUF071
            self._not_yet_repeated, text = self._not_yet_repeated[same:], text[same:]
            if self._not_yet_repeated and text:
                text = self._restart() + text
        if text:
            self._write(self._separator + text)
            self._separator = ""
            self._sent.append(text)

    def _restart(self) -> str:
        """Tell the caller that the reply starts again, and return the text that the retry had repeated so far."""
        repeated = "".join(self._sent).removesuffix(self._not_yet_repeated)
        self._write(RESTART_NOTE)
        self._sent, self._not_yet_repeated = [], ""
        return repeated

    def _end(self, text: str) -> None:
        """Finish a reply whose complete text is `text`."""
        if self._not_yet_repeated == "".join(self._sent):  # the provider does not stream
            self._add(text)
        if self._not_yet_repeated:
            self._add(self._restart())
        if self._sent:
            self._sent, self._separator = [], "\n\n"

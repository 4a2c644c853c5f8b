"""A run's events and its answer, in the shapes of Chat Completions."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from agenthost.hookspecs import Delta, Discarded, Event, Json, MessageAdded, RequestFinished, Usage

MODEL = "agenthost"
RESTART_NOTE = "\n\n[The reply above was discarded. It starts again.]\n\n"


@dataclass
class Completion:
    """The outcome of one run."""

    conversation: str
    created: int = field(default_factory=lambda: int(time.time()))
    text: str = ""
    limit: str = ""  # why the run ended before its answer
    refusal: str = ""  # of the model or its provider
    usage: Usage = field(default_factory=Usage)

    def count(self, event: Event) -> None:
        if isinstance(event, RequestFinished):
            self.usage += event.usage

    @property
    def _finish_reason(self) -> str:
        return "content_filter" if self.refusal else "length" if self.limit else "stop"

    def _object(self, kind: str, choices: list[Json]) -> Json:
        id = f"chatcmpl-{self.conversation}"
        return {"id": id, "object": kind, "created": self.created, "model": MODEL, "choices": choices}

    def _counts(self) -> Json:
        return {
            "prompt_tokens": self.usage.input_tokens,
            "completion_tokens": self.usage.output_tokens,
            "total_tokens": self.usage.input_tokens + self.usage.output_tokens,
            "prompt_tokens_details": {"cached_tokens": self.usage.cache_read_tokens},
        }

    def _extras(self) -> Json:
        return {"agenthost": {"cost_usd": self.usage.cost_usd, "limit": self.limit or None}}

    def whole(self) -> Json:
        message = {"role": "assistant", "content": self.text, "refusal": self.refusal or None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._finish_reason}
        return self._object("chat.completion", [choice]) | {"usage": self._counts()} | self._extras()

    def chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return self._object("chat.completion.chunk", [choice])

    def last_chunk(self) -> Json:
        return self.chunk({"refusal": self.refusal} if self.refusal else {}, self._finish_reason) | self._extras()

    def usage_chunk(self) -> Json:
        return self._object("chat.completion.chunk", []) | {"usage": self._counts()}


class TextStream:
    """Streams the text of a conversation's replies. A retry cannot erase what the caller has been sent."""

    def __init__(self, conversation: str, write: Callable[[str], object]) -> None:
        self._conversation, self._write = conversation, write
        self._has_asked = False  # before that, an assistant's message is one of the caller's own
        self._separator = ""
        self._sent: list[str] = []  # of the reply under way
        self._ahead = ""  # the end of that, which a new attempt has not come to yet

    def follow(self, event: Event) -> None:
        if event.conversation != self._conversation:  # a sub-agent's
            return
        match event:
            case Delta("text", text):
                self._add(text)
            case Discarded():
                self._ahead = "".join(self._sent)
            case RequestFinished():
                self._has_asked = True
            case MessageAdded(message=message) if message.role == "assistant" and self._has_asked:
                self._end(message.text)

    def _add(self, text: str) -> None:
        """A new attempt that repeats what was sent goes on from there."""
        if self._ahead:
            same = len(os.path.commonprefix([self._ahead, text]))  # noqa: RUF071
            self._ahead, text = self._ahead[same:], text[same:]
            if self._ahead and text:
                text = self._restart() + text
        if text:
            self._write(self._separator + text)
            self._separator = ""
            self._sent.append(text)

    def _restart(self) -> str:
        """Returns as much as the new attempt had repeated."""
        repeated = "".join(self._sent).removesuffix(self._ahead)
        self._write(RESTART_NOTE)
        self._sent, self._ahead = [], ""
        return repeated

    def _end(self, text: str) -> None:
        if self._ahead == "".join(self._sent):  # the provider does not stream
            self._add(text)
        if self._ahead:
            self._add(self._restart())
        if self._sent:
            self._sent, self._separator = [], "\n\n"

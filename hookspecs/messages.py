"""A conversation and its messages, in a form that belongs to no provider."""

import json
import os
import time
from dataclasses import dataclass, field
from typing import Any, Literal

from agenthost.hookspecs._records import frozen

Json = dict[str, Any]  # a JSON object


@frozen
class Text:
    """A piece of text in a message or a result."""

    text: str

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise TypeError(f"`Text` takes a string, and not {type(self.text).__name__}")


@frozen
class Media:
    """An image, a sound or a document. A provider replaces what it cannot carry with a note."""

    media_type: str
    data: str  # base64
    uri: str = ""


@frozen
class Reasoning:
    """A model's thinking. `opaque` is what its provider needs to be sent back, such as a signature."""

    text: str
    opaque: Json | None = None


@frozen
class ToolCall:
    """A model's request to run a tool. `opaque` is what its provider needs to be sent back with it."""

    id: str
    name: str
    arguments: Json
    malformed: str = ""  # why the call must not run, such as arguments that were not JSON
    opaque: Json | None = None


@frozen
class ToolResult:
    """What a tool call returned. The model reads `parts`, and `structured` repeats some of it as data for programs."""

    call_id: str
    parts: tuple[Text | Media, ...]
    is_error: bool = False
    structured: Any = None

    def __post_init__(self) -> None:
        if not all(isinstance(part, Text | Media) for part in self.parts):  # stored, it would spoil the conversation
            raise TypeError("`parts` should hold `Text` and `Media`. For plain text, use `ToolResult.of(call, text)`")
        if self.structured is not None:
            try:
                json.dumps(self.structured, allow_nan=False)
            except (TypeError, ValueError, RecursionError) as error:
                raise TypeError(f"`structured` should be JSON data: {error}") from None

    @classmethod
    def of(cls, call: ToolCall, text: str, *, is_error: bool = False) -> "ToolResult":
        """Make a result that is only text."""
        return cls(call.id, (Text(text),), is_error)

    @property
    def text(self) -> str:
        """Its text parts, joined with line breaks."""
        return "\n".join([part.text for part in self.parts if isinstance(part, Text)])


Part = Text | Media | Reasoning | ToolCall | ToolResult  # one piece of a message


@frozen
class Message:
    """One message of a conversation.

    A `tool` message follows each assistant message that has calls, with one result for each call, in order.
    """

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    provider: str = ""  # who wrote it: reasoning and `opaque` data go back to that provider alone
    # By extension's name, JSON data that is stored with the message and never sent.
    notes: Json | None = field(default=None, compare=False, repr=False)
    # In a request only: tools that join after this message, each with the id of the search that found it, or "".
    loads: dict[str, str] | None = field(default=None, hash=False, repr=False)

    @property
    def text(self) -> str:
        """Its text parts, joined. Reasoning and tool results are left out."""
        return "".join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """Its tool calls, in order."""
        return tuple([part for part in self.parts if isinstance(part, ToolCall)])


_NOT_GIVEN = -1.0


@frozen
class Usage:
    """The tokens and cost of one request or of several. `input_tokens` includes the cached ones.

    A provider gives the counts, and `cost_usd` only if its API reports one. The hook `price_request` has the last word.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    # None where it is unknown, as it is for any tokens that were not priced, and for a sum that has such a part.
    cost_usd: float | None = field(default=_NOT_GIVEN, compare=False)

    def __post_init__(self) -> None:
        if self.cost_usd == _NOT_GIVEN:
            object.__setattr__(self, "cost_usd", None if self.input_tokens or self.output_tokens else 0.0)

    @property
    def counts(self) -> dict[str, int]:
        """The token counts, by the names of their fields."""
        return {name: count for name, count in vars(self).items() if name != "cost_usd"}

    def __add__(self, other: "Usage") -> "Usage":
        cost = None if self.cost_usd is None or other.cost_usd is None else round(self.cost_usd + other.cost_usd, 12)
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            cost,
        )


@dataclass
class Conversation:
    """The messages that the user, the model and the tools have exchanged, and what they have cost."""

    id: str = field(default_factory=lambda: f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}")
    messages: list[Message] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)

    def __getstate__(self) -> Json:
        """Leave the host's state for this conversation out of a copy or a pickle."""
        return {"id": self.id, "messages": self.messages, "usage": self.usage}


@frozen
class Answer:
    """What a run returns: the model's final text, and the conversation, which can be continued."""

    text: str
    conversation: Conversation
    structured: Any = None  # with a `schema`, the answer as JSON data or as an instance of the pydantic model

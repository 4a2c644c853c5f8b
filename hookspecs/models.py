"""What a provider is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from agenthost.hookspecs.messages import Json, Message, Usage
from agenthost.hookspecs.tools import Tool


@dataclass(frozen=True)
class Request:
    """`tools`, and each earlier message, stay the same objects from turn to turn while they are unchanged."""

    system: str
    messages: Sequence[Message]
    tools: Sequence[Tool]
    max_tokens: int | None = None
    answer_schema: Json | None = None  # the final answer should fit it; a provider that can enforce that may


@dataclass(frozen=True)
class Reply:
    """One whole assistant message. Its calls run only if `stop` is "end"."""

    message: Message
    stop: Literal["end", "length", "refused"] = "end"
    usage: Usage = Usage()
    detail: str = ""  # the provider's own word for a stop other than "end"


@dataclass(frozen=True)
class ModelLimits:
    max_tools: int | None = None
    context_tokens: int | None = None


class Stream(Protocol):
    """Where a model reports a reply while it arrives."""

    def sent(self) -> None:
        """The request has left, so the host has time for other work."""

    def text(self, delta: str) -> None: ...

    def reasoning(self, delta: str) -> None: ...

    def discard(self, reason: str) -> None:
        """What was streamed so far does not count: the request is being made again."""


class Model(Protocol):
    @property
    def limits(self) -> ModelLimits: ...

    async def reply(self, request: Request, stream: Stream) -> Reply:
        """Raises `ProviderFault` rather than return a reply whose end was not seen."""

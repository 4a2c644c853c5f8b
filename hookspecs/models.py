"""What a provider is asked, and what it answers."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import field
from typing import Literal, Protocol, TypeVar

from agenthost.hookspecs._records import frozen
from agenthost.hookspecs.messages import Json, Message, Usage
from agenthost.hookspecs.run import Run
from agenthost.hookspecs.tools import Tool

T = TypeVar("T")


@frozen
class Request:
    """What a model is asked in one turn.

    `tools`, and each earlier message, stay the same objects from turn to turn while they are unchanged.
    """

    system: str
    messages: Sequence[Message]
    tools: Sequence[Tool]
    max_tokens: int | None = None
    answer_schema: Json | None = None  # the JSON Schema of the final answer, which a provider may enforce
    run: Run | None = field(default=None, compare=False, repr=False)  # None outside a conversation
    deferred: Sequence[Tool] = ()  # may join `tools` later. The model does not see them, so they take no context
    compact: str | None = None  # from `Host.compact`: shorten the history, stressing this, and reply with the summary

    def state(self, factory: Callable[[], T]) -> T:
        """Return this conversation's state, as `Run.state` does. One model serves many conversations at once."""
        return self.run.state(factory) if self.run else factory()


@frozen
class Reply:
    """A model's whole reply to one request. Its calls run only if `stop` is "end"."""

    message: Message
    stop: Literal["end", "length", "refused"] = "end"
    usage: Usage = Usage()
    detail: str = ""  # the provider's own word for a stop other than "end"


@frozen
class ModelLimits:
    """What a model can take, as far as its provider knows."""

    max_tools: int | None = None
    context_tokens: int | None = None
    defers_tools: bool = False  # it can add a tool at the message whose `loads` names it, which keeps the cache valid


class Stream(Protocol):
    """Where a model reports a reply while it arrives."""

    def sent(self) -> None:
        """Report that the request has left, so that the host can use the wait for other work."""

    def text(self, delta: str) -> None:
        """Report the next piece of the answer."""

    def reasoning(self, delta: str) -> None:
        """Report the next piece of the model's thinking."""

    def discard(self, reason: str) -> None:
        """Report that what was streamed so far does not count, because the request is being made again."""


class Model(Protocol):
    """A language model that is open for requests."""

    @property
    def limits(self) -> ModelLimits:
        """What the model can take. It may change after a refusal."""

    async def reply(self, request: Request, stream: Stream) -> Reply:
        """Send a request and return the whole reply. A reply whose end never came raises `ProviderFault`."""


OpenModel = AbstractAsyncContextManager[Model]  # a model that is open for the length of an `async with` block


class WrapperModel:
    """A model that wraps another. Override `reply` to change requests or replies."""

    def __init__(self, inner: Model) -> None:
        self.inner = inner

    @property
    def limits(self) -> ModelLimits:
        return self.inner.limits

    async def reply(self, request: Request, stream: Stream) -> Reply:
        return await self.inner.reply(request, stream)


def wrap_model(opened: OpenModel | None, wrapper: Callable[[Model], Model]) -> OpenModel | None:
    """Put a wrapper around the model that `provide_model` opens: `return wrap_model((yield), Wrapper)`."""

    @asynccontextmanager
    async def wrapped(inner: OpenModel) -> AsyncIterator[Model]:
        async with inner as model:
            yield wrapper(model)

    return None if opened is None else wrapped(opened)

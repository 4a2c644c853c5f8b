"""A run, the person who answers its questions, and where its conversation is stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, Protocol, Self, TypeVar

from agenthost.hookspecs._records import frozen
from agenthost.hookspecs.events import Event
from agenthost.hookspecs.messages import Conversation, Message, ToolCall, ToolResult, Usage
from agenthost.hookspecs.tools import Preview, Tool

T = TypeVar("T")
Listener = Callable[[Event], None]  # a function that receives events


class Question(str):
    """A question's text, which also says whose it is. `conversation` is empty outside a run."""

    conversation: str

    def __new__(cls, text: str, conversation: str = "") -> Self:
        question = super().__new__(cls, text)
        question.conversation = conversation
        return question


class ApprovalRequest(Question):
    """The question whether a call may run, as text and as data. Secrets are masked in all of it.

    The text is `summary`, the indented text of `preview`, `reasons` and `question`, in that order. A front end that
    lays the question out in its own way reads those fields. Invisible characters in them are already spelled out.
    """

    call: ToolCall
    tool: Tool
    choices: tuple[str, ...]
    summary: str  # names the tool, and lists the call's arguments if there is no preview
    preview: Preview | None
    reasons: tuple[str, ...]  # sentences that say why the person is asked, and what an answer would permit
    question: str  # the closing sentence, which lists the choices
    is_special = False  # an ask rule, a guarded file or a hook singles the call out, so no blanket answer covers it

    @classmethod
    def of(
        cls,
        question: str,
        conversation: str,
        call: ToolCall,
        tool: Tool,
        choices: Sequence[str],
        *,
        summary: str = "",
        preview: Preview | None = None,
        reasons: Sequence[str] = (),
    ) -> Self:
        """Make a request from its fields."""
        # The indent keeps a line of the preview from passing for one of the host's own.
        indented = [f"  {line}" for line in preview.text.split("\n")] if preview else []
        request = cls("\n".join(filter(None, (summary, *indented, *reasons, question))), conversation)
        request.call, request.tool, request.choices = call, tool, tuple(choices)
        request.summary, request.preview, request.reasons, request.question = summary, preview, tuple(reasons), question
        return request


class Person(Protocol):
    """Someone who can answer the host's questions, one at a time. Within a run, each question is a `Question`."""

    async def choose(self, question: str, choices: Sequence[str]) -> str:
        """Ask the person to pick one of `choices`. The last is the safe one, and is the default.

        To an `ApprovalRequest`, `no: REASON` is an answer too, and the model is told the reason.
        """

    async def enter(self, question: str, *, secret: bool = False) -> str:
        """Ask the person to type a line. With `secret`, what they type is not shown."""


class Run(Protocol):
    """One prompt, followed through to its answer. Calls outside a run share one whose conversation's id is empty."""

    @property
    def conversation(self) -> Conversation:
        """The conversation that this run adds to."""

    @property
    def parent(self) -> "Run | None":
        """The run from within which this one was started."""

    @property
    def root(self) -> "Run":
        """The run that a person or a program started. It is this one, unless this is a sub-agent's."""

    @property
    def is_direct(self) -> bool:
        """Whether a person or a program makes the call for itself, by `agenthost call` or a plain `Host.call`."""

    @property
    def model(self) -> str | None:
        """The model that it was started with, as `Host.run` takes it. None outside a run."""

    @property
    def person(self) -> Person | None:
        """Who answers this run's questions. It is None where nobody can."""

    def state(self, factory: Callable[[], T]) -> T:
        """Return `factory()`, which is made once for this conversation and freed with it.

        The factory is the key: a class gives one value for the conversation, and a bound method one for each object.
        """

    def annotate(self, name: str, note: Any, usage: Usage = Usage()) -> None:
        """Store JSON data in the `notes` of the conversation's last message, where a later process finds it.

        `name` is the extension's. `usage` is what the note took to make, and adds to the conversation's.
        """

    def keep_pending(self, call: ToolCall) -> AbstractContextManager[None]:
        """Leave one of the model's calls pending if the run ends within the block, even by a kill.

        A run that goes on with no prompt then makes the call again, so it must be safe to repeat.
        """

    def emit(self, event: Event) -> None:
        """Report an event as this conversation's."""

    def warn(self, message: str, plugin: str = "") -> None:
        """Emit a warning, once in this conversation."""

    async def tools(self) -> Mapping[str, Tool]:
        """Return the host's tools, where those that this run may not use are marked `withheld`."""


@frozen
class StoredConversation:
    """One entry in the list of conversations that can be resumed."""

    id: str
    updated: datetime
    title: str  # one line


class ConversationStore(ABC):
    """Keeps conversations between commands. Secrets are masked in all that it is given."""

    @abstractmethod
    def add_message(self, conversation: Conversation, position: int, message: Message, usage: Usage) -> None:
        """Store the message at this index, in place of any that is there. A `Fault` ends the run."""

    @abstractmethod
    async def resume(self, id: str | None) -> Conversation:
        """Load a stored conversation, by default the project's latest. Raises `Fault` if there is none."""

    def add_notes(self, conversation: Conversation, position: int, message: Message, usage: Usage) -> None:
        """Store the last message's new `notes`, such as a summary. By default the message is stored again."""
        self.add_message(conversation, position, message, usage)

    def add_result(self, conversation: Conversation, result: ToolResult) -> None:  # noqa: B027
        """Store one call's result at once, in case the host is killed before the message that holds them all."""

    def recent(self) -> Sequence[StoredConversation]:
        """List the project's conversations, the latest first, for `--resume` to offer."""
        return ()

    def release(self, conversation: Conversation) -> None:  # noqa: B027
        """Let go of a conversation that the chat has left, so that another process may take it."""

"""One run: its conversation, its person, its tools, and the state that extensions keep for it."""

import fnmatch
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from agenthost.hookspecs import (
    Conversation,
    Diagnostic,
    Event,
    Host,
    Listener,
    Person,
    StopRun,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
)
from agenthost.host.errors import root_cause
from agenthost.host.runtime.events import EventBus

T = TypeVar("T")
# A task that outlives the run that started it, such as a server's, sets this to None.
CURRENT_RUN: ContextVar["AgentRun | None"] = ContextVar("run", default=None)
PENDING = {"agenthost": "pending"}  # as a result's `structured`: a later run may still make the call
INTERRUPTED = "The call was interrupted. Its outcome is unknown, and it was not run again."


def interrupted_result(call: ToolCall) -> ToolResult:
    """Make the result of a call whose outcome is unknown."""
    return ToolResult.of(call, INTERRUPTED, is_error=True)


def pending_result(call: ToolCall, why: str) -> ToolResult:
    """Make the result of a call that a later run may still make."""
    return replace(ToolResult.of(call, why, is_error=True), structured=PENDING)


class _Warnings(set[Event]):
    """Warnings that were already shown in a conversation."""


@dataclass(eq=False)
class AgentRun:
    """Implements `Run`, where the methods are described."""

    host: Host
    events: EventBus
    conversation: Conversation
    person: Person | None
    listener: Listener | None = None
    parent: "AgentRun | None" = None
    only: Collection[str] | None = None  # globs of the tools that it may use
    model: str | None = None
    unstarted: set[str] = field(default_factory=set)  # ids of the calls that had not begun when the run ended
    repeatable: set[str] = field(default_factory=set)  # and of those that had, but can be made again
    is_active: bool = False
    is_direct: bool = False

    def __post_init__(self) -> None:
        # The extensions' state is kept on the conversation, so that it is freed with it even if it refers back to it.
        states = vars(self.conversation).setdefault("_states", weakref.WeakKeyDictionary())
        self._state: dict[object, Any] = states.setdefault(self.host, {})
        self._listeners: list[Listener] = [self.listener] if self.listener else []
        self._listeners += self.parent._listeners if self.parent else []
        self._tools: tuple[Mapping[str, Tool], Mapping[str, Tool]] | None = None  # as given, and as narrowed

    @property
    def root(self) -> "AgentRun":
        return self.parent.root if self.parent else self

    @contextmanager
    def as_current(self) -> Iterator[None]:
        """Make this the run that `Host.current_run` gives, for the length of the block."""
        token, self.is_active = CURRENT_RUN.set(self), True
        try:
            yield
        finally:
            self.is_active = False
            CURRENT_RUN.reset(token)

    def state(self, factory: Callable[[], T]) -> T:
        if factory not in self._state:
            self._state[factory] = factory()
        made: T = self._state[factory]
        return made

    def annotate(self, name: str, note: Any, usage: Usage = Usage()) -> None:
        messages, store = self.conversation.messages, self.host.store
        messages[-1] = replace(messages[-1], notes={**(messages[-1].notes or {}), name: note})
        self.conversation.usage += usage
        if store:
            store.add_notes(self.conversation, len(messages) - 1, self.host.secrets.mask(messages[-1]), usage)

    @contextmanager
    def keep_pending(self, call: ToolCall) -> Iterator[None]:
        if self.host.store:  # the call's real result replaces this one
            self.host.store.add_result(self.conversation, pending_result(call, INTERRUPTED))
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Exception) or isinstance(root_cause(error), StopRun):
                self.repeatable.add(call.id)
            raise

    def emit(self, event: Event) -> None:
        if self.events.admit(event, self.state(_Warnings)):
            self.publish(self.host.secrets.mask(event))

    def publish(self, event: Event) -> None:
        """Deliver an event of the kernel's own, whose secrets are already masked."""
        self.events.publish(event, self, self._listeners)

    def warn(self, message: str, plugin: str = "") -> None:
        self.emit(Diagnostic("warning", message, plugin=plugin))

    def _narrowed(self, tool: Tool) -> Tool:
        """Withhold a tool unless it is among those that this run may use."""
        names = (tool.name, *tool.other_names)
        is_helper = tool.on_demand and tool.never_asks  # such as the one that pages a result
        if tool.withheld or is_helper or any(fnmatch.filter(names, glob) for glob in self.only or ()):
            return tool
        return replace(tool, withheld="it is not among this run's tools.")

    async def tools(self) -> Mapping[str, Tool]:
        given = await (self.parent or self.host).tools()
        if self.only is None:
            return given
        if self._tools is None or self._tools[0] is not given:
            self._tools = given, {name: self._narrowed(tool) for name, tool in given.items()}
        return self._tools[1]

"""The base class of the chat's screen and the plain progress lines. It holds output back while a question is open."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, TextIO

import anyio

from agenthost.builtin_plugins.support.runs import agents_of, parent_of
from agenthost.builtin_plugins.support.tasks import in_background
from agenthost.hookspecs import (
    ApprovalRequest,
    CallDecided,
    CallFinished,
    CallOutput,
    CallProgress,
    CallStarted,
    Diagnostic,
    Event,
    Host,
    Log,
    MessageAdded,
    Person,
    Preview,
    Question,
    RequestFinished,
    ToolCall,
    Usage,
)
from agenthost.host import CommandLine, terminal_person


def is_shown(event: Event) -> bool:
    """Tell whether to show an event. A sub-agent's text is hidden, because it could be mistaken for the answer."""
    always = isinstance(event, CallStarted | CallProgress | CallFinished | Diagnostic | Log)
    return always or parent_of(event.conversation) is None


def sub_agent_prefix(conversation: str) -> str:
    """Return the indent and the name that go before a sub-agent's call. The main agent's calls get none."""
    agents = agents_of(conversation)
    return f"{'  ' * len(agents)}{agents[-1]} " if agents else ""


@dataclass
class RunningCall:
    """What a display knows of a call that has started and not finished."""

    call: ToolCall
    decided_at: float | None = None
    was_asked: bool = False  # whether the person was asked to approve it
    edit: Preview | None = None  # the change that it is to make to a file
    progress: CallProgress | CallOutput | None = None  # the latest
    reports_shown: int = 0
    last_shown_at: float = 0.0


class Display(ABC):
    """Shows a host's events at the terminal, and adds up their usage. It is the host's `Person` too."""

    host: Host
    _person: Person
    question_stream: TextIO | None = None  # where questions appear, if not on standard error

    def __init__(self, cli: CommandLine) -> None:
        self.cli = cli
        self.usage = Usage()
        self.conversation: str | None = None
        self.model: str | None = None  # the last model that answered
        self.running: dict[tuple[str, str], RunningCall] = {}  # by conversation id and call id
        self._question_lock = anyio.Lock()
        self._held_events: list[tuple[Event, RunningCall | None]] | None = None  # None unless a question is open

    @abstractmethod
    def show(self, event: Event, running: RunningCall | None) -> None:
        """Show an event. `running` is the call that it is about, if any."""

    @abstractmethod
    def tick(self) -> float:
        """Redraw what changes with time, such as a spinner. Return the seconds until the next tick."""

    @abstractmethod
    def release_terminal(self) -> None:
        """Stop drawing and end the current line, so that something else can write to the terminal."""

    @property
    def starting(self) -> list[str]:
        """The keys of the servers that are still starting."""
        return [key for key, server in self.host.servers.items() if server.state == "starting"]

    @asynccontextmanager
    async def open(self, **options: Any) -> AsyncIterator[Host]:
        """Open a host whose events and questions are shown on this display."""
        if person := terminal_person(self.question_stream):
            self._person = person
        async with (
            self.cli.host(listener=self.receive, person=lambda: person and self, **options) as self.host,
            in_background(self._keep_ticking),
        ):
            try:
                yield self.host
            finally:
                self.release_terminal()

    async def _keep_ticking(self) -> None:
        while True:
            await anyio.sleep(self.tick() if self._held_events is None else 0.1)

    def receive(self, event: Event) -> None:
        """Record what an event says about usage and calls, and show it unless a question is open."""
        conversation, running = event.conversation, None
        match event:
            case MessageAdded() if parent_of(conversation) is None:
                self.conversation = conversation
            case RequestFinished():
                self.usage += event.usage
                self.model = event.model if parent_of(conversation) is None and not event.error else self.model
            case CallStarted(call):
                self.running[conversation, call.id] = RunningCall(call)
            case CallDecided(call) if running := self.running.get((conversation, call.id)):
                running.decided_at = time.monotonic()
            case CallProgress(id) | CallOutput(id) if running := self.running.get((conversation, id)):
                running.progress = event
            case CallFinished(call) if running := self.running.pop((conversation, call.id), None):
                if running.decided_at is not None:  # leaves out the wait for approval
                    event = replace(event, seconds=time.monotonic() - running.decided_at)
        if self._held_events is None:
            self.show(event, running)
        elif not isinstance(event, CallOutput):  # a question may stay open for long, and `running` has the latest
            self._held_events.append((event, running))

    @asynccontextmanager
    async def _asking(self, question: str) -> AsyncIterator[None]:
        """Keep the terminal for one question, and show the events that arrived meanwhile when the block ends."""
        async with self._question_lock:
            self.release_terminal()
            if isinstance(question, Question) and (agents := agents_of(question.conversation)):
                print(f"From the sub-agent {agents[-1]}:", file=self.question_stream or sys.stderr, flush=True)
            held = self._held_events = []
            try:
                yield
            finally:
                self._held_events = None
                for event, running in held:
                    self.show(event, running)

    async def choose(self, question: str, choices: Sequence[str]) -> str:
        if isinstance(question, ApprovalRequest) and (key := (question.conversation, question.call.id)) in self.running:
            self.running[key].was_asked = True
        async with self._asking(question):
            return await self._person.choose(question, choices)

    async def enter(self, question: str, *, secret: bool = False) -> str:
        async with self._asking(question):
            return await self._person.enter(question, secret=secret)

"""Relates runs to each other, and holds what the extensions of one conversation share.

A sub-agent's conversation has an id that begins with its parent's, so any event or store can tell whose it is.
"""

import asyncio
import contextvars
import os
import re
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary, finalize

import anyio
from anyio.abc import TaskGroup

from agenthost.hookspecs import Conversation, ConversationStore, Host, Person, Run, hookimpl

_CHILD = re.compile(r"(?P<parent>.*)\+(?P<agent>[\w.-]+)\+[0-9a-f]{8}", re.DOTALL)
# The name of the caller for whom a service makes the current run or call. It is None outside a service.
CALLER: contextvars.ContextVar[str | None] = contextvars.ContextVar("caller", default=None)


def child_id(parent: str, agent: str) -> str:
    """Make the id of a new sub-agent's conversation."""
    name = re.sub(r"[^A-Za-z0-9_.-]", ".", agent)[-48:]  # the id is part of a file's name
    return f"{parent}+{name}+{os.urandom(4).hex()}"


def parent_of(conversation: str) -> str | None:
    """Return the id of a sub-agent's parent conversation, or None if this is not a sub-agent's conversation.

    The id is empty if the sub-agent was called outside a run.
    """
    match = _CHILD.fullmatch(conversation)
    return match["parent"] if match else None


def agents_of(conversation: str) -> list[str]:
    """List the names of the sub-agents that lead to a conversation, outermost first."""
    match = _CHILD.fullmatch(conversation)
    return [*agents_of(match["parent"]), match["agent"]] if match else []


def root_of(conversation: str) -> str:
    """Return the id of the top-level conversation that this one belongs to."""
    parent = parent_of(conversation)
    return conversation if parent is None else root_of(parent)


class _Shared:
    """One host's tables for the functions below."""

    def __init__(self, host: Host) -> None:
        self.question_locks = WeakValueDictionary[int, asyncio.Lock]()  # by the `id` of each person
        self.endings: dict[int, Ending] = {}  # those that something waits for, by the `id` of each conversation
        self.groups: dict[str, dict[object, Any]] = {}  # what grouped runs share, by their conversation's id


def question_lock(host: Host, person: Person) -> asyncio.Lock:
    """Return the lock to hold while asking a person, so that each person gets one question at a time."""
    return host.shared(_Shared).question_locks.setdefault(id(person), asyncio.Lock())


class _Scripts(dict[object, str]):
    """A conversation's setup scripts. The class is their key in `Run.state`."""


def setup_scripts(run: Run) -> dict[object, str]:
    """Return the bash scripts that run before each shell command, under keys that their extensions chose.

    An extension adds to the result. A sub-agent shares its parent's scripts.
    """
    return run.root.state(_Scripts)


class Ending:
    """The end of one conversation. `reason` is what `end_conversation` was given, if anything."""

    def __init__(self) -> None:
        self.event, self.reason = anyio.Event(), ""


def ending_of(host: Host, conversation: Conversation) -> Ending:
    """Return what is set when `end_conversation` is called for this conversation, or at last when it is freed.

    Closing the host does not set it. A task that waits for it must not hold the conversation: see `start_detached`.
    """
    endings, key, loop = host.shared(_Shared).endings, id(conversation), asyncio.get_running_loop()

    def on_freed() -> None:
        with suppress(KeyError, RuntimeError):  # it was ended already, or the loop has closed
            loop.call_soon_threadsafe(endings.pop(key).event.set)  # any thread may collect it

    if key not in endings:
        endings[key] = Ending()
        finalize(conversation, on_freed)
    return endings[key]


def end_conversation(host: Host, conversation: Conversation, reason: str = "") -> None:
    """End what lasts as long as a conversation, such as its background commands. `reason` is for SessionEnd hooks."""
    if ending := host.shared(_Shared).endings.pop(id(conversation), None):
        ending.reason = reason
        ending.event.set()


def start_detached(tasks: TaskGroup, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
    """Start a task that is part of no run, and so does not keep the caller's conversation alive."""
    contextvars.Context().run(lambda: tasks.start_soon(work))


@contextmanager
def as_one_run(host: Host, conversation: Conversation) -> Iterator[None]:
    """Group the runs of a conversation within the block, so that they share one budget."""
    groups = host.shared(_Shared).groups
    if conversation.id in groups:  # the block that made the group ends it
        yield
        return
    groups[conversation.id] = {}
    try:
        yield
    finally:
        del groups[conversation.id]


def group_state(host: Host, conversation: Conversation) -> dict[object, Any]:
    """Return the state that runs grouped by `as_one_run` share. Outside a group, it is new each time."""
    return host.shared(_Shared).groups.get(conversation.id, {})


class NoHistory:
    """An extension that stores no conversations, for a host whose runs nobody will resume."""

    @hookimpl(wrapper=True)
    def provide_store(self) -> Generator[None, ConversationStore | None, None]:
        """Discard the store that any other extension provides."""
        yield

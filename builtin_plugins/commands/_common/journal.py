"""A run's journal, which records the model's replies, the calls that began or wait, and their results.

An entry's key is its kind and its position in the conversation, since the order of entries varies when calls overlap.
"""

import asyncio
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO, NamedTuple

from agenthost.builtin_plugins.support.files import refuse_newer_format
from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.runs import agents_of
from agenthost.hookspecs import Conversation, Host, Json, Message, RequestFinished, Usage, UsageFault

MAX_DEPTH = 400  # of a checkpoint, which must have room for a deeply nested result inside it
RESULT = "result"  # the key of the entry that ends a run
NOTE = "journal"  # the note of a reply in which a call waits. It holds the entries that the call goes on from
Checkpoint = tuple[Json, Callable[[], object]]  # entries, and what to call once they are in the database


def encode_usage(usage: Usage) -> Json:
    return {**usage.counts, "cost_usd": usage.cost_usd}


def entries_for_retry(entries: Json) -> Json:
    """Keep the entries up to the last call that could write, so that a retry repeats no write, and the total spent."""
    keys = list(entries)
    end = max((at + 1 for at, key in enumerate(keys) if key.startswith("write ") and entries[key]), default=0)
    return {key: entries[key] for at, key in enumerate(keys) if at < end or key == "spent"}


def noted_entries(messages: Sequence[Message]) -> Json:
    """Return the entries that a wait has left in the notes of these messages."""
    return {key: value for each in messages for key, value in (each.notes or {}).get(NOTE, {}).items()}


class Journal:
    """The entries of one run. The run's task adds them, and a workflow's thread saves each checkpoint in `outbox`.

    With no outbox they stay in memory.
    """

    def __init__(self, entries: Json, outbox: SimpleQueue[Checkpoint | None] | None = None) -> None:
        self.earlier, self._outbox = entries, outbox  # what earlier attempts saved
        self._loop = asyncio.get_running_loop()
        self._added: Json = {}
        self._unsaved: Json = {}
        self._needs_checkpoint = False
        self._last_saved: asyncio.Event | None = None
        spent = entries.get("spent", {})
        self.usage = Usage(**spent.get("usage", {}))
        self.model: str | None = spent.get("model")  # the last model that answered
        self.started: set[str] = set()  # the calls that have passed approval

    def add(self, key: str, value: Any) -> None:
        """Add an entry, which is saved with the next checkpoint, whenever that comes."""
        self._added[key] = self._unsaved[key] = value

    def save(self, key: str, value: Any) -> None:
        """Add an entry, and save it when the task next waits, so that a reply and its call share a checkpoint."""
        self.add(key, value)
        self._needs_checkpoint = True
        self._loop.call_soon(self.checkpoint)

    def entries_of_call(self, position: str) -> Json:
        """Return the entries of a call and of all that ran within it, without the usage that was already counted."""
        return {
            key: value | {"usage": {}} if key.startswith("reply ") else value
            for key, value in (self.earlier | self._added).items()
            if f"{key.partition(' ')[2]}/".startswith(f"{position}/")
        }

    def checkpoint(self) -> None:
        if self._needs_checkpoint and self._outbox:
            self._last_saved = asyncio.Event()
            self._outbox.put((self._unsaved, partial(self._loop.call_soon_threadsafe, self._last_saved.set)))
            self._unsaved, self._needs_checkpoint = {}, False

    @property
    def is_saving(self) -> bool:
        return self._needs_checkpoint or (self._last_saved is not None and not self._last_saved.is_set())

    async def wait_until_saved(self) -> None:
        """Wait until the checkpoints are in the database. This never returns if another worker has taken the run."""
        self.checkpoint()
        if self._last_saved:
            await self._last_saved.wait()

    def charge(self, event: RequestFinished, is_own: bool) -> None:
        """Add a request's usage to the run's total. `is_own` is false for a request of a sub-agent."""
        self.usage += event.usage
        self.model = event.model if is_own and not event.error else self.model
        self.add("spent", {"usage": encode_usage(self.usage), "model": self.model})


class FileJournal(Journal):
    """A journal that appends each checkpoint to a file, for a run that has no queue."""

    VERSION = 1

    def __init__(self, entries: Json, file: BinaryIO) -> None:
        super().__init__(entries)
        self._file = file

    @classmethod
    def read(cls, path: Path) -> Json:
        """Return a file's entries. A last line that a kill cut short is dropped: nothing had acted on it yet."""
        entries: Json = {}
        for line in path.read_bytes().split(b"\n")[:-1]:
            checkpoint = load_json(line, max_depth=MAX_DEPTH)
            refuse_newer_format(path, checkpoint["version"], cls.VERSION)
            entries |= checkpoint["entries"]
        return entries

    def save(self, key: str, value: Any) -> None:
        self.add(key, value)
        self._file.write(json.dumps({"version": self.VERSION, "entries": self._unsaved}).encode() + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())  # or after a power cut, a write would seem not to have begun
        self._unsaved = {}


class Scope(NamedTuple):
    """The journal that the current task records into, and the call that the task runs within, if any."""

    journal: Journal
    call: str = ""  # that call's position
    can_wait: bool = True  # whether a later run could come back to that call
    inner_can_wait: bool = True  # and to the calls that it makes

    def position(self, conversation: Conversation) -> str:
        """Return a journal key for this point in a conversation, which is the same in every attempt."""
        return f"{self.call}/{len(agents_of(conversation.id))}.{len(conversation.messages)}"


def message_count(key: str) -> int:
    """Return how many messages the outermost conversation had when the entry with this key was made."""
    return int(key.split("/")[1].partition(".")[2])


SCOPE: ContextVar[Scope | None] = ContextVar("journal", default=None)


@contextmanager
def recording(scope: Scope) -> Iterator[None]:
    """Record the requests and calls of the block in the scope's journal."""
    token = SCOPE.set(scope)
    try:
        yield
    finally:
        SCOPE.reset(token)


def require_journal(host: Host) -> None:
    """Raise `UsageFault` if nothing would write the journal, since a run would then repeat its calls after a kill."""
    if not any(each.name == "journal" and each.state == "loaded" for each in host.extensions):
        raise UsageFault("A run cannot survive a kill without the extension `journal`. Check `[extensions] disable`.")

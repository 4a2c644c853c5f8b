"""Stores conversations as they happen, and adds the `history` command.

Each conversation has a file, which is locked so that only one process writes to it.
"""

import json
import os
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from io import FileIO
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from agenthost.builtin_plugins.history import records
from agenthost.builtin_plugins.support.platforms import try_lock
from agenthost.builtin_plugins.support.runs import parent_of, root_of
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.hookspecs import (
    Command,
    Conversation,
    ConversationStore,
    Fault,
    Host,
    Message,
    StoredConversation,
    ToolResult,
    Usage,
    UsageFault,
    encode_message,
    encode_part,
    hookimpl,
    hookspec,
)
from agenthost.host import explain, private_folder

MAX_OPEN = 32  # files; a program that embeds the host may have any number of conversations
MAX_RECALLED = 50  # conversations whose typed lines the chat recalls
MAX_OFFERED = 500  # conversations that a bare --resume offers


class _Hookspecs:
    @hookspec
    def forget_conversation(self, id: str, host: Host) -> Callable[[], Awaitable[None]] | None:
        """Return a function that deletes what your extension keeps about a conversation that was just deleted."""


@hookimpl
def add_hookspecs() -> object:
    return _Hookspecs


@hookimpl
def add_commands() -> list[Command]:
    return [Command("history", "List, show and delete conversations.", f"{__name__}.command:history", Command.INSPECT)]


@hookimpl
def provide_store(host: Host) -> ConversationStore:
    return FileStore(host)


@hookimpl
def save_chat_input(line: str, conversation: Conversation, host: Host) -> None:
    if isinstance(host.store, FileStore):  # it may be another extension's
        host.store.add_typed(conversation, line)


@hookimpl
def load_chat_input(host: Host) -> list[str] | None:
    return host.store.typed() if isinstance(host.store, FileStore) else None


def id_of(path: Path) -> str:
    """Return the id of the conversation that is stored at a path."""
    return unquote(path.name.removesuffix(".jsonl"))


def _open_locked(path: Path, *, create: bool) -> FileIO:
    """Open a conversation's file for appending. Raises `Fault` if another process has it locked."""

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags if create else flags & ~os.O_CREAT, 0o600)

    file = FileIO(path, "a+", opener=opener)
    if not try_lock(file.fileno()):
        file.close()
        raise Fault(f"The conversation {id_of(path)} is in use by another run. End that one, or start a new one.")
    return file


def _write_all(file: FileIO, data: bytes) -> None:
    while data:  # a write that fills the disk is cut short, and only the next one fails
        data = data[file.write(data) :]


@dataclass
class _FileState:
    """The state of a conversation's file, as this host last wrote it."""

    path: Path
    file: FileIO | None = None  # while this host holds its lock
    size: int | None = None  # in bytes, after this host's last write
    failed: bool = False


class FileStore(ConversationStore):
    """Keeps each conversation in a file of its own. The most recently opened files stay locked."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._folder = host.folders.project / "conversations"
        self._open: dict[Path, _FileState] = {}
        self._states: dict[int, _FileState] = {}  # by the identity of each conversation that is still alive
        host.resources.callback(self._close_all)

    def _folders(self) -> Iterator[Path]:
        """Yield this project's folder of conversations, and then those of all projects."""
        yield self._folder
        yield from self._host.folders.project.parent.glob(f"*/{self._folder.name}")

    def _path(self, id: str) -> Path:
        """Return a conversation's path. A sub-agent's file is in a folder beside that of its root conversation."""
        folder = self._folder if parent_of(id) is None else self._folder / f"{quote(root_of(id), safe='')}.agents"
        return folder / f"{quote(id, safe='')}.jsonl"

    def agents(self, path: Path) -> list[Path]:
        """List the files of the sub-agents that a conversation started, directly or not."""
        folder = path.with_suffix(".agents") if parent_of(id_of(path)) is None else path.parent
        return sorted(each for each in folder.glob("*.jsonl") if id_of(each).startswith(f"{id_of(path)}+"))

    def paths(self, *, every_project: bool = False) -> list[Path]:
        """List the conversations' files, the latest first."""
        folders = set(self._folders()) if every_project else [self._folder]
        found = []
        for path in (path for folder in folders for path in folder.glob("*.jsonl")):
            with suppress(FileNotFoundError):  # another process has just deleted it
                found.append((path.stat().st_mtime_ns, path.name, path))
        return [path for *_, path in sorted(found, reverse=True)]

    def summary(self, path: Path) -> tuple[StoredConversation, str] | None:
        """Return a file's summary and its project's folder. An unreadable file gives a warning, and None."""
        try:
            lines = records.read(path)
            header = next(lines, {})
            first = next((record["message"] for record in lines if "message" in record), Message("user", ()))
            updated = datetime.fromtimestamp(path.stat().st_mtime).astimezone()
        except (Fault, OSError) as error:
            self._host.warn(explain(error))
            return None
        prompt = (first.notes or {}).get("command") or first.text  # as it was typed, and not what it became
        title = one_line(prompt.strip().partition("\n")[0], 60)
        return StoredConversation(id_of(path), updated, title), header.get("project", "")

    def recent(self) -> list[StoredConversation]:
        return [stored for stored, _ in filter(None, map(self.summary, self.paths()[:MAX_OFFERED]))]

    def find(self, id: str) -> Path:
        """Return the file of a conversation in any project. Raises `UsageFault` if there is none."""
        for folder in self._folders():
            path = folder / self._path(id).relative_to(self._folder)
            if os.path.isfile(path):
                return path
        raise UsageFault(f"There is no conversation `{id}`. `agenthost history --all` lists them.")

    async def resume(self, id: str | None) -> Conversation:
        """Load a conversation, and keep it locked against other processes."""
        if id and parent_of(id) is not None:
            raise UsageFault(f"`{id}` is a sub-agent's conversation, which cannot be resumed. Resume its parent's.")
        path = next(iter(self.paths()), None) if id is None else self.find(id)
        if path is None:
            raise UsageFault(
                "This project has no conversation to continue. Leave out --continue to start one. "
                "`agenthost history --all` lists those of other folders, and of one that was moved."
            )
        id = id_of(path)
        state, is_torn = _FileState(path), records.is_torn(path)
        self._lock(state)
        conversation = records.load(path, id)
        if not conversation.messages:
            raise Fault(
                f"Nothing of the conversation {id} was stored, as happens on a full disk. "
                "Start a new one, or name an earlier one with --resume: `agenthost history` lists them."
            )
        self._track(conversation, state)
        if is_torn:
            self._host.warn(f"the end of the conversation {id} was not stored, so it goes on from an earlier point.")
        return conversation

    def typed(self) -> list[str]:
        """Return the lines that were typed in this project's latest chats, oldest first."""
        lines = []
        for path in reversed(self.paths()[:MAX_RECALLED]):
            with suppress(OSError, ValueError), path.open("rb") as file:
                lines += [json.loads(line)["typed"] for line in file if line.startswith(b'{"typed"')]
        return lines

    def delete(self, path: Path) -> None:
        """Delete a conversation's file and its sub-agents' files. Raises `Fault` if another run has it open."""
        _open_locked(path, create=False).close()
        for each in self.agents(path):
            each.unlink()
        with suppress(OSError):
            path.with_suffix(".agents").rmdir()
        path.unlink()

    def add_message(self, conversation: Conversation, position: int, message: Message, usage: Usage) -> None:
        if message.role != "tool":  # its results were stored one by one
            data = encode_message(message)
            # Beside the message, since the first reader of this format refuses an unknown key inside one.
            beside = {"message_notes": data.pop("notes")} if "notes" in data else {}
            self._append(conversation, message=data, **beside, **records.usage_fields(usage))  # last, for `total_usage`

    def add_notes(self, conversation: Conversation, position: int, message: Message, usage: Usage) -> None:
        self._append(conversation, notes=message.notes, role=message.role, **records.usage_fields(usage))

    def add_result(self, conversation: Conversation, result: ToolResult) -> None:
        self._append(conversation, result=encode_part(result))

    def add_typed(self, conversation: Conversation, line: str) -> None:
        """Store a typed line in its conversation's file, so that it is deleted with it."""
        self._append(conversation, typed=line)

    def release(self, conversation: Conversation) -> None:
        state = self._states.get(id(conversation))
        if state:
            self._close(state, sync=True)

    def _track(self, conversation: Conversation, state: _FileState) -> _FileState:
        """Remember a conversation's file until the conversation object is freed."""
        self._states[id(conversation)] = state
        weakref.finalize(conversation, self._states.pop, id(conversation))
        return state

    def _append(self, conversation: Conversation, **record: Any) -> None:
        """Append a record without buffering, so that a kill loses nothing.

        After a failed write, nothing more is stored, so that the file has no gap.
        """
        state = self._states.get(id(conversation))
        if state is None:
            state = self._track(conversation, _FileState(self._path(conversation.id)))
        if state.failed:
            return
        try:
            file = state.file or self._lock(state)
            _write_all(file, records.encode(**record))
            state.size = file.tell()
        except OSError as error:
            state.failed = True
            self._host.warn(f"the conversation is not being stored in {self._folder}: {explain(error)}")

    def _lock(self, state: _FileState) -> FileIO:
        """Open and lock a conversation's file, closing the oldest one if too many are open."""
        if state.path in self._open:  # for another object with this conversation's id
            self._close(self._open[state.path])
        elif len(self._open) >= MAX_OPEN:
            self._close(next(iter(self._open.values())))
        file = self._open_first(state.path) if state.size is None else self._reopen(state.path, state.size)
        state.file, state.size, self._open[state.path] = file, file.seek(0, os.SEEK_END), state
        return file

    def _open_first(self, path: Path) -> FileIO:
        """Open a file for the first time: drop an incomplete last line, and write the header if it is new."""
        private_folder(path.parent)
        with ExitStack() as on_failure:
            file = on_failure.enter_context(_open_locked(path, create=True))
            if file.seek(0, os.SEEK_END):
                next(records.read(path), None)  # refuses a newer format before anything is written to it
                if records.is_torn(path):
                    file.truncate(path.read_bytes().rfind(b"\n") + 1)
            if not file.seek(0, os.SEEK_END):
                _write_all(file, records.encode(version=records.VERSION, project=str(self._host.config.project)))
            on_failure.pop_all()
        return file

    def _reopen(self, path: Path, size: int) -> FileIO:
        """Open a file again. Raises `Fault` if another process has changed or deleted it meanwhile."""
        with suppress(FileNotFoundError):
            file = _open_locked(path, create=False)
            if file.seek(0, os.SEEK_END) == size:
                return file
            file.close()
        raise Fault(f"The conversation {id_of(path)} was continued or deleted by another run. Start a new one.")

    def _close(self, state: _FileState, *, sync: bool = False) -> None:
        file, state.file = state.file, None
        if file:
            del self._open[state.path]
            with suppress(OSError), file:
                if sync:
                    os.fsync(file.fileno())

    def _close_all(self) -> None:
        for state in list(self._open.values()):
            self._close(state, sync=True)

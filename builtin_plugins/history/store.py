"""Where conversations are kept, and who may write to one."""

import json
import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote

from agenthost.builtin_plugins.history import records
from agenthost.builtin_plugins.support.lineage import parent_of, root_of
from agenthost.builtin_plugins.support.platforms import try_lock
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.hookspecs import (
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
)
from agenthost.host import explain, private_folder

MAX_OPEN = 32  # a program that embeds the host may have any number of conversations
RECALLED = 50  # conversations
OFFERED = 500  # by a bare --resume


def id_of(path: Path) -> str:
    return unquote(path.name.removesuffix(".jsonl"))


def _open_locked(path: Path) -> BinaryIO:
    file = open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    if not try_lock(file.fileno()):
        file.close()
        raise Fault(f"The conversation {id_of(path)} is in use by another run. End that one, or start a new one.")
    return file


@dataclass
class _Written:
    """What this host knows of a conversation's file."""

    path: Path
    size: int | None = None  # as this host left it
    failed: bool = False


class FileStore(ConversationStore):
    """A file for each conversation. A host holds the lock of those that it wrote to last."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._folder = host.folders.project / "conversations"
        self._open: dict[Path, tuple[_Written, BinaryIO]] = {}
        self._written: dict[int, _Written] = {}  # by the identity of each conversation that is still alive
        host.resources.callback(self._close_all)

    def _folders(self) -> list[Path]:
        return [self._folder, *self._host.folders.project.parent.glob(f"*/{self._folder.name}")]

    def _path(self, id: str) -> Path:
        """Those of sub-agents are in a folder beside the conversation that began them."""
        folder = self._folder if parent_of(id) is None else self._folder / f"{quote(root_of(id), safe='')}.agents"
        return folder / f"{quote(id, safe='')}.jsonl"

    def agents(self, path: Path) -> list[Path]:
        """The conversations of the sub-agents that this one started, and of theirs."""
        folder = path.with_suffix(".agents") if parent_of(id_of(path)) is None else path.parent
        return sorted(each for each in folder.glob("*.jsonl") if id_of(each).startswith(f"{id_of(path)}+"))

    def paths(self, *, every_project: bool = False) -> list[Path]:
        """The latest first."""
        folders = set(self._folders()) if every_project else [self._folder]
        found = (path for folder in folders for path in folder.glob("*.jsonl"))
        return sorted(found, key=lambda path: (path.stat().st_mtime_ns, path.name), reverse=True)

    def summaries(self, paths: Iterable[Path]) -> Iterator[tuple[StoredConversation, str]]:
        """Each with its project's folder. One that cannot be read is a warning."""
        for path in paths:
            try:
                lines = records.read(path)
                header = next(lines, {})
                first = next((record["message"] for record in lines if "message" in record), Message("user", ()))
            except Fault as fault:
                self._host.warn(str(fault))
                continue
            updated = datetime.fromtimestamp(path.stat().st_mtime).astimezone()
            prompt = (first.notes or {}).get("command") or first.text  # as it was typed, and not what it became
            title = one_line(prompt.strip().partition("\n")[0], 60)
            yield StoredConversation(id_of(path), updated, title), header.get("project", "")

    def recent(self) -> list[StoredConversation]:
        return [each for each, _ in self.summaries(self.paths()[:OFFERED])]

    def find(self, id: str) -> Path:
        for folder in self._folders():
            if os.path.isfile(path := folder / self._path(id).relative_to(self._folder)):
                return path
        raise UsageFault(f"There is no conversation `{id}`. `agenthost history --all` lists them.")

    async def resume(self, id: str | None) -> Conversation:
        """It stays locked against other processes."""
        if id and parent_of(id) is not None:
            raise UsageFault(f"`{id}` is a sub-agent's conversation, which cannot be resumed. Resume its parent's.")
        path = next(iter(self.paths()), None) if id is None else self.find(id)
        if path is None:
            raise UsageFault(
                "This project has no conversation to continue. Leave out --continue to start one. "
                "`agenthost history --all` lists those of other folders, and of one that was moved."
            )
        id = id_of(path)
        written, is_torn = _Written(path), records.is_torn(path)
        self._lock(written)
        conversation = records.load(path, id)
        if not conversation.messages:
            raise Fault(
                f"Nothing of the conversation {id} was stored, as happens on a full disk. "
                "Start a new one, or name an earlier one with --resume: `agenthost history` lists them."
            )
        self._follow(conversation, written)
        if is_torn:
            self._host.warn(f"the end of the conversation {id} was not stored, so it goes on from an earlier point.")
        return conversation

    def typed(self) -> list[str]:
        """What was typed in this project's latest chats, oldest first. It is kept, and deleted, with each of them."""
        lines = []
        for path in reversed(self.paths()[:RECALLED]):
            with suppress(OSError, ValueError), path.open("rb") as file:
                lines += [json.loads(line)["typed"] for line in file if line.startswith(b'{"typed"')]
        return lines

    def delete(self, path: Path) -> None:
        _open_locked(path).close()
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
            self._append(conversation, message=data, **records.spent(usage), **beside)

    def add_notes(self, conversation: Conversation, position: int, message: Message, usage: Usage) -> None:
        self._append(conversation, notes=message.notes, **records.spent(usage))

    def add_result(self, conversation: Conversation, result: ToolResult) -> None:
        self._append(conversation, result=encode_part(result))

    def add_typed(self, conversation: Conversation, line: str) -> None:
        self._append(conversation, typed=line)

    def release(self, conversation: Conversation) -> None:
        written = self._written.get(id(conversation))
        if written and written.path in self._open:
            self._close(written.path, sync=True)

    def _follow(self, conversation: Conversation, written: _Written) -> _Written:
        self._written[id(conversation)] = written
        weakref.finalize(conversation, self._written.pop, id(conversation))
        return written

    def _append(self, conversation: Conversation, **record: Any) -> None:
        """The record reaches the system at once, so a kill loses nothing. After a failure no later one leaves a gap."""
        written = self._written.get(id(conversation)) or self._follow(
            conversation, _Written(self._path(conversation.id))
        )
        if written.failed:
            return
        try:
            file = self._lock(written)
            file.write(records.encode(**record))
            file.flush()
            written.size = file.tell()
        except OSError as error:
            written.failed = True
            self._host.warn(f"the conversation is not being stored in {self._folder}: {explain(error)}")

    def _lock(self, written: _Written) -> BinaryIO:
        path = written.path
        if path in self._open:
            if self._open[path][0] is written:
                return self._open[path][1]
            self._close(path)
        if written.size is None:
            private_folder(path.parent)
        elif not path.exists() or path.stat().st_size != written.size:
            raise Fault(f"The conversation {id_of(path)} was continued or deleted by another run. Start a new one.")
        if len(self._open) >= MAX_OPEN:
            self._close(next(iter(self._open)))
        file = _open_locked(path)
        self._open[path] = written, file
        if written.size is None:
            self._prepare(path, file)
            written.size = file.seek(0, os.SEEK_END)
        return file

    def _prepare(self, path: Path, file: BinaryIO) -> None:
        """Drop a line that was cut short, or begin a new file."""
        try:
            next(records.read(path), None)  # refuses a newer format before anything is written to it
        except Fault:
            self._close(path)
            raise
        file.seek(0)
        whole = sum(len(line) for line in file if line.endswith(b"\n"))
        if whole < file.tell():
            file.truncate(whole)
        if not whole:
            file.write(records.encode(version=records.VERSION, project=str(self._host.config.project)))

    def _close(self, path: Path, *, sync: bool = False) -> None:
        with suppress(OSError), self._open.pop(path)[1] as file:
            if sync:
                os.fsync(file.fileno())

    def _close_all(self) -> None:
        for path in list(self._open):
            self._close(path, sync=True)

"""Where conversations are kept, and who may write to one."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote

from agenthost.builtin_plugins.history import records
from agenthost.builtin_plugins.support.platforms import try_lock
from agenthost.hookspecs import CallFinished, Conversation, Fault, Host, MessageAdded, UsageFault
from agenthost.host import explain, private_folder

MAX_OPEN = 32  # a program that embeds the host may have any number of conversations
RECALLED = 50  # conversations


def id_of(path: Path) -> str:
    return unquote(path.name.removesuffix(".jsonl"))


def _open_locked(path: Path) -> BinaryIO:
    file = open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    if not try_lock(file.fileno()):
        file.close()
        raise Fault(f"The conversation {id_of(path)} is in use by another run. End that one, or start a new one.")
    return file


class Store:
    """A host holds the lock of each conversation that it writes to."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._folder = host.folders.project / "conversations"
        self._open: dict[str, BinaryIO] = {}
        self._released: dict[str, tuple[Path, int]] = {}  # with the size that each was left at
        self._failed: set[str] = set()
        host.resources.callback(self.release_all)

    @property
    def enabled(self) -> bool:
        return any((info.name, info.state) == ("history", "loaded") for info in self._host.extensions)

    def _folders(self) -> list[Path]:
        return [self._folder, *self._host.folders.project.parent.glob(f"*/{self._folder.name}")]

    def _path(self, id: str) -> Path:
        return self._folder / f"{quote(id, safe='')}.jsonl"

    def paths(self, *, every_project: bool = False) -> list[Path]:
        """The latest first."""
        folders = set(self._folders()) if every_project else [self._folder]
        found = (path for folder in folders for path in folder.glob("*.jsonl"))
        return sorted(found, key=lambda path: (path.stat().st_mtime_ns, path.name), reverse=True)

    def find(self, id: str) -> Path:
        for folder in self._folders():
            if os.path.isfile(path := folder / self._path(id).name):
                return path
        raise UsageFault(f"There is no conversation `{id}`. `agenthost history --all` lists them.")

    def resume(self, id: str | None) -> Conversation:
        """Lock and load a conversation: by default, this project's latest."""
        if not self.enabled:
            raise UsageFault("No conversation can be resumed while `extensions.disable` names `history`.")
        path = next(iter(self.paths()), None) if id is None else self.find(id)
        if path is None:
            raise UsageFault(
                "This project has no conversation to continue. Leave out --continue to start one. "
                "`agenthost history --all` lists those of other folders, and of one that was moved."
            )
        id = id_of(path)
        self._released.pop(id, None)
        is_torn = records.is_torn(path)
        self._take(id, path)
        conversation = records.load(path, id)
        if not conversation.messages:
            raise Fault(
                f"Nothing of the conversation {id} was stored, as happens on a full disk. "
                "Start a new one, or name an earlier one with --resume: `agenthost history` lists them."
            )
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
        path.unlink()

    def record(self, event: MessageAdded | CallFinished) -> None:
        if isinstance(event, CallFinished):
            self.append(event.conversation, result=event.result)
        elif event.message.role != "tool":
            self.append(event.conversation, message=event.message, usage=event.usage)

    def append(self, id: str, **record: Any) -> None:
        """The record reaches the system at once, so a kill loses nothing. After a failure no later one leaves a gap."""
        if id in self._failed:
            return
        try:
            file = self._open.get(id) or self._reopen(id)
            file.write(records.encode(**record))
            file.flush()
        except OSError as error:
            self._failed.add(id)
            self._host.warn(f"the conversation is not being stored in {self._folder}: {explain(error)}")

    def _reopen(self, id: str) -> BinaryIO:
        path, size = self._released.get(id, (self._path(id), None))
        if size is not None and (not path.exists() or path.stat().st_size != size):
            raise Fault(f"The conversation {id} was continued or deleted by another run. Start a new one.")
        private_folder(path.parent)
        return self._take(id, path)

    def _take(self, id: str, path: Path) -> BinaryIO:
        if len(self._open) >= MAX_OPEN:
            self._release(next(iter(self._open)))
        file = self._open[id] = _open_locked(path)
        try:
            next(records.read(path), None)  # refuses a newer format before anything is written to it
        except Fault:
            self._open.pop(id).close()
            raise
        file.seek(0)
        whole = sum(len(line) for line in file if line.endswith(b"\n"))
        if whole < file.tell():
            file.truncate(whole)
        if not whole:
            file.write(records.encode(version=records.VERSION, project=str(self._host.config.project)))
        return file

    def _release(self, id: str) -> None:
        with suppress(OSError), self._open.pop(id) as file:
            file.flush()
            self._released[id] = Path(file.name), os.fstat(file.fileno()).st_size

    def release_all(self) -> None:
        for id, file in list(self._open.items()):
            with suppress(OSError):
                os.fsync(file.fileno())
            self._release(id)

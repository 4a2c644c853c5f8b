"""Files as bytes and as text, and which version of each a conversation has seen."""

import codecs
import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

from agenthost.builtin_plugins.support.workspace_paths import FILE_TOOLS
from agenthost.hookspecs import Fault, Run, Secrets, ToolResult, frozen

MAX_BYTES = 32 << 20
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def load(path: Path, name: str) -> bytes | None:
    """None if there is no such file."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise Fault(f"{name} is a folder. List its files with workspace__glob.")
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise Fault(f"{name} is not a regular file, so it is neither read nor written.")
        if status.st_size > MAX_BYTES:
            raise Fault(f"{name} is larger than {MAX_BYTES >> 20} MiB. It can only be searched, with workspace__grep.")
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Fault(f"{name}: {error.strerror}. Check the path and its permissions.") from None


def save(path: Path, name: str, data: bytes) -> None:
    """A reader sees the old file or the new one, whole. The mode stays, and the owner where that is permitted."""
    temporary = path.with_name(f".agenthost-{os.urandom(6).hex()}.tmp")
    try:
        former = path.stat() if path.exists() else None
        if former and not former.st_mode & 0o222:
            raise Fault(f"{name} is read-only. Ask the user to make it writable.")
        path.parent.mkdir(parents=True, exist_ok=True)
        mode = 0o600 if former else 0o666
        with open(temporary, "xb", opener=lambda file, flags: os.open(file, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if former:
            with suppress(OSError, AttributeError):  # Windows has no chown
                os.chown(temporary, former.st_uid, former.st_gid)
            os.chmod(temporary, stat.S_IMODE(former.st_mode))
        os.replace(temporary, path)
    except OSError as error:
        raise Fault(f"{name} was not written: {error.strerror}. Check the path and its permissions.") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


@frozen
class TextFile:
    """A file in an unknown encoding is taken as Latin-1, which gives every byte back as it was."""

    text: str
    encoding: str = "utf-8"
    mark: bytes = b""

    @classmethod
    def of(cls, data: bytes) -> "TextFile | None":
        """None for a binary file."""
        mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        encoding, body = _MARKS.get(mark, "utf-8"), data[len(mark) :]
        try:
            file = cls(body.decode(encoding), encoding, mark)
        except UnicodeDecodeError:
            file = cls(body.decode("latin-1"), "latin-1", mark)
        return None if "\0" in file.text else file

    def encode(self, text: str, name: str) -> bytes:
        try:
            return self.mark + (text.removeprefix("\ufeff") if self.mark else text).encode(self.encoding)
        except UnicodeEncodeError as error:
            raise Fault(f"{name} is in {self.encoding}, which has no {text[error.start]!a}. Leave that out.") from None


def clip(line: str, length: int, secrets: Secrets) -> str:
    """The line's start. A cut never falls within a secret, which masking would then miss."""
    if len(line) <= length:
        return line
    masked, start = secrets.mask(line[: length + 20_000]), line[:length]
    while not masked.startswith(secrets.mask(start)):
        start = start[:-16]
    return f"{start} [The line is cut here.]"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class _Seen(dict[str, str]):
    is_restored = False


def seen_by(run: Run) -> dict[str, str]:
    """By path, the digest of what the conversation last read or wrote. A resumed one has them in its results."""
    seen = run.state(_Seen)
    if not seen.is_restored:
        seen.is_restored = True
        calls: set[str] = set()
        for message in run.conversation.messages:
            for part in message.parts:
                facts = part.structured if isinstance(part, ToolResult) and part.call_id in calls else None
                if isinstance(facts, dict) and "path" in facts and "sha256" in facts:
                    seen[str(facts["path"])] = str(facts["sha256"])
            calls = {call.id for call in message.calls if call.name in FILE_TOOLS}
    return seen

"""The audit log: a JSON object a line. A call that cannot be logged does not run."""

import functools
import json
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from agenthost.hookspecs import (
    CallDecided,
    CallFinished,
    CallStarted,
    Event,
    Host,
    Phase,
    StopRun,
    Table,
    ToolCall,
    UsageFault,
)
from agenthost.host import private_folder

VERSION = 1
MAX_ERROR_LENGTH = 500


@dataclass(frozen=True)
class AuditSettings(Table):
    file: str | None = None


class AuditLog:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._path: Path | None = None
        self._run = os.urandom(6).hex()  # several processes may share the file, and their call ids may be alike
        self._decided: set[str] = set()

    def record(self, event: Event) -> None:
        match event:
            case Phase("starting"):
                self._path = self._locate()
                self._append(b"")
            case CallStarted(call, conversation):
                self._write("call", call, conversation=conversation, arguments=call.arguments)
            case CallDecided(call, allowed, reason):
                self._decided.add(call.id)
                self._write("decision", call, allowed=allowed, reason=reason, arguments=call.arguments)
            case CallFinished(call, result, seconds):
                error = result.text[:MAX_ERROR_LENGTH] if result.is_error else None
                if call.id not in self._decided:  # withheld, unknown, malformed, or cancelled at the prompt
                    reason = error or "an extension answered in the tool's place"
                    self._write("decision", call, allowed=False, reason=reason, arguments=call.arguments)
                self._decided.discard(call.id)
                self._write("result", call, error=error, seconds=round(seconds, 3))

    def _locate(self) -> Path | None:
        config = self._host.config
        if not (file := self._host.settings("audit", AuditSettings).file):
            return None
        path, spelled = config.resolve(file), Path(os.path.abspath(config.project / Path(file).expanduser()))
        if spelled.is_relative_to(config.project) and not path.is_relative_to(config.project):
            raise UsageFault(
                f"{config.path}: `extensions.audit.file` is a link that leads out of the project, to {path}. "
                "If the log belongs there, name that path."
            )
        return path

    def _write(self, kind: str, call: ToolCall, **details: Any) -> None:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        entry = {"version": VERSION, "time": time, "run": self._run, "type": kind, "id": call.id, "tool": call.name}
        self._append(f"{json.dumps(entry | details, default=str)}\n".encode())

    def _append(self, line: bytes) -> None:
        """Opened for each line, so that the file can be rotated."""
        if self._path is None:
            return
        try:
            private_folder(self._path.parent)
            with open(self._path, "ab", opener=functools.partial(os.open, mode=0o600)) as file:
                file.write(line)
        except OSError as error:
            raise StopRun(
                f"The audit log {self._path} cannot be written ({error.strerror}). Check `extensions.audit.file`."
            ) from None

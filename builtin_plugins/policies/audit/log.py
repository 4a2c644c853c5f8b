"""Writes the audit log, as one JSON object on each line."""

import functools
import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from agenthost.builtin_plugins.support.runs import CALLER
from agenthost.hookspecs import (
    AccessRefused,
    CallDecided,
    CallFinished,
    CallStarted,
    Event,
    Host,
    Run,
    StopRun,
    ToolCall,
    UsageFault,
)
from agenthost.host import private_folder

VERSION = 1
MAX_ERROR_LENGTH = 500


class _DecidedCalls(set[str]):
    """The ids of a conversation's open calls whose decision has been logged."""


class AuditLog:
    """One host's log, with the lines that could not be written yet."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._path: Path | None = None
        self._run = os.urandom(6).hex()  # several processes may share the file, and their call ids may be alike
        self._unwritten = b""

    def open(self, file: str | None) -> None:
        """Set the log's file, if there is one, and check that it can be written. A link must stay in the project."""
        config, self._path = self._host.config, None
        if not file:
            return
        path, spelled = config.resolve(file), Path(os.path.abspath(config.project / os.path.expanduser(file)))
        if spelled.is_relative_to(config.project) and not path.is_relative_to(config.project):
            raise UsageFault(
                f"{config.path}: `extensions.audit.file` is a link that leads out of the project, to {path}. "
                "If the log belongs there, name that path."
            )
        self._path = path
        self._flush()

    def record(self, event: Event, run: Run | None) -> None:
        """Log a call's start, decision or result, or a sandbox's refusal. A call with no decision counts as refused."""
        decided = run.state(_DecidedCalls) if run else set()
        match event:
            case AccessRefused(plugin, access, target):  # a server's connections belong to no one call
                self._write("refusal", ToolCall("", "", {}), plugin=plugin, access=access, target=target)
            case CallStarted(call, conversation) if run:
                self._write("call", call, conversation=conversation, arguments=call.arguments)
            case CallDecided(call, allowed, reason):
                decided.add(call.id)
                self._write("decision", call, allowed=allowed, reason=reason, arguments=call.arguments)
            case CallFinished(call, result, seconds) if run:
                error = result.text[:MAX_ERROR_LENGTH] if result.is_error else None
                if call.id not in decided:  # withheld, unknown, malformed, or cancelled at the prompt
                    reason = error or "an extension answered in the tool's place"
                    self._write("decision", call, allowed=False, reason=reason, arguments=call.arguments)
                decided.discard(call.id)
                self._write("result", call, error=error, seconds=round(seconds, 3))

    def _write(self, kind: str, call: ToolCall, **details: Any) -> None:
        """Append one entry. If that fails, warn, and keep the entry to be tried again."""
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        entry = {"version": VERSION, "time": time, "run": self._run, "type": kind, "id": call.id, "tool": call.name}
        if caller := CALLER.get():
            entry["caller"] = caller
        if self._path:
            self._unwritten += f"{json.dumps(entry | details, default=str)}\n".encode()
            try:
                self._flush()
            except StopRun as failure:  # the next step stops the run, unless the line can be written by then
                self._host.warn(str(failure))

    def require_written(self) -> None:
        """Retry the lines that could not be written, and raise `StopRun` if that fails again."""
        if self._unwritten:
            self._flush()

    def _flush(self) -> None:
        """Append the pending lines, or raise `StopRun`. The file is opened each time, so that it can be rotated."""
        if self._path is None:
            return
        try:
            private_folder(self._path.parent)
            with open(self._path, "ab", buffering=0, opener=functools.partial(os.open, mode=0o600)) as file:
                while self._unwritten:
                    self._unwritten = self._unwritten[file.write(self._unwritten) :]
        except OSError as error:
            raise StopRun(
                f"The audit log {self._path} cannot be written ({error.strerror}). Check `extensions.audit.file`."
            ) from None

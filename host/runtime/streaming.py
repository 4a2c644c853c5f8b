"""Turning a reply into events while it arrives."""

from typing import Literal

from agenthost.hookspecs import Delta, Discarded, Phase, Run, Secrets


class EventStream:
    """Implements `Stream`. A secret may span two deltas, so what could begin one is held back."""

    def __init__(self, run: Run, secrets: Secrets) -> None:
        self._run, self._secrets = run, secrets
        self._kind: Literal["text", "reasoning"] = "text"
        self._shown = self._held = ""

    def sent(self) -> None:
        self._run.emit(Phase("waiting"))

    def text(self, delta: str) -> None:
        self._add("text", delta)

    def reasoning(self, delta: str) -> None:
        self._add("reasoning", delta)

    def discard(self, reason: str) -> None:
        self._shown = self._held = ""
        self._run.emit(Discarded(reason))

    def flush(self) -> None:
        if self._held:
            self._show("\0")  # which no secret goes on with
        self._shown = ""

    def _add(self, kind: Literal["text", "reasoning"], delta: str) -> None:
        if kind != self._kind:
            self.flush()
        self._kind = kind
        self._held += delta
        self._show()

    def _show(self, end: str = "") -> None:
        safe, self._held = self._secrets.split_safe(self._held + end, self._shown)
        safe = safe.removesuffix(end)
        if safe:
            self._shown = (self._shown + safe)[-200:]
            self._run.emit(Delta(self._kind, safe))

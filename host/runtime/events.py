"""Delivers events to listeners and observers, and turns a model's streamed reply into events."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from agenthost.hookspecs import CallDecided, Delta, Diagnostic, Discarded, Event, Host, Listener, Phase, Run, Secrets
from agenthost.host.errors import explain

_CONTEXT_LENGTH = 200  # characters of shown text that masking gets as context for the next delta


class EventBus:
    """Passes a host's events to its listener, to the listeners of a run, and to the `observe` hook."""

    def __init__(self, host: Host, listener: Listener | None) -> None:
        self._host, self._listeners = host, [listener] if listener else []
        self.shown_warnings: set[Event] = set()  # those that belong to no conversation
        self._is_warning_of_observer = False

    def admit(self, event: Event, shown_warnings: set[Event]) -> bool:
        """Tell whether an emitted event should be published, and remember a warning so that it is shown only once."""
        if isinstance(event, CallDecided):  # only the gate may put a decision into the audit log
            return False
        if isinstance(event, Diagnostic):
            if event in shown_warnings or event in self.shown_warnings:
                return False
            shown_warnings.add(event)
        return True

    def publish(self, event: Event, run: Run | None, listeners: Iterable[Listener] = ()) -> None:
        """Deliver an event whose secrets are already masked."""
        host = self._host
        if run and run.conversation.id and not event.conversation:
            event = replace(event, conversation=run.conversation.id)
        try:
            for listener in (*self._listeners, *listeners):
                listener(event)
        finally:  # a listener's closed pipe must not cost the audit log a result
            arguments = {"event": event, "run": run, "host": host}
            # Observers are called one at a time, because pluggy would skip the rest after the first that fails.
            for observer in reversed(host.hook.observe.get_hookimpls()):
                try:
                    observer.function(*map(arguments.get, observer.argnames))
                except Exception as error:
                    self._warn_of_observer(observer.plugin_name, error)

    def _warn_of_observer(self, name: str, error: Exception) -> None:
        """Warn that an observer failed, unless it failed on such a warning, which could go on for ever."""
        if not self._is_warning_of_observer:
            self._is_warning_of_observer = True
            try:
                self._host.warn(f"the extension `{name}` failed while observing: {explain(error)}")
            finally:
                self._is_warning_of_observer = False


class EventStream:
    """Implements `Stream`. A secret may span two deltas, so text that could be the start of one is held back."""

    def __init__(self, run: Run, secrets: Secrets) -> None:
        self._run, self._secrets = run, secrets
        self._kind: Literal["text", "reasoning"] = "text"
        self._shown = self._held = ""

    def sent(self) -> None:
        self._run.emit(Phase("waiting"))

    def text(self, delta: str) -> None:
        self._add_delta("text", delta)

    def reasoning(self, delta: str) -> None:
        self._add_delta("reasoning", delta)

    def discard(self, reason: str) -> None:
        self._shown = self._held = ""
        self._run.emit(Discarded(reason))

    def flush(self) -> None:
        """Show the text that is being held back, because nothing more will follow it."""
        if self._held:
            self._emit_safe_text("\0")  # a sentinel that flushes the buffer, since no secret contains it
        self._shown = ""

    def _add_delta(self, kind: Literal["text", "reasoning"], delta: str) -> None:
        if kind != self._kind:
            self.flush()
        self._kind = kind
        self._held += delta
        self._emit_safe_text()

    def _emit_safe_text(self, sentinel: str = "") -> None:
        safe, self._held = self._secrets.split_safe(self._held + sentinel, self._shown)
        safe = safe.removesuffix(sentinel)
        if safe:
            self._shown = (self._shown + safe)[-_CONTEXT_LENGTH:]
            self._run.emit(Delta(self._kind, safe))

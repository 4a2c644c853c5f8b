"""Logs each call, the decision on it and its outcome, if `[extensions.audit] file` is set.

A call that cannot be logged does not run.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from agenthost.hookspecs import Event, Host, Run, Setting, Table, hookimpl

if TYPE_CHECKING:
    from agenthost.builtin_plugins.policies.audit.log import AuditLog


@dataclass(frozen=True)
class AuditSettings(Table):
    file: str | None = field(default=None, metadata={"path": True})


SETTINGS = Setting("audit", AuditSettings, AuditSettings(), on=("extensions",))


def _audit_log(host: Host) -> "AuditLog":
    from agenthost.builtin_plugins.policies.audit.log import AuditLog

    return AuditLog(host)


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [SETTINGS]


@hookimpl
def before_start(host: Host) -> None:
    """Open the log, so that a file that cannot be written stops the run at its start."""
    if "audit" in host.config.extensions:
        host.shared(_audit_log).open(SETTINGS.get(host.config).file)


@hookimpl
def observe(event: Event, run: Run | None, host: Host) -> None:
    if "audit" in host.config.extensions:
        host.shared(_audit_log).record(event, run)


@hookimpl
def before_step(host: Host) -> None:
    """Stop the run if earlier lines of the log still cannot be written."""
    if "audit" in host.config.extensions:
        host.shared(_audit_log).require_written()


@hookimpl(optionalhook=True)
def disable_in_replay() -> str:
    """Name this extension as one to turn off while a recording is replayed."""
    return "audit"

"""Logs each call, the decision on it and its outcome, if `[extensions.audit] file` is set."""

from agenthost.hookspecs import CallDecided, CallFinished, CallStarted, Event, Host, Phase, hookimpl


@hookimpl
def observe(event: Event, host: Host) -> None:
    if isinstance(event, Phase | CallStarted | CallDecided | CallFinished) and "audit" in host.config.extensions:
        from agenthost.builtin_plugins.policies.audit.log import AuditLog

        host.shared(AuditLog).record(event)

"""Sends OpenTelemetry traces and metrics of runs and their cost, where agent.toml has `[extensions.otel]`."""

import functools
from collections.abc import AsyncIterator, Generator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agenthost.hookspecs import (
    CallFinished,
    Diagnostic,
    Event,
    Fault,
    Handler,
    Host,
    OpenModel,
    ProviderSpec,
    RequestFinished,
    Run,
    Setting,
    Table,
    Tool,
    UsageFault,
    hookimpl,
    wrap_model,
)

if TYPE_CHECKING:
    from agenthost.builtin_plugins.policies.otel.metrics import Metrics
    from agenthost.builtin_plugins.policies.otel.spans import Spans

_INSTALL = (
    '[extensions.otel] needs the extra `otel`. In a checkout of agenthost, run: pip install ".[otel]"\n'
    'From its git repository: pip install "agenthost[otel] @ git+URL"'
)


@dataclass(frozen=True)
class OtelSettings(Table):
    """Settings for OpenTelemetry. The standard OTEL_* variables say where traces and metrics go."""

    content: bool = False  # whether spans hold prompts, replies, arguments, results and the text of errors


SETTINGS: Setting[OtelSettings | None] = Setting("otel", OtelSettings | None, None, on=("extensions",))


def _start(host: Host) -> "tuple[Spans, Metrics]":
    """Start the host's exporters. Raises `UsageFault` if the extra is missing, or a variable is wrong."""
    try:
        from agenthost.builtin_plugins.policies.otel.export import open_telemetry
    except ModuleNotFoundError:
        raise UsageFault(f"{host.config.file_of('extensions', 'otel')}: {_INSTALL}") from None
    from agenthost.builtin_plugins.policies.otel.metrics import Metrics
    from agenthost.builtin_plugins.policies.otel.spans import Spans

    tracer, meter = open_telemetry(host)
    return Spans(host, tracer, lambda: (SETTINGS.get(host.config) or OtelSettings()).content), Metrics(meter)


def _spans(host: Host) -> "Spans | None":
    """Return the host's `Spans`, which is made on first use, or None if the extension has no table."""
    return host.shared(_start)[0] if SETTINGS.get(host.config) else None


def _metrics(host: Host) -> "Metrics | None":
    """Return the host's `Metrics`, likewise."""
    return host.shared(_start)[1] if SETTINGS.get(host.config) else None


@asynccontextmanager
async def _observed_run(run: Run, host: Host) -> AsyncIterator[None]:
    """Trace a run, and count it unless it is a sub-agent's."""
    spans, metrics = host.shared(_start)
    with spans.traced_run(run), nullcontext() if run.parent else metrics.measured_run():
        yield


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [SETTINGS]


@hookimpl
def around_run(run: Run, host: Host) -> AbstractAsyncContextManager[None] | None:
    return _observed_run(run, host) if SETTINGS.get(host.config) else None


@hookimpl(wrapper=True)
def provide_model(spec: ProviderSpec, host: Host) -> Generator[None, OpenModel | None, OpenModel | None]:
    opened = yield
    spans = _spans(host)
    return wrap_model(opened, functools.partial(spans.traced_model, spec)) if spans else opened


@hookimpl(wrapper=True, tryfirst=True)
def route_call(tool: Tool, run: Run, host: Host) -> Generator[None, Handler | None, Handler | None]:
    handler = yield
    spans = _spans(host)
    return functools.partial(spans.traced_call, handler, tool, run) if spans and handler else handler


@hookimpl
def observe(event: Event, run: Run | None, host: Host) -> None:
    """Count what a request cost, and trace a finished call that `route_call` never saw."""
    if isinstance(event, RequestFinished) and (metrics := _metrics(host)):
        metrics.request_finished(event)
    if isinstance(event, CallFinished) and run and (spans := _spans(host)):
        spans.call_finished(event, run)


@hookimpl
def report_waiting_calls(count: int, host: Host) -> None:
    if metrics := _metrics(host):
        metrics.waiting_calls.set(count)


@hookimpl
def check(host: Host) -> list[Diagnostic]:
    """Report why tracing cannot start, if it is on and cannot."""
    try:
        _spans(host)
    except Fault as fault:
        return [Diagnostic("error", str(fault))]
    return []


@hookimpl(optionalhook=True)
def disable_in_replay() -> str:
    """Name this extension as one to turn off while a recording is replayed."""
    return "otel"

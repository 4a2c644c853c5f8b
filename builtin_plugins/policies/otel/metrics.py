"""Counts runs, tokens and cost, by caller."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry.metrics import Meter

from agenthost.builtin_plugins.support.runs import CALLER
from agenthost.hookspecs import ApprovalNeeded, Incomplete, RequestFinished
from agenthost.host import root_cause

_DURATION_BUCKETS = (0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800)


def _caller_attributes() -> dict[str, str]:
    caller = CALLER.get()
    return {"enduser.id": caller} if caller else {}


def _outcome(error: BaseException) -> str:
    match root_cause(error):
        case ApprovalNeeded():
            return "approval_needed"
        case Incomplete():
            return "incomplete"
        case Exception():
            return "error"
    return "interrupted"


class Metrics:
    """One host's instruments."""

    def __init__(self, meter: Meter) -> None:
        self._runs = meter.create_counter("agenthost.runs", "{run}", "Runs that have ended.")
        self._active = meter.create_up_down_counter("agenthost.runs.active", "{run}", "Runs under way.")
        self._duration = meter.create_histogram(
            "agenthost.run.duration", "s", "How long runs took.", explicit_bucket_boundaries_advisory=_DURATION_BUCKETS
        )
        self._tokens = meter.create_counter("agenthost.tokens", "{token}", "Tokens of model requests.")
        self._cost = meter.create_counter("agenthost.cost", "{USD}", "Cost of the model requests that have a price.")
        self.waiting_calls = meter.create_gauge("agenthost.calls.waiting", "{call}", "Calls that wait for approval.")

    @contextmanager
    def measured_run(self) -> Iterator[None]:
        """Count the block as one run."""
        caller, began, outcome = _caller_attributes(), time.monotonic(), "ok"
        self._active.add(1, caller)
        try:
            yield
        except BaseException as error:
            outcome = _outcome(error)
            raise
        finally:
            self._active.add(-1, caller)
            self._runs.add(1, caller | {"agenthost.outcome": outcome})
            self._duration.record(time.monotonic() - began, {"agenthost.outcome": outcome})

    def request_finished(self, event: RequestFinished) -> None:
        usage, attributes = event.usage, _caller_attributes() | {"agenthost.model": event.model}
        self._tokens.add(usage.input_tokens, attributes | {"gen_ai.token.type": "input"})
        self._tokens.add(usage.output_tokens, attributes | {"gen_ai.token.type": "output"})
        if usage.cost_usd:
            self._cost.add(usage.cost_usd, attributes)

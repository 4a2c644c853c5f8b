"""Tracks what a run has spent, and stops the run when it reaches its budget.

A request whose provider gives no token counts is charged by an estimate.
"""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

import anyio

from agenthost.builtin_plugins.policies.budget.settings import BUDGET, Budget
from agenthost.builtin_plugins.support.models import part_tokens, reachable_models, text_tokens, tool_tokens
from agenthost.builtin_plugins.support.runs import group_state
from agenthost.builtin_plugins.support.wording import cost_text
from agenthost.hookspecs import (
    Host,
    Incomplete,
    Model,
    ProviderSpec,
    Reply,
    Request,
    Run,
    StopRun,
    Stream,
    Usage,
    UsageFault,
    WrapperModel,
)


class BudgetReached(Incomplete, StopRun):
    """Raised when a run reaches its budget. In a sub-agent, it stops the parent run too."""


@dataclass
class Ledger:
    """The money and tokens that one run, with its sub-agents, has spent so far."""

    budget: Budget
    tokens: int = 0
    usd: float = 0
    began: float = field(default_factory=anyio.current_time)
    _max_request_tokens: int = 0
    _max_request_usd: float = 0
    _in_flight: list[anyio.Event] = field(default_factory=list)  # each is set when its request has been charged

    def charge(self, usage: Usage) -> None:
        """Add one request's tokens and cost to the totals."""
        tokens, usd = usage.input_tokens + usage.output_tokens, usage.cost_usd or 0
        self.tokens += tokens
        self.usd = round(self.usd + usd, 12)  # or ten times 0.1 would be less than 1
        self._max_request_tokens = max(self._max_request_tokens, tokens)
        self._max_request_usd = max(self._max_request_usd, usd)

    def _has_room(self) -> bool:
        """Tell whether budget would be left if each request in flight cost as much as the costliest so far."""
        usd = self.usd + len(self._in_flight) * self._max_request_usd
        tokens = self.tokens + len(self._in_flight) * self._max_request_tokens
        return usd < (self.budget.usd or math.inf) and tokens < (self.budget.tokens or math.inf)

    @asynccontextmanager
    async def admit_request(self) -> AsyncIterator[None]:
        """Wait until a request may start, and count it as in flight during the block.

        Near the limit, sub-agents take turns, so that they do not each overshoot it by a request.
        """
        while self._in_flight and not self._has_room():
            await self._in_flight[0].wait()
        self.check()
        charged = anyio.Event()
        self._in_flight.append(charged)
        try:
            yield
        finally:
            self._in_flight.remove(charged)
            charged.set()

    def check(self) -> None:
        """Raise `BudgetReached` if the money or the tokens are used up."""
        usd, tokens = self.budget.usd, self.budget.tokens
        if usd and self.usd >= usd:
            raise _budget_error("usd", f"{cost_text(usd)}, having spent {cost_text(self.usd)}")
        if tokens and self.tokens >= tokens:
            raise _budget_error("tokens", f"{tokens:,} tokens, having used {self.tokens:,}")


def _budget_error(key: str, amounts: str) -> BudgetReached:
    """Make the error for reaching `budget.KEY`. `amounts` gives the limit, and what was spent."""
    return BudgetReached(
        f"The run reached its budget of {amounts}. Go on with the conversation, or raise `budget.{key}`."
    )


def _ledgers(host: Host) -> dict[Run, Ledger]:
    """Make the host's table of the ledger of each run that is under way."""
    return {}


def ledger_of(host: Host, run: Run | None) -> Ledger | None:
    """Return a run's ledger, if it has one. A sub-agent uses its parent's."""
    ledgers = host.shared(_ledgers)
    while run and run not in ledgers:
        run = run.parent
    return ledgers[run] if run else None


def missing_price_error(host: Host, spec: ProviderSpec) -> str:
    """Return the error for a `budget.usd` with a model whose price is unknown. It is empty if the price is known."""
    if host.hook.price_request(spec=spec, usage=Usage(1, 1), host=host) is not None:
        return ""
    table = f'"{spec.name}"' if spec.plugin else spec.name
    return (
        f"{host.config.file_of('budget', 'usd')}: `budget.usd` is set, but the price of {spec.name}/{spec.model} is "
        f"unknown. Under [providers.{table}], set prices = {{ input = ..., output = ... }}, in dollars a million "
        "tokens. Or use `budget.tokens`."
    )


def require_price(host: Host, spec: ProviderSpec) -> None:
    """Raise `UsageFault` if the model's price is unknown."""
    if problem := missing_price_error(host, spec):
        raise UsageFault(problem)


@asynccontextmanager
async def within_budget(host: Host, run: Run) -> AsyncIterator[None]:
    """Give a run its ledger and its deadline for the block, unless it shares its parent's."""
    if ledger_of(host, run):
        yield
        return
    budget, earlier = BUDGET.get(host.config), len(run.conversation.messages)
    if budget.usd:
        for spec in reachable_models(host, run.model):
            require_price(host, spec)
    ledger = host.shared(_ledgers)[run] = group_state(host, run.conversation).setdefault(Ledger, Ledger(budget))
    try:
        with anyio.CancelScope(deadline=ledger.began + (budget.seconds or math.inf)) as scope:
            yield
        if scope.cancelled_caught:
            raise _budget_error("seconds", f"{budget.seconds:g} s")
        if len(run.conversation.messages) > earlier:  # a run that only summarised the conversation does not fail
            ledger.check()
    except BudgetReached as reached:
        replies = [message.text for message in run.conversation.messages[earlier:] if message.role == "assistant"]
        reached.text = host.secrets.mask(next(filter(str.strip, reversed(replies)), ""))
        raise
    finally:
        del host.shared(_ledgers)[run]


class _RecordingStream:
    """Keeps a copy of the streamed text, to estimate the cost of a reply that breaks off without counts."""

    def __init__(self, inner: Stream) -> None:
        self._inner, self.sent, self.discard = inner, inner.sent, inner.discard
        self.deltas: list[str] = []

    def text(self, delta: str) -> None:
        self.deltas.append(delta)
        self._inner.text(delta)

    def reasoning(self, delta: str) -> None:
        self.deltas.append(delta)
        self._inner.reasoning(delta)


class BudgetedModel(WrapperModel):
    """Wraps a model, so that each request is checked against the budget and then charged to it."""

    def __init__(self, inner: Model, spec: ProviderSpec, host: Host) -> None:
        super().__init__(inner)
        self._spec, self._host = spec, host

    async def reply(self, request: Request, stream: Stream) -> Reply:
        host, spec = self._host, self._spec
        ledger = ledger_of(host, request.run or host.current_run)
        if ledger is None or not (ledger.budget.usd or ledger.budget.tokens):
            return await self.inner.reply(request, stream)
        if ledger.budget.usd:  # an extension may start a run with a model that agent.toml does not name
            require_price(host, spec)
        recorded = _RecordingStream(stream)
        async with ledger.admit_request():
            try:
                reply = await self.inner.reply(request, recorded)
            except Exception:
                if recorded.deltas:
                    ledger.charge(self._estimate(request, text_tokens("".join(recorded.deltas))))
                raise
            usage = reply.usage
            if not usage.input_tokens:
                host.warn(f"{spec.name}/{spec.model} reports no token counts, so the budget goes by an estimate.")
                usage = self._estimate(request, usage.output_tokens or sum(map(part_tokens, reply.message.parts)))
            ledger.charge(usage)
        return reply

    def _estimate(self, request: Request, output_tokens: int) -> Usage:
        """Estimate the tokens and the cost of a request for which the provider gave no counts."""
        in_messages = sum(part_tokens(part) for message in request.messages for part in message.parts)
        usage = Usage(text_tokens(request.system) + tool_tokens(request.tools) + in_messages, output_tokens)
        return replace(usage, cost_usd=self._host.hook.price_request(spec=self._spec, usage=usage, host=self._host))

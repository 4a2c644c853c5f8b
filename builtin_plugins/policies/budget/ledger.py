"""What a run has spent, and ending it at its budget."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio

from agenthost.builtin_plugins.policies.budget.settings import BUDGET, Budget
from agenthost.builtin_plugins.policies.prices.models import reachable_models
from agenthost.builtin_plugins.support.run_groups import group_state
from agenthost.builtin_plugins.support.wording import cost_text
from agenthost.hookspecs import Host, Incomplete, ProviderSpec, Run, StopRun, Usage, UsageFault


class BudgetReached(Incomplete, StopRun):
    """In a sub-agent, it ends the parent too."""


@dataclass
class Ledger:
    budget: Budget
    tokens: int = 0
    usd: float = 0
    began: float = field(default_factory=anyio.current_time)
    summarising: set[Run] = field(default_factory=set)

    @property
    def deadline(self) -> float:
        return self.began + (self.budget.seconds or math.inf)

    def add(self, usage: Usage) -> None:
        self.tokens += usage.input_tokens + usage.output_tokens
        self.usd = round(self.usd + (usage.cost_usd or 0), 12)  # or ten times 0.1 would be less than 1

    def check(self) -> None:
        usd, tokens = self.budget.usd, self.budget.tokens
        if usd and self.usd >= usd:
            raise _reached("usd", f"{cost_text(usd)}, having spent {cost_text(self.usd)}")
        if tokens and self.tokens >= tokens:
            raise _reached("tokens", f"{tokens:,} tokens, having used {self.tokens:,}")


def _reached(key: str, amounts: str) -> BudgetReached:
    return BudgetReached(
        f"The run reached its budget of {amounts}. Go on with the conversation, or raise `budget.{key}`."
    )


def _ledgers(host: Host) -> dict[Run, Ledger]:
    return {}


def ledger_of(host: Host, run: Run | None) -> Ledger | None:
    """A sub-agent's is that of the run that it works for."""
    ledgers = host.shared(_ledgers)
    while run and run not in ledgers:
        run = run.parent
    return ledgers[run] if run else None


def unpriced(host: Host, spec: ProviderSpec) -> str:
    """Why a budget in money cannot hold for this model, if it cannot."""
    if host.hook.price_request(spec=spec, usage=Usage(1, 1), host=host) is not None:
        return ""
    table = f'"{spec.name}"' if spec.plugin else spec.name
    return (
        f"{host.config.file_of('budget', 'usd')}: `budget.usd` is set, but the price of {spec.name}/{spec.model} is "
        f"unknown. Under [providers.{table}], set prices = {{ input = ..., output = ... }}, in dollars a million "
        "tokens. Or use `budget.tokens`."
    )


def require_price(host: Host, spec: ProviderSpec) -> None:
    problem = unpriced(host, spec)
    if problem:
        raise UsageFault(problem)


@asynccontextmanager
async def within_budget(host: Host, run: Run) -> AsyncIterator[None]:
    if ledger_of(host, run):
        yield
        return
    budget, earlier = BUDGET.get(host.config), len(run.conversation.messages)
    if budget.usd:
        for spec in reachable_models(host, run.model):
            require_price(host, spec)
    ledger = host.shared(_ledgers)[run] = group_state(host, run.conversation).setdefault(Ledger, Ledger(budget))
    try:
        with anyio.CancelScope(deadline=ledger.deadline) as scope:
            yield
        if scope.cancelled_caught:
            raise _reached("seconds", f"{budget.seconds:g} s")
        if len(run.conversation.messages) > earlier:  # a summary that a person asked for is theirs to keep
            ledger.check()
    except BudgetReached as reached:
        said = [message.text for message in run.conversation.messages[earlier:] if message.role == "assistant"]
        reached.text = host.secrets.mask(next(filter(str.strip, reversed(said)), ""))
        raise
    finally:
        del host.shared(_ledgers)[run]

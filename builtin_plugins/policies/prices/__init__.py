"""Prices each model request: by the provider's `prices`, or else by its vendor's list prices in genai-prices."""

import importlib.util
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.models import reachable_models
from agenthost.builtin_plugins.support.urls import is_loopback
from agenthost.hookspecs import Diagnostic, Fault, Host, Json, ProviderSpec, Setting, Table, Usage, hookimpl
from agenthost.host import short_hash, write_atomically

_RATE = {"ge": 0, "allow_inf_nan": False}
Tiers = Sequence[tuple[int, float]]  # (threshold, rate): the rate for a whole request with more input tokens than that
CACHE_VERSION = 1
# Maps a provider preset's name to its vendor's name in genai-prices.
VENDORS = {name: name for name in ("anthropic", "openai", "azure", "openrouter", "groq", "mistral", "deepseek")}
VENDORS |= {"openai-responses": "openai", "gemini": "google", "xai": "x-ai"}
VENDORS |= {"bedrock": "aws", "vertex": "google", "foundry": "azure"}


@dataclass(frozen=True)
class Rates(Table):
    """Token prices, in dollars per million. Cached tokens cost as much as other input unless they have a rate."""

    input: float | None = field(default=None, metadata=_RATE)
    output: float | None = field(default=None, metadata=_RATE)
    cache_read: float | None = field(default=None, metadata=_RATE)
    cache_write: float | None = field(default=None, metadata=_RATE)

    @property
    def given(self) -> dict[str, float]:
        """The rates that are set, by name."""
        rates = {name: getattr(self, name) for name in ("input", "output", "cache_read", "cache_write")}
        return {name: rate for name, rate in rates.items() if rate is not None}

    def __post_init__(self) -> None:
        if self.given and (self.input is None or self.output is None):
            raise ValueError("give both `input` and `output`, in dollars a million tokens")


@dataclass(frozen=True)
class Prices(Rates):
    """What a provider charges: rates for all its models or for some by name, or a vendor's list prices."""

    models: dict[str, Rates] = field(default_factory=dict)
    vendor: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.given and self.vendor:
            raise ValueError("give either rates or `vendor`. Rates for single models go under `models`")

    def rates_for(self, model: str) -> dict[str, float]:
        """Return the rates that are given for a model, or else those for all models. There may be none."""
        return self.models.get(model, self).given or self.given


PRICES = Setting("prices", Prices, Prices(), on=("providers",))  # trust covers them, since they affect the budget


@dataclass(frozen=True)
class Price:
    """What one model costs, by the token and by the request."""

    rates: Mapping[str, Tiers]  # dollars a million tokens, under the names that `Rates` has
    per_request: float = 0

    def _rate(self, name: str, input_tokens: int) -> float:
        """Return the named rate at the tier that `input_tokens` reaches. A missing rate is that of input."""
        tiers = self.rates.get(name) or self.rates["input"]
        return next((rate for start, rate in reversed(tiers) if input_tokens > start), tiers[0][1])

    def cost(self, usage: Usage) -> float:
        """Return the cost of one request, in dollars. Its number of input tokens decides the tier."""
        counts = {
            "input": max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens),
            "cache_read": usage.cache_read_tokens,
            "cache_write": usage.cache_write_tokens,
            "output": usage.output_tokens,
        }
        millionths = sum(count * self._rate(name, usage.input_tokens) for name, count in counts.items())
        return round(millionths / 1_000_000 + self.per_request, 12)


@dataclass(frozen=True)
class _Listing:
    """The result of looking up a model's price."""

    price: Price | None
    until: float | None = None  # when the price changes
    at_vendor: bool = False  # whether the provider's address is the vendor's own
    problem: str = ""

    @property
    def is_outdated(self) -> bool:
        return self.until is not None and self.until <= datetime.now(UTC).timestamp()

    @classmethod
    def from_cache_entry(cls, entry: Json) -> "_Listing":
        price = entry["price"] and Price(**entry["price"])
        return cls(price, entry["until"], entry["at_vendor"], entry.get("problem", ""))


def _runs_locally(spec: ProviderSpec) -> bool:
    """Tell whether a model runs on this machine. Ollama sends one whose name ends in `cloud` to a paid service."""
    if spec.type == "ollama" and not spec.model.endswith("cloud"):
        with suppress(ValueError):
            return is_loopback(urlsplit(spec.base_url).hostname)
    return spec.type == "local"


def _prices_table(host: Host, spec: ProviderSpec) -> Prices:
    return PRICES.get(host.config.providers.get(spec.name))


def _configured_price(table: Prices, spec: ProviderSpec) -> Price | None:
    """Return the rates that agent.toml gives, or zero for a model on this machine, or else None."""
    rates = table.rates_for(spec.model)
    if not rates and not table.vendor and _runs_locally(spec):
        rates = {"input": 0, "output": 0}
    return Price({name: [(0, rate)] for name, rate in rates.items()}) if rates else None


def _caveat(table: Prices, spec: ProviderSpec, listing: _Listing) -> str:
    """Return the warning for an unknown vendor, or for a list price at another address. It may be empty."""
    if listing.problem:
        return f"`providers.{spec.name}.prices.vendor`: {listing.problem}"
    if listing.price is None or listing.at_vendor or table.vendor:
        return ""
    return (
        f"the provider `{spec.name}` is not at its vendor's address, but {spec.model} is counted at the vendor's "
        f"list price. Under [providers.{spec.name}], give your own `prices`, or confirm that one with "
        f'prices = {{ vendor = "{VENDORS[spec.name]}" }}.'
    )


class _ListPrices:
    """Finds and caches the list prices of one host's models."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._listings: dict[str, _Listing] = {}

    @cached_property
    def _data_version(self) -> str:
        """A key that changes when genai-prices is reinstalled. Reading its version number takes far longer."""
        module = importlib.util.find_spec("genai_prices")
        status = os.stat(module.origin) if module and module.origin else None
        return f"{CACHE_VERSION} {status and (status.st_mtime_ns, status.st_ino)}"

    def find(self, table: Prices, spec: ProviderSpec) -> _Listing:
        """Look up a model's list price: in memory, then in the cache on disk, then in genai-prices."""
        vendor, url = table.vendor or VENDORS.get(spec.name, ""), spec.url or spec.base_url
        if table.vendor or not url.startswith("https://"):  # no vendor is at such an address
            url = ""
        if not (vendor or url):
            return _Listing(None)
        options = {key: value for key, value in spec.options.items() if isinstance(value, str)}  # such as service_tier
        key = short_hash(json.dumps([spec.model, url, vendor, options]))
        listing = self._listings.get(key) or self._cached(key)
        # An assumed price is mentioned when it is looked up, and a wrong vendor by each host.
        warns = bool(listing and listing.problem and key not in self._listings)
        if listing is None or listing.is_outdated:
            from agenthost.builtin_plugins.policies.prices.listed import look_up

            entry = look_up(spec.model, url, vendor, options, datetime.now(UTC))
            with suppress(Fault, OSError):  # the next run looks it up again
                text = json.dumps({"version": self._data_version, **entry})
                write_atomically(self._host.folders.cache / "prices" / f"{key}.json", text)
            listing, warns = _Listing.from_cache_entry(entry), True
        if warns and (caveat := _caveat(table, spec, listing)) and not self._host.hook.is_checking():
            self._host.warn(caveat)
        self._listings[key] = listing
        return listing

    def _cached(self, key: str) -> _Listing | None:
        """Read a listing from the cache on disk. One that is damaged, or from other price data, gives None."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            entry = load_json((self._host.folders.cache / "prices" / f"{key}.json").read_bytes())
            if entry["version"] == self._data_version:
                return _Listing.from_cache_entry(entry)
        return None


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [PRICES]


@hookimpl
def price_request(spec: ProviderSpec, usage: Usage, host: Host) -> float | None:
    table = _prices_table(host, spec)
    if usage.input_tokens and usage.cost_usd is not None and not table.rates_for(spec.model):
        return usage.cost_usd  # the provider has reported it
    price = _configured_price(table, spec) or host.shared(_ListPrices).find(table, spec).price
    return price.cost(usage) if price else None


@hookimpl
def check(host: Host) -> list[Diagnostic]:
    """Report each model whose list price was only assumed, or whose vendor is unknown."""
    notes = []
    for spec in reachable_models(host, host.config.agent.model):
        table = _prices_table(host, spec)
        if not _configured_price(table, spec):
            notes.append(_caveat(table, spec, host.shared(_ListPrices).find(table, spec)))
    return [Diagnostic("info", note) for note in notes if note]

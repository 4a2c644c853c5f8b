"""Providers that exist without a table."""

import os

from agenthost.hookspecs import Config, ProviderSpec, Reference


def vendor_preset(config: Config, name: str, vendor: str, base_url: str, default_model: str) -> ProviderSpec:
    """Reads the variables that the vendor's SDK reads. A table that changes the address must name its own key."""
    base_url = os.environ.get(f"{vendor}_BASE_URL") or base_url
    table = config.providers.get(name)
    moved = table and table.base_url and table.base_url.rstrip("/") != base_url.rstrip("/")
    key = None if moved else Reference(env=f"{vendor}_API_KEY")
    return ProviderSpec(name, name, default_model, base_url=base_url, api_key=key)


def openai_preset(config: Config, name: str) -> ProviderSpec:
    return vendor_preset(config, name, "OPENAI", "https://api.openai.com/v1", "gpt-5.5")


def bearer(spec: ProviderSpec) -> dict[str, str]:
    return {"authorization": f"Bearer {str(spec.api_key).strip()}"} if spec.api_key else {}

"""Providers that exist without a table."""

import os

from agenthost.hookspecs import Config, ProviderSpec, Reference


def is_moved(config: Config, name: str, base_url: str) -> bool:
    """Whether a table gives the preset another address. It must then name its own key."""
    table = config.providers.get(name)
    return bool(table and table.base_url and table.base_url.rstrip("/") != base_url.rstrip("/"))


def key_variable(*names: str) -> str:
    """The first that is set, or else the first, for an error to name."""
    return next((name for name in names if os.environ.get(name)), names[0])


def vendor_preset(
    config: Config, name: str, vendor: str, base_url: str, default_model: str, *other_keys: str
) -> ProviderSpec:
    """Reads the variables that the vendor's SDK reads."""
    base_url = os.environ.get(f"{vendor}_BASE_URL") or base_url
    key = None if is_moved(config, name, base_url) else Reference(env=key_variable(f"{vendor}_API_KEY", *other_keys))
    return ProviderSpec(name, name, default_model, base_url=base_url, api_key=key)


def openai_preset(config: Config, name: str) -> ProviderSpec:
    return vendor_preset(config, name, "OPENAI", "https://api.openai.com/v1", "gpt-5.5")


def bearer(spec: ProviderSpec) -> dict[str, str]:
    return {"authorization": f"Bearer {str(spec.api_key).strip()}"} if spec.api_key else {}

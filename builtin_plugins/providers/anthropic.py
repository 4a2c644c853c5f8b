"""Adds the provider type `anthropic`, for any Messages API endpoint, and a preset of that name."""

from agenthost.builtin_plugins.providers._common.vendors import preset
from agenthost.hookspecs import Config, Host, OpenModel, ProviderSpec, hookimpl


@hookimpl
def discover(config: Config) -> list[ProviderSpec]:
    """Offer the preset `anthropic`."""
    return [preset(config, "anthropic")]


@hookimpl
def provide_model(spec: ProviderSpec, host: Host) -> OpenModel | None:
    if spec.type != "anthropic":
        return None
    from agenthost.builtin_plugins.providers._common.clouds import open_messages

    return open_messages(spec, host)

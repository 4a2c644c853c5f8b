"""Adds the provider type `openai`, for any Chat Completions endpoint, and a preset of that name."""

from agenthost.builtin_plugins.providers._common.vendors import preset
from agenthost.hookspecs import Config, Host, OpenModel, ProviderSpec, hookimpl


@hookimpl
def discover(config: Config) -> list[ProviderSpec]:
    """Offer the preset `openai`."""
    return [preset(config, "openai")]


@hookimpl
def provide_model(spec: ProviderSpec, host: Host) -> OpenModel | None:
    if spec.type != "openai":
        return None
    from agenthost.builtin_plugins.providers._common.chat_api import open_chat

    return open_chat(spec, host)

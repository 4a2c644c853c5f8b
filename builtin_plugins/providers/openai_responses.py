"""Adds the provider type `openai-responses`, for any Responses API endpoint, and a preset of that name."""

from agenthost.builtin_plugins.providers._common.vendors import preset
from agenthost.hookspecs import Config, Host, OpenModel, ProviderSpec, hookimpl


@hookimpl
def discover(config: Config) -> list[ProviderSpec]:
    """Offer the preset `openai-responses`."""
    return [preset(config, "openai-responses")]


@hookimpl
def provide_model(spec: ProviderSpec, host: Host) -> OpenModel | None:
    if spec.type != "openai-responses":
        return None
    from agenthost.builtin_plugins.providers._common.responses_api import open_responses

    return open_responses(spec, host)

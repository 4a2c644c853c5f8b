"""The provider type `anthropic`, for any Messages API endpoint, and the preset of that name."""

from agenthost.builtin_plugins.providers._common.presets import vendor_preset
from agenthost.hookspecs import Config, Host, OpenModel, ProviderSpec, hookimpl


@hookimpl
def discover(config: Config) -> list[ProviderSpec]:
    return [vendor_preset(config, "anthropic", "ANTHROPIC", "https://api.anthropic.com", "claude-sonnet-5-6")]


@hookimpl
def provide_model(spec: ProviderSpec, host: Host) -> OpenModel | None:
    if spec.type != "anthropic":
        return None
    from agenthost.builtin_plugins.providers._common.remote import open_remote
    from agenthost.builtin_plugins.providers.anthropic.reply import MessagesAssembler
    from agenthost.builtin_plugins.providers.anthropic.request import MessagesEncoder

    headers = {"anthropic-version": "2023-06-01"} | ({"x-api-key": str(spec.api_key)} if spec.api_key else {})
    return open_remote(spec, host, "/v1/messages", headers, MessagesEncoder, MessagesAssembler)

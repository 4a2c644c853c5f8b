"""The provider type `openai`, for any Chat Completions endpoint, and the preset of that name."""

from agenthost.builtin_plugins.providers.presets import vendor_preset
from agenthost.builtin_plugins.shared.wrapping import OpenModel
from agenthost.hookspecs import Config, Host, ProviderSpec, hookimpl


@hookimpl
def discover(config: Config) -> list[ProviderSpec]:
    return [vendor_preset(config, "openai", "openai", "OPENAI", "https://api.openai.com/v1", "")]


@hookimpl
def provide_model(spec: ProviderSpec, host: Host) -> OpenModel | None:
    if spec.type != "openai":
        return None
    from agenthost.builtin_plugins.providers.remote import open_remote
    from agenthost.builtin_plugins.providers.wire.chat_reply import ChatAssembler
    from agenthost.builtin_plugins.providers.wire.chat_request import ChatEncoder

    headers = {"authorization": f"Bearer {spec.api_key}"} if spec.api_key else {}
    return open_remote(spec, host, "/chat/completions", headers, ChatEncoder, ChatAssembler)

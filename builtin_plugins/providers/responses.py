"""A Responses API model."""

from agenthost.builtin_plugins.providers.presets import bearer
from agenthost.builtin_plugins.providers.remote import open_remote
from agenthost.builtin_plugins.providers.wire.responses_reply import ResponsesAssembler
from agenthost.builtin_plugins.providers.wire.responses_request import ResponsesEncoder
from agenthost.builtin_plugins.shared.wrapping import OpenModel
from agenthost.hookspecs import Host, ProviderSpec


def open_responses(spec: ProviderSpec, host: Host) -> OpenModel:
    return open_remote(spec, host, "/responses", bearer(spec), ResponsesEncoder, ResponsesAssembler)

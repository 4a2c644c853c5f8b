"""Runs a program for each reply, by the protocol spektral.ai-provider.v1."""

from contextlib import AbstractAsyncContextManager, nullcontext

from agenthost.hookspecs import Host, Model, ProviderSpec, hookimpl


@hookimpl
def provide_model(spec: ProviderSpec, host: Host) -> AbstractAsyncContextManager[Model] | None:
    if spec.type != "command":
        return None
    from agenthost.builtin_plugins.providers.command.model import CommandModel

    return nullcontext(CommandModel(spec, host))

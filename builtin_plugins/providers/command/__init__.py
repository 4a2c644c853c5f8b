"""Runs a program for each reply, by the protocol spektral.ai-provider.v1."""

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from agenthost.builtin_plugins.providers.command.settings import SETTINGS
from agenthost.hookspecs import Host, Model, ProviderSpec, Setting, hookimpl


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [SETTINGS]


@hookimpl
def provide_model(spec: ProviderSpec, host: Host) -> AbstractAsyncContextManager[Model] | None:
    if spec.type != "command":
        return None
    from agenthost.builtin_plugins.providers.command.model import CommandModel

    return nullcontext(CommandModel(spec, host))

"""Adds presets for Claude's clouds and the Chat Completions vendors, and the setting `quirks` for every provider."""

from typing import Any

from agenthost.builtin_plugins.providers._common.vendors import CHAT_VENDORS, CLOUDS, QUIRKS, preset, replaces_preset
from agenthost.hookspecs import Config, ProviderSpec, Setting, hookimpl


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [QUIRKS]


@hookimpl(trylast=True)  # another extension's provider of the same name wins
def discover(config: Config) -> list[ProviderSpec]:
    return [preset(config, name) for name in (*CHAT_VENDORS, *CLOUDS) if not replaces_preset(config, name)]

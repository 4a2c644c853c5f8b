"""Installs plugins from marketplaces: NAME@MARKETPLACE."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from agenthost.hookspecs import Command, Host, Setting, SourceRequest, Staged, hookimpl, hookspec

# Each marketplace's location, by its name.
MARKETPLACES: Setting[dict[str, str]] = Setting("marketplaces", dict[str, str], {}, merge="lend")


class _Hooks:
    @hookspec(firstresult=True)
    def registry_url(self, host: Host) -> str | None:
        """Return the URL of the MCP registry that `search` and `add` use, or None if there is none."""


@hookimpl
def add_hookspecs() -> object:
    return _Hooks


@hookimpl
def stage_source(request: SourceRequest, host: Host) -> Callable[[], Awaitable[Staged]] | None:
    """Take NAME@MARKETPLACE, and a bare NAME unless a folder of that name holds a plugin."""
    from agenthost.builtin_plugins.support.sources import holds_plugin, is_marketplace_name

    source = request.source
    if not is_marketplace_name(source):
        return None
    if "@" not in source and holds_plugin(host, host.config.resolve(source)):
        return None
    from agenthost.builtin_plugins.installers.marketplace_source.staging import stage

    return partial(stage, request, host)


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [MARKETPLACES]


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command(
            "search", "Search the marketplaces and the MCP registry.", f"{__name__}.commands:search", Command.PLUGINS
        ),
        Command(
            "marketplace", "Add, list and remove marketplaces.", f"{__name__}.commands:marketplace", Command.PLUGINS
        ),
    ]

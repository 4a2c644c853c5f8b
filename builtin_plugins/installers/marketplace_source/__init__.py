"""Installs plugins from marketplaces: NAME@MARKETPLACE."""

from collections.abc import Awaitable, Callable
from functools import partial

from agenthost.hookspecs import Host, SourceRequest, Staged, hookimpl


@hookimpl
def stage_source(request: SourceRequest, host: Host) -> Callable[[], Awaitable[Staged]] | None:
    from agenthost.builtin_plugins.installers._common.locations import holds_plugin, is_name

    source = request.source
    if not is_name(source) or source.lower().endswith(".zip"):
        return None
    if "@" not in source and holds_plugin(host, host.config.resolve(source)):
        return None
    from agenthost.builtin_plugins.installers.marketplace_source.staging import stage

    return partial(stage, request, host)

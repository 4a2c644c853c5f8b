"""The MCP registry, as the marketplace `registry` of `search` and `add NAME@registry`."""

from collections.abc import Awaitable, Callable
from functools import partial

from agenthost.hookspecs import Host, SourceRequest, Staged, hookimpl


@hookimpl
def stage_source(request: SourceRequest, host: Host) -> Callable[[], Awaitable[Staged]] | None:
    """Only a bundle is a plugin. For any other server, `add` writes a `[servers]` table."""
    if "@registry" not in request.source:
        return None
    from agenthost.builtin_plugins.installers.registry.bundles import stage
    from agenthost.builtin_plugins.installers.registry.resolving import is_registry_source

    return partial(stage, request, host) if is_registry_source(host, request.source) else None

"""Installs plugins from git: git+URL[@ref][#subdir]."""

from collections.abc import Awaitable, Callable
from functools import partial

from agenthost.hookspecs import Host, SourceRequest, Staged, hookimpl


@hookimpl
def stage_source(request: SourceRequest, host: Host) -> Callable[[], Awaitable[Staged]] | None:
    if not request.source.startswith("git+"):
        return None
    from agenthost.builtin_plugins.installers.git_source.staging import stage

    return partial(stage, request, host)

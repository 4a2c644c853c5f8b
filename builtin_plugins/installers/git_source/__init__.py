"""Installs plugins from git: git+URL[@ref][#subdir], github:OWNER/REPO, or a repository as a forge shows it."""

from collections.abc import Awaitable, Callable
from functools import partial

from agenthost.hookspecs import Host, SourceRequest, Staged, hookimpl


@hookimpl
def stage_source(request: SourceRequest, host: Host) -> Callable[[], Awaitable[Staged]] | None:
    from agenthost.builtin_plugins.installers._common.locations import is_repository

    if not is_repository(host.config, request.source):
        return None
    from agenthost.builtin_plugins.installers.git_source.staging import stage

    return partial(stage, request, host)

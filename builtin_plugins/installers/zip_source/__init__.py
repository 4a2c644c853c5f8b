"""Installs plugins from a zip, by path or URL."""

from collections.abc import Awaitable, Callable
from functools import partial

from agenthost.hookspecs import Host, SourceRequest, Staged, hookimpl


@hookimpl
def stage_source(request: SourceRequest, host: Host) -> Callable[[], Awaitable[Staged]] | None:
    from agenthost.builtin_plugins.installers.zip_source import staging

    return partial(staging.stage, request, host) if staging.is_zip(request.source, host) else None

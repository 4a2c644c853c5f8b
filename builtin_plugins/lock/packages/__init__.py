"""Starts an `npx` or `uvx` server from the exact packages that agent.lock pins, with no launcher and no registry."""

import functools
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any

from agenthost.builtin_plugins.lock._file import read_lock
from agenthost.builtin_plugins.lock._packages import PIN_PACKAGES, launcher_of
from agenthost.hookspecs import (
    Connection,
    Diagnostic,
    Fault,
    Host,
    Link,
    Permission,
    PluginEntry,
    Project,
    Server,
    ServerSpec,
    Setting,
    hookimpl,
)


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [PIN_PACKAGES]


@hookimpl
def list_permissions(host: Project) -> list[Permission]:
    """Ask for trust in each locked tree, since it decides what code runs."""
    config = host.config
    try:
        lock = read_lock(config)
        if not (lock and (lock["packages"] or config.layers.get("local"))):  # a personal server may use the team's pin
            return []
        from agenthost.builtin_plugins.lock._packages.records import permissions

        return list(permissions(config))
    except Fault as fault:  # nothing runs from a lock that cannot be read, and the start will say so
        has_trees = config.lock_path.with_suffix(".packages").exists()
        return [Permission("packages", [str(fault)], None)] if has_trees else []


@hookimpl(tryfirst=True)  # wrong packages are the cause of wrong tools, so they are named first
def before_start(host: Host) -> None:
    """Warn of package pins that are out of date, or fail under --locked."""
    has_packages = any(launcher_of(server.spec.command) for server in host.servers.values()) or any(
        entry.candidate.installed and (entry.candidate.path / "node_modules").is_dir()
        for entry in host.plugins.values()
    )
    if has_packages:
        from agenthost.builtin_plugins.lock.packages.starting import check_pins

        check_pins(host)


@hookimpl(tryfirst=True)  # before the sandbox, so that it confines the locked program
def launch(spec: ServerSpec, link: Link, host: Host) -> AbstractAsyncContextManager[Connection] | None:
    """Start an npx or uvx server from its locked packages, if it has any."""
    if not launcher_of(spec.command):
        return None
    from agenthost.builtin_plugins.lock.packages.starting import launch_locked

    return launch_locked(spec, link, host)


@hookimpl
def check(host: Host, locked: bool) -> Iterable[Diagnostic]:
    """Report the package pins that are outdated, unreadable or missing, and the code that cannot be pinned."""
    from agenthost.builtin_plugins.lock._packages import coverage

    found = [*coverage.outdated_pins(host), *coverage.unreadable_trees(host), *coverage.missing_pins(host, locked)]
    return [*found, *coverage.unpinnable_code(host)]


@hookimpl
def review_plugin(entry: PluginEntry, host: Host) -> Callable[[], Awaitable[dict[str, str]]]:
    from agenthost.builtin_plugins.lock._packages.coverage import review

    return functools.partial(review, host, entry)


@hookimpl
def pinned_code(server: Server, host: Host) -> str | None:
    spec = server.spec
    if not (launcher_of(spec.command) or server.entry.candidate.installed or "@sha256:" in "".join(spec.args)):
        return None
    from agenthost.builtin_plugins.lock._packages.coverage import code_digest

    return code_digest(host, server) or None


@hookimpl
def enforces_lock() -> str:
    return "packages"


@hookimpl(optionalhook=True)
def disable_in_replay() -> str:
    return "packages"

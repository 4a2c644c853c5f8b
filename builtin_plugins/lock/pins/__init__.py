"""Withholds tools whose definitions are not the ones in agent.lock, which `lock` records."""

from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any

from agenthost.builtin_plugins.lock._file import PIN, read_lock
from agenthost.hookspecs import Command, Diagnostic, Host, Server, ServerDetails, Setting, Tool, hookimpl

if TYPE_CHECKING:
    from agenthost.builtin_plugins.lock.pins.guard import Guard


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [PIN]


class _ActiveGuard:
    """Holds the guard for the lock as it was at the start, so that a tool which rewrites the lock gains nothing."""

    def __init__(self, host: Host) -> None:
        self.guard: Guard | None = None


@hookimpl(trylast=True)  # after servers were deferred
def before_start(host: Host) -> None:
    """Read the lock's tool pins for this run. Under --locked, stop if its servers are not the project's."""
    lock, in_force = read_lock(host.config), host.shared(_ActiveGuard)
    if lock is None and not host.options.locked:
        in_force.guard = None
        return
    from agenthost.builtin_plugins.lock.pins.guard import Guard

    in_force.guard = Guard(host, lock)
    in_force.guard.before_start()


@hookimpl
def enforces_lock() -> str:
    return "tools"


@hookimpl
def check(host: Host, locked: bool) -> Iterable[Diagnostic]:
    """Report how the servers' tool definitions differ from those in the lock."""
    from agenthost.builtin_plugins.lock.pins.guard import findings

    return findings(host, locked)


@hookimpl(wrapper=True)
def list_tools(host: Host) -> Generator[None, list[Tool], list[Tool]]:
    """Withhold the tools whose definitions differ from their pins."""
    tools, guard = (yield), host.shared(_ActiveGuard).guard
    return guard.review(tools) if guard else tools


@hookimpl
def pinned_tools(server: Server, host: Host) -> tuple[list[Tool], ServerDetails] | None:
    from agenthost.builtin_plugins.lock._tools import ServerPins

    if not PIN.get(server.entry.settings):
        return None
    return ServerPins.of(read_lock(host.config)).tools_and_details(server)


@hookimpl
def add_commands() -> list[Command]:
    target = f"{__name__}.command:lock"
    return [Command("lock", "Pin today's packages and tool definitions in agent.lock.", target, Command.SHARE)]

"""Withholds tools whose definitions are not the ones in agent.lock, which `lock` records."""

from collections.abc import Generator, Iterable
from typing import Any

from agenthost.builtin_plugins.lock.pins.settings import PIN
from agenthost.hookspecs import Command, Diagnostic, Host, Setting, Tool, hookimpl


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [PIN]


@hookimpl(trylast=True)  # after servers were deferred
def before_start(host: Host) -> None:
    from agenthost.builtin_plugins.lock.pins.guard import Guard

    host.shared(Guard).read()


@hookimpl
def check(host: Host, locked: bool) -> Iterable[Diagnostic]:
    from agenthost.builtin_plugins.lock.pins.guard import findings

    return findings(host, locked)


@hookimpl(wrapper=True)
def list_tools(host: Host) -> Generator[None, list[Tool], list[Tool]]:
    from agenthost.builtin_plugins.lock.pins.guard import Guard

    return host.shared(Guard).review((yield))


@hookimpl
def add_commands() -> list[Command]:
    target = f"{__name__}.command:lock"
    return [Command("lock", "Pin today's packages and tool definitions in agent.lock.", target)]

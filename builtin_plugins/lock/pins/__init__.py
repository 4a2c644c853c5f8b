"""Withholds tools whose definitions are not the ones in agent.lock, which `lock` records."""

from collections.abc import Generator

from agenthost.hookspecs import Command, Event, Host, Phase, Tool, hookimpl


@hookimpl(trylast=True)  # after servers were deferred
def observe(event: Event, host: Host) -> None:
    if isinstance(event, Phase) and event.name in ("starting", "started"):
        from agenthost.builtin_plugins.lock.pins.guard import Guard

        if event.name == "starting":
            host.shared(Guard).read()
        elif host.options.locked:
            host.shared(Guard).require_servers()


@hookimpl(wrapper=True)
def list_tools(host: Host) -> Generator[None, list[Tool], list[Tool]]:
    from agenthost.builtin_plugins.lock.pins.guard import Guard

    return host.shared(Guard).review((yield))


@hookimpl
def add_commands() -> list[Command]:
    target = f"{__name__}.command:lock"
    return [Command("lock", "Accept today's tool definitions, and record them in agent.lock.", target)]

"""Finds the installed copies that agent.lock pins, and checks them under --locked."""

from agenthost.hookspecs import Candidate, Config, Event, Host, LockEnforced, Phase, hookimpl


@hookimpl
def discover(config: Config, host: Host) -> list[Candidate] | None:
    if not any(table.source for table in config.plugins.values()):
        return None
    from agenthost.builtin_plugins.installers.copies import pinned_copies

    return [copy.candidate for copy in pinned_copies(host).values()]


@hookimpl
def observe(event: Event, host: Host) -> None:
    if host.options.locked and isinstance(event, Phase) and event.name == "starting":
        from agenthost.builtin_plugins.installers.drift import require_in_step

        require_in_step(host)
        host.emit(LockEnforced("plugins"))

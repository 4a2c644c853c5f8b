"""Finds the installed copies that agent.lock pins, and checks them under --locked and --refresh."""

from agenthost.hookspecs import Candidate, Config, Event, Host, LockEnforced, Phase, hookimpl


@hookimpl
def discover(config: Config, host: Host) -> list[Candidate] | None:
    if not any(table.source for table in config.plugins.values()):
        return None
    from agenthost.builtin_plugins.lock.store.copies import pinned_copies

    return [copy.candidate for copy in pinned_copies(host).values()]


@hookimpl(tryfirst=True)  # a wrong plugin is the cause of its wrong tools, so it is named first
def observe(event: Event, host: Host) -> None:
    options = host.options
    if not (options.locked or options.refresh) or event != Phase("starting"):
        return
    from agenthost.builtin_plugins.lock.store import drift

    if options.locked:
        drift.refuse(host, drift.all_problems(host))
        host.emit(LockEnforced("plugins"))
    else:
        for problem in drift.all_problems(host):
            host.emit(problem)

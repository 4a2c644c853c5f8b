"""Starts the servers that a command has just added or updated, and pins their tools."""

from collections.abc import Awaitable, Callable, Collection, Sequence

from agenthost.builtin_plugins.lock._commands import show_lines
from agenthost.builtin_plugins.lock._file import PIN, extensions_table, is_partial, owner_of, read_lock, write_lock
from agenthost.builtin_plugins.lock._packages import coverage
from agenthost.builtin_plugins.lock._tools import Change, ServerPins, describe_pinning, warn_of_local_paths
from agenthost.hookspecs import Diagnostic, Event, Fault, Host, Options, Server, hookimpl
from agenthost.host import notice, open_host

Review = Callable[[Sequence[Change]], Awaitable[bool]]  # shows changes to pinned tools, and says whether to accept them


class _StartOnly:
    """An extension that lets only the servers of the named plugins start."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    @hookimpl(trylast=True)
    def before_start(self, host: Host) -> None:
        """Start the named servers at once, and defer all others."""
        for server in host.servers.values():
            if server.entry.id in self._names:
                server.deferred = False
            elif not server.deferred:
                server.defer([])

    @hookimpl
    def is_checking(self) -> bool:
        return True

    def show(self, event: Event) -> None:
        """Print the named servers' warnings and errors."""
        if isinstance(event, Diagnostic) and event.level != "info" and event.plugin in self._names:
            notice(f"warning: {event}")


async def pin_tools(outer: Host, names: Collection[str], review: Review | None = None) -> None:
    """Start the servers of these plugins, and pin their tools. Without `review`, a pin that differs is kept.

    A failure is only a warning, since a server may just need a login.
    """
    only = _StartOnly(names)
    named = outer.config.path if outer.config.trusted else None
    try:
        async with open_host(
            named, options=Options(keep_going=True), extensions=[only], person=outer.person, listener=only.show
        ) as host:
            is_done = await _start_and_pin(host, names, review)
    except Fault as fault:
        notice(f"warning: {fault}")
        is_done = False
    if not is_done:
        notice("Not all of the tools are pinned as they are now. Run `agenthost lock` to pin them.")


def _keys_to_pin(host: Host) -> list[str]:
    """Return the key of every server that --locked needs a pin for, even one that lacks a setting."""
    entries = (entry for entry in host.plugins.values() if entry.enabled and PIN.get(entry.settings))
    return [entry.server_key(spec) for entry in entries for spec in entry.plugin.servers]


async def _start_and_pin(host: Host, names: Collection[str], review: Review | None) -> bool:
    """Pin the tools of the named plugins' servers that start. Return whether all of them are now pinned."""
    wanted = [key for key in _keys_to_pin(host) if owner_of(key) in names]
    if wanted:
        await host.start()
        notes = (item for item in coverage.unpinnable_code(host) if item.plugin in names)
        show_lines([f"note: {host.secrets.mask(item)}" for item in notes])
    ready = [server for key, server in host.servers.items() if key in wanted and server.state == "ready"]
    before = ServerPins.of(read_lock(host.config))
    changes = [change for server in ready for change in before.to_review(server)]
    if changes and not (review and await review(changes)):
        ready = [server for server in ready if all(change.server != server.key for change in changes)]
    # The pins of a server that is gone stay until all of its plugin's are pinned, since it may have been renamed.
    unsettled = {owner_of(key) for key in set(wanted) - {server.key for server in ready}}
    _write_pins(host, ready, {key for key in before.removed_servers(host) if owner_of(key) in {*names} - unsettled})
    for server in ready:
        show_lines(list(describe_pinning(host, before, server)))
        warn_of_local_paths(host, server)
    return not unsettled


def _write_pins(host: Host, servers: list[Server], dropped: set[str]) -> None:
    """Save these servers' pins. Once every server has one, pin the extensions too, which completes the lock."""
    with host.editing():
        before = read_lock(host.config) or {}
        after = before | ServerPins.of(before).updated(host, servers, dropped)
        if is_partial(before) and after["tools"].keys() >= set(_keys_to_pin(host)):
            after["extensions"] = extensions_table(host)
        if any(table != before.get(name, {}) for name, table in after.items()):
            write_lock(host.config, after)

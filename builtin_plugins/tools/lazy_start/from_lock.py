"""Offering a server's tools as agent.lock has them. The running server is compared with it before its first call."""

from collections.abc import Sequence

from agenthost.builtin_plugins.lock.pins.server_pins import Pinned
from agenthost.builtin_plugins.lock.pins.settings import PIN
from agenthost.builtin_plugins.support.lockfile import read_lock
from agenthost.hookspecs import Host, Server


def _is_pinned_by_content(host: Host, server: Server) -> bool:
    from agenthost.builtin_plugins.lock.packages.coverage import content_pin

    return bool(content_pin(host, server))


def defer_from_lock(host: Host, servers: Sequence[Server]) -> None:
    if PIN not in host.declared_settings:  # nothing would hold the servers to the lock
        return
    pinned = Pinned.of(read_lock(host.config))
    for server in servers:
        offer = pinned.offer(server.key) if PIN.get(server.entry.settings) else None
        # Only for pinned code does --locked know, with no start, that the server is the one that was locked.
        if offer and (not host.options.locked or _is_pinned_by_content(host, server)):
            tools, details = offer
            server.defer(tools, details=details)

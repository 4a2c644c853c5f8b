"""Holding a run to the pinned definitions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from agenthost.builtin_plugins.lock._lockfile import lock_path, read_lock
from agenthost.builtin_plugins.lock.pins import tool_pins
from agenthost.builtin_plugins.lock.pins.tool_pins import Change
from agenthost.hookspecs import Host, LockEnforced, PluginSettings, Server, StopRun, Tool

MAX_SHOWN = 20


class Guard:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._file = lock_path(host.config).name
        self._pins: tool_pins.Pins = {}
        self._compared: dict[str, tuple[Mapping[str, Tool], list[Change]]] = {}

    def read(self) -> None:
        """Only as servers start, so that a tool which rewrites the file gains nothing in this run."""
        host = self._host
        lock = read_lock(host.config)
        self._pins, self._compared = lock["tools"] if lock else {}, {}
        for server in host.servers.values():
            if server.deferred and self._changes(server):
                server.deferred = False  # it may be the memory that is out of date
        if not host.options.locked:
            return
        if lock is None:
            raise StopRun(f"--locked is set, and {lock_path(host.config)} is missing. Write it with `agenthost lock`.")
        if mismatches := tool_pins.mismatches(host, self._pins):
            raise self._out_of_step(mismatches)
        host.emit(LockEnforced("tools"))

    def require_servers(self) -> None:
        """For --locked: without a pinned server, this is not the agent that was locked."""
        host = self._host
        for key, pinned in self._pins.items():
            entry, server = host.plugins.get(tool_pins.plugin_of(key)), host.servers.get(key)
            table = entry.settings if entry else host.config.plugins.get(tool_pins.plugin_of(key), PluginSettings())
            wanted = table.pin and (entry or table).enabled
            if pinned and wanted and (server is None or server.state == "failed"):
                raise StopRun(f"--locked is set, and the pinned server `{key}` is not running. Mend it, and try again.")

    def review(self, tools: list[Tool]) -> list[Tool]:
        host = self._host
        changes = [change for server in host.servers.values() for change in self._changes(server)]
        if changes and host.options.locked:
            raise self._out_of_step([f"{change}{change.difference}" for change in changes])
        withheld = {(change.server, change.tool): change for change in changes if change.new is not None}
        if not withheld:
            return tools
        for change in list(withheld.values())[:MAX_SHOWN]:
            host.warn(
                f"{change} since {self._file} was written, so it is withheld. "
                f"If this is right, accept it with `agenthost lock`.{change.difference}"
            )
        if len(withheld) > MAX_SHOWN:
            host.warn(f"{len(withheld) - MAX_SHOWN} more tools are withheld. `agenthost check` shows them all.")
        why = f"its definition is not the one that was reviewed, in {self._file}."
        return [
            replace(tool, withheld=tool.withheld or why)
            if (tool.server, tool_pins.pinned_name(tool.own_name)) in withheld
            else tool
            for tool in tools
        ]

    def _changes(self, server: Server) -> list[Change]:
        if server.key not in self._compared or self._compared[server.key][0] is not server.tools:
            self._compared[server.key] = server.tools, tool_pins.changes(self._host, self._pins, server)
        return self._compared[server.key][1]

    def _out_of_step(self, causes: Sequence[str]) -> StopRun:
        more = [f"and {len(causes) - MAX_SHOWN} more, which `agenthost check` shows"] * (len(causes) > MAX_SHOWN)
        return StopRun(
            "\n".join((f"--locked is set, and {self._file} is out of step:", *causes[:MAX_SHOWN], *more))
            + "\nIf this is right, accept it with `agenthost lock`."
        )

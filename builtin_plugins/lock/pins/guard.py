"""Enforces the pinned tool definitions during a run, and reports differences to `check`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from agenthost.builtin_plugins.lock._file import PIN, is_partial, owner_of, read_lock
from agenthost.builtin_plugins.lock._tools import Change, ServerPins, encode
from agenthost.hookspecs import Diagnostic, Host, Json, PluginSettings, Server, ServerDetails, StopRun, Tool

MAX_SHOWN = 20


def _unpinned_instructions_warning(key: str, file: str) -> str:
    return f"the instructions of server `{key}` are left out, as {file} does not pin them. `agenthost lock` adds them."


class Guard:
    """Withholds the tools that differ from their pins. Under --locked, it stops the run instead."""

    def __init__(self, host: Host, lock: Json | None) -> None:
        self._host, self._has_lock = host, lock is not None
        self._file = host.config.lock_path.name
        self._pinned = ServerPins.of(lock)
        self._compared: dict[str, tuple[Mapping[str, Tool], ServerDetails, list[Change]]] = {}

    def before_start(self) -> None:
        """Start the deferred servers that differ from their pins. Under --locked, require every pinned one."""
        host = self._host
        for server in host.servers.values():
            if server.deferred and self._changes(server):
                server.deferred = False  # it may be the cache that is out of date
        if not host.options.locked:
            return
        if not self._has_lock:
            raise StopRun(f"--locked is set, and {host.config.lock_path} is missing. Write it with `agenthost lock`.")
        mismatches = self._pinned.mismatches(host)
        if mismatches:
            raise self._out_of_step_error(mismatches)
        self._require_servers()

    def _require_servers(self) -> None:
        """Mark every pinned server as required, and stop the run if one is missing."""
        host = self._host
        for key, pinned in self._pinned.tools.items():
            entry, server = host.plugins.get(owner_of(key)), host.servers.get(key)
            table = entry.settings if entry else host.config.plugins.get(owner_of(key), PluginSettings())
            if not (pinned and PIN.get(table) and (entry or table).enabled):
                continue
            if server is None:
                raise StopRun(f"--locked is set, and the pinned server `{key}` is not running. Fix it, and try again.")
            server.required = f"--locked is set, and the pinned server `{key}` is not running"

    def review(self, tools: list[Tool]) -> list[Tool]:
        """Return the tools, with the changed ones withheld and unreviewed instructions removed."""
        host = self._host
        changes = [change for server in host.servers.values() for change in self._changes(server)]
        changes.sort(key=lambda change: not change.effect_on_approval)  # since only the first are shown
        if changes and host.options.locked:
            raise self._out_of_step_error([f"{change}{change.difference}" for change in changes])
        withheld = {(change.server, change.tool): change for change in changes if change.new is not None}
        unreviewed = [key for key, server in host.servers.items() if self._pinned.has_unreviewed_instructions(server)]
        if not (withheld or unreviewed):
            return tools
        if not host.hook.is_checking():  # `check` reports them itself
            self._warn_of_withheld(list(withheld.values()))
            for key in unreviewed:
                host.warn(_unpinned_instructions_warning(key, self._file))
        silenced = {*unreviewed, *(server for server, tool in withheld if not tool)}
        why = f"its definition is not the one that was reviewed, in {self._file}."
        tools = [replace(tool, instructions="") if tool.server in silenced else tool for tool in tools]
        return [
            replace(tool, withheld=tool.withheld or why) if (tool.server, encode(tool.own_name)) in withheld else tool
            for tool in tools
        ]

    def _warn_of_withheld(self, withheld: list[Change]) -> None:
        host = self._host
        for change in withheld[:MAX_SHOWN]:
            host.warn(
                f"{change} since {self._file} was written, so it is withheld. "
                f"If this is right, accept it with `agenthost lock`.{change.difference}"
            )
        if len(withheld) > MAX_SHOWN:
            host.warn(f"{len(withheld) - MAX_SHOWN} more tools are withheld. `agenthost check` shows them all.")

    def _changes(self, server: Server) -> list[Change]:
        """Compare a server with its pins. The result is cached until its tools or details change."""
        tools, details, changes = self._compared.get(server.key, (None, None, []))
        if tools is not server.tools or details != server.details:
            changes = self._pinned.changes(server)
            self._compared[server.key] = server.tools, server.details, changes
        return changes

    def _out_of_step_error(self, causes: Sequence[str]) -> StopRun:
        more = [f"and {len(causes) - MAX_SHOWN} more, which `agenthost check` shows"] if len(causes) > MAX_SHOWN else []
        return StopRun(
            "\n".join((f"--locked is set, and {self._file} is out of step:", *causes[:MAX_SHOWN], *more))
            + "\nIf this is right, accept it with `agenthost lock`."
        )


def findings(host: Host, locked: bool) -> Iterator[Diagnostic]:
    """Report to `check` how the servers' tools differ from the lock."""
    lock, file = read_lock(host.config), host.config.lock_path.name
    if lock is None and locked:
        yield Diagnostic("error", f"{file} is missing. Write it with `agenthost lock`.")
        return
    pinned = ServerPins.of(lock)
    if not pinned.tools and not locked:
        if pinned.unpinned_servers(host):
            yield Diagnostic("info", "no tool definitions are pinned, which --locked needs. Run `agenthost lock`.")
        return
    advice = f"If this is right, update {file} with `agenthost lock`."
    level: Literal["info", "error"] = "info" if is_partial(lock or {}) and not locked else "error"
    yield from (Diagnostic(level, f"{cause}. {advice}") for cause in pinned.mismatches(host))
    for server in host.servers.values():
        if pinned.has_unreviewed_instructions(server):
            yield Diagnostic("info", _unpinned_instructions_warning(server.key, file))
        for change in pinned.changes(server):
            yield Diagnostic("error", f"{change}. {advice}{change.difference}", plugin=server.entry.id)

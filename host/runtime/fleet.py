"""Starts and stops all of a project's servers, and decides whether a failure stops the run."""

from collections.abc import Callable, Coroutine, Iterable

import anyio
from anyio.abc import TaskGroup

from agenthost.hookspecs import Diagnostic, Fault, Host, Phase, ServerDetails, StopRun
from agenthost.host.errors import ungrouped
from agenthost.host.project.binding import bind_idle_server
from agenthost.host.runtime.servers import SupervisedServer

RETRY_WAIT = 3.0  # seconds that the start waits for a server that failed on an earlier run


async def _each(
    servers: Iterable[SupervisedServer], work: Callable[[SupervisedServer], Coroutine[None, None, None]]
) -> None:
    """Do this work for every server at the same time."""
    with ungrouped():
        async with anyio.create_task_group() as group:
            for server in servers:
                group.start_soon(work, server)


class Fleet:
    """A project's servers, by their keys."""

    def __init__(self, host: Host, tasks: TaskGroup) -> None:
        self._host, self._tasks = host, tasks
        self.servers: dict[str, SupervisedServer] = {}

    def _why_required(self, plugin: str) -> str:
        """Say why the start must fail if this plugin is broken. The result is empty if it need not."""
        config, options = self._host.config, self._host.options
        table = config.plugins.get(plugin) or config.servers.get(plugin)
        if options.strict:
            return "--strict is set"
        return f"`{plugin}` is required" if table and table.required else ""

    def report(self, diagnostic: Diagnostic, required: str = "") -> None:
        """Report a diagnostic. If it is about something that is broken and required, fail the start instead."""
        why = required or self._why_required(diagnostic.plugin)
        if diagnostic.broken and why and not self._host.options.keep_going:
            raise Fault(f"{diagnostic}\nNothing ran, because {why}.")
        self._host.emit(diagnostic)

    async def start(self) -> None:
        """Match the servers to agent.toml: keep the unchanged ones, stop the rest, and start those needed now."""
        host, before = self._host, self.servers
        wanted = {}
        for entry in (entry for entry in host.plugins.values() if entry.enabled):
            for declared in entry.plugin.servers:
                key = entry.server_key(declared)
                try:
                    spec = declared if host.options.stand_in_tools else bind_idle_server(host, entry, declared)
                except Fault as fault:
                    self.report(Diagnostic("warning", str(fault), plugin=entry.id, broken=True))
                    continue
                old = before.get(key)
                keep = old and old.state == "ready" and (old.spec, old.entry) == (spec, entry)
                wanted[key] = old if old and keep else SupervisedServer(host, self._tasks, key, entry, spec, declared)
        self.servers = wanted
        await _each((old for key, old in before.items() if wanted.get(key) is not old), SupervisedServer.stop)
        host.hook.before_start(host=host)
        host.emit(Phase("starting"))
        if not host.options.stand_in_tools:
            await _each(wanted.values(), self._start)

    async def _start(self, server: SupervisedServer) -> None:
        """Start one server, unless it was deferred until its first call."""
        options, settings = self._host.options, server.entry.settings
        needed = settings.start == "eager" or options.refresh or self._why_required(server.entry.id)
        lazy = server.deferred and not needed
        if lazy and server.state != "failed":
            return
        try:
            with anyio.move_on_after(min(RETRY_WAIT, settings.start_timeout / 2) if lazy else None) as wait:
                await server.start()
            if wait.cancelled_caught:
                raise Fault(f"going on without it until it answers (--refresh waits). Last time: {server.error}")
        except StopRun:
            raise
        except Fault as fault:
            server.tools, server.details = {}, ServerDetails()
            self.report(Diagnostic("warning", str(fault), plugin=server.entry.id, broken=True), server.required)

    async def refresh(self) -> None:
        """List again the tools of each server that has announced a change."""
        for server in self.servers.values():
            try:
                if server.tools_may_be_stale:
                    await server.refresh()
            except Fault as fault:
                self._host.warn(f"its changed tools could not be listed: {fault}", server.entry.id)

    async def stop(self) -> None:
        await _each(self.servers.values(), SupervisedServer.stop)

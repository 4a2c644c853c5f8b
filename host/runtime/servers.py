"""Supervises one server: the task that owns its connection, its deadlines, and restarts with back-off."""

import math
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass

import anyio
from anyio.abc import TaskGroup

from agenthost.hookspecs import (
    CallProgress,
    Connection,
    ConnectionLost,
    Fault,
    Host,
    NotDelivered,
    PluginEntry,
    ServerChanged,
    ServerDetails,
    ServerSpec,
    ServerState,
    StopRun,
    Tool,
    ToolCall,
    ToolResult,
    command_references,
    declared_values,
)
from agenthost.host.errors import explain, root_cause
from agenthost.host.project.folders import make_data_folder
from agenthost.host.runtime.link import ServerLink
from agenthost.host.runtime.run import CURRENT_RUN

MAX_PROGRESS_FACTOR = 10  # progress renews a call's deadline, up to this many times its length in all
MAX_BACKOFF = 10.0


@dataclass(eq=False)
class SupervisedServer:
    """Implements `Server`, where the public methods are described."""

    host: Host
    tasks: TaskGroup
    key: str
    entry: PluginEntry
    spec: ServerSpec
    declared: ServerSpec  # before it was bound

    def __post_init__(self) -> None:
        self.state: ServerState = "idle"
        self.error = ""
        self.timed_out = False
        self.deferred = False
        self.required = ""
        self.tools: Mapping[str, Tool] = {}
        self.details = ServerDetails()
        self.hints: dict[str, str] = {}
        self._reviewed = True  # whether the extensions have seen what it now offers
        self._link: ServerLink | None = None
        self._listing = anyio.Lock(fast_acquire=True)
        self._writing = anyio.Lock(fast_acquire=True)
        self._failures = 0
        self._not_before = 0.0

    def defer(self, tools: Sequence[Tool], error: str = "", details: ServerDetails | None = None) -> None:
        self.deferred, self.tools = True, {tool.name: tool for tool in tools}
        self.details = details or ServerDetails()
        if error:
            self.state, self.error = "failed", error

    def _set_state(self, state: ServerState, error: str = "") -> None:
        """Change and report the state. Each failure in a row doubles the wait before the next start."""
        self.state, self.error = state, error or self.error
        if state == "failed":
            self._not_before = anyio.current_time() + min(MAX_BACKOFF, 0.1 * (2 ** min(self._failures, 10) - 1))
            self._failures += 1
        self.host.emit(ServerChanged(self.key))

    async def _list_tools(self, link: ServerLink, connection: Connection) -> None:
        """Fetch the server's tools, and tell the host if they have changed."""
        link.stale = False
        listed, masked = list(await connection.list_tools()), set[str]()
        tools = {tool.name: tool for tool in self.host.secrets.mask(listed, masked)}
        if masked:
            advice = "If that value is no secret, add `secret = false` to its reference in agent.toml."
            self.host.warn(f"a value in its tools' definitions is masked as a secret. {advice}", self.entry.id)
        details = self.host.secrets.mask(link.details)
        if (tools, details) != (self.tools, self.details):
            self.tools, self.details, self._reviewed = tools, details, False
            self.host.tools_changed()

    def _require_protections(self) -> None:
        """Refuse to start if the server's table asks for a protection, such as a sandbox, that nothing applies."""
        for setting in declared_values(self.entry.settings):
            if setting.protects and setting.key not in [loaded.key for loaded in self.host.declared_settings]:
                advice = "Check `[extensions] disable`."
                raise Fault(f"it has a `{setting.key}` table, and no loaded extension applies it. {advice}")

    async def _supervise(self, link: ServerLink) -> None:
        """Own one connection from its launch to its end, since the task that enters a context must also leave it.

        The task is shielded, so that `stop` can end the server gently.
        """
        CURRENT_RUN.set(None)
        seconds = self.entry.settings.start_timeout
        try:
            with link.deadline(seconds) as start:
                start.shield = True
                if link.reason:
                    return
                self._require_protections()
                spec = self.spec
                if any(command_references(self.entry.settings)):  # each start gets fresh values
                    with link.pause_timeouts():
                        await self.host.secrets.fetch(self.entry.settings)
                    spec = self.host.bind(self.entry, self.declared)
                if not spec.url:
                    make_data_folder(self.entry, spec)
                opened = self.host.hook.launch(spec=spec, link=link, host=self.host)
                if opened is None:
                    raise Fault(
                        f"no loaded extension has the transport `{self.spec.transport}`. See `agenthost extensions`."
                    )
                async with opened as connection:
                    await self._list_tools(link, connection)
                    del link.deadlines[start]
                    start.deadline, link.connection, self.timed_out = math.inf, connection, False
                    self.deferred = False
                    self._set_state("ready")
                    link.settled.set()
                    await link.ending.wait()
            if start.cancelled_caught and not link.reason:
                self.timed_out = True
                link.lost(f"no answer within {seconds:g} s. Check it, or raise its `start_timeout`.")
        except Exception as error:
            link.cause = root_cause(error)
            link.lost(explain(error))
        finally:
            link.lost("it was stopped.")
            link.settled.set()
            link.ended.set()
        if self._link is link:
            verb = "stopped" if link.connection else "did not start"
            self._set_state("failed", f"server `{self.key}` {verb}: {link.reason}{link.recent_log()}")

    async def _ensure_started(self) -> ServerLink:
        """Return the link to the running server, and start or restart it first if need be."""
        if self.host.options.stand_in_tools:
            raise Fault(f"server `{self.key}` is not started while an extension stands in for the tools.")
        if self._link and self._link.reason:
            await self._link.ended.wait()
            await anyio.sleep_until(self._not_before)
        if self._link is None or self._link.ended.is_set():
            await self.host.require_trust()
        if self._link is None or self._link.ended.is_set():  # again, as another task may have started it meanwhile
            self._link = ServerLink(self.host, self.entry.id, self.hints)
            self.tasks.start_soon(self._supervise, self._link)
            self._set_state("starting")
        link = self._link
        if not link.settled.is_set():
            await link.settled.wait()
        if isinstance(link.cause, StopRun):
            raise link.cause
        if link.connection is None:
            raise Fault(f"server `{self.key}` did not start: {link.reason}{link.recent_log()}")
        return link

    async def start(self) -> None:
        await self._ensure_started()

    async def stop(self) -> None:
        link, self._link = self._link, None
        if link:
            link.lost("it was stopped.")
            self.state = "idle"
            await link.ended.wait()

    async def restart(self) -> None:
        await self.stop()
        self._failures = 0
        await self.start()

    @contextmanager
    def _request(self, link: ServerLink, limit: str = "call_timeout") -> Iterator[tuple[Connection, anyio.CancelScope]]:
        """Time one request, and turn a timeout or a lost connection into a `Fault` that says what happened."""
        if link.reason or link.connection is None:
            raise NotDelivered(f"server `{self.key}` stopped: {link.reason}{link.recent_log()}")
        seconds = getattr(self.entry.settings, limit)
        was_silent = link.silent
        with link.deadline(seconds) as scope:
            try:
                yield link.connection, scope
                link.silent = False
                return
            except NotDelivered as error:
                link.retire(str(error))
                raise NotDelivered(f"server `{self.key}`: {error}") from None
            except ConnectionLost as error:
                link.lost(str(error))
        unknown = "The outcome is unknown, and the request was not sent again."
        if link.reason:
            raise Fault(f"server `{self.key}` stopped: {link.reason} {unknown}{link.recent_log()}")
        if was_silent and link.silent:
            link.retire("it timed out twice in a row.")
            unknown += " As this is the second time in a row, the next call will restart the server."
        link.silent = True
        raise Fault(f"server `{self.key}` timed out: no result within its `{limit}` of {seconds:g} s. {unknown}")

    async def _ensure_reviewed(self) -> ServerLink:
        """Return the link to the running server, once the extensions have reviewed the tools that it now offers."""
        try:
            link = await self._ensure_started()
        except StopRun:
            raise
        except Fault as fault:
            if self.required and self.deferred:
                raise StopRun(f"{fault}\nThe run stopped, because {self.required}.") from None
            raise
        try:
            await self.refresh()
        except (StopRun, NotDelivered):
            raise
        except Fault as fault:
            raise Fault(f"The call did not run: its server's tools changed, and cannot be listed: {fault}") from None
        if not self._reviewed:
            await self.host.tools()  # an extension may raise StopRun over a change
            self._reviewed = True
        return link

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        with self._request(await self._ensure_reviewed()) as (connection, _):
            yield connection

    @property
    def tools_may_be_stale(self) -> bool:
        link = self._link
        return bool(link and (link.stale or self._listing.locked()) and link.connection and not link.reason)

    async def refresh(self) -> None:
        """List the tools again, if the server announced a change."""
        link = self._link
        if link and self.tools_may_be_stale:
            async with self._listing:
                if not link.stale:
                    return
                try:
                    with self._request(link, "start_timeout") as (connection, _):
                        await self._list_tools(link, connection)
                except BaseException:
                    link.stale = True  # no call goes out until the host knows what changed
                    raise
                self.host.emit(ServerChanged(self.key))

    async def call(self, tool: Tool, call: ToolCall) -> ToolResult:
        # Many local servers read a file, change it and write it back, so calls that overlap would lose changes.
        may_overlap = tool.read_only or self.spec.url or self.entry.settings.parallel
        async with nullcontext() if may_overlap else self._writing:
            with suppress(NotDelivered):  # the server had died and never saw the call, so a new one gets it
                return await self._send(tool, call)
            return await self._send(tool, call)

    async def _send(self, tool: Tool, call: ToolCall) -> ToolResult:
        """Send a call once, if the tool is unchanged. Progress from the server extends its deadline."""
        link = await self._ensure_reviewed()
        if self.tools.get(tool.name) != tool:
            change = "has changed. Read its definition again" if tool.name in self.tools else "is gone"
            raise Fault(f"The call did not run: the tool `{tool.name}` of server `{self.key}` {change}.")
        seconds = self.entry.settings.call_timeout
        last = link.now() + seconds * MAX_PROGRESS_FACTOR
        caller = self.host.current_run or self.host  # progress arrives in the connection's own task
        with self._request(link) as (connection, scope):

            def on_progress(done: float, total: float | None, message: str) -> None:
                if scope in link.deadlines:
                    link.set_deadline(scope, min(last, link.now() + seconds))
                    caller.emit(CallProgress(call.id, done, total, message))

            result = await connection.call_tool(ToolCall(call.id, tool.name, call.arguments), on_progress)
        self._failures = 0
        return result

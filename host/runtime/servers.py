"""Supervising one server: one owner task, deadlines, and restart with back-off."""

import math
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace

import anyio
from anyio.abc import TaskGroup

from agenthost.hookspecs import (
    CallProgress,
    Connection,
    ConnectionLost,
    Fault,
    Host,
    Log,
    NotDelivered,
    PluginEntry,
    ServerChanged,
    ServerSpec,
    ServerState,
    StopRun,
    Tool,
    ToolCall,
    ToolResult,
)
from agenthost.host.errors import explain, root_cause
from agenthost.host.project.folders import make_data_folder
from agenthost.host.security.masking import MASK

MAX_LINE_LENGTH = 8000
KEPT_LINES = 20
KEPT_LINE_LENGTH = 500
PROGRESS_EXTENSION = 10  # progress renews a call's deadline, up to this many times its length in all
MAX_BACKOFF = 10.0


class _Life:
    """One connection, from launch to its end. It is the transport's `Link`."""

    def __init__(self, server: "SupervisedServer") -> None:
        self._host, self._source = server.host, f"plugin:{server.entry.id}"
        self.hints = server.hints
        self.connection: Connection | None = None
        self.reason = ""  # why it ended
        self.cause: BaseException | None = None
        self.stale = False
        self.silent = False  # a request timed out, and none has been answered since
        self.waits: dict[anyio.CancelScope, float] = {}  # the start, or the requests in flight, with their deadlines
        self.settled, self.ending, self.ended = anyio.Event(), anyio.Event(), anyio.Event()
        self._lines: deque[str] = deque(maxlen=KEPT_LINES)
        self._pauses, self._paused_at, self._paused_for = 0, 0.0, 0.0

    def log(self, line: str) -> None:
        line = self._host.secrets.mask(line)[:MAX_LINE_LENGTH]  # masked first, or the cut could leave half a secret
        self._lines.append(line[:KEPT_LINE_LENGTH])
        self._host.emit(Log(self._source, line))

    def last_words(self) -> str:
        lines = reversed(dict.fromkeys(reversed(self._lines)))  # a second attempt to connect repeats them
        return "".join(f"\n  [{self._source}] {line}" for line in lines)

    def tools_changed(self) -> None:
        self.stale = True

    def lost(self, reason: str) -> None:
        self.reason = self.reason or reason
        self.ending.set()
        for scope in self.waits:
            scope.cancel()

    def retire(self, reason: str) -> None:
        """End, once each request in flight has learned its own fate."""
        self.reason = self.reason or reason
        if not self.waits:
            self.ending.set()

    def now(self) -> float:
        """The clock of the deadlines, which stands still while a person is answering."""
        return (self._paused_at if self._pauses else anyio.current_time()) - self._paused_for

    def set_deadline(self, scope: anyio.CancelScope, deadline: float) -> None:
        self.waits[scope] = deadline
        scope.deadline = math.inf if self._pauses else deadline + self._paused_for

    def _pause(self, change: int) -> None:
        now, self._paused_at = self.now(), anyio.current_time()
        self._paused_for = self._paused_at - now
        self._pauses += change
        for scope, deadline in self.waits.items():
            self.set_deadline(scope, deadline)

    @contextmanager
    def waiting_for_person(self) -> Iterator[None]:
        self._pause(+1)
        try:
            yield
        finally:
            self._pause(-1)

    @contextmanager
    def wait(self, seconds: float) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            self.set_deadline(scope, self.now() + seconds)
            try:
                yield scope
            finally:
                self.waits.pop(scope, None)
                if self.reason:
                    self.retire(self.reason)


@dataclass(eq=False)
class SupervisedServer:
    host: Host
    tasks: TaskGroup
    key: str
    entry: PluginEntry
    spec: ServerSpec

    def __post_init__(self) -> None:
        self.state: ServerState = "idle"
        self.error = ""
        self.timed_out = False
        self.deferred = False
        self.tools: Mapping[str, Tool] = {}
        self.hints: dict[str, str] = {}
        self._life: _Life | None = None
        self._listing = anyio.Lock(fast_acquire=True)
        self._writing = anyio.Lock(fast_acquire=True)
        self._failures = 0
        self._not_before = 0.0

    def defer(self, tools: Sequence[Tool], error: str = "") -> None:
        self.deferred, self.tools = True, {tool.name: tool for tool in tools}
        if error:
            self.state, self.error = "failed", error

    def _become(self, state: ServerState, error: str = "") -> None:
        self.state, self.error = state, error or self.error
        if state == "failed":
            self._not_before = anyio.current_time() + min(MAX_BACKOFF, 0.1 * (2 ** min(self._failures, 10) - 1))
            self._failures += 1
        self.host.emit(ServerChanged(self.key))

    async def _list(self, life: _Life, connection: Connection) -> None:
        life.stale = False
        listed = list(await connection.list_tools())
        tools = {tool.name: tool for tool in self.host.secrets.mask(listed)}
        if any(tools[tool.name] != tool for tool in listed) and MASK in str(tools):
            advice = "If that value is no secret, add `secret = false` to its reference in agent.toml."
            self.host.warn(f"a value in its tools' definitions is masked as a secret. {advice}", self.entry.id)
        if tools != self.tools:
            self.tools = tools
            self.host.tools_changed()

    async def _own(self, life: _Life) -> None:
        """The SDK's contexts must be left by the task that entered them. It is shielded, to end gently at `stop`."""
        seconds = self.entry.settings.start_timeout
        try:
            with life.wait(seconds) as start:
                start.shield = True
                if life.reason:
                    return
                if not self.spec.url:
                    make_data_folder(self.entry, self.spec)
                opened = self.host.hook.launch(spec=self.spec, link=life, host=self.host)
                if opened is None:
                    raise Fault(
                        f"no loaded extension has the transport `{self.spec.transport}`. See `agenthost extensions`."
                    )
                async with opened as connection:
                    await self._list(life, connection)
                    del life.waits[start]
                    start.deadline, life.connection, self.timed_out = math.inf, connection, False
                    self._become("ready")
                    life.settled.set()
                    await life.ending.wait()
            if start.cancelled_caught and not life.reason:
                self.timed_out = True
                life.lost(f"no answer within {seconds:g} s. Check it, or raise its `start_timeout`.")
        except Exception as error:
            life.cause = root_cause(error)
            life.lost(explain(error))
        finally:
            life.lost("it was stopped.")
            life.settled.set()
            life.ended.set()
        if self._life is life:
            verb = "stopped" if life.connection else "did not start"
            self._become("failed", f"server `{self.key}` {verb}: {life.reason}{life.last_words()}")

    async def _running(self) -> _Life:
        if self._life and self._life.reason:
            await self._life.ended.wait()
            await anyio.sleep_until(self._not_before)
        if self._life is None or self._life.ended.is_set():
            await self.host.require_trust()
        if self._life is None or self._life.ended.is_set():
            self._life = _Life(self)
            self.tasks.start_soon(self._own, self._life)
            self._become("starting")
        life = self._life
        await life.settled.wait()
        if isinstance(life.cause, StopRun):
            raise life.cause
        if life.connection is None:
            raise Fault(f"server `{self.key}` did not start: {life.reason}{life.last_words()}")
        return life

    async def start(self) -> None:
        await self._running()

    async def stop(self) -> None:
        life, self._life = self._life, None
        if life:
            life.lost("it was stopped.")
            self.state = "idle"
            await life.ended.wait()

    async def restart(self) -> None:
        await self.stop()
        self._failures = 0
        await self.start()

    @contextmanager
    def _request(self, life: _Life, limit: str = "call_timeout") -> Iterator[tuple[Connection, anyio.CancelScope]]:
        if life.reason or life.connection is None:
            raise NotDelivered(f"server `{self.key}` stopped: {life.reason}{life.last_words()}")
        seconds = getattr(self.entry.settings, limit)
        was_silent = life.silent
        with life.wait(seconds) as scope:
            try:
                yield life.connection, scope
                life.silent = False
                return
            except NotDelivered as error:
                life.retire(str(error))
                raise NotDelivered(f"server `{self.key}`: {error}") from None
            except ConnectionLost as error:
                life.lost(str(error))
        unknown = "The outcome is unknown, and the request was not sent again."
        if life.reason:
            raise Fault(f"server `{self.key}` stopped: {life.reason} {unknown}{life.last_words()}")
        if was_silent and life.silent:
            life.retire("it timed out twice in a row.")
            unknown += " As this is the second time in a row, the next call will restart the server."
        life.silent = True
        raise Fault(f"server `{self.key}` timed out: no result within its `{limit}` of {seconds:g} s. {unknown}")

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        with self._request(await self._running()) as (connection, _):
            yield connection

    async def refresh(self) -> None:
        """List the tools again, if the server announced a change."""
        life = self._life
        if life and life.connection and not life.reason and (life.stale or self._listing.locked()):
            async with self._listing:
                if not life.stale:
                    return
                try:
                    with self._request(life, "start_timeout") as (connection, _):
                        await self._list(life, connection)
                except BaseException:
                    life.stale = True  # no call goes out until the host knows what changed
                    raise
                self.host.emit(ServerChanged(self.key))

    async def call(self, tool: Tool, call: ToolCall) -> ToolResult:
        # Many local servers read a file, change it and write it back, so calls that overlap would lose changes.
        may_overlap = tool.read_only or self.spec.url or self.entry.settings.parallel
        async with nullcontext() if may_overlap else self._writing:
            with suppress(NotDelivered):
                return await self._send(tool, call)
            return await self._send(tool, call)

    async def _send(self, tool: Tool, call: ToolCall) -> ToolResult:
        life = await self._running()
        try:
            await self.refresh()
        except (StopRun, NotDelivered):
            raise
        except Fault as fault:
            raise Fault(f"The call did not run: its server's tools changed, and cannot be listed: {fault}") from None
        if self.tools.get(tool.name) != tool:
            await self.host.tools()  # lets a policy stop the run over the change
            change = "has changed. Read its definition again" if tool.name in self.tools else "is gone"
            raise Fault(f"The call did not run: the tool `{tool.name}` of server `{self.key}` {change}.")
        seconds = self.entry.settings.call_timeout
        last = life.now() + seconds * PROGRESS_EXTENSION
        with self._request(life) as (connection, scope):

            def on_progress(done: float, total: float | None, message: str) -> None:
                if scope in life.waits:
                    life.set_deadline(scope, min(last, life.now() + seconds))
                    self.host.emit(CallProgress(call.id, done, total, message))

            result = await connection.call_tool(replace(call, name=tool.name), on_progress)
        self._failures = 0
        return result

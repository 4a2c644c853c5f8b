"""Tracks the requests in flight, to limit how many run at once and to end them when the server stops."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sized
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

import anyio
from starlette.requests import Request
from starlette.types import Scope

from agenthost.builtin_plugins.commands.serve.web.callers import caller_of
from agenthost.builtin_plugins.commands.serve.web.errors import NO_RETRY, HttpFault
from agenthost.builtin_plugins.support.runs import CALLER
from agenthost.builtin_plugins.support.tasks import in_background, set_context

CLOSE_SECONDS = 2  # for work that was cancelled to send its caller an error
_KEY = "agenthost.request"


@dataclass(eq=False)
class _InFlight:
    """One HTTP request, until its response has been sent or its caller has left."""

    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    abandon: anyio.Event = field(default_factory=anyio.Event)  # set when its work should end


async def _cancel_on(event: anyio.Event, scope: anyio.CancelScope) -> None:
    await event.wait()
    scope.cancel()


async def _until_empty(seconds: float, *collections: Sized) -> None:
    with anyio.move_on_after(seconds):
        while any(collections):
            await anyio.sleep(0.02)


class Traffic:
    """The server's open requests."""

    def __init__(self, limit: int, *, is_shared: bool) -> None:
        """`is_shared` says that there are several callers, so that none may reach the limit alone."""
        self.limit, self._is_shared = limit, is_shared
        self.share = (limit + 1) // 2 if is_shared else limit  # the most that one caller can hold
        self._open: set[_InFlight] = set()
        self._working: set[_InFlight] = set()  # the open requests that started a run or a tool call
        self._running: Counter[str] = Counter()  # by caller, how many runs and tool calls have not ended
        self.is_draining = False

    @contextmanager
    def track(self, scope: Scope) -> Iterator[None]:
        """Register a request for as long as it is open."""
        tracked = scope[_KEY] = _InFlight()
        self._open.add(tracked)
        try:
            with tracked.scope:
                yield
        finally:
            tracked.abandon.set()
            self._open.remove(tracked)
            self._working.discard(tracked)

    def refuse_if_draining(self) -> None:
        if self.is_draining:
            raise HttpFault(503, "shutting_down", "The server is shutting down. Send the request again.")

    @contextmanager
    def slot(self, caller: str) -> Iterator[None]:
        """Hold one slot of the concurrency limit, and work on the caller's behalf. Raises `HttpFault` if it gets none.

        One of several callers gets a slot only while it holds fewer than are free. So it takes at most half of what the
        others leave, and a newcomer finds room.
        """
        free, held = self.limit - self._running.total(), self._running[caller]
        self.refuse_if_draining()
        if not free or (self._is_shared and held >= free):
            full = f"You are at your share of {held}" if free else f"The server is at its limit of {self.limit}"
            message = f"{full} at once. Try again, or raise --concurrency."
            raise HttpFault(429, "too_many_requests", message, headers={"Retry-After": "1"})
        self._running[caller] += 1
        try:
            with set_context(CALLER, caller):
                yield
        finally:
            self._running -= Counter([caller])  # which drops a count of zero

    @asynccontextmanager
    async def work(self, request: Request) -> AsyncIterator[None]:
        """Run a block in a `slot` of the request's caller, and `attend` to it.

        End the response after the block, or the caller's next request may find that its slot is still taken.
        """
        with self.slot(caller_of(request)):
            async with self.attend(request):
                yield

    @asynccontextmanager
    async def attend(self, request: Request) -> AsyncIterator[None]:
        """Run a block that a shutdown waits for, and that is cancelled when the request ends, in whichever task."""
        tracked: _InFlight = request.scope[_KEY]
        if tracked in self._open:
            self._working.add(tracked)
        async with in_background() as tasks:
            tasks.start_soon(_cancel_on, tracked.abandon, tasks.cancel_scope)
            yield
            return
        message = "The server shut down before this was done. Calls that had begun may have taken effect."
        raise HttpFault(503, "interrupted", message, headers=NO_RETRY)

    async def drain(self, seconds: float) -> None:
        """Refuse new work, and wait for the work under way to finish."""
        self.is_draining = True
        await _until_empty(seconds, self._working, self._running)

    async def close(self) -> None:
        """Cancel the work under way, give it time to send an error, and then end all requests."""
        self.is_draining = True
        for tracked in self._working:
            tracked.abandon.set()
        await _until_empty(CLOSE_SECONDS, self._working)
        for tracked in self._open:
            tracked.scope.cancel()
        await _until_empty(CLOSE_SECONDS, self._open)

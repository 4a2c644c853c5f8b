"""The requests in flight: how many may be at work, and how they end when the server stops."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

import anyio
from starlette.requests import Request
from starlette.types import Scope

from agenthost.builtin_plugins.commands.serve.web.errors import NO_RETRY, HttpFault
from agenthost.host import ungrouped

LAST_WORDS_SECONDS = 2  # for work that was cancelled to tell its caller
_KEY = "agenthost.visit"


@dataclass(eq=False)
class _Visit:
    """One HTTP request, until its response has been sent or its caller has left."""

    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    abandon: anyio.Event = field(default_factory=anyio.Event)  # set when its work should end


async def _cancel_on(event: anyio.Event, scope: anyio.CancelScope) -> None:
    await event.wait()
    scope.cancel()


async def _until_empty(visits: set[_Visit], seconds: float) -> None:
    with anyio.move_on_after(seconds):
        while visits:
            await anyio.sleep(0.02)


class Traffic:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._open: set[_Visit] = set()
        self._working: set[_Visit] = set()  # those with a run or a tool call, and not an idle stream or a listing
        self.is_draining = False

    @contextmanager
    def visit(self, scope: Scope) -> Iterator[None]:
        visit = scope[_KEY] = _Visit()
        self._open.add(visit)
        try:
            with visit.scope:
                yield
        finally:
            visit.abandon.set()
            self._open.remove(visit)
            self._working.discard(visit)

    @asynccontextmanager
    async def work(self, request: Request) -> AsyncIterator[None]:
        """Takes a place until the request ends. The block is cancelled then, even if it is in another task."""
        visit: _Visit = request.scope[_KEY]
        if self.is_draining:
            raise HttpFault(503, "shutting_down", "The server is shutting down. Send the request again.")
        if len(self._working) >= self.limit:
            message = f"The server is at its limit of {self.limit} at once. Try again, or raise --concurrency."
            raise HttpFault(429, "too_many_requests", message, headers={"Retry-After": "1"})
        if visit in self._open:
            self._working.add(visit)
        with ungrouped():
            async with anyio.create_task_group() as group:
                group.start_soon(_cancel_on, visit.abandon, group.cancel_scope)
                yield
                group.cancel_scope.cancel()
                return
        message = "The server shut down before this was done. Calls that had begun may have taken effect."
        raise HttpFault(503, "interrupted", message, headers=NO_RETRY)

    async def drain(self, seconds: float) -> None:
        """Refuse new work, and wait for the rest."""
        self.is_draining = True
        await _until_empty(self._working, seconds)

    async def close(self) -> None:
        self.is_draining = True
        for visit in self._working:
            visit.abandon.set()
        await _until_empty(self._working, LAST_WORDS_SECONDS)
        for visit in self._open:
            visit.scope.cancel()
        await _until_empty(self._open, LAST_WORDS_SECONDS)

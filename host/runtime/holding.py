"""Keeping an async context open in a task of its own, so that any task may end it."""

from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

import anyio
from anyio.abc import TaskGroup, TaskStatus

from agenthost.host.runtime.run import CURRENT_RUN

T = TypeVar("T")


class Held(Generic[T]):
    value: T

    def __init__(self) -> None:
        self.release, self.closed = anyio.Event(), anyio.Event()

    async def open(self, tasks: TaskGroup, context: AbstractAsyncContextManager[T]) -> None:
        await tasks.start(self._hold, context)

    async def _hold(self, context: AbstractAsyncContextManager[T], task_status: TaskStatus[None]) -> None:
        CURRENT_RUN.set(None)
        try:
            with anyio.CancelScope() as scope:
                async with context as self.value:
                    scope.shield = True  # it ends in order, at `release`, even when the host is cancelled
                    task_status.started()
                    await self.release.wait()
        finally:
            self.closed.set()

    async def close(self) -> None:
        self.release.set()
        await self.closed.wait()

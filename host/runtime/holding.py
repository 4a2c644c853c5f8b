"""Keeping an async context open in a task of its own, so that any task may end it."""

from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from agenthost.host.runtime.run import CURRENT_RUN

T = TypeVar("T")


class Held(Generic[T]):
    value: T

    def __init__(self) -> None:
        self.release, self.closed = anyio.Event(), anyio.Event()
        self._settled, self._scope = anyio.Event(), anyio.CancelScope(shield=True)
        self._error: Exception | None = None

    async def open(self, tasks: TaskGroup, context: AbstractAsyncContextManager[T]) -> None:
        tasks.start_soon(self._hold, context)
        try:
            await self._settled.wait()
        except BaseException:
            self.release.set()
            if not self._settled.is_set():
                self._scope.cancel()
            raise
        if self._error:
            raise self._error

    async def _hold(self, context: AbstractAsyncContextManager[T]) -> None:
        """It is shielded, so that it ends in order at `release`, even when the host is cancelled."""
        CURRENT_RUN.set(None)
        try:
            with self._scope:
                async with context as self.value:
                    self._settled.set()
                    await self.release.wait()
        except Exception as error:
            if self._settled.is_set():
                raise
            self._error = error
        finally:
            self._settled.set()
            self.closed.set()

    async def close(self) -> None:
        self.release.set()
        await self.closed.wait()

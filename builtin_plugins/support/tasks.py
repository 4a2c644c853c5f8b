"""Sets a context variable, or keeps tasks running, for the length of a block."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from agenthost.host import ungrouped

_T = TypeVar("_T")


@contextmanager
def set_context(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    """Give a context variable this value during the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@asynccontextmanager
async def in_background(*work: Callable[[], Coroutine[Any, Any, object]]) -> AsyncIterator[TaskGroup]:
    """Run tasks beside the block, and cancel them when it ends. A failure is raised as itself, and not in a group."""
    with ungrouped():
        async with anyio.create_task_group() as tasks:
            for each in work:
                tasks.start_soon(each)
            yield tasks
            tasks.cancel_scope.cancel()

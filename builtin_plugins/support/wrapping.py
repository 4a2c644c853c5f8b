"""Putting one model around another."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from agenthost.hookspecs import Model

OpenModel = AbstractAsyncContextManager[Model]


def wrap_model(opened: OpenModel | None, wrapper: Callable[[Model], Model]) -> OpenModel | None:
    """For a `provide_model` wrapper: `return wrap_model((yield), Wrapper)`."""

    @asynccontextmanager
    async def wrapped(inner: OpenModel) -> AsyncIterator[Model]:
        async with inner as model:
            yield wrapper(model)

    return None if opened is None else wrapped(opened)

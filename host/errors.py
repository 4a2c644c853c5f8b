"""Turning any exception into words."""

from collections.abc import Iterator
from contextlib import contextmanager

from agenthost.hookspecs import Fault


def root_cause(error: BaseException) -> BaseException:
    """The exception inside any number of groups, preferring one that was written for users."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    causes = [root_cause(inner) for inner in error.exceptions]
    return next((cause for cause in causes if isinstance(cause, Fault)), causes[0])


@contextmanager
def ungrouped() -> Iterator[None]:
    """Around a task group: its failure is raised as itself."""
    try:
        yield
    except ExceptionGroup as errors:
        raise root_cause(errors) from None


def explain(error: BaseException) -> str:
    error = root_cause(error)
    if isinstance(error, Fault):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}".removesuffix(": ")

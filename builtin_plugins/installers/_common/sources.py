"""Asking the extensions to stage a source."""

from collections.abc import Iterator
from contextlib import contextmanager

from agenthost.builtin_plugins.support.addresses import shown
from agenthost.hookspecs import Fault, Host, SourceRequest, Staged, StopRun, UsageFault
from agenthost.host import explain


class Unreachable(Fault):
    """The source did not answer, which says nothing about its content."""


async def fetch(host: Host, request: SourceRequest) -> Staged:
    work = host.hook.stage_source(request=request, host=host)
    if work is None:
        raise Fault(
            "no such folder, and no loaded extension takes it. A source is a directory, a .zip path or URL, "
            "git+URL[@ref][#subdir] or NAME@MARKETPLACE."
        )
    staged: Staged = await work()
    return staged


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Put the name of the thing at fault before a failure's cause."""
    try:
        yield
    except (StopRun, UsageFault):
        raise
    except (Fault, OSError) as error:
        kind = Unreachable if isinstance(error, Unreachable) else Fault
        raise kind(f"{shown(subject)}: {explain(error)}") from None

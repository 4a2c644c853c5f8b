"""The hooks. Each is a plain function: it returns None for "not mine", or async work for the host to run."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

import pluggy

from agenthost.hookspecs.config import Config
from agenthost.hookspecs.events import Event
from agenthost.hookspecs.host import Host
from agenthost.hookspecs.messages import ToolCall
from agenthost.hookspecs.models import Model
from agenthost.hookspecs.plugins import Candidate, Plugin, ProviderSpec, Report, ServerSpec, Skill
from agenthost.hookspecs.sources import SourceRequest, Staged
from agenthost.hookspecs.tools import Connection, Handler, Link, Tool

hookspec = pluggy.HookspecMarker("agenthost")
hookimpl = pluggy.HookimplMarker("agenthost")


@dataclass(frozen=True)
class Command:
    name: str
    summary: str
    target: str  # MODULE:ATTRIBUTE of a click command, imported only when it runs


@hookspec
def discover(config: Config, host: Host, report: Report) -> Iterable[Candidate | Skill | ProviderSpec] | None:
    """Plugin directories, and the skills and preset providers that need no plugin. Runs no plugin code."""


@hookspec(firstresult=True)
def validate(candidate: Candidate, report: Report) -> Plugin | None:
    """Read the directory if its content is in your format. Raise `Rejected` to refuse all of it."""


@hookspec(firstresult=True)
def launch(spec: ServerSpec, link: Link, host: Host) -> AbstractAsyncContextManager[Connection] | None:
    """Open a connection. One task enters and leaves the context, which must end whatever it started."""


@hookspec
def list_tools(host: Host) -> Iterable[Tool] | None:
    """Tools to offer. A wrapper gets one flat list, with final names, and may mark a tool `withheld`."""


@hookspec(firstresult=True)
def route_call(call: ToolCall, tool: Tool, host: Host) -> Handler | None:
    """The function that runs the call. A wrapper may put its own around it; approval stays innermost."""


@hookspec(firstresult=True)
def provide_model(spec: ProviderSpec, host: Host) -> AbstractAsyncContextManager[Model] | None:
    """Open a model. A wrapper may put its own model around it, to change requests or to retry them."""


@hookspec
def approve(call: ToolCall, tool: Tool, host: Host) -> Callable[[], Awaitable[str | None]] | None:
    """A check that is awaited last. It refuses by raising `Fault`, and may return why it allows. All must pass."""


@hookspec(firstresult=True)
def stage_source(request: SourceRequest, host: Host) -> Callable[[], Awaitable[Staged]] | None:
    """Fetch a plugin's files, if the source is of your kind. Validation and the switch are not your job."""


@hookspec
def add_commands() -> Iterable[Command] | None:
    """Subcommands of `agenthost`. This hook takes no wrappers."""


@hookspec
def observe(event: Event, host: Host) -> None:
    """See each event; this hook takes no wrappers. `Fault` stops the work in hand, and other exceptions only warn."""

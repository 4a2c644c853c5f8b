"""The kernel's hooks. Built-in extensions declare further hooks of their own, through `add_hookspecs`.

Six hooks make an agent: `discover` and `validate` find its plugins, `launch` connects to their servers, `list_tools`
names the tools, `provide_model` opens the model, and `route_call` runs a call, if `approve` lets it. The others let an
extension take part at a fixed point of the start or of a run.

A hook is a plain function that takes any of the listed arguments. It returns None for "not mine", and otherwise a
value, or async work for the host to run.

Extensions are asked in this order: objects, then installed ones, then the built-ins from last to first. An earlier
one's wrapper (`@hookimpl(wrapper=True)`) is further out. `tryfirst` and `trylast` move an implementation to either end,
and an extension with `replaces = "NAME"` takes the place of that built-in.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import pluggy

from agenthost.hookspecs._records import frozen
from agenthost.hookspecs.components import PromptCommand, Skill, SubAgent
from agenthost.hookspecs.config import Config, Setting
from agenthost.hookspecs.events import Event
from agenthost.hookspecs.host import Host, Project
from agenthost.hookspecs.messages import Answer, Conversation, Json, Message, ToolCall, Usage
from agenthost.hookspecs.models import OpenModel
from agenthost.hookspecs.plugins import Candidate, Plugin, ProviderSpec, Report, ServerSpec
from agenthost.hookspecs.run import ConversationStore, Run
from agenthost.hookspecs.tools import Connection, Handler, Link, Tool

hookspec = pluggy.HookspecMarker("agenthost")  # the decorator that declares a hook
hookimpl = pluggy.HookimplMarker("agenthost")  # the decorator that implements a hook


@frozen
class Command:
    """A subcommand of `agenthost`, as `add_commands` declares it."""

    RUN = "Run the agent"
    SET_UP = "Set up the agent"
    SHARE = "Pin, check and share the agent"
    INSPECT = "Inspect the agent"
    SERVE = "Offer the agent to other programs"
    PLUGINS = "Find and write plugins"
    GROUPS = (RUN, SET_UP, SHARE, INSPECT, SERVE, PLUGINS)  # the headings that `--help` shows first, in this order

    name: str
    summary: str
    target: str  # MODULE:ATTRIBUTE of a click command, imported only when it runs
    group: str = "Other commands"  # its heading in `--help`: one of `GROUPS`, or any other text


@hookspec
def add_hookspecs() -> object:
    """Declare hooks of the extension's own, by returning a module or a class that has `@hookspec` functions.

    Called once, before any extension is registered. The extension calls its hooks through `host.hook`, and any other
    may implement them. They stay declared while the extension is off. This hook takes no wrappers.
    """


@hookspec
def add_settings() -> Iterable[Setting[Any]] | None:
    """Declare the extension's keys in agent.toml.

    Called once, as the extension loads and before the file is read. Return the same `Setting` objects each time. Of two
    extensions that declare one key, the one that is asked first owns it. This hook takes no wrappers.
    """


@hookspec
def add_commands() -> Iterable[Command] | None:
    """Declare subcommands of `agenthost`.

    Called once for each command line, `--help` included, so it must import nothing. Of two commands with one name, that
    of the extension that is asked first wins. This hook takes no wrappers.
    """


@hookspec
def open_project(config: Config, host: Project) -> None:
    """Prepare a project that has just been opened, before its state folder or its plugins are read.

    Called once for each host. The project may not be trusted yet. Put any clean-up on `host.resources`.
    """


@hookspec
def discover(
    config: Config, host: Project, report: Report
) -> Iterable[Candidate | Skill | PromptCommand | SubAgent | ProviderSpec] | None:
    """Find plugin directories, and the skills, commands, sub-agents and preset providers that need no plugin.

    Called when the project's plugins are first needed, and whenever the project is read again. All results count. The
    project may not be trusted yet, so run no plugin code and send no request.

    :param config: The agent.toml that is being read.
    :param host: Its project. The plugins, skills and providers are not known yet.
    :param report: Takes a `Diagnostic` about something that was left out.
    """


@hookspec(firstresult=True)
def validate(candidate: Candidate, report: Report) -> Plugin | None:
    """Read a directory as a plugin, if its content is in your format.

    Called for each candidate, and for each plugin that is being installed. The first result counts. Raise `Rejected` to
    refuse the whole plugin. Run none of its code.

    :param candidate: The directory, and where it came from.
    :param report: Takes a `Diagnostic` about a part that is skipped or wrong.
    """


@hookspec
def lifespan(host: Host) -> AbstractAsyncContextManager[object] | None:
    """Return a context manager to hold for as long as the host works, such as a connection pool or a task group.

    Called once, after the project is trusted and before any server or model is opened, so never by a command that only
    reads. One task enters all contexts, the built-ins' first, and leaves them in reverse after servers and models have
    closed. An exception on entering fails the start.
    """


@hookspec
def before_start(host: Host) -> None:
    """Prepare or refuse the start of the servers.

    Called at the host's start and after each reload, when `host.servers` exist and no new one runs yet. It may `defer`
    a server, or mark it `required`. A `Fault` fails the start, and later extensions are not asked.
    """


@hookspec(firstresult=True)
def launch(spec: ServerSpec, link: Link, host: Host) -> AbstractAsyncContextManager[Connection] | None:
    """Open a connection to a server, if its transport is yours.

    Called at each start and restart. The first result counts. One task enters and leaves the context, which must end
    whatever it started. To change a spec and pass it on, use `relaunch` of the support kit, and return None when your
    changed spec comes back to you.

    :param spec: The server, with its secrets filled in. `spec.settings` is its table.
    :param link: Takes the server's log lines, and news of changed tools or a lost connection.
    """


@hookspec
def list_tools(host: Host) -> Iterable[Tool] | None:
    """Return the tools to offer to the model.

    Called after the start, and again after `host.tools_changed()`. All results count, for every conversation. Of two
    extensions' tools with one name, that of the extension that is asked first wins. A wrapper gets one flat list with
    final names, and may mark a tool `withheld`.
    """


@hookspec(firstresult=True)
def provide_model(spec: ProviderSpec, host: Host) -> OpenModel | None:
    """Open a model, if the provider's type is yours.

    Called when a model is first used, and when its settings have changed. The first result counts. The model serves
    many conversations at once: keep what concerns one in `request.state`. A wrapper returns `wrap_model((yield), ...)`.

    :param spec: The provider and the model, with secrets filled in.
    """


@hookspec(firstresult=True)
def route_model(spec: ProviderSpec, name: str, host: Host) -> OpenModel | None:
    """Give a run a model that chooses among several, such as one with fallbacks.

    Called at the start of each run. The first result counts; with none, the run uses the named model. Get each real
    model, with all of its middleware, from `host.open_model`.

    :param spec: The model that the run asks for. It is the same object until that model is chosen or configured anew.
    :param name: That model's name, as `host.open_model` takes it.
    """


@hookspec(firstresult=True)
def price_request(spec: ProviderSpec, usage: Usage, host: Host) -> float | None:
    """Return the cost in dollars of one request of this size, if you know the model's price.

    Called after each reply, and for `check` and a budget with no request. The first result counts; with none, the cost
    is unknown. Send no request.

    :param spec: The provider and the model. Its references may not be resolved.
    """


@hookspec(firstresult=True)
def provide_store(host: Host) -> ConversationStore | None:
    """Return the store that keeps conversations for `--continue`, `--resume` and the chat.

    Called once, when a conversation is first stored or resumed. The first result counts; with none, nothing is stored.
    """


@hookspec(firstresult=True)
def run_with_schema(
    schema: Any, prompt: Sequence[Message], conversation: Conversation, options: Json, host: Host
) -> Awaitable[Answer] | None:
    """Return the work of running a prompt until its answer fits a schema, if the schema is of your kind.

    Called for each `Host.run` that has a `schema`. The first result counts.

    :param options: The other keyword arguments, to pass to `host.run` for each attempt.
    """


@hookspec
def around_run(run: Run, host: Host) -> AbstractAsyncContextManager[object] | None:
    """Return a context manager to hold for as long as a run lasts, such as a deadline or a span.

    Called once for each run, a sub-agent's and `host.compact` included, when its model is open and nothing is stored
    yet. The run's own task enters all contexts, the built-ins' first. One may raise a `Fault`, but not swallow one.
    """


@hookspec
def prepare_prompt(run: Run, host: Host) -> Callable[[Message], Awaitable[Message]] | None:
    """Return a function that changes or refuses a run's prompt.

    Called once for each run that has a prompt, before any of it is stored. The functions are awaited in order, each
    with the prompt's last message as the one before left it. A `Fault` ends the run, and nothing is stored.
    It is also called for each of the run's `follow_ups`. There a `Fault` is reported, and the run goes on without it.
    """


@hookspec
def review_answer(run: Run, host: Host) -> Callable[[str], Awaitable[str | None]] | None:
    """Return a function that may send the model back to work.

    Called each time that the model answers with no call. The functions get the answer's text, and are awaited in order.
    Whatever they return goes to the model as a user's message, and the run goes on, within its turn limit.
    """


@hookspec
def before_step(run: Run, call: ToolCall | None, host: Host) -> None:
    """Let a run go on, or end it by raising `StopRun`.

    Called before each model request, and between each call's approval and its start. It must not block.

    :param call: The call that is about to start, or None before a request.
    """


@hookspec(firstresult=True)
def route_call(call: ToolCall, tool: Tool, run: Run, host: Host) -> Handler | None:
    """Return the function that runs a call, if the tool is yours.

    Called for each call of a tool that is not withheld. The first result counts. A `Fault` from the function becomes
    the call's result, and `StopRun` ends the run. A wrapper may put its own function around it, to change the call or
    the result. Approval stays innermost, so what is approved is what runs.

    :param call: As the model made it. The function is given the call as the wrappers left it.
    """


@hookspec
def approve(call: ToolCall, tool: Tool, run: Run, host: Host) -> Callable[[], Awaitable[str | None]] | None:
    """Return a check that decides whether a call may run.

    Called for each call, after every wrapper. The checks are awaited in order, and all must pass; with none, no call
    runs. One refuses by raising `Denied`, or `ApprovalNeeded` if it would ask and `run.person` is None. Returning False
    refuses too. It may return why it allows. The kernel reports the decision.

    :param call: Exactly what would run.
    """


@hookspec
def observe(event: Event, run: Run | None, host: Host) -> None:
    """Receive an event, whose secrets are masked.

    Called for each event, after the listeners. It must not block, and cannot change what happens: an exception only
    warns. To stop a run, use `before_step`. This hook takes no wrappers.

    :param run: The run that caused the event, if any did.
    """

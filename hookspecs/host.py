"""The host, as an extension or an embedding program sees it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack
from pathlib import Path
from types import EllipsisType
from typing import Any, Literal, Protocol, Self, TypeVar

import pluggy

from agenthost.hookspecs._records import frozen
from agenthost.hookspecs.components import PromptCommand, Skill, SubAgent
from agenthost.hookspecs.config import Config, Setting, Value
from agenthost.hookspecs.events import Event
from agenthost.hookspecs.messages import Answer, Conversation, Json, Media, Message, Text, ToolCall, ToolResult
from agenthost.hookspecs.models import OpenModel
from agenthost.hookspecs.plugins import Candidate, Diagnostic, Inspection, PluginEntry, ProviderSpec, ServerSpec
from agenthost.hookspecs.run import ConversationStore, Listener, Person, Run
from agenthost.hookspecs.tools import Connection, ServerDetails, Tool

T = TypeVar("T")
PromptInput = str | Sequence[Text | Media] | Message | Sequence[Message]
ServerState = Literal["idle", "starting", "ready", "failed"]  # whether a server is running


@frozen
class Options:
    """The choices of one command line or one program, on top of agent.toml."""

    model: str | None = None  # in place of `agent.model`
    yes: bool = False  # approve every call that would ask
    strict: bool = False  # start every server now, and fail if any plugin or server is broken
    locked: bool = False  # fail on any difference from agent.lock
    refresh: bool = False  # list the servers' tools again, and do not use the cache
    keep_going: bool = False  # report a required plugin or server that is broken, and do not fail the start
    plugins: tuple[Path, ...] = ()  # the folders of plugins to turn on, as with --plugin
    plugin_roots: tuple[Path, ...] = ()  # folders whose plugins are all turned on, as with --plugins-root
    stand_in_model: bool = False  # an extension answers for every provider, so none is given its key or need exist
    stand_in_tools: bool = False  # an extension answers for every tool and hook, so no server gets secrets or starts
    team_only: bool = False  # take only the restrictions of agent.local.toml, as `locked` does too
    only_pinned: bool = False  # skip installed extensions that agent.lock omits, as `locked` and `team_only` do


@frozen
class Folders:
    """Where the host keeps its own files. They may not exist yet."""

    state: Path  # shared by all projects
    project: Path  # this project's state
    cache: Path  # this project's files that can be rebuilt


@frozen
class ExtensionInfo:
    """One extension, and whether it is loaded."""

    name: str
    origin: str  # "built-in", a distribution with its version, or "object"
    state: Literal["loaded", "disabled", "replaced", "failed", "unpinned"]
    hooks: tuple[str, ...] = ()  # the names of those that it implements
    summary: str = ""  # the first line of its docstring, or why it failed


class Secrets(Protocol):
    """Reads secrets, and masks them wherever they turn up. The built-in `secrets` implements it."""

    def resolve(self, value: Value, name: str, where: str, *, secret: bool | None = None) -> str:
        """Return the text of a literal or a reference, and mask it from now on if it is a secret.

        Unless `secret` says, the value and its `name` decide that. `where` names the setting in an error.
        A command's value is the last that was fetched. If there is none, this blocks while the command runs.
        """

    async def fetch(self, settings: object) -> None:
        """Run the commands that a setting or a table refers to, unless their values are fresh. Raises `Fault`."""

    async def renew(self, values: T, *, refused: bool = False) -> T:
        """Return resolved text or JSON data, with what commands gave in it replaced by their fresh values.

        With `refused`, a server has rejected these values, so a command runs again unless it has done so since.
        """

    def add(self, secret: str, name: str = "secret") -> None:
        """Mask this value from now on, as `[masked:NAME]`."""

    def find(self, name: str, text: str) -> tuple[int, int] | None:
        """Return where a secret may be in a value that is about to be written to a file. In doubt, there is one.

        `name` is the value's variable, header or option, and may be empty.
        """

    def learn(self, project: "Project") -> None:
        """Learn the secrets of the project's settings, environment and env files. The kernel calls it after trust."""

    def read_env_file(self, path: Path) -> None:
        """Learn the secrets of an env file. Those in the project are read without this."""

    def before_call(self, call: ToolCall, tool: Tool) -> None:
        """Raise `Denied` if a call that can write holds a mask. The gate calls it after every wrapper."""

    def after_call(self, call: ToolCall) -> None:
        """Learn from the env files that a call named or changed. The gate calls it before it masks the result."""

    def mask(self, value: T, found: set[str] | None = None) -> T:
        """Return text, JSON data, a message or an event, with known secrets and unpaired surrogates replaced.

        `found` gains the name of each secret that was masked.
        """

    def split_safe(self, text: str, before: str = "") -> tuple[str, str]:
        """Split streamed text into a masked part that may be shown now, and a tail that may be the start of a secret.

        `before` is the end of what was shown so far, which tells whether a word stands as a password.
        """

    def stored(self, entry: PluginEntry, key: str) -> str | None:
        """Return a plugin's secret from the system keyring, or None."""

    def store(self, entry: PluginEntry, key: str, secret: str | None) -> bool:
        """Save a plugin's secret in the system keyring, or delete it if it is None. Return whether that worked."""


class Trust(Protocol):
    """The person's consent to what a project runs, contacts, reads and permits. The built-in `trust` implements it."""

    async def require(self) -> None:
        """Ask for consent if the project lacks it, and raise `UsageFault` if it is not given."""

    def accept(self) -> None:
        """Record consent to the project as it now stands, for a command that has just written it for the person."""

    def watch_call(self) -> AbstractContextManager[None]:
        """Watch a tool call. If it changes what was accepted, the next run needs consent again."""

    def editing(self, path: Path) -> AbstractContextManager[Any]:
        """Edit one of the project's files without losing consent. See `Project.editing`."""

    def describe(self, entry: PluginEntry) -> Sequence[str]:
        """List what a plugin would run and contact. See `Project.preview`."""

    def describe_hooks(self, entry: PluginEntry) -> Sequence[str]:
        """List only a plugin's hooks, a line each."""

    def has_seen_hooks(self, entry: PluginEntry) -> bool:
        """Tell whether the person has been shown this plugin's hooks as they are now."""

    def mark_hooks_seen(self, entries: Iterable[PluginEntry]) -> None:
        """Record that the person has been shown these plugins' hooks."""


class Server(Protocol):
    """One supervised MCP server."""

    key: str  # see `PluginEntry.server_key`
    entry: PluginEntry
    spec: ServerSpec
    state: ServerState
    error: str  # the last failure
    deferred: bool  # it starts at its first call. In `before_start`, set it false to undo `defer`
    required: str  # in `before_start`, set it to why the run must fail if this server does not start
    timed_out: bool  # whether the last start failed by never answering
    tools: Mapping[str, Tool]  # by the server's own names
    details: ServerDetails
    hints: dict[str, str]  # see `Link.hints`

    def defer(self, tools: Sequence[Tool], error: str = "", details: ServerDetails | None = None) -> None:
        """Offer these tools, and start the server only when one is called. Call this in `before_start`.

        With the `error` of an earlier start, the server starts now, and the host waits for it only briefly.
        """

    def connection(self) -> AbstractAsyncContextManager[Connection]:
        """Borrow the connection, starting the server if need be. The block has the deadline of a call."""

    async def call(self, tool: Tool, call: ToolCall) -> ToolResult:
        """Send a call, but only if `tool`, taken from `tools`, is still what the running server offers."""

    async def start(self) -> None:
        """Start the server unless it is running. Raises `Fault` if it does not start."""

    async def restart(self) -> None:
        """Stop the server, and start it again."""


class Project(Protocol):
    """One agent.toml with its extensions and plugins. It starts nothing."""

    config: Config
    options: Options
    resources: ExitStack  # closed with the host

    @property
    def person(self) -> Person | None:
        """Who answers questions: within a run, that run's person. It is None where nobody can answer."""

    @property
    def folders(self) -> Folders:
        """Where the host keeps its state and its cache."""

    @property
    def hook(self) -> pluggy.HookRelay:
        """The hooks of all loaded extensions, to call as in `host.hook.list_tools(host=host)`."""

    @property
    def secrets(self) -> Secrets:
        """Reads references, and masks the secrets that are known."""

    @property
    def trust(self) -> Trust:
        """Asks for and records the person's consent to this project."""

    @property
    def extensions(self) -> Sequence[ExtensionInfo]:
        """Every extension that was found, whether or not it is loaded."""

    @property
    def declared_settings(self) -> Sequence[Setting[Any]]:
        """The settings that the loaded extensions declare."""

    @property
    def plugins(self) -> Mapping[str, PluginEntry]:
        """Every plugin and server table, on or off. Reading these, or what they give, runs no plugin code."""

    @property
    def plugin_folders(self) -> Sequence[Path]:
        """Every folder that was examined, whether or not it held a plugin."""

    @property
    def skills(self) -> Mapping[str, Skill]:
        """The skills by name, or as PLUGIN:NAME where the name is taken. `commands` and `agents` are keyed alike."""

    @property
    def commands(self) -> Mapping[str, PromptCommand]:
        """The prompts that a person can send by typing `/NAME`."""

    @property
    def agents(self) -> Mapping[str, SubAgent]:
        """The sub-agents that the model can hand a task to."""

    @property
    def providers(self) -> Mapping[str, ProviderSpec]:
        """The model providers as they are declared, with no reference resolved."""

    @property
    def diagnostics(self) -> Sequence[Diagnostic]:
        """The problems that discovery found, in plugins that are off too."""

    def settings(self, extension: str, shape: type[T]) -> T:
        """Read `[extensions.NAME]`, validated against a dataclass that derives from `Table`."""

    def shared(self, factory: Callable[[Self], T]) -> T:
        """Return `factory(host)`, which is made once for this host. A conversation's state belongs in `Run.state`."""

    def emit(self, event: Event) -> None:
        """Report an event. Within a run, it is that run's."""

    def warn(self, message: str, plugin: str = "") -> None:
        """Emit a warning, once."""

    def inspect(self, candidate: Candidate) -> Inspection:
        """Read a directory as a plugin, through the `validate` hook."""

    def entry(self, inspection: Inspection) -> PluginEntry:
        """Pair an inspected plugin with this project's settings for it. Raises `Fault` if it was rejected."""

    def bind(self, entry: PluginEntry, spec: ServerSpec) -> ServerSpec:
        """Fill in a server's placeholders and secrets, so that it can run. Raises `Fault` if a value is missing."""

    def preview(self, entry: PluginEntry) -> Sequence[str]:
        """List what a plugin would run and contact, a line each, with no secret shown and no reference read."""

    def reread(self, texts: Mapping[Path, str] | None = None) -> AbstractContextManager["Project"]:
        """Open the project again as it is on disk, without the command line's options. `texts` stand in for files."""

    def variant(self, files: dict[str, Json] | None = None) -> AbstractContextManager["Project"]:
        """Open a copy of the project to look at, without the command line's options.

        With `files`, it is merged from those layers in place of `Config.files`.
        """

    async def require_trust(self) -> None:
        """Make sure that the project is trusted. Await this before starting a process or sending a request for it."""

    def editing(self, *, local: bool = False) -> AbstractContextManager[Any]:
        """Edit agent.toml as a tomlkit document, which is read afresh under a lock, and then validated and saved.

        The document holds nothing of the other layers. With `local`, it is agent.local.toml.
        """


class Host(Project, Protocol):
    """A project at work, with its servers and models. It serves any number of conversations at once."""

    @property
    def person(self) -> Person | None:
        """Who answers questions, as for `Project`. Setting it changes who answers in later runs."""

    @person.setter
    def person(self, person: Person | None) -> None: ...

    @property
    def servers(self) -> Mapping[str, Server]:
        """The servers that are on, by their keys. It is empty before `start`."""

    @property
    def store(self) -> ConversationStore | None:
        """Where conversations are stored. It is None if no loaded extension stores them."""

    @property
    def current_run(self) -> Run | None:
        """The run that the calling task is part of."""

    async def reload(self) -> None:
        """Read agent.toml and the plugins again. Unchanged servers keep running, and later runs get a changed model."""

    async def start(self) -> None:
        """Start the servers that are needed now, unless that is done. `tools`, `call` and `run` do it themselves."""

    async def tools(self) -> Mapping[str, Tool]:
        """Return every tool by name, withheld ones too. The result is the same object until something changes."""

    def tools_changed(self) -> None:
        """Report that an extension's tools have changed, so that `list_tools` is called again."""

    async def call(
        self, call: ToolCall, *, conversation: Conversation | None = None, person: Person | EllipsisType | None = ...
    ) -> ToolResult:
        """Run one call through every wrapper and approval. A failure is a result; only `StopRun` is raised.

        Calls outside a run share their state, such as approvals, and the host's person. To keep a caller apart, give
        it a `Conversation("")` and a `person` of its own. Within a run, both are the run's.
        """

    async def use_model(self, name: str | None = None) -> ProviderSpec:
        """Open this model for the runs that follow; by default the one in use. Runs in flight keep theirs."""

    def open_model(self, name: str) -> OpenModel:
        """Borrow a model, with its middleware, for the length of a block. The host keeps it open for later runs."""

    async def compact(self, conversation: Conversation, focus: str = "") -> str:
        """Have the model summarise the conversation now, stressing `focus`, and return the summary.

        Later requests carry the summary in place of the old messages. After a `Fault`, nothing has changed.
        """

    async def run(
        self,
        prompt: PromptInput | None,
        conversation: Conversation | None = None,
        *,
        schema: Json | type | None = None,
        answer_schema: Json | None = None,
        model: str | None = None,
        instructions: str | None = None,
        tools: Collection[str] | None = None,
        max_turns: int | None = None,
        person: Person | EllipsisType | None = ...,
        listener: Listener | None = None,
        follow_ups: Callable[[], Iterable[Message]] | None = None,
    ) -> Answer:
        """Ask the model, and run its calls, until it answers. However it ends, the conversation can go on.

        With None as the prompt, it goes on where it stopped, beginning with the calls that had not run, such as one
        that raised `ApprovalNeeded`. A conversation that another run is using is refused.

        `schema` is a JSON Schema or a pydantic model. An answer that does not fit is asked for again, twice at most,
        and one that fits is in `Answer.structured`. `answer_schema` only goes to the provider, and nothing checks it.

        The other arguments hold for this run alone. `tools` are names or globs, and can only narrow the host's.
        `person=None` means that nobody can answer. `listener` gets this run's events, as the host's listener does too.
        `follow_ups` is called between turns, and gives further prompts that join before the next request.
        """

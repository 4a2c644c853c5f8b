"""The host, as an extension or an embedding program sees it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

import pluggy

from agenthost.hookspecs.config import Config, Value
from agenthost.hookspecs.events import Event
from agenthost.hookspecs.messages import Answer, Conversation, Json, Media, Message, Text, ToolCall, ToolResult
from agenthost.hookspecs.plugins import Candidate, Diagnostic, Inspection, PluginEntry, ProviderSpec, ServerSpec, Skill
from agenthost.hookspecs.tools import Connection, Tool

T = TypeVar("T")
ServerState = Literal["idle", "starting", "ready", "failed"]


@dataclass(frozen=True)
class Options:
    """What the command line adds to agent.toml."""

    model: str | None = None
    yes: bool = False
    strict: bool = False
    locked: bool = False
    refresh: bool = False
    plugins: tuple[Path, ...] = ()
    plugin_roots: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Folders:
    """Where the host keeps its own files. They may not exist yet."""

    state: Path  # shared by all projects
    project: Path  # this project's state
    cache: Path  # this project's files that can be rebuilt


@dataclass(frozen=True)
class ExtensionInfo:
    name: str
    origin: str  # "built-in", a distribution with its version, or "object"
    state: Literal["loaded", "disabled", "failed"]
    hooks: tuple[str, ...] = ()
    summary: str = ""  # the first line of its docstring, or why it failed


class Person(Protocol):
    """Someone who can answer. Questions are plain text, and are put one at a time."""

    async def choose(self, question: str, choices: Sequence[str]) -> str:
        """One of `choices`. The last is the safe one, which no answer stands for."""

    async def enter(self, question: str, *, secret: bool = False) -> str: ...


class Secrets(Protocol):
    def resolve(self, value: Value, name: str, where: str, *, secret: bool | None = None) -> str:
        """A literal or a reference, as text. `secret` unset, its `name` and its form decide whether it is masked."""

    def add(self, secret: str, name: str = "a secret") -> None:
        """Mask this value from now on. Warnings call it by `name`."""

    def mask(self, value: T, found: set[str] | None = None) -> T:
        """Text, JSON data, a message or an event, with known secrets and unpaired surrogates replaced.

        `found` gains the name of each secret that was masked.
        """

    def split_safe(self, text: str, before: str = "") -> tuple[str, str]:
        """Streamed text, masked, as what may be shown now and a tail that may be the start of a secret.

        `before` is the end of what was shown so far, which tells whether a word stands as a password.
        """

    def stored(self, entry: PluginEntry, key: str) -> str | None:
        """From the system keyring; None where there is none."""

    def store(self, entry: PluginEntry, key: str, secret: str | None) -> bool:
        """Save in the keyring, or delete if None. False where there is no keyring."""


class Server(Protocol):
    """One supervised MCP server."""

    key: str  # see `PluginEntry.server_key`
    entry: PluginEntry
    spec: ServerSpec
    state: ServerState
    error: str  # the last failure
    deferred: bool  # in the `starting` phase, set it false to undo `defer`
    timed_out: bool  # whether the last start failed by never answering
    tools: Mapping[str, Tool]  # by the server's own names
    hints: dict[str, str]

    def defer(self, tools: Sequence[Tool], error: str = "") -> None:
        """In the `starting` phase: offer these tools, and start the server only when it is needed.

        With the `error` of an earlier start, it starts now, and the host waits for it only briefly.
        """

    def connection(self) -> AbstractAsyncContextManager[Connection]:
        """Starts the server if need be. The block has the deadline of a call."""

    async def call(self, tool: Tool, call: ToolCall) -> ToolResult:
        """Sends the call only if `tool`, taken from `tools`, is still what the running server offers."""

    async def restart(self) -> None: ...


class Host(Protocol):
    config: Config
    options: Options
    folders: Folders
    person: Person | None  # None where nobody can answer
    resources: ExitStack  # closed with the host

    @property
    def hook(self) -> pluggy.HookRelay: ...

    @property
    def secrets(self) -> Secrets: ...

    @property
    def extensions(self) -> Sequence[ExtensionInfo]: ...

    @property
    def plugins(self) -> Mapping[str, PluginEntry]:
        """On or off. Reading this, `skills`, `providers` or `diagnostics` runs no plugin code."""

    @property
    def plugin_folders(self) -> Sequence[Path]:
        """Every folder that was examined, whether or not it held a plugin."""

    @property
    def skills(self) -> Mapping[str, Skill]: ...

    @property
    def providers(self) -> Mapping[str, ProviderSpec]:
        """As declared, with no reference resolved."""

    @property
    def diagnostics(self) -> Sequence[Diagnostic]:
        """From discovery, about plugins that are off too."""

    @property
    def servers(self) -> Mapping[str, Server]:
        """Empty before `start`."""

    def settings(self, extension: str, shape: type[T]) -> T:
        """`[extensions.NAME]`, validated against a dataclass that derives from `Table`."""

    def shared(self, factory: Callable[["Host"], T]) -> T:
        """`factory(host)`, made once for this host: the place for an extension's state."""

    def emit(self, event: Event) -> None: ...

    def warn(self, message: str, plugin: str = "") -> None:
        """Emit a warning, once."""

    def inspect(self, candidate: Candidate) -> Inspection: ...

    def entry(self, inspection: Inspection) -> PluginEntry:
        """An accepted plugin with this project's settings for it."""

    def bind(self, entry: PluginEntry, spec: ServerSpec) -> ServerSpec:
        """The spec as it runs, secrets included. Raises `Fault` if a value is missing."""

    def preview(self, entry: PluginEntry) -> Sequence[str]:
        """What the plugin would run and contact, a line each, with no secret and no reference resolved."""

    async def require_trust(self) -> None:
        """Await this before starting a process or sending a request for the project."""

    def editing(self) -> AbstractContextManager[Any]:
        """Yields agent.toml as a tomlkit document, fresh from disk and locked, then validates and saves it."""

    async def reload(self) -> None:
        """Read agent.toml and the plugins again. Servers that are unchanged keep running."""

    async def start(self) -> None:
        """Start the servers that are needed now, unless that is done. `tools`, `call` and `run` do it themselves."""

    async def tools(self) -> Mapping[str, Tool]:
        """Every tool by name, withheld ones too. It is the same object until something changes."""

    def tools_changed(self) -> None:
        """Have `list_tools` called again."""

    async def call(self, call: ToolCall) -> ToolResult:
        """Run one call through every wrapper and approval. A failure is a result; only `StopRun` is raised."""

    async def use_model(self, name: str | None = None) -> ProviderSpec:
        """Open this model for the runs that follow; by default the one in use, else the configured one."""

    async def run(
        self,
        prompt: str | Sequence[Text | Media] | Message,
        conversation: Conversation | None = None,
        *,
        answer_schema: Json | None = None,
    ) -> Answer:
        """Ask the model, and run its calls, until it answers. However it ends, the conversation can go on."""

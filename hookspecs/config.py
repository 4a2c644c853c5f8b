"""The kernel's tables of agent.toml, and `Setting`, by which an extension adds its own."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar, cast

from agenthost.hookspecs._records import frozen

T = TypeVar("T")
LOCAL_NAME = "agent.local.toml"
_POSITIVE = {"gt": 0}
_NEEDS_NO_TRUST = {"trust": False}


class Table:
    """The base class of a settings dataclass. A key that is not one of its fields is an error.

    A field's `metadata` may hold pydantic's bounds, such as `gt`; `"trust": False` if the key permits nothing;
    `"path": True` if it names files, so that trust covers where they lead; and `"secret": False` if nothing in it is a
    secret, whatever its keys are called.
    """

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid"}


class Checked:
    """A check of your own on a setting's value, written as `Annotated[str, Checked(check)]`.

    `check` returns the value, or raises `ValueError`.
    """

    def __init__(self, check: Callable[[Any], Any]) -> None:
        self.check = check

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(self.check, handler(source))


@frozen
class Reference(Table):
    """A value read at use from a variable, a file or a command. It is masked as a secret unless `secret` is false."""

    env: str | None = None
    file: str | None = None
    secret: bool | None = None
    prefix: str = ""  # put before the value, and no part of the secret
    suffix: str = ""
    default: str | None = None  # for a variable that is unset or empty
    command: tuple[str, ...] = ()  # a program and its arguments, which print the value. No shell is used
    max_age: float = field(default=300, metadata=_POSITIVE | _NEEDS_NO_TRUST)  # seconds until the command runs again

    def __post_init__(self) -> None:
        if sum(map(bool, (self.env, self.file, self.command))) != 1:
            raise ValueError('write a reference as { env = "NAME" }, { file = "PATH" } or { command = ["PROGRAM"] }')
        if self.default is not None and not self.env:
            raise ValueError("`default` goes with `env`, and not with `file` or `command`")

    def __str__(self) -> str:
        source = f"variable {self.env}" if self.env else f"file {self.file}"
        source = f"command {shlex.join(self.command)}" if self.command else source
        default = "" if self.default is None else f", or else {self.default or 'nothing'}"
        return f"{self.prefix}<{source}{default}>{self.suffix}"


Scalar = str | bool | int | float  # the value of a plugin's config field
Value = str | Reference  # a setting that is written out, or read from a variable, a file or a command


def command_references(value: Any, name: str = "") -> Iterator[tuple[str, Reference]]:
    """Yield each reference to a command in a setting or a table, at any depth, with its key."""
    if isinstance(value, Reference):
        if value.command:
            yield name, value
    elif isinstance(value, Table | Mapping):
        for key, item in (vars(value) if isinstance(value, Table) else value).items():
            yield from command_references(item, key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from command_references(item, name)


@frozen
class AgentSettings(Table):
    """The model, its instructions and the limits of a run."""

    model: str | None = None
    instructions: str = ""  # agent.toml may name a file instead, and this is then its text
    max_turns: int = field(default=50, metadata=_POSITIVE)
    max_tokens: int | None = field(default=None, metadata=_POSITIVE)
    context_tokens: int | None = field(default=None, metadata=_POSITIVE)
    fallback: tuple[str, ...] = ()  # tried in order, once the model's retries are spent


@frozen
class ProviderSettings(Table):
    """A model provider. A table that is named after a preset changes that preset."""

    type: str | None = None
    base_url: str | None = None
    api_key: Value | None = None
    headers: dict[str, Value] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, Value] = field(default_factory=dict)
    default_model: str | None = None
    max_tools: int | None = field(default=None, metadata=_POSITIVE | _NEEDS_NO_TRUST)
    stall_timeout: float | None = field(default=None, metadata=_POSITIVE | _NEEDS_NO_TRUST)


@frozen
class DiscoverySettings(Table):
    """Where plugins and skills are looked for."""

    roots: tuple[str, ...] | None = None
    skills: tuple[str, ...] = ()
    allow_paths: tuple[str, ...] | None = None


@frozen
class RunSettings(Table):
    """How a plugin's servers are run: the keys that `[plugins.ID]` and `[servers.NAME]` share."""

    enabled: bool = field(default=True, metadata=_NEEDS_NO_TRUST)  # trust covers whether the plugin is on, by any means
    required: bool = field(default=False, metadata=_NEEDS_NO_TRUST)
    env: dict[str, Value] = field(default_factory=dict)
    headers: dict[str, Value] = field(default_factory=dict)
    start: Literal["lazy", "eager"] = field(default="lazy", metadata=_NEEDS_NO_TRUST)
    start_timeout: float = field(default=30, metadata=_POSITIVE | _NEEDS_NO_TRUST)
    call_timeout: float = field(default=120, metadata=_POSITIVE | _NEEDS_NO_TRUST)
    parallel: bool = field(default=False, metadata=_NEEDS_NO_TRUST)


@frozen
class PluginSettings(RunSettings):
    """A plugin, by its id."""

    source: str | None = field(default=None, metadata=_NEEDS_NO_TRUST)  # trust lists the source separately
    config: dict[str, Scalar | Reference] = field(default_factory=dict)


@frozen
class ServerSettings(RunSettings):
    """An MCP server with no plugin around it."""

    command: str | None = None
    args: tuple[Value, ...] = ()
    url: Value | None = None
    transport: str | None = None
    cwd: str | None = field(default=None, metadata={"path": True})  # by default, the project

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")

    def argument_references(self) -> Iterator[tuple[int, str, Reference]]:
        """Yield each reference in `args`, with its position and the option whose value it is."""
        for position, (previous, arg) in enumerate(zip(("", *self.args), self.args, strict=False)):
            if isinstance(arg, Reference):
                option = arg.prefix.rstrip("=") or str(previous)
                yield position, option if option.startswith("-") else "args", arg


@frozen
class Settings(Table):
    """The contents of agent.toml."""

    agent: AgentSettings = AgentSettings()
    providers: dict[str, ProviderSettings] = field(default_factory=dict)
    discovery: DiscoverySettings = DiscoverySettings()
    plugins: dict[str, PluginSettings] = field(default_factory=dict)
    servers: dict[str, ServerSettings] = field(default_factory=dict)
    extensions: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """The agent.toml in effect, merged with agent.local.toml and the user's own file.

    `path` is absolute, and may not exist yet. The layers are named "team", "local" and "user".
    """

    path: Path
    trusted: bool  # it needs no consent, since it was named with -c or is the user's own
    data: dict[str, Any] = field(default_factory=dict, repr=False)  # the merged tables, as they are written
    layers: dict[str, Any] = field(default_factory=dict, repr=False)  # the tables that each layer gave to `data`
    files: dict[str, Any] = field(default_factory=dict, repr=False)  # each layer's whole file, used or not
    user_path: Path | None = None  # the user's own agent.toml, which may not exist
    cwd: Path = Path()  # the folder that the person works in: the current one, or that of an editor's session

    @property
    def local_path(self) -> Path:
        """The path of agent.local.toml, which holds one person's changes. The file may not exist."""
        return self.path.with_name(LOCAL_NAME)

    @property
    def lock_path(self) -> Path:
        """The path of the team's lock: agent.lock for agent.toml, and ci.lock for ci.toml. It may not exist."""
        return self.path.with_name(f"{self.path.name.removesuffix('.toml')}.lock")

    @property
    def local_lock_path(self) -> Path:
        """The path of agent.local.lock, which pins what agent.local.toml adds. It may not exist."""
        return self.lock_path.with_suffix(".local.lock")

    def file_of(self, *keys: str) -> Path:
        """Return the file that sets a key or a table, as in `file_of("servers", "db", "env")`, or else `path`."""
        for layer, file in (("local", self.local_path), ("team", self.path), ("user", self.user_path)):
            value = self.layers.get(layer)
            for key in keys:
                value = value.get(key) if isinstance(value, dict) else None
            if file and value is not None:
                return file
        return self.path

    def is_personal(self, id: str) -> bool:
        """Tell whether agent.local.toml adds this plugin or server, or changes its code.

        The team's agent.lock does not pin such a one.
        """
        for section in ("plugins", "servers"):
            local, team = (self.layers.get(layer, {}).get(section, {}).get(id) for layer in ("local", "team"))
            changed = {key for key, value in (local or {}).items() if value != (team or {}).get(key)}
            if changed & {"source", "command", "args", "url"}:
                return True
        return False

    @property
    def instructions_file(self) -> Path | None:
        """The file that `agent.instructions` was read from, if any. Its links are not followed."""
        written = self.data.get("agent", {}).get("instructions")
        return self.project / os.path.expanduser(written["file"]) if isinstance(written, dict) else None

    @property
    def project(self) -> Path:
        """The project's folder, which holds agent.toml."""
        return self.path.parent

    @property
    def workspace_root(self) -> Path:
        """The folder that file tools work in: the project's, or the current one under the user's own agent.toml."""
        is_users_own = self.user_path is not None and self.path.resolve() == self.user_path.resolve()
        return (self.cwd if is_users_own else self.project).resolve()

    def resolve(self, path: str) -> Path:
        """Turn a path from agent.toml, which is relative to that file or starts with `~`, into an absolute one."""
        return (self.project / os.path.expanduser(path)).resolve()

    def may_read(self, path: Path) -> bool:
        """Tell whether `discovery.allow_paths` lets a manifest or a skill be read at this path."""
        allowed = self.discovery.allow_paths
        return allowed is None or any(path.resolve().is_relative_to(self.resolve(root)) for root in allowed)


@dataclass(frozen=True, eq=False)
class Setting(Generic[T]):
    """A key of agent.toml that an extension declares through `add_settings`.

    The kernel validates it, adds it to the schema, masks its secrets, lists it for trust, and gives it to the table
    that it is on as an attribute.
    """

    key: str
    type: Any  # any type that pydantic takes. For a table, a dataclass that derives from `Table`
    default: T
    on: tuple[str, ...] = ()  # the tables that hold it, such as ("servers", "plugins"); by default the top level
    trust: bool = True  # a change to it needs the person's consent. Set it false if the key permits nothing
    protects: bool = False  # a server that sets this key does not start if the extension that applies it is off
    credentials: bool = False  # the key is dropped when its plugin is replaced by one from another source
    remark: Callable[[Any], str] | None = None  # takes a `PluginEntry`, and gives a line for the trust question
    # How the key combines across files. By default, agent.local.toml's value replaces the team's, and tables merge.
    # The other three are for a key outside the tables of plugins, servers and providers:
    # - "join": agent.local.toml's array is added to the team's.
    # - "restrict": the same, but under --locked too, and the array of the user's own agent.toml is added as well.
    # - "lend": entries of this table in the user's own agent.toml are added, unless the project uses their names.
    merge: Literal["replace", "join", "restrict", "lend"] = "replace"

    def get(self, holder: Table | None) -> T:
        """Return the setting's value in a `Config`, or in the table of one server, plugin or provider."""
        table: Any = getattr(holder, self.on[0], None) if self.on and isinstance(holder, Settings) else holder
        if isinstance(table, dict):  # as `[extensions]` is
            return cast(T, table.get(self.key, self.default))
        return getattr(table, self.key, self.default)


def declared_values(table: Any) -> dict[Setting[Any], Any]:
    """Return the values that a table has for extensions' settings, leaving out those at their defaults."""
    settings = [item.metadata["setting"] for item in fields(table) if "setting" in item.metadata]
    values = {setting: getattr(table, setting.key) for setting in settings}
    return {setting: value for setting, value in values.items() if value != setting.default}

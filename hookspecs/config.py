"""agent.toml, table by table. The host validates the file against these classes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

_POSITIVE = {"gt": 0}


class Table:
    """Base of a settings dataclass: a key that is not a field is an error."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid"}


@dataclass(frozen=True)
class Reference(Table):
    """A value read at use from a variable or a file. It is masked as a secret unless `secret` is false."""

    env: str | None = None
    file: str | None = None
    secret: bool | None = None

    def __post_init__(self) -> None:
        if bool(self.env) == bool(self.file):
            raise ValueError('write a reference as { env = "NAME" } or { file = "PATH" }')

    def __str__(self) -> str:
        return f"<variable {self.env}>" if self.env else f"<file {self.file}>"


Scalar = str | bool | int | float
Value = str | Reference


@dataclass(frozen=True)
class AgentSettings(Table):
    """The model, its instructions and the limits of a run."""

    model: str | None = None
    instructions: str = ""
    max_turns: int = field(default=50, metadata=_POSITIVE)
    max_tokens: int | None = field(default=None, metadata=_POSITIVE)
    context_tokens: int | None = field(default=None, metadata=_POSITIVE)


@dataclass(frozen=True)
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
    max_tools: int | None = field(default=None, metadata=_POSITIVE)
    stall_timeout: float | None = field(default=None, metadata=_POSITIVE)


@dataclass(frozen=True)
class DiscoverySettings(Table):
    """Where plugins and skills are looked for."""

    roots: tuple[str, ...] | None = None
    skills: tuple[str, ...] = ()
    allow_paths: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Sandbox(Table):
    """What a confined process may reach, besides system folders, its plugin and its data folder."""

    network: bool = True
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()


@dataclass(frozen=True)
class OAuthSettings(Table):
    """For an authorization server that does not register clients by itself."""

    issuer: str | None = None  # the only authorization server that is used; `client_id` needs it
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    client_id: str | None = None
    client_secret: Value | None = None
    private_key: Value | None = None  # PEM, for private_key_jwt in place of `client_secret`
    client_metadata_url: str | None = None
    resource: str | None = None  # what tokens are asked for, where that is broader than the server's URL
    scopes: tuple[str, ...] = ()
    redirect_port: int | None = field(default=None, metadata={"gt": 0, "lt": 65536})


@dataclass(frozen=True)
class RunSettings(Table):
    """The keys that `[plugins.ID]` and `[servers.NAME]` share."""

    enabled: bool = True
    required: bool = False
    env: dict[str, Value] = field(default_factory=dict)
    headers: dict[str, Value] = field(default_factory=dict)
    start: Literal["lazy", "eager"] = "lazy"
    start_timeout: float = field(default=30, metadata=_POSITIVE)
    call_timeout: float = field(default=120, metadata=_POSITIVE)
    parallel: bool = False
    sandbox: Sandbox | None = None
    oauth: OAuthSettings | None = None
    pin: bool = True


@dataclass(frozen=True)
class PluginSettings(RunSettings):
    """A plugin, by its id."""

    source: str | None = None
    config: dict[str, Scalar | Reference] = field(default_factory=dict)


@dataclass(frozen=True)
class ServerSettings(RunSettings):
    """An MCP server with no plugin around it."""

    command: str | None = None
    args: tuple[str, ...] = ()
    url: str | None = None
    transport: str | None = None

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")


@dataclass(frozen=True)
class ToolSettings(Table):
    """Globs over tool names: deny beats ask, and ask beats allow."""

    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    search: Literal["auto", "always", "never"] = "auto"


@dataclass(frozen=True)
class ShellSettings(Table):
    """The shell__run tool."""

    enabled: bool = False
    env: dict[str, Value] = field(default_factory=dict)
    call_timeout: float = field(default=120, metadata=_POSITIVE)
    sandbox: Sandbox | None = None


@dataclass(frozen=True)
class Settings(Table):
    """The contents of agent.toml."""

    agent: AgentSettings = AgentSettings()
    providers: dict[str, ProviderSettings] = field(default_factory=dict)
    discovery: DiscoverySettings = DiscoverySettings()
    plugins: dict[str, PluginSettings] = field(default_factory=dict)
    servers: dict[str, ServerSettings] = field(default_factory=dict)
    marketplaces: dict[str, str] = field(default_factory=dict)
    tools: ToolSettings = ToolSettings()
    shell: ShellSettings = field(default_factory=ShellSettings)
    extensions: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """The agent.toml in effect. `path` is absolute, and may not exist yet."""

    path: Path
    trusted: bool  # named with -c, or the user's own; otherwise it was merely found
    data: dict[str, Any] = field(default_factory=dict, repr=False)  # the file's tables, as they are written

    @property
    def project(self) -> Path:
        return self.path.parent

    def resolve(self, path: str) -> Path:
        """A path as agent.toml spells it: relative to the file, with `~`."""
        return (self.project / Path(path).expanduser()).resolve()

    def may_read(self, path: Path) -> bool:
        """Whether `discovery.allow_paths` lets a manifest or a skill be read at this path."""
        allowed = self.discovery.allow_paths
        return allowed is None or any(path.resolve().is_relative_to(self.resolve(root)) for root in allowed)

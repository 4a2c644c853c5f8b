"""Plugins, servers and providers, in a form that belongs to no manifest format."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from agenthost.hookspecs._records import frozen
from agenthost.hookspecs.components import PluginHook, PromptCommand, Skill, SubAgent
from agenthost.hookspecs.config import PluginSettings, Reference, RunSettings, Scalar, Value


@frozen
class Diagnostic:
    """An error, a warning or a note about the project or one of its plugins."""

    level: Literal["error", "warning", "info"]
    message: str
    path: str = ""  # within the plugin, if there is one
    plugin: str = ""
    broken: bool = False  # something was left out, which `required` and --strict turn into an error
    conversation: str = field(default="", compare=False)
    unsafe: bool = False  # a risk to the user, so it stays a warning when the plugin is installed

    @property
    def label(self) -> str:
        """The level as it is shown to a person."""
        return "note" if self.level == "info" else self.level

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.plugin, self.path, self.message)))


Report = Callable[[Diagnostic], None]  # the function that takes the problems found in a plugin


@frozen
class Candidate:
    """A directory that may hold a plugin."""

    path: Path
    origin: str  # where it came from, the same across updates: its data and secrets belong to this
    id: str | None = None  # the `[plugins.ID]` table whose `source` led here
    enabled: bool = True  # if no table says otherwise
    installed: bool = False  # in the install store, which `allow_paths` does not restrict


@frozen
class ConfigField:
    """A value that a plugin asks its user for, such as a site or a token."""

    key: str
    label: str = ""
    type: Literal["string", "password", "number", "boolean"] = "string"
    default: Scalar | None = None
    required: bool = False
    description: str = ""


@frozen
class Bindings:
    """The values that a format fills a manifest's placeholders from."""

    plugin: str
    root: Path
    data: Path
    config: Mapping[str, Scalar]  # the fields that have a value
    env: Mapping[str, str]  # `[plugins.ID].env`, and never the host's environment
    project: Path = Path()


@frozen
class OAuthClient:
    """The OAuth client that a plugin's author registered for its server. It has no secret."""

    client_id: str = ""
    port: int = 0  # of its redirect URI, http://localhost:PORT/callback
    scopes: tuple[str, ...] = ()


@frozen
class ServerSpec:
    """How to start or reach one MCP server.

    A format gives it as it is declared. Its `bind` fills the placeholders, or raises `Fault`.
    """

    name: str
    transport: str  # stdio, streamable-http, sse, or an extension's
    command: str = ""
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str = ""  # by default, the plugin's folder
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    bind: Callable[["ServerSpec", Bindings], "ServerSpec"] | None = field(default=None, compare=False)
    plugin: str = ""  # its plugin's id. The host sets this and `settings`
    settings: RunSettings | None = field(default=None, compare=False)  # its table, with extensions' keys
    auth: Any = field(default=None, compare=False)  # an httpx2.Auth, from an extension that passes the spec on
    oauth_client: OAuthClient | None = None  # from the manifest. An `oauth` table in agent.toml overrides it


@frozen
class ProviderSpec:
    """How to reach one model provider. When `provide_model` gets it, every reference has become a string."""

    name: str  # a format gives its own id, which the host turns into plugin:PLUGIN:ID
    type: str
    default_model: str = ""
    models: tuple[str, ...] = ()
    base_url: str = ""  # as the vendor's SDK takes it
    url: str = ""  # the whole endpoint, in place of base_url
    api_key: Value | None = None
    headers: Mapping[str, Value] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    command: str = ""
    args: tuple[str, ...] = ()
    env: Mapping[str, Value] = field(default_factory=dict)
    cwd: str = ""
    max_tools: int | None = None
    stall_timeout: float | None = None
    bind: Callable[["ProviderSpec", Bindings], "ProviderSpec"] | None = field(default=None, compare=False)
    plugin: str = ""  # the id of the plugin that gives it, if any. The host sets this, `config` and `model`
    config: Mapping[str, Scalar] = field(default_factory=dict)  # the values of that plugin's config fields
    model: str = ""  # the one to run

    def model_or_default(self, named: str) -> str:
        """Return the named model, or else the provider's default. It is empty if there is neither."""
        return named or self.default_model or next(iter(self.models), "")


@frozen
class Plugin:
    """What a plugin's manifest declares: its servers, skills, providers and other parts."""

    id: str
    format: str
    name: str = ""
    version: str | None = None
    description: str = ""
    servers: tuple[ServerSpec, ...] = ()
    skills: tuple[Skill, ...] = ()
    providers: tuple[ProviderSpec, ...] = ()
    config: tuple[ConfigField, ...] = ()
    variables: Mapping[str, bool] = field(default_factory=dict)  # read from `[plugins.ID].env`; true if required
    several_servers: bool = False  # it declares more than one, counting broken ones, so their keys are PLUGIN/SERVER
    files: tuple[Path, ...] = ()  # the files in its subfolders that declare servers or hooks, which trust watches
    commands: tuple[PromptCommand, ...] = ()
    agents: tuple[SubAgent, ...] = ()
    hooks: tuple[PluginHook, ...] = ()
    ignored: tuple[str, ...] = ()  # the parts that it ships and that do not run, such as "lspServers"
    broken_guards: tuple[PluginHook, ...] = ()  # hooks that could not be loaded, and so block all that they match

    @property
    def declared_hooks(self) -> dict[str, Any]:
        """Its hooks by event, as JSON data to compare. Defaults are left out, so that a new field changes nothing."""
        declared: dict[str, Any] = {}
        for hook in self.hooks:
            table = {key: value for key, value in asdict(hook).items() if value and key != "event"}
            # Left out, so that hooks which were accepted before these fields existed stay accepted. They add no code.
            table.pop("blocks_on_failure", None)
            table.pop("in_powershell", None)
            if hook.args is not None:
                table["args"] = list(hook.args)
            declared.setdefault(hook.event, []).append(table)
        return declared


@frozen
class Inspection:
    """What `validate` made of a candidate. `plugin` is None if it was rejected."""

    candidate: Candidate
    plugin: Plugin | None
    format: str | None
    diagnostics: tuple[Diagnostic, ...]


@frozen
class PluginEntry:
    """A plugin together with this project's settings for it. A `[servers.NAME]` table gets an entry too."""

    id: str
    plugin: Plugin
    candidate: Candidate
    settings: RunSettings
    enabled: bool
    data: Path  # made when one of its processes first starts; its name also scopes the plugin's secrets

    @property
    def bare(self) -> bool:
        """Whether this is a `[servers.NAME]` table, with no plugin around it."""
        return not isinstance(self.settings, PluginSettings)

    @property
    def config(self) -> Mapping[str, Scalar | Reference]:
        """The values that agent.toml gives its config fields."""
        return self.settings.config if isinstance(self.settings, PluginSettings) else {}

    @property
    def runs_commands(self) -> bool:
        """Whether it has hooks, or a server that is a process of this machine."""
        return bool(self.plugin.hooks) or any(spec.command for spec in self.plugin.servers)

    def server_key(self, spec: ServerSpec) -> str:
        """Return a server's key in `Host.servers`: PLUGIN, or PLUGIN/SERVER where the plugin declares several."""
        several = self.plugin.several_servers or len(self.plugin.servers) > 1
        return f"{self.id}/{spec.name}" if several else self.id


class Permission(NamedTuple):
    """One thing that a person accepts in trusting a project."""

    subject: str  # what it is about, such as a server
    lines: list[str]  # what the person is shown
    facts: Any  # for the record, as JSON. Nothing is masked in it, and only its digest is kept
    paths: tuple[Path, ...] = ()  # files whose links are followed: if one leads elsewhere, consent is needed again

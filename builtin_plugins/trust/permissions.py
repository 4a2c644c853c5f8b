"""Lists and hashes what a person consents to: all that a project would run, contact, read and permit.

The team's file is listed whole, and then what agent.local.toml changes, because --locked runs what that would
otherwise replace.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Any

from agenthost.builtin_plugins.support.plugins import SETTINGS_FORMAT, with_first_hooks
from agenthost.builtin_plugins.trust.display import (
    describe_hooks,
    describe_plugin,
    describe_provider,
    extension_values,
    for_display,
    paths_in,
    trusted_fields,
)
from agenthost.hookspecs import (
    Bindings,
    Config,
    Fault,
    Json,
    Permission,
    PluginEntry,
    Project,
    ProviderSpec,
    Reference,
    ServerSpec,
)
from agenthost.host import visible_json

HOOKS_OF = "hooks of "  # how the subject of a plugin's hooks begins
NOT_USED = "is not used"  # the only line of a permission that agent.local.toml takes away
_WITH_LOCAL = ", with "  # in the subject of a permission that agent.local.toml changes
_LAUNCH_KEYS = ("name", "transport", "type", "command", "args", "env", "cwd", "url", "base_url", "headers", "options")


def base_subject(subject: str) -> str:
    """Return a permission's subject without the ending that says that agent.local.toml changes it."""
    return subject.partition(_WITH_LOCAL)[0]


def is_local(subject: str) -> bool:
    """Tell whether a subject is that of a permission as agent.local.toml changes it."""
    return _WITH_LOCAL in subject


def digest(*values: Any) -> str:
    """Hash JSON data, in which paths count as text. Records hold these hashes, so the encoding must not change."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def digests(listed: list[Permission], salt: str) -> dict[str, str]:
    """Hash each permission's facts and resolved paths with a salt, and return the hashes by subject."""
    return {item.subject: digest(salt, item.facts, [path.resolve() for path in item.paths]) for item in listed}


def _trusted_values(table: Any) -> Json:
    """Return the entries of a table that need consent and differ from their defaults."""
    if isinstance(table, Mapping):
        return dict(table)
    defaults = {
        field.name: field.default if field.default_factory is MISSING else field.default_factory()
        for field in trusted_fields(table)
    }
    return {key: getattr(table, key) for key, default in defaults.items() if getattr(table, key) != default}


def _facts(value: Any) -> Any:
    """Convert settings to the JSON data that is hashed. Defaults are left out, so a new key changes no digest."""
    if is_dataclass(value) or isinstance(value, Mapping):
        return {key: _facts(item) for key, item in _trusted_values(value).items()}
    return list(map(_facts, value)) if isinstance(value, list | tuple) else value


def _named_paths(config: Config, value: Any) -> tuple[Path, ...]:
    """Return the files and folders that a setting names, at any depth."""
    named: list[str] = []
    if isinstance(value, Reference):
        named += paths_in(value.file)
    elif is_dataclass(value):
        for field in fields(value):
            named += paths_in(getattr(value, field.name)) if field.metadata.get("path") else ()
    if is_dataclass(value) or isinstance(value, Mapping):
        value = list(_trusted_values(value).values())
    inner = [path for item in value for path in _named_paths(config, item)] if isinstance(value, list | tuple) else []
    return (*(config.project / Path(path).expanduser() for path in named), *inner)


def _launch_facts(spec: ServerSpec | ProviderSpec, bindings: Bindings) -> list[Json]:
    """Return the data to hash for a server or a provider: as declared, and with its placeholders filled.

    The keys are listed one by one, so that a new field changes no digest.
    """
    forms: list[Any] = [spec]
    if spec.bind:
        with suppress(Fault):
            forms.append(forms[0].bind(spec, bindings))
    found = [{key: getattr(form, key, None) for key in (*_LAUNCH_KEYS, "api_key")} for form in forms]
    return [
        {key: dict(value) if isinstance(value, Mapping) else value for key, value in form.items() if value}
        for form in found
    ]


def _plugin_permission(host: Project, entry: PluginEntry) -> Permission:
    """Make the permission that covers one plugin or server: its settings, what it launches, and its skills."""
    config, plugin, root = host.config, entry.plugin, entry.candidate.path
    lines = [] if entry.enabled else ["is off, until it is enabled"]
    lines += describe_plugin(config, entry)
    lines += filter(None, (setting.remark(entry) for setting in host.declared_settings if setting.remark))
    if plugin.skills:
        lines.append(f"offers the skills in {root}")
    defaults = {field.key: f"<{field.key}>" if field.default is None else field.default for field in plugin.config}
    bindings = Bindings(entry.id, root, entry.data, defaults, {name: name for name in plugin.variables}, config.project)
    specs: list[ServerSpec | ProviderSpec] = [*plugin.servers, *plugin.providers]
    launches = [_launch_facts(spec, bindings) for spec in specs]
    facts = [entry.enabled, _facts(entry.settings), launches, plugin.skills and root]
    subject = f"{'server' if entry.bare else 'plugin'} {entry.id}"
    return Permission(subject, lines, facts, _named_paths(config, entry.settings))


def _table_lines(config: Config, table: Any) -> list[str]:
    """Format a table's values that need consent as `key = value` lines, with secrets masked."""
    values = for_display(config, table)
    return [f"{key} = {visible_json(values.get(key), indent=None)}" for key in _trusted_values(table)]


def _table_permission(config: Config, subject: str, table: Any) -> Permission:
    """Make one permission that covers a whole table of settings."""
    return Permission(subject, _table_lines(config, table), _facts(table), _named_paths(config, table))


def _extension_tables(config: Config) -> Iterator[tuple[str, Any]]:
    """Yield the settings that extensions declare outside the tables of plugins, servers and providers."""
    for field in trusted_fields(config):
        value = getattr(config, field.name)
        if field.name in ("agent", "discovery"):
            yield field.name, extension_values(value)
        elif field.name == "extensions" or field.name not in Config.__dataclass_fields__:
            if is_dataclass(value) or isinstance(value, Mapping):
                is_off = getattr(value, "enabled", True) is False and "enabled" not in _trusted_values(value)
                yield field.name, {} if is_off else value
            elif field.name in _trusted_values(config):
                yield field.name, {field.name: value}


def _model_lines(config: Config, providers: Mapping[str, ProviderSpec], model: str) -> list[str]:
    """Describe a model, with its provider's address and key if that is a preset or from the user's own file.

    Such a provider is the user's own choice, so it is shown but not hashed.
    """
    name = model.partition("/")[0]
    is_own = name in providers and name not in config.providers and not providers[name].plugin
    return [model, *(describe_provider(config, providers[name]) if is_own else ())]


def _permissions(host: Project, providers: Mapping[str, ProviderSpec]) -> Iterator[Permission]:
    """Yield the permissions of a project that may have only some of its config files.

    `providers` are those of the whole project, which include those from the user's own agent.toml.
    """
    config, agent = host.config, host.config.agent
    if agent.model:
        yield Permission("model", _model_lines(config, providers, agent.model), agent.model)
    if agent.fallback:
        lines = [line for model in agent.fallback for line in _model_lines(config, providers, model)]
        yield Permission("fallback models", lines, agent.fallback)
    file = config.instructions_file
    if file:
        yield Permission("instructions", [f"sends the model the text of {file.resolve()}"], None, (file,))
    for name, table in config.providers.items():
        lines = describe_provider(config, host.providers[name]) + _table_lines(config, extension_values(table))
        yield Permission(f"provider {name}", lines, _facts(table), _named_paths(config, table))
    yield from _plugin_permissions(host)
    if config.discovery.skills:
        roots = tuple(config.project / Path(root).expanduser() for root in config.discovery.skills)
        yield Permission("skills", [f"reads {root.resolve()}" for root in roots], None, roots)
    for name, table in _extension_tables(config):
        if _trusted_values(table):
            yield _table_permission(config, f"[{name}]", table)
    for added in host.hook.list_permissions(host=host):
        yield from added


def _plugin_permissions(host: Project) -> Iterator[Permission]:
    """Yield the permissions of the plugins and servers, with their sources and their hooks."""
    config = host.config
    for name, settings in config.plugins.items():
        if settings.source:
            yield Permission(f"source of {name}", [settings.source], settings.source)
    for name, settings in config.plugins.items():
        if name not in host.plugins:  # `sync` or --plugin would bring its table into effect, with no further question
            yield _table_permission(config, f"plugin {name}", settings)
    for entry in host.plugins.values():
        if entry.enabled or entry.bare or entry.id in config.plugins:
            yield _plugin_permission(host, entry)
            if entry.plugin.hooks:
                root = entry.candidate.path
                lines = [*describe_hooks(entry), f"from the files in {root}"]
                yield Permission(f"{HOOKS_OF}{entry.id}", lines, [entry.plugin.declared_hooks, root])


def without_newer_hooks(host: Project, listed: list[Permission]) -> Iterator[Permission]:
    """Yield these permissions as the first release with hooks listed them. Other hooks are off until they are seen."""
    for item in listed:
        kind, _, id = base_subject(item.subject).rpartition(" ")
        entry = host.plugins.get(id)
        if entry and f"{kind} " == HOOKS_OF:
            if hooks := with_first_hooks(entry.plugin).declared_hooks:
                yield item._replace(facts=[hooks, entry.candidate.path])
        elif entry and kind == "plugin" and entry.plugin.format == SETTINGS_FORMAT and id not in host.config.plugins:
            continue  # that release did not read Claude Code's settings
        else:
            yield item


@contextmanager
def with_layers(host: Project, *layers: str) -> Iterator[Project]:
    """Open the project with only these of its config files: "team", "local" or "user"."""
    config = host.config
    wanted: Json = {layer: data if layer in layers else {} for layer, data in config.files.items()}
    if wanted == config.layers:
        yield host
    else:
        with host.variant(wanted) as project:
            yield project


def _local_changes(host: Project, team: list[Permission]) -> Iterator[Permission]:
    """Yield the permissions that agent.local.toml adds to the team's, changes or removes."""
    with with_layers(host, "team", "local") as project:
        merged = list(_permissions(project, host.providers))
    before, after = digests(team, ""), digests(merged, "")
    changed = [item for item in merged if before.get(item.subject) != after[item.subject]]
    changed += [Permission(subject, [NOT_USED], None) for subject in before if subject not in after]
    for item in changed:
        yield item._replace(subject=f"{item.subject}{_WITH_LOCAL}{host.config.local_path.name}")


def permissions_to_accept(host: Project) -> list[Permission]:
    """List the permissions that need consent: the team's, then what agent.local.toml changes."""
    with with_layers(host, "team") as project:
        team = list(_permissions(project, host.providers))
    return [*team, *_local_changes(host, team)] if host.config.files.get("local") else team


def user_file_permissions(host: Project) -> list[Permission]:
    """List the settings from the user's own agent.toml. They need no consent, but no tool may change them."""
    settings = host.config.layers.get("user")
    return [_table_permission(host.config, "your own agent.toml", settings)] if settings else []


def permissions_to_watch(host: Project) -> list[Permission]:
    """List the permissions that a tool call must not change."""
    return [*permissions_to_accept(host), *user_file_permissions(host)]

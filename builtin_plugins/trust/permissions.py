"""Lists and describes what a person consents to: all that a project would run, contact, read and permit.

No secret is shown or even read. The team's file is listed whole, and then what agent.local.toml changes, because
--locked runs what that would otherwise replace.
"""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import MISSING, Field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from agenthost.builtin_plugins.support.plugins import SETTINGS_FORMAT, with_first_hooks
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
    Scalar,
    ServerSettings,
    ServerSpec,
    command_references,
    declared_values,
)
from agenthost.host import escape_invisible, fill_provider, fill_server, visible_json

_SET_BY_HOST = ("PLUGIN_ROOT", "PLUGIN_DATA")  # variables that every plugin gets, and so are not shown
MASK = "[masked]"  # unlike the masks that a model sees, it does not name its secret
# Version 1 of the trust record has digests of these lines, so what they hide must stay as it is.
_CREDENTIAL = r"(?i)token(?!s|iz)|secret|passw|passphrase|credential|cookie|authorization|(api|access|private).?key"
_LOGIN = r"://(?:([^/?#\s:@]*):([^/?#\s]+)|([\w-]{20,}))@"
_LABEL = r"(?<![\w-])([\w-]+)(?:=|: )|(?<!\S)(--[\w-]+) "
_TOKEN = re.compile(r"(?i)(?:bearer |basic )?([\w~+/%][\w.~+/=%-]{7,})")
HOOKS_OF = "hooks of "  # how the subject of a plugin's hooks begins
NOT_USED = "is not used"  # the only line of a permission that agent.local.toml takes away
_WITH_LOCAL = ", with "  # in the subject of a permission that agent.local.toml changes
_LAUNCH_KEYS = ("name", "transport", "type", "command", "args", "env", "cwd", "url", "base_url", "headers", "options")


def _looks_secret(name: str, value: str) -> bool:
    """Tell whether a value is named like a secret. A bare `KEY` may be a project's, so its value must be long too."""
    if re.search(_CREDENTIAL, name):
        return not re.search(r"(?i)(url|uri|endpoint|file|path|dir)$", name)
    return len(value) >= 16 and bool(re.search(r"(?i)(^|[_-])(key|pat|pass|auth)$", name))


def _secret_spans(line: str) -> Iterator[tuple[int, int]]:
    """Find where a line has a URL's password, or a value such as that of `--token` or `?api_key=`."""
    yield from (match.span(2 if match[2] else 3) for match in re.finditer(_LOGIN, line))
    end = 0
    for label in re.finditer(_LABEL, line):
        name = label[1] or label[2]
        # The name is judged first, so that a long text is read once, and not again from each label in it.
        if label.start() >= end and _looks_secret(name, line) and (token := _TOKEN.match(line, label.end())):
            end = token.end()
            is_path = os.path.isabs(token[1]) and os.path.exists(token[1])
            if _looks_secret(name, token[1]) and not is_path:
                yield token.span(1)


def safe_line(line: str) -> str:
    """Make a line safe to show: mask what looks like a secret, and spell out invisible characters."""
    pieces, done = [], 0
    for start, end in sorted(_secret_spans(line)):
        if start >= done:  # otherwise it overlaps the last one
            pieces += [line[done:start], MASK]
        done = max(done, end)
    return escape_invisible("".join(pieces) + line[done:])


def _trusted_fields(table: Any) -> list[Field[Any]]:
    """List the fields of a settings class that need consent, as any does that would run a command."""
    return [
        field
        for field in fields(table)
        if field.metadata.get("trust", True) or any(command_references(getattr(table, field.name)))
    ]


def _extension_values(table: Any) -> Json:
    """Return a table's values for the keys that extensions declare, and that need consent."""
    values = declared_values(table).items()
    return {setting.key: value for setting, value in values if setting.trust or any(command_references(value))}


def _paths_in(value: Any) -> Sequence[str]:
    """Return the value of a path field, which may be one path, several or None, as a sequence."""
    return [value] if isinstance(value, str) else value or ()


def for_display(config: Config, value: Any, name: str = "") -> Any:
    """Convert a value from agent.toml to data that can be shown, with its secrets masked.

    Paths are resolved, since a link may lead anywhere.
    """
    if isinstance(value, Reference):
        if value.default and any(_looks_secret(each, value.default) for each in (name, value.env or "")):
            value = replace(value, default=MASK)
        return str(replace(value, file=str(config.resolve(value.file))) if value.file else value)
    if is_dataclass(value):
        table = {}
        for field in _trusted_fields(value):
            item = getattr(value, field.name)
            if field.metadata.get("path"):
                table[field.name] = [str(config.resolve(path)) for path in _paths_in(item)]
            elif item not in (None, (), {}) or field.default is True:  # `network = []` is not the default
                table[field.name] = (
                    for_display(config, item, field.name) if field.metadata.get("secret", True) else item
                )
        return table
    if isinstance(value, Mapping):
        return {key: for_display(config, item, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [for_display(config, item, name) for item in value]
    return MASK if value and not isinstance(value, bool) and _looks_secret(name, str(value)) else value


def _action_lines(spec: ServerSpec | ProviderSpec, address: str) -> Iterator[str]:
    """Describe the command, address, variables and headers that a server or a provider would use."""
    if spec.command:
        yield f"runs {shlex.join((spec.command, *spec.args))}" + (f" (in {spec.cwd})" if spec.cwd else "")
    if address:
        yield f"contacts {address}"
    if isinstance(spec, ServerSpec) and not (spec.command or address):
        yield f"opens `{spec.name}` by the transport {spec.transport}"
    yield from (f"sets {name}={value}" for name, value in spec.env.items() if name not in _SET_BY_HOST)
    yield from (f"sends the header {name}: {value}" for name, value in spec.headers.items())


def describe_provider(config: Config, spec: ProviderSpec) -> list[str]:
    """Describe what a provider would run, contact and send, in lines that are safe to show."""
    if not spec.plugin:
        spec = replace(spec, env=for_display(config, spec.env), headers=for_display(config, spec.headers))
    lines = [f"type {spec.type}", *_action_lines(spec, spec.url or spec.base_url)]
    if spec.api_key:
        lines.append(f"sends the key {for_display(config, spec.api_key, 'secret')}")
    if spec.options:
        lines.append(f"options {visible_json(for_display(config, spec.options), indent=None)}")
    return list(map(safe_line, lines))


def _display_bindings(config: Config, entry: PluginEntry) -> Bindings:
    """Return values for a plugin's placeholders that are safe to show.

    A default in the manifest is not a secret, even for a password.
    """
    values: dict[str, Scalar] = {}
    for field in entry.plugin.config:
        value = entry.config.get(field.key)
        if value is not None:
            values[field.key] = for_display(config, value, "secret" if field.type == "password" else field.key)
        elif field.default is not None:
            values[field.key] = field.default
        elif field.required or field.type == "password":
            values[field.key] = f"<config {field.key}>"
    env = {name: f"<variable {name}>" for name, required in entry.plugin.variables.items() if required}
    env |= for_display(config, entry.settings.env)
    return Bindings(entry.id, entry.candidate.path, entry.data, values, env, config.project)


def launch_lines(config: Config, entry: PluginEntry) -> Iterator[str]:
    """Describe what a plugin's servers and providers would run, contact and read."""
    settings, bindings = entry.settings, _display_bindings(config, entry)
    specs: list[ServerSpec | ProviderSpec] = [*entry.plugin.servers, *entry.plugin.providers]
    for spec in specs:
        try:
            if isinstance(spec, ServerSpec):
                server = fill_server(entry, spec, bindings, for_display(config, settings.headers))
                folders = {str(bindings.root), str(bindings.data), str(bindings.project)}  # formats set these anyway
                named = {*spec.env, *bindings.env}
                env = {key: value for key, value in server.env.items() if key in named or value not in folders}
                yield from _action_lines(replace(server, env=env), server.url)
            else:
                provider = replace(fill_provider(spec, bindings), plugin=entry.id)
                yield from (f"provider {spec.name}: {line}" for line in describe_provider(config, provider))
        except Fault:  # a placeholder is not valid here, though the real value may be
            yield from _action_lines(spec, spec.url)
            values = {**bindings.config, **bindings.env, **for_display(config, settings.headers)}
            yield f"with {visible_json(values, indent=None)}"
    if isinstance(settings, ServerSettings):
        for value in (*settings.args, settings.url):
            if isinstance(value, Reference):
                yield f"reads {for_display(config, value)} for {'url' if value is settings.url else 'args'}"
    for table in (entry.config, settings.env, settings.headers):
        for key, item in table.items():
            if isinstance(item, Reference):
                yield f"reads {for_display(config, item)} for {key}"


def describe_hooks(entry: PluginEntry) -> list[str]:
    """Describe when each of a plugin's hooks would run, and its command."""
    lines = []
    for hook in entry.plugin.hooks:
        when = " ".join(filter(None, (hook.event, hook.matcher, hook.condition and f"if {hook.condition}")))
        command = hook.command if hook.args is None else shlex.join((hook.command, *hook.args))
        lines.append(safe_line(f"hook {when}: runs {command}"))
    return lines


def describe_plugin(config: Config, entry: PluginEntry) -> list[str]:
    """Describe what a plugin would run, and its settings that need consent. Its hooks are described apart."""
    declared = _extension_values(entry.settings)
    lines = [f"{key} {visible_json(for_display(config, value, key), indent=None)}" for key, value in declared.items()]
    return list(map(safe_line, (*launch_lines(config, entry), *lines)))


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
        for field in _trusted_fields(table)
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
        named += _paths_in(value.file)
    elif is_dataclass(value):
        for field in fields(value):
            named += _paths_in(getattr(value, field.name)) if field.metadata.get("path") else ()
    if is_dataclass(value) or isinstance(value, Mapping):
        value = list(_trusted_values(value).values())
    inner = [path for item in value for path in _named_paths(config, item)] if isinstance(value, list | tuple) else []
    return (*(config.project / os.path.expanduser(path) for path in named), *inner)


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
    for field in _trusted_fields(config):
        value = getattr(config, field.name)
        if field.name in ("agent", "discovery"):
            yield field.name, _extension_values(value)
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
        lines = describe_provider(config, host.providers[name]) + _table_lines(config, _extension_values(table))
        yield Permission(f"provider {name}", lines, _facts(table), _named_paths(config, table))
    yield from _plugin_permissions(host)
    if config.discovery.skills:
        roots = tuple(config.project / os.path.expanduser(root) for root in config.discovery.skills)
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

"""Describes what a plugin, a server or a provider would do, in lines that are safe to show.

No secret is shown or even read.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import Field, fields, is_dataclass, replace
from typing import Any

from agenthost.hookspecs import (
    Bindings,
    Config,
    Fault,
    Json,
    PluginEntry,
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


def trusted_fields(table: Any) -> list[Field[Any]]:
    """List the fields of a settings class that need consent, as any does that would run a command."""
    return [
        field
        for field in fields(table)
        if field.metadata.get("trust", True) or any(command_references(getattr(table, field.name)))
    ]


def extension_values(table: Any) -> Json:
    """Return a table's values for the keys that extensions declare, and that need consent."""
    values = declared_values(table).items()
    return {setting.key: value for setting, value in values if setting.trust or any(command_references(value))}


def paths_in(value: Any) -> Sequence[str]:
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
        for field in trusted_fields(value):
            item = getattr(value, field.name)
            if field.metadata.get("path"):
                table[field.name] = [str(config.resolve(path)) for path in paths_in(item)]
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
    declared = extension_values(entry.settings)
    lines = [f"{key} {visible_json(for_display(config, value, key), indent=None)}" for key, value in declared.items()]
    return list(map(safe_line, (*launch_lines(config, entry), *lines)))

"""From a spec as declared to one that can run, or to lines that show it with no value resolved."""

import json
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import cast

from agenthost.hookspecs import (
    Bindings,
    ConfigField,
    Fault,
    Host,
    PluginEntry,
    PluginSettings,
    ProviderSpec,
    Reference,
    Scalar,
    ServerSpec,
    Value,
)
from agenthost.host.secrets import MASK, looks_secret


def _given(entry: PluginEntry) -> Mapping[str, Scalar | Reference]:
    return entry.settings.config if isinstance(entry.settings, PluginSettings) else {}


def convert(field: ConfigField, value: Scalar, plugin: str) -> Scalar:
    """A value in the field's type. Text, as a variable or a command line gives it, is parsed."""
    if field.type in ("string", "password"):
        return value if isinstance(value, str) else json.dumps(value)
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        parsed = None
    if type(parsed) not in ((bool,) if field.type == "boolean" else (int, float)):
        wanted = "true or false" if field.type == "boolean" else "a number"
        raise Fault(f"config `{field.key}` should be {wanted}. Correct it with `agenthost set {plugin} {field.key}`.")
    return cast(Scalar, parsed)


def _config_values(host: Host, entry: PluginEntry) -> dict[str, Scalar]:
    values: dict[str, Scalar] = {}
    missing = []
    for field in entry.plugin.config:
        value = _given(entry).get(field.key)
        is_password = field.type == "password"
        if isinstance(value, str | Reference):
            secret = is_password or (None if looks_secret(field.key) else False)
            value = host.secrets.resolve(value, field.key, f"config `{field.key}`", secret=secret)
        elif value is None and is_password:
            value = host.secrets.stored(entry, field.key)
        value = field.default if value is None else value
        if field.required and value in (None, ""):
            missing.append(field.key)
        elif value is not None:
            values[field.key] = convert(field, value, entry.id)
    if missing:
        raise Fault(
            f"required config has no value: {', '.join(missing)}. Run `agenthost set {entry.id} {missing[0]}`, or add "
            f'config = {{ {missing[0]} = {{ env = "NAME" }} }} to [plugins.{entry.id}] in {host.config.path.name}.'
        )
    return values


def _resolved(host: Host, values: Mapping[str, Value], table: str) -> dict[str, str]:
    return {name: host.secrets.resolve(value, name, f"{table} `{name}`") for name, value in values.items()}


def _bindings(host: Host, entry: PluginEntry) -> Bindings:
    env = _resolved(host, entry.settings.env, "env")
    return Bindings(entry.id, entry.candidate.path, entry.data, _config_values(host, entry), env)


def _apply(entry: PluginEntry, spec: ServerSpec, bindings: Bindings, headers: Mapping[str, str]) -> ServerSpec:
    spec = spec.bind(spec, bindings) if spec.bind else spec
    overridden = {name.lower() for name in headers}
    headers = {**{name: value for name, value in spec.headers.items() if name.lower() not in overridden}, **headers}
    reserved = {name: value for name, value in spec.env.items() if name in ("PLUGIN_ROOT", "PLUGIN_DATA")}
    env = {**spec.env, **bindings.env, **reserved}
    if spec.url:
        return replace(spec, headers=headers, plugin=entry.id, bind=None)
    return replace(spec, env=env, plugin=entry.id, sandbox=entry.settings.sandbox, bind=None)


def bind_server(host: Host, entry: PluginEntry, spec: ServerSpec) -> ServerSpec:
    return _apply(entry, spec, _bindings(host, entry), _resolved(host, entry.settings.headers, "header"))


def bind_provider(host: Host, spec: ProviderSpec) -> ProviderSpec:
    if spec.plugin:
        bindings = _bindings(host, host.plugins[spec.plugin])
        spec = spec.bind(spec, bindings) if spec.bind else spec
        spec = replace(spec, env={**spec.env, **bindings.env}, config=bindings.config, bind=None)
    key = None if spec.api_key is None else host.secrets.resolve(spec.api_key, "api_key", "the API key", secret=True)
    return replace(
        spec, api_key=key, headers=_resolved(host, spec.headers, "header"), env=_resolved(host, spec.env, "env")
    )


def _shown(name: str, value: Scalar | Reference, *, secret: bool = False) -> str:
    if isinstance(value, Reference):
        return str(value)
    if secret or (looks_secret(name) and isinstance(value, str)):
        return MASK
    return value if isinstance(value, str) else json.dumps(value)


def _describe(spec: ServerSpec | ProviderSpec, address: str) -> Iterator[str]:
    if spec.command:
        yield f"runs {shlex.join((spec.command, *spec.args))}" + (f" (in {spec.cwd})" if spec.cwd else "")
    if address:
        yield f"contacts {address}"
    yield from (
        f"sets {name}={value}" for name, value in spec.env.items() if name not in ("PLUGIN_ROOT", "PLUGIN_DATA")
    )
    yield from (f"sends the header {name}: {value}" for name, value in spec.headers.items())


def _all_shown(values: Mapping[str, Value]) -> dict[str, str]:
    return {name: _shown(name, value) for name, value in values.items()}


def describe_provider(spec: ProviderSpec) -> list[str]:
    if not spec.plugin:
        spec = replace(spec, env=_all_shown(spec.env), headers=_all_shown(spec.headers))
    key = [] if spec.api_key is None else [f"sends the key {_shown('api_key', spec.api_key)}"]
    return [f"type {spec.type}", *_describe(spec, spec.url or spec.base_url), *key]


def preview(entry: PluginEntry) -> list[str]:
    config: dict[str, Scalar] = {}
    for field in entry.plugin.config:
        if (value := _given(entry).get(field.key, field.default)) is not None:
            config[field.key] = _shown("", value, secret=field.type == "password")
        elif field.required or field.type == "password":
            config[field.key] = f"<config {field.key}>"
    unset = {name: f"<variable {name}>" for name, required in entry.plugin.variables.items() if required}
    bindings = Bindings(entry.id, entry.candidate.path, entry.data, config, unset | _all_shown(entry.settings.env))
    lines: list[str] = []
    specs: list[ServerSpec | ProviderSpec] = [*entry.plugin.servers, *entry.plugin.providers]
    for declared in specs:
        try:
            if isinstance(declared, ServerSpec):
                server = _apply(entry, declared, bindings, _all_shown(entry.settings.headers))
                lines += _describe(server, server.url)
            else:
                provider = declared.bind(declared, bindings) if declared.bind else declared
                provider = replace(provider, plugin=entry.id, env={**provider.env, **bindings.env})
                lines += [f"provider {declared.name}: {line}" for line in describe_provider(provider)]
        except Fault:  # a stand-in is no valid value here, though the real one may be
            lines += _describe(declared, declared.url)
    references = {**_given(entry), **entry.settings.env, **entry.settings.headers}
    lines += [f"reads {value} for {key}" for key, value in references.items() if isinstance(value, Reference)]
    for name, table in (("sandbox", entry.settings.sandbox), ("oauth", entry.settings.oauth)):
        if table:
            shown = {
                key: _shown(key, value) if key == "client_secret" and value else value
                for key, value in vars(table).items()
            }
            lines.append(f"{name} {json.dumps(shown)}")
    return lines

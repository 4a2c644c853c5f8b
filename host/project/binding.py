"""From a spec as declared to one that can run, with its secrets known to the host."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

from agenthost.hookspecs import (
    Bindings,
    ConfigField,
    Fault,
    PluginEntry,
    Project,
    ProviderSpec,
    Reference,
    Scalar,
    ServerSpec,
    Value,
)

V = TypeVar("V", bound=Value)
RESERVED = ("PLUGIN_ROOT", "PLUGIN_DATA")


def convert(field: ConfigField, value: Scalar, plugin: str) -> Scalar:
    """A value in the field's type. Text, as a variable or a command line gives it, is parsed."""
    if field.type in ("string", "password"):
        return value if isinstance(value, str) else json.dumps(value)
    try:
        parsed: Any = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        parsed = None
    if type(parsed) not in ((bool,) if field.type == "boolean" else (int, float)) or not abs(parsed) < math.inf:
        wanted = "true or false" if field.type == "boolean" else "a number"
        raise Fault(f"config `{field.key}` should be {wanted}. Correct it with `agenthost set {plugin} {field.key}`.")
    return cast(Scalar, parsed)


def _config_values(host: Project, entry: PluginEntry) -> dict[str, Scalar]:
    values: dict[str, Scalar] = {}
    missing = []
    for field in entry.plugin.config:
        value = entry.config.get(field.key)
        is_password = field.type == "password"
        if isinstance(value, str | Reference):
            value = host.secrets.resolve(value, field.key, f"config `{field.key}`", secret=is_password or None)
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


def _resolved(host: Project, values: Mapping[str, Value], table: str) -> dict[str, str]:
    for name, value in values.items():
        if isinstance(value, str) and (variable := re.search(r"\$\{(?!PLUGIN_)(\w+)", value)):
            host.warn(f'{table} `{name}` is sent as written. To read a variable, use {{ env = "{variable[1]}" }}.')
    return {name: host.secrets.resolve(value, name, f"{table} `{name}`") for name, value in values.items()}


def _bindings(host: Project, entry: PluginEntry) -> Bindings:
    env = _resolved(host, entry.settings.env, "env")
    return Bindings(entry.id, entry.candidate.path, entry.data, _config_values(host, entry), env, host.config.project)


def _environment(declared: Mapping[str, V], bindings: Bindings) -> dict[str, V | str]:
    return {**declared, **bindings.env, **{name: declared[name] for name in RESERVED if name in declared}}


def fill_provider(spec: ProviderSpec, bindings: Bindings) -> ProviderSpec:
    spec = spec.bind(spec, bindings) if spec.bind else spec
    return replace(spec, env=_environment(spec.env, bindings), config=bindings.config, bind=None)


def fill_server(entry: PluginEntry, spec: ServerSpec, bindings: Bindings, headers: Mapping[str, str]) -> ServerSpec:
    spec = spec.bind(spec, bindings) if spec.bind else spec
    overridden = {name.lower() for name in headers}
    headers = {**{name: value for name, value in spec.headers.items() if name.lower() not in overridden}, **headers}
    if spec.url:
        return replace(spec, headers=headers, plugin=entry.id, settings=entry.settings, bind=None)
    env, cwd = _environment(spec.env, bindings), spec.cwd or str(bindings.root)
    return replace(spec, env=env, cwd=cwd, plugin=entry.id, settings=entry.settings, bind=None)


def bind_server(host: Project, entry: PluginEntry, spec: ServerSpec) -> ServerSpec:
    return fill_server(entry, spec, _bindings(host, entry), _resolved(host, entry.settings.headers, "header"))


def bind_provider(host: Project, spec: ProviderSpec) -> ProviderSpec:
    if spec.plugin:
        spec = fill_provider(spec, _bindings(host, host.plugins[spec.plugin]))
    key = None if spec.api_key is None else host.secrets.resolve(spec.api_key, "api_key", "the API key", secret=True)
    return replace(
        spec, api_key=key, headers=_resolved(host, spec.headers, "header"), env=_resolved(host, spec.env, "env")
    )

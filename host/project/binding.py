"""Binds a server or a provider: fills its placeholders and references with the values that it runs with."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar, cast

from agenthost.hookspecs import (
    Bindings,
    Config,
    ConfigField,
    Fault,
    PluginEntry,
    Project,
    ProviderSpec,
    Reference,
    Scalar,
    ServerSettings,
    ServerSpec,
    Value,
    command_references,
)
from agenthost.host.project.folders import short_hash

V = TypeVar("V", bound=Value)
_HOST_VARIABLES = ("PLUGIN_ROOT", "PLUGIN_DATA")


def convert_config_value(field: ConfigField, value: Scalar, plugin: str) -> Scalar:
    """Convert a plugin's config value to its field's type. Text from a variable or a command line is parsed."""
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
    """Return the values of a plugin's config fields, and raise `Fault` if a required one has none."""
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
            values[field.key] = convert_config_value(field, value, entry.id)
    if missing:
        raise Fault(
            f"required config has no value: {', '.join(missing)}. Run `agenthost set {entry.id} {missing[0]}`, or add "
            f'config = {{ {missing[0]} = {{ env = "NAME" }} }} to [plugins.{entry.id}] in {host.config.path.name}.'
        )
    return values


def _resolved(host: Project, values: Mapping[str, Value], table: str) -> dict[str, str]:
    """Resolve the references in an `env` or `headers` table."""
    for name, value in values.items():
        if isinstance(value, str) and (variable := re.search(r"\$\{(?!PLUGIN_)(\w+)", value)):
            host.warn(f'{table} `{name}` is sent as written. To read a variable, use {{ env = "{variable[1]}" }}.')
    return {name: host.secrets.resolve(value, name, f"{table} `{name}`") for name, value in values.items()}


def _resolve_bindings(host: Project, entry: PluginEntry) -> Bindings:
    env = _resolved(host, entry.settings.env, "env")
    return Bindings(entry.id, entry.candidate.path, entry.data, _config_values(host, entry), env, host.config.project)


def _environment(declared: Mapping[str, V], bindings: Bindings) -> dict[str, V | str]:
    """Lay agent.toml's `env` over a manifest's. The variables that the host sets cannot be overridden."""
    return {**declared, **bindings.env, **{name: declared[name] for name in _HOST_VARIABLES if name in declared}}


def fill_provider(spec: ProviderSpec, bindings: Bindings) -> ProviderSpec:
    """Fill the placeholders of a plugin's provider from these bindings."""
    spec = spec.bind(spec, bindings) if spec.bind else spec
    return replace(spec, env=_environment(spec.env, bindings), config=bindings.config, bind=None)


def fill_server(entry: PluginEntry, spec: ServerSpec, bindings: Bindings, headers: Mapping[str, str]) -> ServerSpec:
    """Fill a server's placeholders from these bindings. `headers` override those that it declares."""
    spec = spec.bind(spec, bindings) if spec.bind else spec
    overridden = {name.lower() for name in headers}
    headers = {**{name: value for name, value in spec.headers.items() if name.lower() not in overridden}, **headers}
    if spec.url:
        return replace(spec, headers=headers, plugin=entry.id, settings=entry.settings, bind=None)
    env, cwd = _environment(spec.env, bindings), spec.cwd or str(bindings.root)
    return replace(spec, env=env, cwd=cwd, plugin=entry.id, settings=entry.settings, bind=None)


def declared_server(config: Config, name: str, table: ServerSettings) -> ServerSpec:
    """Turn a `[servers]` table into a spec. Until it is bound, a reference stands in it as `<variable NAME>`."""
    command, args = table.command or "", map(str, table.args)
    return ServerSpec(
        name,
        table.transport or ("stdio" if command else "streamable-http"),
        command=str(config.resolve(command)) if command.startswith("~") else command,
        args=tuple(str(config.resolve(arg)) if arg.startswith("~/") else arg for arg in args),
        cwd=str(config.resolve(table.cwd)) if table.cwd else "",
        url=str(table.url or ""),
    )


def _with_references(host: Project, table: ServerSettings, spec: ServerSpec) -> ServerSpec:
    """Resolve the references in the `args` and the `url` of a `[servers]` table."""
    args, url = list(spec.args), spec.url
    for position, name, reference in table.argument_references():
        args[position] = host.secrets.resolve(reference, name, f"argument {position + 1}")
    if isinstance(table.url, Reference):
        url = host.secrets.resolve(table.url, "url", "`url`").strip()
        if not url:
            raise Fault(f"`url` is {table.url}, which gives no address. Set that variable.")
    return replace(spec, args=tuple(args), url=url)


def bind_server(host: Project, entry: PluginEntry, spec: ServerSpec) -> ServerSpec:
    """Return a server's spec as it runs, secrets included."""
    if isinstance(entry.settings, ServerSettings):
        spec = _with_references(host, entry.settings, spec)
    return fill_server(entry, spec, _resolve_bindings(host, entry), _resolved(host, entry.settings.headers, "header"))


def _with_stand_ins(value: Any) -> Any:
    """Put text in place of each reference to a command, in a value or in a table or an array of values."""
    if isinstance(value, Reference) and value.command:
        return f"<command {short_hash(str(value))}>"
    if isinstance(value, dict):
        return {key: _with_stand_ins(item) for key, item in value.items()}
    return tuple(map(_with_stand_ins, value)) if isinstance(value, tuple) else value


def bind_idle_server(host: Project, entry: PluginEntry, spec: ServerSpec) -> ServerSpec:
    """Bind a server that may never start, without running its references' commands. Bind it again to start it."""
    if any(command_references(entry.settings)):
        settings = replace(entry.settings, **_with_stand_ins(vars(entry.settings)))
        with suppress(Fault):  # its manifest needs the real value, as for a number or a host
            return replace(bind_server(host, replace(entry, settings=settings), spec), settings=entry.settings)
    return bind_server(host, entry, spec)


async def bind_provider(host: Project, spec: ProviderSpec) -> ProviderSpec:
    """Return a provider's spec as it is used, secrets included."""
    await host.secrets.fetch({"api_key": spec.api_key, "headers": spec.headers, "env": spec.env})
    if spec.plugin:
        await host.secrets.fetch(host.plugins[spec.plugin].settings)
        spec = fill_provider(spec, _resolve_bindings(host, host.plugins[spec.plugin]))
    key = None if spec.api_key is None else host.secrets.resolve(spec.api_key, "api_key", "the API key", secret=True)
    return replace(
        spec, api_key=key, headers=_resolved(host, spec.headers, "header"), env=_resolved(host, spec.env, "env")
    )

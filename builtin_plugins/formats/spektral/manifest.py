"""Reads a Spektral plugin from its plugin.json."""

import json
import re
from dataclasses import replace
from typing import Any, Literal, TypeVar

from agenthost.builtin_plugins.formats._common.components import (
    as_text,
    check_headers,
    check_url,
    plugin_folders,
    review_url,
)
from agenthost.builtin_plugins.formats._common.manifests import ROOT_MANIFEST, Manifest
from agenthost.builtin_plugins.formats._common.parts import unread_parts
from agenthost.builtin_plugins.formats._common.shapes import (
    Id,
    NonEmpty,
    Shape,
    parse,
    reject_on_fault,
    report_unknown,
    skip_on_fault,
)
from agenthost.hookspecs import Bindings, ConfigField, Diagnostic, Fault, Plugin, ProviderSpec, Report, ServerSpec
from agenthost.host import convert_config_value

S = TypeVar("S", bound=Shape)
Spec = TypeVar("Spec", ServerSpec, ProviderSpec)
_PLACEHOLDER = re.compile(r"\$\{config\.([^{}\"]*)\}")


class Setting(Shape):
    """One entry of the manifest's `config`: a value that the user supplies."""

    key: NonEmpty
    label: str = ""
    type: Literal["string", "password", "number", "boolean"] = "string"
    default: Any = None
    required: bool = False
    secret: bool = False
    description: str = ""


class Process(Shape):
    """A command to run: the manifest's `server`, or the `request` of a command provider."""

    command: NonEmpty
    args: list[str] = []
    env: dict[str, str] = {}


class Endpoint(Shape):
    """The `request` of a provider that is reached over HTTP."""

    url: NonEmpty
    headers: dict[str, str] = {}


class Provider(Shape):
    """One entry of the manifest's `aiProviders`."""

    id: Id
    name: str = ""
    type: Literal["anthropic", "openai", "command"]
    defaultModel: str = ""
    models: list[str] = []
    request: dict[str, Any]


class Package(Shape):
    """The fields of a Spektral plugin.json."""

    id: Id
    name: NonEmpty
    version: str | None = None
    description: str = ""
    config: list[Setting] = []
    # These are validated one by one later, so that a broken one does not reject the whole plugin.
    server: Any = None
    aiProviders: list[Any] = []


def read_plugin(manifest: Manifest, report: Report) -> Plugin:
    """Read a plugin. A broken server or provider is reported, and a broken manifest raises `Rejected`."""
    with reject_on_fault(manifest):
        package = _parse_and_report(Package, manifest.data, "", report)
        fields = _config_fields(package, report)
    used = _PLACEHOLDER.findall(json.dumps([package.server, package.aiProviders], ensure_ascii=False))
    for key in (key for key in dict.fromkeys(used) if key not in fields):
        message = f"`${{config.{key}}}` is always empty, since `config` has no such field. Add it, or correct the key."
        report(Diagnostic("warning", message, ROOT_MANIFEST))
    if any(manifest.root.glob("skills/*/SKILL.md")):
        report(Diagnostic("info", "not read: this format has no skills. Agent Plugins packages do.", "skills"))
    return Plugin(
        package.id,
        manifest.format,
        name=package.name,
        version=package.version,
        description=package.description,
        servers=_read_servers(package, report),
        providers=_read_providers(package, report),
        config=tuple(fields.values()),
        ignored=tuple(unread_parts(manifest, ())),
    )


def _parse_and_report(shape: type[S], data: Any, where: str, report: Report) -> S:
    """Validate a part of the manifest, and warn of its unknown fields."""
    parsed = parse(shape, data, where)
    report_unknown(parsed, ROOT_MANIFEST, report, where)
    return parsed


def _config_fields(package: Package, report: Report) -> dict[str, ConfigField]:
    """Convert the manifest's `config` to fields by key. Raises `Fault` for a repeated key or a bad default."""
    fields: dict[str, ConfigField] = {}
    for index, setting in enumerate(package.config):
        where = f"config[{index}]"
        report_unknown(setting, ROOT_MANIFEST, report, where)
        if setting.key in fields:
            raise Fault(f"`{where}.key` repeats `{setting.key}`. Rename or remove it.")
        kind = "password" if setting.secret else setting.type
        field = ConfigField(setting.key, setting.label, kind, None, setting.required, setting.description)
        if setting.default is not None:
            try:
                field = replace(field, default=convert_config_value(field, setting.default, package.id))
            except Fault:
                raise Fault(f"`{where}.default` should be a {kind}, as its `type` says.") from None
        fields[field.key] = field
    return fields


def _read_servers(package: Package, report: Report) -> tuple[ServerSpec, ...]:
    if package.server is not None:
        with skip_on_fault("server", ROOT_MANIFEST, report):
            server = _parse_and_report(Process, package.server, "server", report)
            args = tuple(server.args)
            return (ServerSpec(package.id, "stdio", server.command, args, server.env, bind=_bind_process),)
    return ()


def _read_providers(package: Package, report: Report) -> tuple[ProviderSpec, ...]:
    providers: dict[str, ProviderSpec] = {}
    for index, entry in enumerate(package.aiProviders):
        where = f"aiProviders[{index}]"
        with skip_on_fault("provider", ROOT_MANIFEST, report):
            spec = _parse_provider(entry, where, report)
            if providers.setdefault(spec.name, spec) is not spec:
                raise Fault(f"`{where}.id` repeats `{spec.name}`. Rename or remove it.")
    return tuple(providers.values())


def _parse_provider(entry: Any, where: str, report: Report) -> ProviderSpec:
    provider = _parse_and_report(Provider, entry, where, report)
    spec = ProviderSpec(provider.id, provider.type, provider.defaultModel, tuple(provider.models), bind=_bind_provider)
    if provider.type == "command":
        process = _parse_and_report(Process, provider.request, f"{where}.request", report)
        return replace(spec, command=process.command, args=tuple(process.args), env=process.env)
    endpoint = _parse_and_report(Endpoint, provider.request, f"{where}.request", report)
    review_url(endpoint.url, f"{where}.request.url", ROOT_MANIFEST, report)
    return replace(spec, url=endpoint.url, headers=endpoint.headers)


def _expand(text: object, bindings: Bindings) -> str:
    """Replace each `${config.KEY}` in a text with that setting's value."""
    return _PLACEHOLDER.sub(lambda match: as_text(bindings.config.get(match[1], "")), str(text))


def _bind_process(spec: Spec, bindings: Bindings) -> Spec:
    """Fill in the placeholders of a server, or of a provider that is a command."""
    command = _expand(spec.command, bindings)
    if not command:
        raise Fault(f"its command, {spec.command}, is empty. Give it a value with `agenthost set {bindings.plugin}`.")
    return replace(
        spec,
        command=str(bindings.root / command) if "/" in command else command,
        args=tuple(_expand(arg, bindings) for arg in spec.args),
        env={name: _expand(value, bindings) for name, value in spec.env.items()} | plugin_folders(bindings),
        cwd=str(bindings.root),
    )


def _bind_provider(spec: ProviderSpec, bindings: Bindings) -> ProviderSpec:
    """Fill in a provider's placeholders, and check its URL and its headers."""
    models = tuple(_expand(model, bindings) for model in spec.models)
    spec = replace(spec, default_model=_expand(spec.default_model, bindings), models=models)
    if spec.command:
        return _bind_process(spec, bindings)
    url = _expand(spec.url, bindings)
    headers = {_expand(name, bindings): _expand(value, bindings).strip() for name, value in spec.headers.items()}
    check_url(url, "request.url")
    check_headers(headers, "request.headers")
    return replace(spec, url=url, headers=headers)

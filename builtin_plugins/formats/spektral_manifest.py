"""A Spektral plugin, from its plugin.json."""

import json
import re
from dataclasses import replace
from typing import Any, Literal, TypeVar

from pydantic import Field

from agenthost.builtin_plugins.formats.components import check_headers, check_url, plugin_folders
from agenthost.builtin_plugins.formats.manifests import Manifest
from agenthost.builtin_plugins.formats.shapes import Filled, Shape, parse, parse_manifest, report_unknown, skipped
from agenthost.hookspecs import Bindings, ConfigField, Fault, Plugin, ProviderSpec, Report, ServerSpec

Spec = TypeVar("Spec", ServerSpec, ProviderSpec)
_PLACEHOLDER = re.compile(r"\$\{config\.([^{}]*)\}")


class Setting(Shape):
    key: Filled
    label: str = ""
    type: Literal["string", "password", "number", "boolean"] = "string"
    default: Any = None
    required: bool = False
    secret: bool = False
    description: str = ""


class Process(Shape):
    command: Filled
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)


class Endpoint(Shape):
    url: Filled
    headers: dict[str, str] = Field(default_factory=dict)


class Provider(Shape):
    id: Filled
    name: str = ""
    type: Literal["anthropic", "openai", "command"]
    defaultModel: str = ""
    models: list[str] = Field(default_factory=list)
    request: dict[str, Any]


class Package(Shape):
    id: Filled
    name: Filled
    version: str | None = None
    description: str = ""
    server: Any = None
    config: list[Setting] = Field(default_factory=list)
    aiProviders: list[Any] = Field(default_factory=list)


def read_plugin(manifest: Manifest, report: Report) -> Plugin:
    package = parse_manifest(Package, manifest)
    report_unknown(package, manifest.file, report)
    fields = [
        ConfigField(it.key, it.label, "password" if it.secret else it.type, it.default, it.required, it.description)
        for it in package.config
    ]
    servers, providers = [], []
    if package.server is not None:
        try:
            it = parse(Process, package.server, "server")
            servers.append(ServerSpec(package.id, "stdio", it.command, tuple(it.args), it.env, bind=_bind_process))
        except Fault as fault:
            report(skipped("server", fault, manifest.file))
    for index, entry in enumerate(package.aiProviders):
        try:
            providers.append(_provider(entry, f"aiProviders[{index}]"))
        except Fault as fault:
            report(skipped("provider", fault, manifest.file))
    return Plugin(
        package.id,
        manifest.format,
        package.name,
        package.version,
        package.description,
        servers=tuple(servers),
        providers=tuple(providers),
        config=tuple(fields),
    )


def _provider(entry: Any, where: str) -> ProviderSpec:
    provider = parse(Provider, entry, where)
    spec = ProviderSpec(provider.id, provider.type, provider.defaultModel, tuple(provider.models), bind=_bind_provider)
    if provider.type == "command":
        process = parse(Process, provider.request, f"{where}.request")
        return replace(spec, command=process.command, args=tuple(process.args), env=process.env)
    endpoint = parse(Endpoint, provider.request, f"{where}.request")
    return replace(spec, url=endpoint.url, headers=endpoint.headers)


def _expand(text: object, bindings: Bindings) -> str:
    def value(match: re.Match[str]) -> str:
        given = bindings.config.get(match[1], "")
        return given if isinstance(given, str) else json.dumps(given)

    return _PLACEHOLDER.sub(value, str(text))


def _bind_process(spec: Spec, bindings: Bindings) -> Spec:
    command = _expand(spec.command, bindings)
    return replace(
        spec,
        command=str(bindings.root / command) if "/" in command else command,
        args=tuple(_expand(arg, bindings) for arg in spec.args),
        env={name: _expand(value, bindings) for name, value in spec.env.items()} | plugin_folders(bindings),
        cwd=str(bindings.root),
    )


def _bind_provider(spec: ProviderSpec, bindings: Bindings) -> ProviderSpec:
    models = tuple(_expand(model, bindings) for model in spec.models)
    spec = replace(spec, default_model=_expand(spec.default_model, bindings), models=models)
    if spec.command:
        return _bind_process(spec, bindings)
    url = _expand(spec.url, bindings)
    headers = {_expand(name, bindings): _expand(value, bindings).strip() for name, value in spec.headers.items()}
    check_url(url, "request.url")
    check_headers(headers, "request.headers")
    return replace(spec, url=url, headers=headers)

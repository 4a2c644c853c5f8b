"""Reads an MCP bundle's manifest.json, in the versions from DXT 0.1 to MCPB 0.4, from a folder or from its zip."""

import os
import re
import sys
import zipfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from agenthost.builtin_plugins.formats._common.components import Option, as_text, check_option_types, plugin_folders
from agenthost.builtin_plugins.formats._common.manifests import (
    BUNDLE_MANIFEST,
    MAX_BYTES,
    Manifest,
    as_id,
    parse_object,
)
from agenthost.builtin_plugins.formats._common.shapes import NonEmpty, Shape, parse, reject_on_fault, skip_on_fault
from agenthost.builtin_plugins.support.archives import open_entry, open_zip
from agenthost.builtin_plugins.support.bundles import BUNDLE_ROOT
from agenthost.builtin_plugins.support.files import resolve_within
from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.platforms import PYTHON
from agenthost.hookspecs import Bindings, ConfigField, Diagnostic, Fault, Plugin, Report, ServerSpec
from agenthost.host import short_hash

VERSIONS = ("0.1", "0.2", "0.3", "0.4")
_RUNNERS = {"node": ["node"], "python": [PYTHON], "uv": ["uv", "run", "--directory", BUNDLE_ROOT], "binary": []}
_VARIABLE = re.compile(r"\$\{([^{}]+)\}")


class BundleOption(Option):
    """An entry of a bundle's `user_config`, which may bound a number."""

    min: float | None = None
    max: float | None = None


class Launch(Shape):
    """The command line and the environment that start a bundle's server."""

    command: str = ""
    args: list[str] | None = None
    env: dict[str, str] = {}


class McpConfig(Launch):
    """A manifest's `server.mcp_config`: how to start the server, with changes for single platforms."""

    platform_overrides: dict[str, Launch] = {}


class Server(Shape):
    """A manifest's `server`. Without a command in `mcp_config`, one is made from `type` and `entry_point`."""

    type: str
    entry_point: str = ""
    mcp_config: McpConfig = McpConfig()


class Compatibility(Shape):
    """A manifest's `compatibility`: the platforms that it runs on, and the runtimes' versions that it needs."""

    platforms: list[str] = []
    runtimes: dict[str, str] = {}


class Bundle(Shape):
    """A bundle's manifest.json. Unknown fields are allowed, since most of them are for a store's listing."""

    manifest_version: str = ""
    dxt_version: str = ""
    name: NonEmpty
    display_name: str = ""
    version: str | None = None
    description: str = ""
    server: Server
    compatibility: Compatibility = Compatibility()
    user_config: dict[str, BundleOption] = {}


def read_bundle(manifest: Manifest, report: Report, packed: Collection[str] | None = None) -> Plugin:
    """Make a plugin of a bundle's manifest. For a bundle that is still zipped, `packed` lists its files."""
    with reject_on_fault(manifest):
        bundle, file = parse(Bundle, manifest.data), manifest.file
        version, name = bundle.manifest_version or bundle.dxt_version, as_id(bundle.name)
        if not name:
            raise Fault("`name` has no ASCII letter or digit to make an id from. Add one.")
    if version not in VERSIONS:
        message = f"`manifest_version` is `{version}`, and is read as {VERSIONS[-1]}, the newest that is known."
        report(Diagnostic("warning", message, file))
    for runtime, wanted in bundle.compatibility.runtimes.items():
        report(Diagnostic("info", f"it needs {runtime} {wanted} on PATH.", file))
    if manifest.data.get("prompts"):
        report(Diagnostic("info", "its `prompts` are ignored: only those that its server offers are used.", file))
    check_option_types(bundle.user_config, "user_config", file, report)
    servers = []
    with skip_on_fault("its server", file, report):
        spec = _server(name, bundle, manifest, packed)
        servers.append(spec)
        for variable in _unknown_variables(spec, bundle.user_config):
            report(Diagnostic("warning", f"`{variable}` is no variable of a bundle, and is passed as written.", file))
    return Plugin(
        name,
        "mcpb",
        name=bundle.display_name or bundle.name,
        version=bundle.version,
        description=bundle.description,
        servers=tuple(servers),
        config=tuple(_config_field(key, option) for key, option in bundle.user_config.items()),
    )


def _server(name: str, bundle: Bundle, manifest: Manifest, packed: Collection[str] | None) -> ServerSpec:
    """Build the spec of the bundle's server for this platform. Raises `Fault` if it cannot run here."""

    def has_file(file: str) -> bool:
        return os.path.isfile(manifest.root / file) if packed is None else file in packed

    server, platforms = bundle.server, bundle.compatibility.platforms
    if platforms and sys.platform not in platforms:
        raise Fault(f"it runs only on {', '.join(platforms)}, and this is {sys.platform}.")
    base = server.mcp_config
    override = base.platform_overrides.get(sys.platform, Launch())
    command, env = override.command or base.command, {**base.env, **override.env}
    args = (base.args if override.args is None else override.args) or []
    if not command:
        if server.type not in _RUNNERS or not server.entry_point:
            raise Fault(f"it needs `server.mcp_config.command`, or an `entry_point` of type {', '.join(_RUNNERS)}.")
        words = [*_RUNNERS[server.type], f"{BUNDLE_ROOT}/{server.entry_point}", *args]
        command, args = words[0], words[1:]
    is_relative = "/" in command and not command.startswith(("/", "$"))
    if is_relative or (server.type == "binary" and not os.path.isabs(command) and has_file(command)):
        command = f"{BUNDLE_ROOT}/{command}"
    if command == "uv" and has_file("uv.lock"):
        env = {"UV_FROZEN": "1"} | env  # make uv use the bundle's uv.lock, and never rewrite it
    return ServerSpec(name, "stdio", command, tuple(args), env, bind=partial(_bind, bundle.user_config))


def _config_field(key: str, option: BundleOption) -> ConfigField:
    """Convert a bundle's option to a `ConfigField`. An empty default counts as none."""
    field = option.to_config_field(key)
    if option.default in ("", []):
        field = replace(field, default=None)
    return replace(field, label=f'{option.title or key} (one, or several as ["a", "b"])') if option.multiple else field


def unpacked_folder(archive: zipfile.ZipFile) -> str:
    """Return the name of the folder to unpack a bundle into. It is a hash of the zip's index, so it is cheap."""
    return ".bundle-" + short_hash(repr([(entry.filename, entry.CRC, entry.file_size) for entry in archive.infolist()]))


def read_packed(root: Path, file: str, report: Report) -> Plugin:
    """Read a bundle that is a file of another plugin, without unpacking it. Raises `Fault`."""
    path = resolve_within(root / file, root)
    if not path.is_file():
        raise Fault("there is no such file. Correct the path.")
    with open_zip(path) as archive:
        names, folder = set(archive.namelist()), unpacked_folder(archive)
        if BUNDLE_MANIFEST not in names:
            raise Fault(f"it has no {BUNDLE_MANIFEST} at its root. Pack it with `mcpb pack`.")
        with open_entry(archive, archive.getinfo(BUNDLE_MANIFEST)) as content:
            data = parse_object(content.read(MAX_BYTES).decode("utf-8-sig"))
    bundle = read_bundle(Manifest("mcpb", root, file, data), report, names)
    return replace(
        bundle, servers=tuple(replace(spec, bind=partial(_bind_packed, spec, folder)) for spec in bundle.servers)
    )


def _bind_packed(unpacked: ServerSpec, folder: str, spec: ServerSpec, bindings: Bindings) -> ServerSpec:
    """Fill in a server's placeholders, with the folder that its bundle is unpacked into as the root."""
    assert unpacked.bind
    return unpacked.bind(spec, replace(bindings, root=bindings.data / folder))


def _built_in_variables(root: Path) -> dict[str, str]:
    """Return the variables that every bundle has, such as `__dirname` and `HOME`."""
    home = Path.home()
    folders = {name.upper(): str(home / name) for name in ("Desktop", "Documents", "Downloads")}
    return {"__dirname": str(root), "HOME": str(home), "pathSeparator": os.sep, "/": os.sep, **folders}


def _fill_known_variables(text: str, values: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda match: values.get(match[1], match[0]), text)


def _unknown_variables(spec: ServerSpec, options: Mapping[str, BundleOption]) -> list[str]:
    """List the variables that a server uses, but that are neither built in nor among the bundle's options."""
    known = {*_built_in_variables(Path()), *(f"user_config.{key}" for key in options)}
    used = {name for text in (spec.command, *spec.args, *spec.env.values()) for name in _VARIABLE.findall(text)}
    return [f"${{{name}}}" for name in sorted(used - known)]


def _option_values(key: str, option: BundleOption, bindings: Bindings) -> list[str]:
    """Return an option's values as strings: none if it is unset, and several only if it is `multiple`."""
    value = bindings.config.get(key, "")
    if isinstance(value, int | float):
        advice = f"Correct it with `agenthost set {bindings.plugin} {key}`."
        if option.min is not None and value < option.min:
            raise Fault(f"config `{key}` should be at least {option.min:.15g}. {advice}")
        if option.max is not None and value > option.max:
            raise Fault(f"config `{key}` should be at most {option.max:.15g}. {advice}")
    values = [] if value == "" else [as_text(value)]
    if option.multiple and isinstance(value, str) and value.startswith("["):
        with suppress(ValueError):
            values = [as_text(item) for item in load_json(value)]
    if option.sensitive:
        return values
    values = [_fill_known_variables(item, _built_in_variables(bindings.root)) for item in values]
    if option.type in ("directory", "file"):  # the server runs in its own folder, and not in the project's
        return [os.path.normpath(bindings.project / os.path.expanduser(item)) for item in values]
    return values


def _bind(options: Mapping[str, BundleOption], spec: ServerSpec, bindings: Bindings) -> ServerSpec:
    """Return the server's spec with its variables filled in. A `multiple` option becomes several arguments."""
    chosen = {f"user_config.{key}": _option_values(key, option, bindings) for key, option in options.items()}
    values = _built_in_variables(bindings.root) | {name: ",".join(items) for name, items in chosen.items()}
    spread = {f"${{user_config.{key}}}": chosen[f"user_config.{key}"] for key in options if options[key].multiple}
    unset = {f"${{{name}}}" for name, items in chosen.items() if not items}
    args = [item for arg in spec.args for item in spread.get(arg, [_fill_known_variables(arg, values)])]
    env = {name: _fill_known_variables(text, values) for name, text in spec.env.items() if text not in unset}
    if spec.command == "uv":
        env.setdefault("UV_PROJECT_ENVIRONMENT", str(bindings.data / "venv"))
    return replace(
        spec,
        command=_fill_known_variables(spec.command, values),
        args=tuple(args),
        env=env | plugin_folders(bindings),
        cwd=str(bindings.root),
    )

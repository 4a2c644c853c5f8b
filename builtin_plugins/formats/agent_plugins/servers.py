"""Reads the servers in an Agent Plugins package's mcp.json. Section numbers are those of the 1.0.0 specification."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from agenthost.builtin_plugins.formats._common.components import (
    check_count,
    check_headers,
    check_url,
    inside,
    is_unencrypted,
    plugin_folders,
)
from agenthost.builtin_plugins.formats._common.manifests import read_object
from agenthost.builtin_plugins.formats._common.shapes import ClosedShape, NonEmpty, parse, skip_on_fault, skipped
from agenthost.hookspecs import Bindings, Diagnostic, Fault, Json, Report, ServerSpec

FILE = "mcp.json"
_ROOT, _DATA = "${PLUGIN_ROOT}", "${PLUGIN_DATA}"
_PLACEHOLDER = re.compile(r"\$\{(PLUGIN_ROOT|PLUGIN_DATA)\}")


class McpFile(ClosedShape):
    schema_url: str = Field(alias="$schema")
    mcpServers: dict[str, Any]


class StdioEntry(ClosedShape):
    type: str
    command: NonEmpty
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str = _ROOT


class RemoteEntry(ClosedShape):
    type: str
    url: NonEmpty
    headers: dict[str, str] = {}


def check_schema(data: Json, kind: str) -> None:
    """Raise `Fault` unless a file's `$schema` is the supported one. It is never fetched (§5.2, §7.2.1)."""
    supported = f"https://agent-plugins.org/schemas/1.0.0/{kind}.schema.json"
    if "$schema" not in data:
        raise Fault(f'`$schema` is missing. Add "$schema": "{supported}".')
    given = data["$schema"]
    if given != supported:
        found = f"`{given}`" if isinstance(given, str) else "not a string"
        raise Fault(f"`$schema` is {found}, which is unsupported. Use {supported}, for Agent Plugins 1.0.0.")


def read_servers(root: Path, report: Report) -> tuple[list[ServerSpec], int]:
    """Return the valid servers, and the number of servers that were declared."""
    if not os.path.lexists(root / FILE):
        if os.path.lexists(root / ".mcp.json"):
            report(Diagnostic("info", f"not read: this format takes servers from {FILE} alone.", ".mcp.json"))
        return [], 0
    try:
        data = read_object(root, FILE)
        check_schema(data, "mcp")
        entries = parse(McpFile, data).mcpServers
        check_count(entries)
    except Fault as fault:
        report(skipped("all servers", fault, FILE))
        return [], 0
    if "${CLAUDE_PLUGIN_" in str(entries):
        report(Diagnostic("info", f"`${{CLAUDE_PLUGIN_...}}` is not expanded here. Use {_ROOT} or {_DATA}.", FILE))
    servers = []
    for name, entry in entries.items():
        with skip_on_fault(f"server `{name}`", FILE, report):
            servers.append(_parse_server(name, entry, root))
    return servers, len(entries)


def _parse_server(name: str, entry: Any, root: Path) -> ServerSpec:
    where = f"mcpServers.{name}"
    if not isinstance(entry, dict):
        raise Fault(f"`{where}` should be an object.")
    if entry.get("type") == "stdio":
        return _stdio_server(name, parse(StdioEntry, entry, where), root, where)
    if entry.get("type") not in ("streamable-http", "sse"):
        raise Fault(f'`{where}.type` should be "stdio", "streamable-http" or "sse".')
    remote = parse(RemoteEntry, entry, where)
    check_url(remote.url, f"{where}.url")
    if is_unencrypted(remote.url):
        raise Fault(f"`{where}.url` should use https. Plain http is for localhost and loopback addresses only.")
    check_headers(remote.headers, f"{where}.headers")
    return ServerSpec(name, remote.type, url=remote.url, headers=remote.headers)


def _is_bare_command(command: str, root: Path) -> bool:
    """Tell whether a command is only a program's name or a ./ path, with no arguments."""
    if command.startswith("./"):  # a file's name may have a space in it, but `./run --fast` names no file
        return " " not in command or os.path.lexists(root / command)
    return not re.search(r"[\s/\\:\x00]|^\.\.?$", command)


def _stdio_server(name: str, stdio: StdioEntry, root: Path, where: str) -> ServerSpec:
    """Check a stdio server's command, variables and folder, and return its spec. Raises `Fault`."""
    if not _is_bare_command(stdio.command, root):
        raise Fault(f"`{where}.command` should be a bare name or a ./ path, with any arguments in `args`.")
    for variable in ("PLUGIN_ROOT", "PLUGIN_DATA"):
        if variable in stdio.env:
            raise Fault(f"`{where}.env.{variable}` is reserved: the host sets it. Remove it.")
    if not stdio.cwd.startswith("./") and stdio.cwd.partition("/")[0] not in (_ROOT, _DATA):
        raise Fault(f"`{where}.cwd` should start with ./, {_ROOT} or {_DATA}.")
    spec = ServerSpec(name, "stdio", stdio.command, tuple(stdio.args), stdio.env, stdio.cwd, bind=_bind)
    # Check the paths now, with a random name for the data folder, which is not known yet. Launching checks again.
    _bind(spec, Bindings("", root, root.parent / os.urandom(8).hex(), {}, {}))
    return spec


def _bind(spec: ServerSpec, bindings: Bindings) -> ServerSpec:
    """Fill in the plugin's folders in a server's spec, and check that its paths stay within them."""
    root, folders, where = bindings.root, plugin_folders(bindings), f"mcpServers.{spec.name}"

    def expand(text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: folders[match[1]], text)

    if spec.cwd.startswith(_DATA):
        cwd = inside(Path(expand(spec.cwd)), bindings.data.resolve(), f"{where}.cwd", "the plugin's data folder")
    else:
        cwd = inside(root / expand(spec.cwd), root, f"{where}.cwd")
    command = spec.command
    if command.startswith("./"):
        inside(root / command, root, f"{where}.command")
        command = str(root / command)  # not resolved, since a program may go by the name of its link
    env = {name: expand(value) for name, value in spec.env.items()}
    return replace(spec, command=command, args=tuple(map(expand, spec.args)), env=env | folders, cwd=cwd)

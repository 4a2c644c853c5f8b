"""Reads the MCP servers of a Claude Code, Codex or Cursor plugin."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field

from agenthost.builtin_plugins.formats._common.components import (
    as_text,
    check_count,
    check_headers,
    check_url,
    plugin_folders,
    review_url,
)
from agenthost.builtin_plugins.formats._common.manifests import Manifest, read_object
from agenthost.builtin_plugins.formats._common.shapes import Shape, parse, require, skip_on_fault, skipped
from agenthost.builtin_plugins.support.bundles import is_bundle
from agenthost.hookspecs import Bindings, Diagnostic, Fault, Json, OAuthClient, Report, ServerSpec

_TRANSPORTS = {
    "stdio": "stdio",
    "local": "stdio",
    "http": "streamable-http",
    "streamable-http": "streamable-http",
    "sse": "sse",
}
_PLACEHOLDER = re.compile(r"\$\{(?P<name>user_config\.[\w-]+|[A-Za-z_]\w*)(?::-(?P<default>(?:[^{}]|\{[^{}]*\})*))?\}")
_FROM_HOST = re.compile(r"(CLAUDE_|CURSOR_)?PLUGIN_(ROOT|DATA)|CLAUDE_PROJECT_DIR|user_config\..*")


class OAuth(Shape):
    """A server's `oauth`: the client that was registered for it in advance."""

    clientId: str = Field("", validation_alias=AliasChoices("clientId", "client_id"))
    callbackPort: Annotated[int, require(lambda port: 0 <= port < 65536, "should be a port, up to 65535")] = 0
    scopes: Annotated[list[str], BeforeValidator(lambda given: given.split() if isinstance(given, str) else given)] = []


class Entry(Shape):
    """One server, as it is declared under `mcpServers`."""

    type: str = ""
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    bearer_token_env_var: str = ""
    oauth: Annotated[OAuth | None, BeforeValidator(lambda given: None if isinstance(given, bool) else given)] = None


def read_servers(manifest: Manifest, report: Report) -> tuple[list[ServerSpec], int]:
    """Return the valid servers, and the number that were declared. Of two with one name, the later counts."""
    entries: dict[str, tuple[str, Any]] = {}
    try:
        for file, table in _tables(manifest, report):
            entries |= {name: (file, entry) for name, entry in table.items()}
            check_count(entries)
    except Fault as fault:
        report(skipped("all servers", fault, manifest.file))
        return [], 0
    servers = []
    for name, (file, entry) in entries.items():
        with skip_on_fault(f"server `{name}`", file, report):
            servers.append(_parse_server(name, entry, file, report))
    return servers, len(entries)


def _tables(manifest: Manifest, report: Report) -> Iterator[tuple[str, Json]]:
    """Yield each table of servers with the file that holds it, starting with the default files."""
    defaults = ("mcp.json", ".mcp.json") if manifest.file.startswith(".cursor") else (".mcp.json",)
    sources = manifest.listed("mcpServers")
    check_count(sources)
    named = {os.path.normpath(source) for source in sources if isinstance(source, str)}
    found = [file for file in defaults if file not in named and os.path.lexists(manifest.root / file)]
    for source in (each for each in (*found, *sources) if not is_bundle(each)):
        file = source.removeprefix("./") if isinstance(source, str) else manifest.file
        with skip_on_fault("its servers", file, report):
            table = read_object(manifest.root, file) if isinstance(source, str) else source
            table = table.get("mcpServers", table) if isinstance(table, dict) else table
            if not isinstance(table, dict):
                raise Fault("`mcpServers` should be an object that maps names to servers.")
            yield file, {name: entry for name, entry in table.items() if name != "$schema"}


def _parse_server(name: str, data: Any, file: str, report: Report) -> ServerSpec:
    entry = parse(Entry, data, name)
    transport = _TRANSPORTS.get(entry.type or ("http" if "url" in data and not entry.command else "stdio"))
    if transport is None:
        raise Fault(f'the type `{entry.type}` is not supported. Use "stdio", "http" or "sse".')
    field = "command" if transport == "stdio" else "url"
    if not getattr(entry, field).strip():
        raise Fault(f"`{name}.{field}` is missing or empty. Give it a value.")
    if entry.model_extra:
        ignored = ", ".join(f"`{key}`" for key in entry.model_extra)
        report(Diagnostic("info", f"server `{name}`: ignored, as not supported: {ignored}.", file))
    if transport == "stdio":
        return ServerSpec(name, transport, entry.command, tuple(entry.args), entry.env, entry.cwd, bind=_bind)
    review_url(entry.url, f"{name}.url", file, report)
    token = {"Authorization": f"Bearer ${{{entry.bearer_token_env_var}}}"} if entry.bearer_token_env_var else {}
    headers = {**token, **entry.headers}
    check_headers({key: value.strip() for key, value in headers.items()}, f"{name}.headers")
    spec, oauth = ServerSpec(name, transport, url=entry.url, headers=headers, bind=_bind), entry.oauth
    if oauth is None:
        return spec
    return replace(spec, oauth_client=OAuthClient(oauth.clientId, oauth.callbackPort, tuple(oauth.scopes)))


def user_variables(servers: Sequence[ServerSpec]) -> dict[str, bool]:
    """Map each variable that the user must or may supply to whether it is required.

    A variable is required unless every use of it has a default.
    """
    required: dict[str, bool] = {}
    for spec in servers:
        for text in (spec.command, *spec.args, *spec.env.values(), spec.cwd, spec.url, *spec.headers.values()):
            for match in _PLACEHOLDER.finditer(text):
                name = match["name"]
                if not _FROM_HOST.fullmatch(name):
                    required[name] = required.get(name, False) or match["default"] is None
                for inner in _PLACEHOLDER.finditer(match["default"] or ""):
                    if not _FROM_HOST.fullmatch(inner["name"]):
                        required.setdefault(inner["name"], False)
    return required


def _bind(spec: ServerSpec, bindings: Bindings) -> ServerSpec:
    """Fill in a server's placeholders. Raises `Fault` if a required variable has no value."""
    missing = [name for name, required in user_variables([spec]).items() if required and name not in bindings.env]
    if missing:
        line = ", ".join(f'{name} = {{ env = "{name}" }}' for name in missing)
        raise Fault(f"it needs {', '.join(missing)}. Add env = {{ {line} }} to [plugins.{bindings.plugin}].")
    folders = plugin_folders(bindings)
    folders |= {vendor + name: path for vendor in ("CLAUDE_", "CURSOR_") for name, path in folders.items()}
    folders["CLAUDE_PROJECT_DIR"] = str(bindings.project)
    options = {f"user_config.{key}": as_text(value) for key, value in bindings.config.items()}
    values = {**bindings.env, **options, **folders}

    def expand(text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: values.get(match["name"]) or expand(match["default"] or ""), text)

    if spec.url:
        url = expand(spec.url)
        # Drop a header that is empty because its optional value is unset. It would prevent signing in with OAuth.
        headers = {name: expand(text).strip() for name, text in spec.headers.items() if expand(text).strip()}
        check_url(url, "url")
        check_headers(headers, "headers")
        return replace(spec, url=url, headers=headers)
    root, command = bindings.root, expand(spec.command)
    # As in these hosts, a server starts in the project's folder, unless it names the plugin's files by relative paths.
    is_in_plugin = spec.cwd or any(not os.path.isabs(arg) and os.path.isfile(root / arg) for arg in spec.args)
    return replace(
        spec,
        command=str(root / command) if "/" in command else command,
        args=tuple(map(expand, spec.args)),
        env={name: expand(value) for name, value in spec.env.items()} | folders,
        cwd=str(root / expand(spec.cwd) if is_in_plugin else bindings.project),
    )

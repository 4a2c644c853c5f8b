"""Reads a trust record of version 1, whose digests are of Python's `repr` of the first release's classes.

Those classes are spelled out here, and are filled from agent.toml as it is written. Golden files test this module.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

from agenthost.builtin_plugins.trust.permissions import (
    HOOKS_OF,
    describe_provider,
    for_display,
    is_local,
    launch_lines,
    safe_line,
)
from agenthost.hookspecs import Config, Json, PluginEntry, Project, Reference
from agenthost.host import visible_json

# ruff: noqa: C408
_CLASSES: dict[str, Json] = {
    "Reference": dict(env=None, file=None, secret=None),
    "Sandbox": dict(network=True, read=(), write=()),
    "OAuthSettings": dict(
        issuer=None, grant="authorization_code", client_id=None, client_secret=None, private_key=None,
        client_metadata_url=None, resource=None, scopes=(), redirect_port=None,
    ),
    "ProviderSettings": dict(
        type=None, base_url=None, api_key=None, headers={}, options={}, command=None, args=(), env={},
        default_model=None, max_tools=None, stall_timeout=None,
    ),
    "ServerSpec": dict(
        name="", transport="", command="", args=(), env={}, cwd="", url="", headers={}, bind=None, plugin="",
        sandbox=None, auth=None,
    ),
    "ProviderSpec": dict(
        name="", type="", default_model="", models=(), base_url="", url="", api_key=None, headers={}, options={},
        command="", args=(), env={}, cwd="", max_tools=None, stall_timeout=None, bind=None, plugin="", config={},
        model="",
    ),
}  # fmt: skip
_KEYS = {"config", "env", "headers", "sandbox", "oauth", "pin", "enabled", "source", "command", "args", "url"}
_KEYS |= {"transport", "required", "start", "start_timeout", "call_timeout", "parallel"}


class _Instance(dict[str, Any]):
    """Imitates an instance of one of the first release's classes, down to its `repr`."""

    def __init__(self, kind: str, given: Json) -> None:
        super().__init__({key: given.get(key, default) for key, default in _CLASSES[kind].items()})
        self.kind = kind

    def __repr__(self) -> str:
        return f"{self.kind}({', '.join(f'{key}={value!r}' for key, value in self.items())})"


def _instance_of(kind: str, table: Json) -> _Instance:
    """Make an `_Instance` from a table. Keys that version 1 lacked are kept, so that no old digest matches."""
    instance = _Instance(kind, table)
    instance.update(table)
    return instance


def _as_version1(key: str, value: Any) -> Any:
    """Convert a value from agent.toml to the type that the first release held it in."""
    if key in ("sandbox", "oauth") and value is not None:
        return _instance_of("Sandbox" if key == "sandbox" else "OAuthSettings", _version1_table(value))
    if key in ("config", "env", "headers"):
        return {name: _as_version1("", item) for name, item in value.items()}
    if isinstance(value, dict) and key != "options":
        return _instance_of("Reference", value)
    return tuple(value) if isinstance(value, list) else value


def _version1_table(table: Json) -> Json:
    return {key: _as_version1(key, value) for key, value in table.items()}


def _old_display(config: Config, value: Any, name: str) -> Any:
    """Convert a value to the form in which the first release showed it."""
    kind = value.kind if isinstance(value, _Instance) else ""
    if kind == "Reference":
        return for_display(config, Reference(**value))
    if kind == "Sandbox":
        return value | {key: [str(config.resolve(path)) for path in value[key]] for key in ("read", "write")}
    if isinstance(value, dict):
        return {key: _old_display(config, item, key) for key, item in value.items() if item or kind != "OAuthSettings"}
    return for_display(config, value, name)


def _table(config: Config, table: Json) -> Any:
    """Return what version 1 hashed for a table of settings."""
    lines = [f"{key} = {visible_json(_old_display(config, value, key), indent=None)}" for key, value in table.items()]
    return lines, table


def _plugin(config: Config, entry: PluginEntry, table: Json) -> Any:
    """Return what version 1 hashed for a plugin or a server."""
    plugin = entry.plugin
    lines = [] if entry.enabled else ["is off, until it is enabled"]
    lines += map(safe_line, launch_lines(config, entry))
    for key in filter(table.get, ("sandbox", "oauth")):
        lines.append(safe_line(f"{key} {visible_json(_old_display(config, table[key], key), indent=None)}"))
    if not table.get("sandbox") and any(spec.command for spec in plugin.servers):
        lines.append("has no sandbox")
    if table.get("pin") is False:
        lines.append("is not held to agent.lock")
    if plugin.skills:
        lines.append(f"offers the skills in {entry.candidate.path}")
    servers = [_Instance("ServerSpec", vars(spec) | {"bind": None}) for spec in plugin.servers]
    providers = [_Instance("ProviderSpec", vars(spec) | {"bind": None}) for spec in plugin.providers]
    given = table.get("config", {}), table.get("env", {}), table.get("headers", {}), table.get("oauth")
    return lines, (servers, providers), given


def _subjects(host: Project) -> Iterator[tuple[str, Any]]:
    """Yield each subject with the value that version 1 hashed for it.

    A table with a key that version 1 lacked is left out, since that key was never accepted.
    """
    config, data = host.config, host.config.data
    yield "model", config.agent.model
    for name, table in data.get("providers", {}).items():
        if table.keys() <= _CLASSES["ProviderSettings"].keys():
            fields = _version1_table(table) | {"max_tools": None, "stall_timeout": None}
            lines = describe_provider(config, host.providers[name])
            yield f"provider {name}", (lines, _Instance("ProviderSettings", fields))
    yield from ((f"marketplace {name}", url) for name, url in data.get("marketplaces", {}).items())
    written = data.get("plugins", {}) | data.get("servers", {})
    for name in {*written, *host.plugins}:
        table, entry = _version1_table(written.get(name, {})), host.plugins.get(name)
        yield f"source of {name}", table.get("source")
        if any(isinstance(value, dict) for value in (table.get("url"), *table.get("args", ()))):
            continue  # version 1 had no references there
        if table.keys() <= _KEYS and entry:
            yield f"{'server' if entry.bare else 'plugin'} {name}", _plugin(config, entry, table)
        elif table.keys() <= _KEYS:
            keys = ("config", "env", "headers", "sandbox", "oauth", "pin")
            yield f"plugin {name}", _table(config, {k: table[k] for k in keys if table.get(k) not in ({}, None, True)})
    yield "skills", [f"reads {config.resolve(root)}" for root in config.discovery.skills]
    tools, shell = data.get("tools", {}), {"enabled": False, "env": {}, "sandbox": None} | data.get("shell", {})
    if tools.keys() <= {"allow", "ask", "deny", "search"}:
        yield "[tools]", _table(config, {key: tuple(tools[key]) for key in ("allow", "ask", "deny") if tools.get(key)})
    shell.pop("call_timeout", None)
    yield "[shell]", _table(config, _version1_table(shell))
    yield "[extensions]", _table(config, data.get("extensions", {}))


def upgrade_record(host: Project, accepted: dict[str, str], salt: str, today: dict[str, str]) -> dict[str, str]:
    """Convert a version 1 record: an unchanged subject gets its digest from `today`, and any other an empty one."""
    now = {subject: hashlib.sha256(ascii((salt, exact)).encode()).hexdigest() for subject, exact in _subjects(host)}
    unchanged: dict[str, bool] = {}
    for subject in [*accepted, *(subject for subject in now if subject.startswith("marketplace "))]:
        name = "[marketplaces]" if subject.startswith("marketplace ") else subject
        unchanged[name] = unchanged.get(name, True) and now.get(subject) == accepted.get(subject)
    # Version 1 ran no hooks. They stay off until they are seen, and so are no reason to ask again.
    # Nor did it list a plugin's dependencies, which it installed as agent.lock said.
    unlisted = (subject for subject in today if subject.startswith((HOOKS_OF, "dependencies of ")))
    unchanged |= {subject: True for subject in unlisted if not is_local(subject)}
    return {subject: today.get(subject, "") if same else "" for subject, same in unchanged.items()}

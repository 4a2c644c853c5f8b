"""Load the team's agent, and describe what its requests do not show: its servers, pins, hooks and settings."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from agenthost.builtin_plugins.commands.testing.portable import Normalizer, equals_masked
from agenthost.builtin_plugins.commands.testing.recording import Recording, ServerTools
from agenthost.builtin_plugins.support.files import read_text
from agenthost.hookspecs import Config, Fault, Host, Json, PluginEntry, Project, Tool
from agenthost.host import load_config

_SHORT = len("sha256:") + 12
_SCRIPT = re.compile(r"[\w./-]+\.(?:py|[cm]?[jt]s|sh|rb|ps1)\b")
_MAX_TEXT_BYTES = 64 << 20
_CREDENTIALS = ("env", "headers", "config", "oauth")


def plugin_pins(host: Project) -> dict[str, Json]:
    """Return the pins of the enabled plugins that are installed as copies."""
    pins = host.hook.pinned_plugins(config=host.config) or {}
    return {name: pin for name, pin in pins.items() if pin["digest"] and host.config.plugins[name].enabled}


def installed_hookimpls(host: Host, hook: str) -> list[Any]:
    """List the implementations of a hook by extensions from other packages."""
    names = {info.name for info in host.extensions if info.origin not in ("built-in", "object")}
    return [each for each in getattr(host.hook, hook).get_hookimpls() if each.plugin_name in names]


def server_keys(host: Host) -> list[str]:
    return [entry.server_key(spec) for entry in host.plugins.values() if entry.enabled for spec in entry.plugin.servers]


def plugins_with_hooks(host: Host) -> list[PluginEntry]:
    """List the enabled plugins that have hooks, unless their hooks are turned off."""
    entries = (entry for entry in host.plugins.values() if entry.enabled and entry.plugin.hooks)
    is_loaded = any(setting.key == "hooks" and "plugins" in setting.on for setting in host.declared_settings)
    return [entry for entry in entries if is_loaded and getattr(entry.settings, "hooks", None) is not False]


def _digest(text: str) -> str:
    return f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"[:_SHORT]


def _version(pin: Json) -> str:
    return f"{pin.get('version', '')} {str(pin.get('digest'))[:_SHORT]}"


def _scripts(entry: PluginEntry) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each script in a plugin's folder that its servers or hooks name."""
    root = entry.candidate.path
    commands = [(each.command, *(each.args or ())) for each in entry.plugin.hooks]
    commands += [(each.command, *each.args) for each in entry.plugin.servers]
    for word in (word for command in commands for word in command):
        for name in _SCRIPT.findall(word.replace(str(root), "")):
            file = Path(name.lstrip("/"))
            if ".." not in file.parts:
                with suppress(Fault):
                    yield file.as_posix(), read_text(root / file, _MAX_TEXT_BYTES).replace("\r\n", "\n")


def program_digests(host: Host) -> dict[str, str]:
    """Hash each server's command and each local script, except those that a plugin's pin covers.

    Commands are hashed as they are written, so that no secret and no path of this machine is in them.
    """
    found, pinned, team = {}, plugin_pins(host), host.config.layers["team"]
    for entry in (entry for entry in host.plugins.values() if entry.enabled):
        table = team.get("servers" if entry.bare else "plugins", {}).get(entry.id, {})
        written = [table.get(key) for key in ("command", "args", "cwd", "url", "config")]
        for spec in entry.plugin.servers:
            words = () if entry.bare or entry.id in pinned else (spec.command, *spec.args, spec.url)
            words = tuple(word.replace(str(entry.candidate.path), "").replace("\\", "/") for word in words)
            text = json.dumps([written, words], sort_keys=True, default=str)
            found[f"server {entry.server_key(spec)}"] = _digest(text)
        if entry.id not in pinned:
            found |= {f"script {entry.id}/{name}": _digest(text) for name, text in _scripts(entry)}
    return found


def describe(host: Host) -> dict[str, str]:
    """Describe the agent's plugins, servers, hooks and settings, with a text for each."""
    config = host.config
    setup = {f"plugin {name}": "not pinned" for name, table in config.plugins.items() if table.enabled and table.source}
    setup |= {f"plugin {name}": _version(pin) for name, pin in plugin_pins(host).items()}
    packages = (host.hook.read_lock(config=config) or {}).get("packages", {})
    for key in server_keys(host):
        setup[f"server {key}"] = _version(packages[key]) if key in packages else "no pinned packages"
    setup |= {
        f"hooks {entry.id}": json.dumps(entry.plugin.declared_hooks, sort_keys=True)
        for entry in plugins_with_hooks(host)
    }
    # A recording is taken before the middleware, so the settings that steer the middleware are listed here.
    settings = {"agent.max_tokens": config.agent.max_tokens, "agent.context_tokens": config.agent.context_tokens}
    setup |= {f"setting {key}": str(value) for key, value in settings.items() if value}
    search = config.data.get("tools", {}).get("search", "auto")
    if search != "auto":
        setup["setting tools.search"] = search
    for name, table in config.layers["team"].get("providers", {}).items():
        if table.get("options"):
            setup[f"setting providers.{name}.options"] = json.dumps(table["options"], sort_keys=True)
    for info in host.extensions:
        if info.state == "loaded" and info.origin not in ("built-in", "object") and "provide_model" in info.hooks:
            setup[f"extension {info.name}"] = info.origin
    return {key: value.strip() for key, value in sorted(setup.items())}


def agent_file_texts(host: Host) -> str:
    """Join the texts of the agent's own files, to find the paths that are written in them."""
    config = host.config
    files = [config.lock_path, *config.workspace_root.glob("*.md"), *config.project.glob(".claude/*.md")]
    files += [file for skill in host.skills.values() for file in skill.path.rglob("*.md")]
    files += [command.path for command in host.commands.values()]
    texts = [config.agent.instructions, *describe(host).values()]
    texts += [text for agent in host.agents.values() for text in (agent.description, agent.instructions)]
    for file in files:
        with suppress(Fault):
            texts.append(read_text(file, _MAX_TEXT_BYTES))
    return "\n".join(texts)


def changes_since(recording: Recording, host: Host, normalizer: Normalizer) -> list[str]:
    """List how the agent's setup and programs differ from the recorded ones."""
    setup, digests = host.shared(describe), host.shared(program_digests)
    recorded = {key: normalizer.canonical(value) for key, value in recording.setup.items()}
    now = {key: value for key, value in setup.items() if not key.startswith("hooks ")}
    for entry in plugins_with_hooks(host):
        if hooks := recording.as_known(entry.plugin).declared_hooks:
            now[f"hooks {entry.id}"] = json.dumps(hooks, sort_keys=True)
    now = {key: normalizer.canonical(value) for key, value in now.items()}
    # A script that is built or ignored by git may be missing here, and version 1 has no digests.
    others = (key.partition(" ") for key, digest in recording.programs.items() if digests.get(key, digest) != digest)
    parts = {"server": "command, arguments, URL or config of the server"}
    lines = [f"The {parts.get(kind, kind)} `{name}` has changed." for kind, _, name in others]
    for key in sorted({*recorded, *now}):
        kind, _, name = key.partition(" ")
        subject = f"The hooks of `{name}` have" if kind == "hooks" else f"The {kind} `{name}` has"
        if key not in now:
            lines.append(f"{subject} been removed.")
        elif key not in recorded:
            lines.append(f"{subject} been added: {now[key]}")
        elif not equals_masked(recorded[key], now[key]):
            lines.append(f"{subject} changed.\n- {recorded[key]}\n+ {now[key]}")
    return lines


def servers_missing_from_lock(recording: Recording, host: Host) -> list[str]:
    """Return the servers that a replay cannot offer, as neither the recording nor agent.lock defines their tools."""
    missing = []
    for key, server in host.servers.items():
        recorded = recording.unpinned.get(key)
        # Of a server that was pinned, a recording has nothing, or only the names of the tools outside `only_tools`.
        was_pinned = recorded is None or (recorded.tools and not any(tool.input_schema for tool in recorded.tools))
        if f"server {key}" in recording.setup and was_pinned and not host.hook.pinned_tools(server=server, host=host):
            missing.append(key)
    return missing


def unpinned_servers(host: Host) -> dict[str, ServerTools]:
    """Return the tools and instructions of each server that agent.lock does not pin.

    For one that it pins, return just the names of the tools that it leaves out, as it does those outside `only_tools`.
    """
    found = {}
    for key, server in sorted(host.servers.items()):
        pinned = host.hook.pinned_tools(server=server, host=host)
        if pinned is None:
            found[key] = ServerTools(tools=[tool for _, tool in sorted(server.tools.items())], **vars(server.details))
        elif names := sorted(server.tools.keys() - {tool.name for tool in pinned[0]}):
            found[key] = ServerTools(tools=[Tool(name, "", {}) for name in names])
    return found


def _pick_keys(table: Json, *keys: str) -> Json:
    return {key: table[key] for key in keys if key in table}


def _personal_settings(own: Json, team: Json) -> Json:
    """Return the parts of a person's own file that a test uses: providers, credentials and approvals.

    A `deny` is left out, since it would change the tools that the model is offered. `Recorder` applies it.
    """
    kept = _pick_keys(own, "providers") | {"tools": _pick_keys(own.get("tools", {}), "allow", "ask")}
    for section in ("servers", "plugins"):
        tables = own.get(section, {}).items()
        kept[section] = {
            name: _pick_keys(table, *_CREDENTIALS) for name, table in tables if name in team.get(section, {})
        }
    return {key: table for key, table in kept.items() if table}


def _select_layers(files: dict[str, Json], *, with_credentials: bool) -> dict[str, Json]:
    return {
        layer: data if layer == "team" else _personal_settings(data, files["team"]) if with_credentials else {}
        for layer, data in files.items()
    }


def team_config(path: Path, *, with_credentials: bool) -> Config:
    """Load agent.toml alone or, with `with_credentials`, the person's credentials and approvals too.

    The result counts as trusted, so the caller must require trust before anything is started.
    """
    config = load_config(path, only_pinned=True, select=partial(_select_layers, with_credentials=with_credentials))
    return replace(config, cwd=config.workspace_root)  # so that a prompt's `@file` is the same from any folder

"""What an agent is made of, beyond what its requests show: its servers, pins, hooks and settings."""

import json
from collections.abc import Mapping
from contextlib import suppress

from agenthost.builtin_plugins.commands.testing.recording import Offer
from agenthost.builtin_plugins.lock.packages.records import read_pins
from agenthost.builtin_plugins.lock.pins.server_pins import Pinned
from agenthost.builtin_plugins.lock.pins.settings import PIN
from agenthost.builtin_plugins.lock.store.plugin_pins import Pin, Pins
from agenthost.builtin_plugins.support.files import read_text
from agenthost.builtin_plugins.support.lockfile import MAX_BYTES, lock_path, read_lock
from agenthost.builtin_plugins.support.search_mode import SEARCH_MODE
from agenthost.builtin_plugins.support.workspace_paths import workspace_root
from agenthost.hookspecs import Config, Fault, Host, PluginEntry, Server, ServerDetails, Tool
from agenthost.host import declared_hooks

_SHORT = len("sha256:") + 12


def plugin_pins(config: Config) -> dict[str, Pin]:
    """Of the plugins that are on, and are installed as copies."""
    pins = Pins(config)
    found = {name: pins.get(name, table.source) for name, table in config.plugins.items() if table.enabled}
    return {name: pin for name, pin in found.items() if pin and pin.digest}


def server_keys(host: Host) -> list[str]:
    return [entry.server_key(spec) for entry in host.plugins.values() if entry.enabled for spec in entry.plugin.servers]


def with_hooks(host: Host) -> list[PluginEntry]:
    entries = (entry for entry in host.plugins.values() if entry.enabled and entry.plugin.hooks)
    is_loaded = any(setting.key == "hooks" and "plugins" in setting.on for setting in host.declared_settings)
    return [entry for entry in entries if is_loaded and getattr(entry.settings, "hooks", None) is not False]


def describe(host: Host) -> dict[str, str]:
    config = host.config
    setup = {f"plugin {name}": "not pinned" for name, table in config.plugins.items() if table.enabled and table.source}
    setup |= {f"plugin {name}": f"{pin.version} {pin.digest[:_SHORT]}" for name, pin in plugin_pins(config).items()}
    packages = read_pins(config)
    for key in server_keys(host):
        tree = packages.get(key)
        setup[f"server {key}"] = f"{tree.version} {tree.digest[:_SHORT]}" if tree else "no pinned packages"
    setup |= {f"hooks {entry.id}": json.dumps(declared_hooks(entry), sort_keys=True) for entry in with_hooks(host)}
    # A recording is taken before the middleware, so what steers that is noted here.
    settings = {"agent.max_tokens": config.agent.max_tokens, "agent.context_tokens": config.agent.context_tokens}
    setup |= {f"setting {key}": str(value) for key, value in settings.items() if value}
    if SEARCH_MODE.get(config) != SEARCH_MODE.default:
        setup["setting tools.search"] = SEARCH_MODE.get(config)
    for name, table in config.layers["team"].get("providers", {}).items():
        if table.get("options"):
            setup[f"setting providers.{name}.options"] = json.dumps(table["options"], sort_keys=True)
    for info in host.extensions:
        if info.state == "loaded" and info.origin not in ("built-in", "object") and "provide_model" in info.hooks:
            setup[f"extension {info.name}"] = info.origin
    return {key: value.strip() for key, value in sorted(setup.items())}


def own_texts(host: Host) -> str:
    """What the agent's files say. A path in them stays as it is written, wherever the project is."""
    config = host.config
    files = [lock_path(config), *workspace_root(config).glob("*.md"), *config.project.glob(".claude/*.md")]
    files += [file for skill in host.skills.values() for file in skill.path.rglob("*.md")]
    files += [command.path for command in host.commands.values()]
    texts = [config.agent.instructions, *describe(host).values()]
    texts += [text for agent in host.agents.values() for text in (agent.description, agent.instructions)]
    for file in files:
        with suppress(Fault):
            texts.append(read_text(file, MAX_BYTES))
    return "\n".join(texts)


def changes(recorded: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    lines = []
    for key in sorted({*recorded, *now}):
        kind, _, name = key.partition(" ")
        subject = f"The hooks of `{name}` have" if kind == "hooks" else f"The {kind} `{name}` has"
        if key not in now:
            lines.append(f"{subject} been removed.")
        elif key not in recorded:
            lines.append(f"{subject} been added: {now[key]}")
        elif recorded[key] != now[key]:
            lines.append(f"{subject} changed.\n- {recorded[key]}\n+ {now[key]}")
    return lines


def locked_offer(host: Host, server: Server) -> tuple[list[Tool], ServerDetails] | None:
    return Pinned.of(read_lock(host.config)).offer(server.key) if PIN.get(server.entry.settings) else None


def unpinned_offers(host: Host) -> dict[str, Offer]:
    return {
        key: Offer(tools=[tool for _, tool in sorted(server.tools.items())], **vars(server.details))
        for key, server in sorted(host.servers.items())
        if locked_offer(host, server) is None
    }

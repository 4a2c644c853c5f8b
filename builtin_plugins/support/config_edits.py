"""Edits agent.toml in place, and keeps its comments and the way its tables are written."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from agenthost.builtin_plugins.support.json_data import object_at
from agenthost.builtin_plugins.support.plugins import unknown_plugin
from agenthost.hookspecs import Config, Host


def inline_toml(value: Any) -> str:
    """Format a value as one line of TOML, with the usual spaces, which tomlkit omits when it adds a key."""
    if isinstance(value, list):
        return f"[{', '.join(map(inline_toml, value))}]"
    if not isinstance(value, dict):
        return str(tomlkit.item(value).as_string())
    if not value:
        return "{}"
    return "{ " + ", ".join(f"{tomlkit.key(key).as_string()} = {inline_toml(value[key])}" for key in value) + " }"


def _with_value(table: Any, keys: Sequence[str], value: Any) -> Any:
    """Return a copy of a nested table, with the value set at this path of keys."""
    return {**table, keys[0]: _with_value(table.get(keys[0], {}), keys[1:], value)} if keys else value


def set_key(document: Any, keys: Sequence[str], value: Any) -> None:
    """Set a value in the document that `host.editing()` yields, and create any missing tables above it."""
    # Among dotted keys, a new [header] would take over the keys that follow it.
    dotted = any(key and key.key == keys[0] and key.is_dotted() for key, _ in document.body)
    table, depth = document, 0  # go down as far as there are tables that are not inline
    while depth < len(keys) - 1 and keys[depth] in table and not isinstance(table[keys[depth]], InlineTable):
        table, depth = table[keys[depth]], depth + 1
    # Missing tables of the first two levels get a [header], as in [servers.NAME]. Deeper ones are written inline.
    headers = 0 if dotted or keys[depth] in table else max(0, min(2, len(keys) - 1) - depth)
    value = _with_value(table.get(keys[depth], {}), keys[depth + headers + 1 :], value)
    value = tomlkit.value(inline_toml(value)) if isinstance(value, dict | list) else value
    for key in reversed(keys[depth + 1 : depth + headers + 1]):
        value, inner = tomlkit.table(), value
        value[key] = inner
    table[keys[depth]] = value


def extend_list(document: Any, keys: Sequence[str], items: Sequence[str]) -> None:
    """Add to a list the items that it lacks, and keep its comments. A missing list is created."""
    listed = object_at(document, *keys[:-1]).get(keys[-1])
    if listed:
        listed.extend([item for item in dict.fromkeys(items) if item not in listed])
    elif items:
        set_key(document, keys, list(dict.fromkeys(items)))


def delete_key(document: Any, keys: Sequence[str]) -> None:
    """Delete a key, if it exists. Its `config` or `env` table goes too, if no key or comment is left in it."""
    table = document
    for key in keys[:-1]:
        table = table.get(key, {})
    if keys[-1] in table:
        del table[keys[-1]]
        if len(keys) > 3 and not table and "#" not in table.as_string():
            delete_key(document, keys[:-1])


def belongs_in_local_file(config: Config, section: str, id: str, *keys: str) -> bool:
    """Return whether a key of a plugin or server must be edited in agent.local.toml, and not in agent.toml.

    That is so if the local file sets the key, or is the only file that has the table.
    """
    in_team = id in config.layers.get("team", {}).get(section, {})
    return config.file_of(section, id, *(keys if in_team else ())) == config.local_path


def set_enabled(host: Host, id: str, enabled: bool) -> Path:
    """Turn a plugin or a server on or off, and return the file that was edited. The host sees it after `reload`."""
    local = any(belongs_in_local_file(host.config, section, id, "enabled") for section in ("servers", "plugins"))
    with host.editing(local=local) as document:
        section = "servers" if id in document.get("servers", {}) else "plugins"
        if id not in document.get(section, {}) and id not in host.plugins:
            raise unknown_plugin(host, id)
        set_key(document, (section, id, "enabled"), enabled)
    return host.config.local_path if local else host.config.path

"""Edits to agent.toml, in whichever way the person spelled its tables."""

from collections.abc import Sequence
from typing import Any

from agenthost.builtin_plugins.shared.lookup import unknown_plugin
from agenthost.hookspecs import Host


def put(document: Any, keys: Sequence[str], value: Any) -> None:
    """Set a value in the document that `host.editing()` yields, and make the tables above it that are missing."""
    import tomlkit
    from tomlkit.items import InlineTable

    # Among dotted keys, a new [header] would take over the keys that follow it.
    inline = any(key and key.key == keys[0] and key.is_dotted() for key, _ in document.body)
    table, depth = document, 0
    while depth < len(keys) - 1 and keys[depth] in table:
        table, depth = table[keys[depth]], depth + 1
        inline = inline or isinstance(table, InlineTable)
    if isinstance(value, dict):
        value, given = tomlkit.inline_table(), value
        value.update(given)
    for level in range(len(keys) - 1, depth, -1):
        outer = tomlkit.inline_table() if inline or level > 2 else tomlkit.table()
        outer[keys[level]] = value
        value = outer
    table[keys[depth]] = value


def drop(document: Any, keys: Sequence[str]) -> None:
    """Delete a key, if it is there, and the `config` or `env` that it leaves empty."""
    table = document
    for key in keys[:-1]:
        table = table.get(key, {})
    if keys[-1] in table:
        del table[keys[-1]]
        if len(keys) > 3 and not table:
            drop(document, keys[:-1])


def set_enabled(host: Host, id: str, enabled: bool) -> None:
    """Turn a plugin or a `[servers]` entry on or off. The host itself sees the change after `reload`."""
    with host.editing() as document:
        section = "servers" if id in document.get("servers", {}) else "plugins"
        if id not in document.get(section, {}) and id not in host.plugins:
            raise unknown_plugin(host, id)
        put(document, (section, id, "enabled"), enabled)

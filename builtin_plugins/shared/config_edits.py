"""Edits to agent.toml, in whichever way the person spelled its tables."""

from collections.abc import Sequence
from typing import Any

from agenthost.hookspecs import Host, UsageFault
from agenthost.host import nearest


def put(document: Any, keys: Sequence[str], value: Any) -> None:
    """Set a value in the document that `host.editing()` yields, and make the tables above it that are missing."""
    import tomlkit
    from tomlkit.items import InlineTable

    table, depth, inline = document, 0, False
    while depth < len(keys) - 1 and keys[depth] in table:
        table, depth = table[keys[depth]], depth + 1
        inline = inline or isinstance(table, InlineTable)
    for level in range(len(keys) - 1, depth, -1):
        outer = tomlkit.inline_table() if inline or level > 2 else tomlkit.table()
        outer[keys[level]] = value
        value = outer
    table[keys[depth]] = value


def set_enabled(host: Host, id: str, enabled: bool) -> None:
    """Turn a plugin or a `[servers]` entry on or off. The host itself sees the change after `reload`."""
    with host.editing() as document:
        section = "servers" if id in document.get("servers", {}) else "plugins"
        if id not in document.get(section, {}) and id not in host.plugins:
            known = [*host.plugins, *host.config.plugins]
            raise UsageFault(f"There is no plugin `{id}`.{nearest(id, known)} See `agenthost list`.")
        put(document, (section, id, "enabled"), enabled)

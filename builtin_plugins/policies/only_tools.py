"""Withholds the tools of a server or plugin that its `only_tools` does not name."""

from collections.abc import Generator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from agenthost.hookspecs import Host, PluginEntry, Setting, Tool, hookimpl
from agenthost.host import did_you_mean

ONLY_TOOLS: Setting[tuple[str, ...] | None] = Setting(
    "only_tools", tuple[str, ...] | None, None, on=("servers", "plugins"), protects=True
)


def _is_outside_only_tools(tool: Tool, host: Host) -> bool:
    server = host.servers.get(tool.server)
    patterns = ONLY_TOOLS.get(server.entry.settings) if server else None
    return patterns is not None and not any(fnmatchcase(tool.own_name, pattern) for pattern in patterns)


def _tool_names(host: Host, entry: PluginEntry) -> list[str]:
    """List the tools of all of a plugin's servers. The list is empty unless every server's tools are known."""
    names: list[str] = []
    for spec in entry.plugin.servers:
        server = host.servers.get(entry.server_key(spec))
        if server is None or not server.tools:
            return []
        names += server.tools
    return names


def _warn_of_unused_names(host: Host, entry: PluginEntry) -> None:
    """Warn about each name in a plugin's `only_tools` that matches none of its tools."""
    patterns = ONLY_TOOLS.get(entry.settings)
    if not (patterns and (names := _tool_names(host, entry))):
        return
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            advice = did_you_mean(pattern.removeprefix(f"{entry.id}__"), names) or " Spell it as its server does."
            host.warn(f"`{pattern}` in `only_tools` matches no tool.{advice}", entry.id)


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [ONLY_TOOLS]


@hookimpl(wrapper=True)
def list_tools(host: Host) -> Generator[None, list[Tool], list[Tool]]:
    tools = yield
    for entry in host.plugins.values():
        _warn_of_unused_names(host, entry)
    why = "it is not in its server's `only_tools`."
    return [replace(tool, withheld=why) if _is_outside_only_tools(tool, host) else tool for tool in tools]

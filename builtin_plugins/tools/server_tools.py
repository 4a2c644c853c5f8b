"""Offers the tools of MCP servers, as PLUGIN__TOOL."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from agenthost.hookspecs import Handler, Host, Tool, hookimpl


@hookimpl
def list_tools(host: Host) -> Iterator[Tool]:
    for key, server in host.servers.items():
        plugin = server.entry.id
        for tool in server.tools.values():
            short = f"{plugin}__{tool.name}"
            name = short if key == plugin else f"{plugin}__{server.spec.name}__{tool.name}"
            others = () if name == short else (short,)
            yield replace(tool, name=name, plugin=plugin, server=key, own_name=tool.name, other_names=others)


@hookimpl
def route_call(tool: Tool, host: Host) -> Handler | None:
    server = host.servers.get(tool.server)
    if server:
        return functools.partial(server.call, server.tools[tool.own_name])
    return None

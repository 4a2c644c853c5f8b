"""Plugins and skills for tests, and a host that reads them inside the test's process."""

import json
import sys
from pathlib import Path

import anyio

from agenthost.hookspecs import Candidate, Config, Options
from agenthost.host import open_host
from support.project import PLAIN_SERVER

PLUGIN_SCHEMA = "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json"
MCP_SCHEMA = "https://agent-plugins.org/schemas/1.0.0/mcp.schema.json"
PYTHON = Path(sys.executable).name
PLAIN_ARGS = ["-S", str(PLAIN_SERVER)]


def write_skill(project, folder, description="Does a thing.", body="Do the thing.", more=""):
    text = f"---\nname: {json.dumps(Path(folder).name)}\ndescription: {description}\n{more}---\n{body}\n"
    return project.write(f"{folder}/SKILL.md", text).parent


def write_package(project, folder="demo", servers=None, skills=(), **manifest):
    """An Agent Plugins package."""
    for skill in skills:
        write_skill(project, f"{folder}/skills/{skill}")
    if servers is not None:
        project.write(f"{folder}/mcp.json", {"$schema": MCP_SCHEMA, "mcpServers": servers})
    manifest = {"$schema": PLUGIN_SCHEMA, "name": Path(folder).name, **manifest}
    return project.write(f"{folder}/plugin.json", manifest).parent


def with_host(project, action, **options):
    """The result of `action(host)`, which may be awaitable."""

    async def run():
        config = project.config if project.config.exists() else Config(path=project.config, trusted=True)
        async with open_host(config, options=Options(**options)) as host:
            result = action(host)
            return await result if hasattr(result, "__await__") else result

    return anyio.run(run)


def inspect(project, folder="demo"):
    return with_host(project, lambda host: host.inspect(Candidate(project.dir / folder, "dir:test")))


def bind(project, folder="demo"):
    """The plugin's first server as it would run, and the plugin's data folder."""

    def bound(host):
        entry = host.entry(host.inspect(Candidate(project.dir / folder, "dir:test")))
        return host.bind(entry, entry.plugin.servers[0]), entry.data

    return with_host(project, bound)


def names(items):
    return [item.name for item in items]


def said(diagnostics):
    """Of an inspection or a host, as one text."""
    return "\n".join(map(str, getattr(diagnostics, "diagnostics", diagnostics)))

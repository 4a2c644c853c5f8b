"""Adds commands and sub-agents to a plugin, and lists its parts that are not supported."""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace

from agenthost.builtin_plugins.formats._common.components import inside
from agenthost.builtin_plugins.formats._common.hook_files import DEFAULT_FILES
from agenthost.builtin_plugins.formats._common.manifests import Manifest
from agenthost.builtin_plugins.formats._common.prompt_files import read_agents, read_commands, without_duplicates
from agenthost.builtin_plugins.formats._common.shapes import skip_on_fault
from agenthost.hookspecs import Fault, Plugin, Report

COPILOT = "com.github.copilot"  # the folder for Copilot's files in an Agent Plugins package
# For each part of a plugin, by its key in the manifest: where it is if the manifest gives no path.
_DEFAULT_PATHS = {
    "skills": ("skills",),
    "commands": ("commands",),
    "agents": ("agents",),
    "hooks": (*DEFAULT_FILES, f"{COPILOT}/hooks", "com.anthropic.claude-code/hooks"),
    "mcpServers": (".mcp.json",),
    "apps": (".app.json",),
    "extensions": ("extensions", f"{COPILOT}/extensions"),
    "rules": ("rules",),
    "workflows": ("workflows",),
    "lspServers": (".lsp.json", "lsp.json"),
    "outputStyles": ("output-styles",),
    "monitors": ("monitors",),
    "themes": ("themes",),
    "channels": (),
    "dependencies": (),
}


def declared_paths(manifest: Manifest, key: str, report: Report) -> Iterator[str]:
    """Yield the paths under a manifest's `key`, relative to the plugin. A missing or outside path is reported."""
    root = manifest.root
    for path in manifest.listed(key):
        with skip_on_fault(key, manifest.file, report):
            if not isinstance(path, str):
                raise Fault(f"`{key}` should be a path, or an array of paths.")
            resolved = inside(root / path, root, key)
            if not os.path.exists(resolved):
                raise Fault(f"`{key}` names {path}, which does not exist. Correct the path.")
            yield os.path.relpath(resolved, root)


def _locations(manifest: Manifest, key: str, report: Report) -> list[str]:
    """List where to look for commands or agents: the manifest's paths, or else the default folders."""
    return list(declared_paths(manifest, key, report)) if manifest.data.get(key) else [key, f"{COPILOT}/{key}"]


def with_prompts(plugin: Plugin, manifest: Manifest, report: Report) -> Plugin:
    """Return the plugin with its commands and sub-agents added."""
    root = manifest.root
    commands = (item for at in _locations(manifest, "commands", report) for item in read_commands(root, at, report))
    agents = (item for at in _locations(manifest, "agents", report) for item in read_agents(root, at, report))
    return replace(plugin, commands=without_duplicates(commands, report), agents=without_duplicates(agents, report))


def unread_parts(manifest: Manifest, read: Collection[str]) -> Iterator[str]:
    """Yield the names of the well-known parts that the plugin has, except for those in `read`."""
    for part, paths in _DEFAULT_PATHS.items():
        is_declared = manifest.format == "claude" and part != "extensions" and manifest.data.get(part)
        if part not in read and (is_declared or any(os.path.exists(manifest.root / path) for path in paths)):
            yield part

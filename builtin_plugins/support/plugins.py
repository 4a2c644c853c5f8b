"""Finds a plugin by name, and describes its origin and its parts."""

import os
from dataclasses import replace
from pathlib import Path

from agenthost.hookspecs import Config, Diagnostic, Fault, Host, Plugin, PluginEntry, UsageFault
from agenthost.host import did_you_mean

_PARTS = ("skills", "commands", "agents", "hooks", "servers", "providers")
# The events of Claude Code at which plugins' hooks run.
HOOK_EVENTS = (
    *("SessionStart", "UserPromptSubmit", "UserPromptExpansion", "PreToolUse", "PostToolUse", "Stop"),
    *("PostToolUseFailure", "SubagentStart", "SubagentStop", "SessionEnd"),
)
# Where Claude Code and its twins keep a plugin's manifest, in the order in which they are looked for.
CLAUDE_MANIFESTS = (
    *(".claude-plugin/plugin.json", ".codex-plugin/plugin.json", ".cursor-plugin/plugin.json"),
    *(".github/plugin/plugin.json", ".plugin/plugin.json"),
)
SETTINGS_FORMAT = "claude-settings"  # of the plugin that stands for a repository's .claude/settings.json


def with_first_hooks(plugin: Plugin) -> Plugin:
    """Return the plugin with only the hooks that the first release with hooks ran.

    What that release stored, as pins, consent and recordings, knows of no others.
    """
    hooks = (hook for hook in plugin.hooks if hook.event in HOOK_EVENTS[:6] and not hook.skill)
    return replace(plugin, hooks=() if plugin.format == SETTINGS_FORMAT else tuple(hooks))


def unknown_plugin(host: Host, name: str) -> UsageFault:
    """Make the error for a plugin name that is not known, with the nearest known name."""
    known = [*host.plugins, *host.config.plugins]
    return UsageFault(f"There is no plugin `{name}`.{did_you_mean(name, known)} See `agenthost list`.")


def find_plugin(host: Host, name: str) -> PluginEntry:
    """Return the plugin with this id, or raise a `Fault` that says why it is not loaded."""
    if name in host.plugins:
        return host.plugins[name]
    causes = [str(item) for item in host.diagnostics if item.plugin == name]
    if causes:
        raise Fault("\n".join(causes))
    if name in host.config.plugins:
        raise Fault(f"The plugin `{name}` is not installed. Run `agenthost sync`.")
    raise unknown_plugin(host, name)


def content_diagnostics(plugin: Plugin) -> list[Diagnostic]:
    """Return diagnostics about a plugin's unsupported parts, and a warning if none of its parts loads."""
    found = []
    if plugin.ignored:
        found.append(Diagnostic("info", f"ignored, as not supported: {', '.join(plugin.ignored)}.", plugin=plugin.id))
    if not any(getattr(plugin, part) for part in _PARTS):
        message = "it gives nothing here: no skill, command, agent, hook, server or provider loads."
        found.append(Diagnostic("warning", message, plugin=plugin.id))
    return found


def directory_origin(config: Config, path: Path) -> str:
    """Return the `Candidate.origin` of a local plugin folder. A path inside the project is made relative to it."""
    path = path.resolve()
    return f"dir:{(path.relative_to(config.project) if path.is_relative_to(config.project) else path).as_posix()}"


def plugin_folder(path: Path) -> Path:
    """Return the plugin's folder if the path is that of its manifest or its SKILL.md, and otherwise the path itself."""
    if path.name not in ("plugin.json", "manifest.json", "SKILL.md") or not os.path.isfile(path):
        return path
    inside = next(filter(path.absolute().match, CLAUDE_MANIFESTS), path.name)
    return Path(os.path.normpath(path / ("../" * len(inside.split("/")))))

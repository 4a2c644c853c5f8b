"""What to tell a person about the parts of a plugin that do not run."""

from agenthost.hookspecs import Diagnostic, Plugin

PARTS = ("skills", "commands", "agents", "hooks", "servers", "providers")


def remarks(plugin: Plugin) -> list[Diagnostic]:
    found = []
    if plugin.ignored:
        found.append(Diagnostic("info", f"ignored, as not supported: {', '.join(plugin.ignored)}.", plugin=plugin.id))
    if not any(getattr(plugin, part) for part in PARTS):
        message = "it gives nothing here: no skill, command, agent, hook, server or provider loads."
        found.append(Diagnostic("warning", message, plugin=plugin.id))
    return found

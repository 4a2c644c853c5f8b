"""Commands for plugin authors: new, validate and pack."""

from agenthost.hookspecs import Command, hookimpl

_HERE = "agenthost.builtin_plugins.commands"


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command("new", "Write a plugin to start from.", f"{_HERE}.new:new"),
        Command("validate", "Check a plugin's files, without running it.", f"{_HERE}.validate:validate"),
        Command("pack", "Zip a plugin, and list it in a marketplace feed.", f"{_HERE}.pack:pack"),
    ]

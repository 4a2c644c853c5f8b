"""Commands for plugin authors: new, validate and pack."""

from agenthost.hookspecs import Command, hookimpl


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command("new", "Write a plugin to start from.", f"{__name__}.new:new", Command.PLUGINS),
        Command(
            "validate", "Check a plugin's files, without running it.", f"{__name__}.validate:validate", Command.PLUGINS
        ),
        Command("pack", "Zip a plugin, and list it in a marketplace feed.", f"{__name__}.pack:pack", Command.PLUGINS),
    ]

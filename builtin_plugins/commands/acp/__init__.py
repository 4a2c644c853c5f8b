"""Adds the `acp` command, which offers the agent to an editor over the Agent Client Protocol."""

from agenthost.hookspecs import Command, hookimpl


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command(
            "acp",
            "Offer the agent to an editor, over the Agent Client Protocol.",
            f"{__name__}.command:acp",
            Command.SERVE,
        )
    ]

"""Adds the `batch` and `worker` commands, which run the agent once for each row of a file, on one machine or many."""

from agenthost.hookspecs import Command, hookimpl


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command(
            "batch", "Run the agent on each row of a JSON Lines or CSV file.", f"{__name__}.command:batch", Command.RUN
        ),
        Command("worker", "Work on a shared batch's rows on this machine.", f"{__name__}.command:worker", Command.RUN),
    ]

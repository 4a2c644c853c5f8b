"""Adds `test`, which records an agent's runs, replays them with no key, and checks what is expected of them."""

from agenthost.hookspecs import Command, hookimpl


@hookimpl
def add_commands() -> list[Command]:
    return [Command("test", "Replay, record or run the agent's test cases.", f"{__name__}.command:test")]

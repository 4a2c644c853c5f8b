"""Adds `test`, which records an agent's runs, replays them with no key, and checks what is expected of them."""

from agenthost.hookspecs import Command, hookimpl, hookspec


class _Hookspecs:
    @hookspec
    def disable_in_replay(self) -> str | None:
        """Return your extension's name if a replay must run without it.

        That is for one that writes files, installs packages or sends data, and changes nothing that the model gets.
        """


@hookimpl
def add_hookspecs() -> object:
    return _Hookspecs


@hookimpl
def add_commands() -> list[Command]:
    return [Command("test", "Replay, record or run the agent's test cases.", f"{__name__}.command:test", Command.SHARE)]

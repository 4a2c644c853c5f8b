"""Commands that show what the agent has, and call one tool."""

from collections.abc import Awaitable, Callable, Mapping

from agenthost.hookspecs import Command, Host, PluginEntry, hookimpl, hookspec

_COMMANDS = f"{__name__}.commands"


class _Hookspecs:
    @hookspec
    def review_plugin(self, entry: PluginEntry, host: Host) -> Callable[[], Awaitable[Mapping[str, str]]] | None:
        """Give lines for a plugin's review in `show` and `check`, by labels such as "code" or "hosts".

        All results count, and are awaited. Run none of the plugin's code.
        """


@hookimpl
def add_hookspecs() -> object:
    return _Hookspecs


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command("list", "List the plugins and servers.", f"{_COMMANDS}:list_plugins", Command.INSPECT),
        Command("show", "Show one plugin or server, and what it would run.", f"{_COMMANDS}:show", Command.INSPECT),
        Command("tools", "List the tools.", f"{_COMMANDS}:tools", Command.INSPECT),
        Command("skills", "List the skills.", f"{_COMMANDS}:skills", Command.INSPECT),
        Command("models", "List the providers and their models.", f"{_COMMANDS}:models", Command.INSPECT),
        Command("extensions", "List the extensions.", f"{_COMMANDS}:extensions", Command.INSPECT),
        Command("call", "Call one tool, with no model.", f"{_COMMANDS}:call", Command.INSPECT),
        Command("schema", "Print the JSON Schema of agent.toml.", f"{__name__}.schema:schema", Command.INSPECT),
    ]

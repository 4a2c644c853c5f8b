"""Commands that show what the agent has, and call one tool."""

from agenthost.hookspecs import Command, hookimpl

_LISTINGS = f"{__name__}.listings"


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command("list", "List the plugins.", f"{_LISTINGS}:list_plugins"),
        Command("show", "Show one plugin, and what it would run.", f"{__name__}.show:show"),
        Command("tools", "List the tools.", f"{_LISTINGS}:tools"),
        Command("skills", "List the skills.", f"{_LISTINGS}:skills"),
        Command("models", "List the providers and their models.", f"{_LISTINGS}:models"),
        Command("extensions", "List the extensions.", f"{_LISTINGS}:extensions"),
        Command("call", "Call one tool, with no model.", f"{__name__}.call:call"),
        Command("schema", "Print the JSON Schema of agent.toml.", f"{__name__}.schema:schema"),
    ]

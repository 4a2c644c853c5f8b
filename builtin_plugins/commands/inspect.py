"""Commands that show what the agent has, and call one tool."""

from agenthost.hookspecs import Command, hookimpl

_LISTINGS = "agenthost.builtin_plugins.commands.listings"


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command("list", "List the plugins.", f"{_LISTINGS}:list_plugins"),
        Command("show", "Show one plugin, and what it would run.", "agenthost.builtin_plugins.commands.show:show"),
        Command("tools", "List the tools.", f"{_LISTINGS}:tools"),
        Command("skills", "List the skills.", f"{_LISTINGS}:skills"),
        Command("models", "List the providers and their models.", f"{_LISTINGS}:models"),
        Command("extensions", "List the extensions.", f"{_LISTINGS}:extensions"),
        Command("call", "Call one tool, with no model.", "agenthost.builtin_plugins.commands.call:call"),
        Command("schema", "Print the JSON Schema of agent.toml.", "agenthost.builtin_plugins.commands.schema:schema"),
    ]

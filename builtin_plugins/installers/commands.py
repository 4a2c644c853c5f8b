"""Commands that start a project, and install and configure its plugins."""

from agenthost.hookspecs import Command, hookimpl

_HERE = "agenthost.builtin_plugins.installers"


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command("init", "Write a starter agent.toml.", f"{_HERE}.starter:init"),
        Command("trust", "Show what agent.toml would run, and accept it.", f"{_HERE}.trusting:trust"),
        Command("add", "Install a plugin, and turn it on.", f"{_HERE}.install_commands:add"),
        Command("remove", "Remove a plugin.", f"{_HERE}.managing:remove"),
        Command("enable", "Turn a plugin on.", f"{_HERE}.managing:enable"),
        Command("disable", "Turn a plugin off.", f"{_HERE}.managing:disable"),
        Command("set", "Set a plugin's config field.", f"{_HERE}.managing:set_value"),
        Command("deps", "Install a plugin's npm dependencies.", f"{_HERE}.install_commands:deps"),
        Command("sync", "Install exactly what agent.lock pins.", f"{_HERE}.install_commands:sync"),
        Command("update", "Move plugins to newer content.", f"{_HERE}.install_commands:update"),
        Command("search", "Search the marketplaces.", f"{_HERE}.browsing:search"),
        Command("marketplace", "Add, list and remove marketplaces.", f"{_HERE}.browsing:marketplace"),
    ]

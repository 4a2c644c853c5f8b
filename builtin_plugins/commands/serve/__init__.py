"""The `serve` command: this agent's tools and skills as one MCP server."""

from agenthost.hookspecs import Command, hookimpl


@hookimpl
def add_commands() -> list[Command]:
    target = f"{__name__}.command:serve"
    return [Command("serve", "Offer the tools and skills as one MCP server, over stdio.", target)]

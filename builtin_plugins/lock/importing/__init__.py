"""Adds `import`, which brings over the MCP servers of Claude Code, Claude Desktop, Codex, Cursor and VS Code."""

from agenthost.hookspecs import Command, hookimpl


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command(
            "import", "Bring over another host's MCP servers.", f"{__name__}.command:import_servers", Command.SET_UP
        )
    ]

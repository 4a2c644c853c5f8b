"""`agenthost serve`."""

import sys
from contextlib import redirect_stdout
from typing import Any

import click

from agenthost.host import CommandLine, host_command, notice


@click.command("serve")
@click.option("--yes", is_flag=True, help="Approve every call that would be asked about.")
@click.option("--strict", is_flag=True, help="Fail if anything is broken.")
@click.option("--locked", is_flag=True, help="Fail if anything differs from agent.lock.")
@click.option("--refresh", is_flag=True, help="Start every server, rather than go by the cache.")
@host_command
async def serve(cli: CommandLine, **options: Any) -> None:
    """Offer this agent's tools and skills as one MCP server, over stdio, under the same rules, lock and sandbox."""
    from agenthost.builtin_plugins.commands.serve.calls import Calls
    from agenthost.builtin_plugins.commands.serve.server import AgentServer

    calls = Calls()
    async with cli.host(person=lambda: None, extensions=[calls], **options) as host:
        with redirect_stdout(sys.stderr):
            await host.tools()
        host.person = calls  # only now: trust in the project is not the client's to give
        if sys.stdin.isatty():
            notice("Waiting for an MCP client on standard input. Ctrl-C ends this.")
        await AgentServer(host, calls).serve()

"""Implements `agenthost serve`."""

import sys
from contextlib import redirect_stdout
from typing import Any

import click
from click.core import ParameterSource

from agenthost.builtin_plugins.commands._common.queue import QUEUE_OPTION
from agenthost.hookspecs import UsageFault
from agenthost.host import CommandLine, host_command, notice

_HTTP_ONLY = ("allow_host", "allow_origin", "concurrency", "drain", "log_format", "queue")


@click.command("serve")
@click.option("--yes", is_flag=True, help="Approve every call that would be asked about.")
@click.option("--strict", is_flag=True, help="Fail if anything is broken.")
@click.option("--locked", is_flag=True, help="Fail if anything differs from agent.lock.")
@click.option("--refresh", is_flag=True, help="Start every server, rather than go by the cache.")
@click.option("--http", metavar="HOST:PORT", help="Listen here, for callers with AGENTHOST_TOKEN or one of [serve].")
@click.option("--allow-host", metavar="NAME", multiple=True, help="A name that callers use, as behind a proxy.")
@click.option("--allow-origin", metavar="ORIGIN", multiple=True, help="A site whose pages may call.")
@click.option(
    "--concurrency", type=click.IntRange(1), default=64, metavar="N", help="Runs and tool calls at once. Default: 64."
)
@click.option(
    "--drain", type=click.IntRange(0), default=25, metavar="SECONDS", help="The wait after SIGTERM. Default: 25."
)
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", help="How to write the log.")
@click.option("--queue", **QUEUE_OPTION, help="Share responses with replicas, through this postgresql:// database.")
@host_command
async def serve(cli: CommandLine, http: str | None, **options: Any) -> int | None:
    """Offer this agent's tools and skills as one MCP server, over stdio, under the same rules, lock and sandbox.

    With --http, the tools are at /mcp, and the agent itself is at /v1 for any OpenAI client.
    """
    http_options = {name: options.pop(name) for name in _HTTP_ONLY}
    if http is not None:
        from agenthost.builtin_plugins.commands.serve.web.listening import serve_http

        return await serve_http(cli, options, http, **http_options)
    for name in _HTTP_ONLY:
        if click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise UsageFault(f"--{name.replace('_', '-')} is for a server on HTTP. Add --http HOST:PORT.")

    from agenthost.builtin_plugins.commands.serve.calls import Calls
    from agenthost.builtin_plugins.commands.serve.server import serve_stdio

    calls = Calls()
    # With no person, the client is never asked whether to trust the project.
    async with cli.host(person=lambda: None, extensions=[calls], **options) as host:
        with redirect_stdout(sys.stderr):
            await host.tools()
        if sys.stdin.isatty():
            notice("Waiting for an MCP client on standard input. Ctrl-C ends this.")
        await serve_stdio(host, calls)
    return None

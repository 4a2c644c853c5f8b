"""`init`."""

from pathlib import Path

import click

from agenthost.hookspecs import Fault
from agenthost.host import CommandLine, accept_project, host_command, notice

STARTER = """\
[agent]
model = "anthropic/claude-sonnet-5-6"  # needs ANTHROPIC_API_KEY; `agenthost models` lists the other providers
instructions = "You are a helpful assistant."

# A tool runs without asking only if its server marks it read-only, or a rule here allows it.
# [tools]
# allow = ["memory__*"]
# deny = ["*__delete_*"]

# `agenthost search` lists plugins, and `agenthost add NAME` installs one and declares it below.
"""


@click.command("init")
@host_command
async def init(cli: CommandLine) -> None:
    """Write a starter agent.toml in this folder, or at the path given with -c, and trust it."""
    path = Path(cli.config or "agent.toml").expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(STARTER)
    except FileExistsError:
        raise Fault(f"{path} exists already, and was left as it is. Edit it, or name another file with -c.") from None
    cli.config = str(path)
    async with cli.host() as host:
        accept_project(host)
    notice(f'Wrote {path}. Next:\n  agenthost add time\n  agenthost run "What time is it in Tokyo?"')

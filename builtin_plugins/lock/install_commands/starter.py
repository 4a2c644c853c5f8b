"""The `init` command."""

import json
import os
from pathlib import Path

import click

from agenthost.builtin_plugins.lock._sandboxes import why_not_confinable
from agenthost.builtin_plugins.support.files import ignore_local_files
from agenthost.builtin_plugins.support.sandboxing import SWITCH
from agenthost.hookspecs import Fault, Host, Reference
from agenthost.host import CommandLine, host_command, notice, write_atomically

STARTER = """\
[agent]
model = {model}  # needs {variable}; `agenthost models` lists the other providers
instructions = "You are a helpful assistant."

[workspace]
enabled = true  # the agent may read and search this project's files, and asks before it changes one

# The agent may run commands, and asks first. They see only this project, without its .env, and have no network.
[shell]
enabled = {shell}
sandbox = {{ network = false, write = ["."] }}

# A tool runs without asking only if it is marked read-only, or a rule here allows it.
# [tools]
# allow = ["memory__*", "workspace__edit(src/*)"]
# deny = ["*__delete_*"]

# `agenthost search` lists plugins, and `agenthost add NAME` installs one and declares it below.
"""
DEFAULT = ("anthropic/claude-sonnet-5-6", "ANTHROPIC_API_KEY")
PREFERRED = ("anthropic", "openai", "gemini")


def _starter_config_text(model: str, variable: str, *, shell: bool = False) -> str:
    model, variable = json.dumps(model, ensure_ascii=False), " ".join(variable.split())
    return STARTER.format(model=model, variable=variable, shell=json.dumps(shell))


def _usable_model(host: Host) -> tuple[str, str]:
    """Return the default model of a provider whose key is set, and that key's variable."""
    for name in (*PREFERRED, *sorted(host.providers)):
        spec = host.providers.get(name)
        variable = spec.api_key.env if spec and isinstance(spec.api_key, Reference) else None
        if spec and spec.default_model and variable and os.environ.get(variable):
            return f"{name}/{spec.default_model}", variable
    return DEFAULT


@click.command("init")
@host_command
async def init(cli: CommandLine) -> None:
    """Write a starter agent.toml in this folder, or at the path given with -c, and trust it.

    Its model is that of a provider whose key is set. Its shell is on if this machine can confine it.
    """
    path = Path(os.path.expanduser(cli.config or "agent.toml"))
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(_starter_config_text(*DEFAULT))
    except FileExistsError:
        raise Fault(f"{path} exists already, and was left as it is. Edit it, or name another file with -c.") from None
    cli.config = str(path)
    async with cli.host() as host:
        model, variable = _usable_model(host)
        can_confine = os.environ.get(SWITCH) != "off" and not await why_not_confinable(host, {"network": False})
    write_atomically(path, _starter_config_text(model, variable, shell=can_confine), private=False)
    async with cli.host() as host:
        host.trust.accept()
        ignore_local_files(host.config)
    first = "" if os.environ.get(variable) else f"\n  set {variable}, or choose another model: see `agenthost models`"
    steps = f'{first}\n  agenthost add time\n  agenthost run "What time is it in Tokyo?"'
    notice(f"Wrote {path}, with the model {model}. Next:{steps}")

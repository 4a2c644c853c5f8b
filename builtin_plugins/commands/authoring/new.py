"""Implements `agenthost new`, which writes a plugin from a template."""

import re
import shlex
import unicodedata
from pathlib import Path

import click

from agenthost.builtin_plugins.support.platforms import PYTHON
from agenthost.hookspecs import UsageFault
from agenthost.host import CommandLine, echo, host_command

TEMPLATES = Path(__file__).with_name("templates")


def _plugin_name(folder: Path) -> str:
    """Turn a folder's name into one that both formats accept for a plugin and for a skill."""
    plain = unicodedata.normalize("NFKD", folder.resolve().name).encode("ascii", "ignore").decode()
    name = "-".join(re.findall("[a-z0-9]+", plain.lower()))[:64].rstrip("-")
    if not name:
        raise UsageFault(f"{folder}: the plugin is named after its folder. Choose one with a-z or 0-9 in its name.")
    return name


@click.command("new")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--format",
    type=click.Choice(["agent-plugins", "spektral"]),
    default="agent-plugins",
    show_default=True,
    help="Choose spektral for a plugin with config fields or providers.",
)
@host_command
async def new(cli: CommandLine, folder: Path, format: str) -> None:
    """Write a working plugin into DIR. It needs only Python, and is named after the folder."""
    name = _plugin_name(folder)
    if folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise UsageFault(f"{folder} is not empty. Choose a new or empty folder.")
    for source in (TEMPLATES / "common", TEMPLATES / format):
        for template in sorted(source.rglob("*.in")):
            target = folder / template.relative_to(source).with_suffix("").as_posix().replace("NAME", name)
            text = template.read_text("utf-8").replace("@NAME@", name)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(text.replace("@PYTHON@", PYTHON).encode())
            echo(f"Wrote {target}")
    path = shlex.quote(str(folder))
    echo(
        f'\nTry it:    agenthost call {name}__greet \'{{"name": "world"}}\' --plugin {path}\n'
        f"Check it:  agenthost validate {path}\n"
        f"Share it:  agenthost pack {path}"
    )

"""Writes the reference of commands, from the built-ins' declarations and each command's help."""

import importlib
import inspect
import pkgutil
import re

import click

from agenthost.builtin_plugins import MODULES
from agenthost.hookspecs import Command
from agenthost.host import host_command

INTRODUCTION = """\
# Commands

Every command and option, as `agenthost COMMAND --help` gives them. The [exit codes](run.md#exit-codes)
of `run` are on its own page. This page is generated from the source, by `python docs/generate.py`."""


def declared():
    extensions = (importlib.import_module(f"agenthost.builtin_plugins.{path}") for path in MODULES)
    return [command for each in extensions if hasattr(each, "add_commands") for command in each.add_commands()]


def as_markdown(text):
    """Put options in code spans, where help has them as plain text."""
    return re.sub(r"(`[^`]*`)|(?<![\w-])(--?[a-z][a-z-]*)", lambda found: found[1] or f"`{found[2]}`", text)


def options_of(command):
    records = (
        each.get_help_record(click.Context(command)) for each in command.params if isinstance(each, click.Option)
    )
    return [record for record in records if record]


def table(options):
    rows = [(f"`{names}`", as_markdown(" ".join(text.split()))) for names, text in options]
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    return "\n".join(["| Option | Does |", "|---|---|", *lines])


def sections(name, command, common):
    usage = " ".join([name, *command.collect_usage_pieces(click.Context(command))])
    yield f"### {name}"
    yield f"```text\n{usage}\n```"
    yield as_markdown(inspect.cleandoc(command.help).replace("\b\n", ""))
    if own := [option for option in options_of(command) if option not in common]:
        yield table(own)
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from sections(f"{name} {word}", subcommand, common)


def page():
    common = options_of(click.command("any")(host_command(lambda cli: None)))
    groups = {heading: [each for each in declared() if each.group == heading] for heading in Command.GROUPS}
    assert sum(map(len, groups.values())) == len(declared()), "Give each built-in command one of Command.GROUPS."
    index = ["| To | Commands |", "|---|---|"]
    for heading, commands in groups.items():
        index.append(f"| {heading} | {' · '.join(f'[{each.name}](#agenthost-{each.name})' for each in commands)} |")
    parts = [INTRODUCTION, "\n".join(index), "## Common options", "Nearly every command takes these, after its name."]
    parts.append(table(common))
    for heading, commands in groups.items():
        parts.append(f"## {heading}")
        for command in commands:
            parts += sections(f"agenthost {command.name}", pkgutil.resolve_name(command.target), common)
    return "\n\n".join(parts)

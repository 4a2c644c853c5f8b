"""The `agenthost` program. Every subcommand comes from an extension."""

import functools
import gc
import os
import pkgutil
import signal
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from typing import cast

import click
from click.shell_completion import CompletionItem

from agenthost.hookspecs import Command, Fault
from agenthost.host.cli.terminal import notice
from agenthost.host.errors import explain, root_cause
from agenthost.host.project.config import locate_config
from agenthost.host.project.extensions import Extensions
from agenthost.host.project.layers import disabled_by, read_files


@functools.cache
def _commands() -> dict[str, Command]:
    """Collect the subcommands of the extensions that are on.

    `-c` comes after the command's name, but its file decides which commands exist, so it is read ahead.
    So is whether the command loads only the extensions that agent.lock pins.
    """
    ahead = click.Command(None, params=[click.Option(["-c", "--config"])], add_help_option=False)
    named = ahead.make_context(None, sys.argv[1:], resilient_parsing=True, ignore_unknown_options=True).params["config"]
    disabled: list[str] = []
    pinned_by = None
    with suppress(Fault):  # the command reports it, if it needs the file
        path, _ = locate_config(named)
        disabled = disabled_by(read_files(path), path)
        pinned_by = path if "--locked" in sys.argv or sys.argv[1:2] == ["test"] else None
    manager = Extensions(disabled, only_hook="add_commands", pinned_by=pinned_by).manager
    found: dict[str, Command] = {}
    for adder in manager.hook.add_commands.get_hookimpls():  # one at a time, so a broken one cannot hide the rest
        try:
            found |= {command.name: command for command in cast(Iterable[Command], adder.function() or ())}
        except Exception as error:
            notice(f"warning: the extension `{adder.plugin_name}` could not add its commands: {explain(error)}")
    return found


class _Subcommands(click.Group):
    """A click group that imports a subcommand only when it runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_commands())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command = _commands().get(cmd_name)
        found: click.Command | None = pkgutil.resolve_name(command.target) if command else None
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # from here on, the command may have to clean up
            signal.signal(signal.SIGINT, signal.default_int_handler)
        return found

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """Complete a command's name without importing any command, as click's own method would."""
        found = [
            CompletionItem(name, help=command.summary)
            for name, command in _commands().items()
            if name.startswith(incomplete)
        ]
        return found + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands under their groups' headings, with one column of summaries for all."""
        width = max(map(len, _commands()), default=0)
        groups: dict[str, list[tuple[str, str]]] = {heading: [] for heading in Command.GROUPS}
        for command in _commands().values():
            groups.setdefault(command.group, []).append((command.name.ljust(width), command.summary))
        for heading, rows in groups.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


@click.group(cls=_Subcommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="agenthost", message="agenthost %(version)s")
def agenthost() -> None:
    """Run an AI agent whose tools, skills and model all come from one agent.toml.

    Start with `agenthost init`. Each command has its own --help.
    """


def _run() -> int:
    """Run the command line, and turn any failure into a message and an exit code."""
    try:
        return int(agenthost.main(prog_name="agenthost", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return 130
    except Exception as error:
        notice(f"error: {explain(error)}")
        if not isinstance(root_cause(error), Fault | OSError):
            places = "".join(traceback.format_tb(root_cause(error).__traceback__))
            advice = "This is a fault in agenthost or an extension. -v shows where it arose."
            notice(places if {"-v", "--verbose"} & set(sys.argv) else advice)
        return error.exit_code if isinstance(error, Fault) else 1


def main() -> int:
    """Run the program, flush its output, and return its exit code."""
    sys.stdout, sys.stderr = (stream or open(os.devnull, "w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115
    try:
        code = _run()
    except KeyboardInterrupt:
        code = 130
    except OSError:  # standard error cannot be written either
        code = 1
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and then exit 120
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            code = code or 1
    gc.freeze()  # spares the interpreter a last collection over all that was imported
    return code

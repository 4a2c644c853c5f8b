"""Asks for consent before a project runs anything, and notices when a tool call changes what was accepted.

This extension is essential: the kernel calls it directly, and does not start if it is off or replaced.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click

from agenthost.builtin_plugins.support.files import ignore_local_files
from agenthost.builtin_plugins.support.platforms import FAMILY_VARIABLE
from agenthost.builtin_plugins.trust import consent
from agenthost.builtin_plugins.trust.permissions import describe_hooks, describe_plugin
from agenthost.builtin_plugins.trust.watch import CallWatch
from agenthost.hookspecs import (
    Command,
    Fault,
    Host,
    Permission,
    PluginEntry,
    Project,
    Trust,
    UsageFault,
    hookimpl,
    hookspec,
)
from agenthost.host import CommandLine, echo, host_command, notice


class _Hookspecs:
    @hookspec
    def list_permissions(self, host: Project) -> Iterable[Permission] | None:
        """Name what the project would run that agent.toml does not show, such as the packages that a lock pins.

        Called whenever trust is checked or recorded, so read only files, and quickly. All results count: a person is
        asked again when the facts of one change. Write such a file inside `host.editing()`, which keeps trust.
        """

    @hookspec
    def enforces_lock(self, host: Host) -> str | None:
        """Name the part of agent.lock that you enforce: "plugins", "tools" or "packages".

        --locked fails unless each of the first two is named. Packages are locked only if the third is.
        """


def open_trust(project: Project) -> Trust:
    """Create `host.trust`. The kernel calls this directly."""
    return ProjectTrust(project)


@hookimpl
def add_hookspecs() -> object:
    return _Hookspecs


@hookimpl
def add_commands() -> list[Command]:
    return [Command("trust", "Show what agent.toml would run, and accept it.", f"{__name__}:trust", Command.SHARE)]


@hookimpl
def before_start(host: Host) -> None:
    """Keep --locked from passing only because the extensions that would check the lock are off."""
    if host.options.locked:
        enforced = host.hook.enforces_lock(host=host)
        for part in ("plugins", "tools"):
            if part not in enforced:
                raise Fault(f"--locked is set, but no loaded extension checks the {part} against the lock.")


class ProjectTrust:
    """Implements `host.trust`. `Trust` describes its methods."""

    def __init__(self, host: Project) -> None:
        self._host = host
        self._watch = CallWatch(host)

    async def require(self) -> None:
        host, options = self._host, self._host.options
        if host.config.trusted and options.stand_in_model and options.stand_in_tools:
            return  # nothing real will run, so it does not matter whether a tool call changed the file
        # Plugins that are named on the command line are the user's own choice, and need no consent.
        with host.variant() if options.plugins or options.plugin_roots else nullcontext(host) as project:
            await consent.require(project)

    def accept(self) -> None:
        consent.accept(self._host)

    def watch_call(self) -> AbstractContextManager[None]:
        return nullcontext() if self._host.options.stand_in_tools else self._watch.during_call()

    @contextmanager
    def editing(self, path: Path) -> Iterator[Any]:
        from agenthost.builtin_plugins.trust.editing import edit_config

        with self._watch.own_edit(), edit_config(self._host, path) as document:
            yield document

    def describe(self, entry: PluginEntry) -> Sequence[str]:
        return [*describe_plugin(self._host.config, entry), *describe_hooks(entry)]

    def describe_hooks(self, entry: PluginEntry) -> Sequence[str]:
        return describe_hooks(entry)

    def has_seen_hooks(self, entry: PluginEntry) -> bool:
        return consent.has_seen_hooks(self._host, entry)

    def mark_hooks_seen(self, entries: Iterable[PluginEntry]) -> None:
        consent.mark_hooks_seen(self._host, entries)


@click.command("trust")
@click.option("-y", "--yes", is_flag=True, help="Accept what is shown, without asking.")
@click.option("--all", "whole", is_flag=True, help="Show everything, and not only what has changed.")
@host_command
async def trust(cli: CommandLine, yes: bool, whole: bool) -> None:
    """Show what agent.toml would run, contact and permit, and accept it."""
    async with cli.host() as host:
        if not host.config.path.exists():
            raise UsageFault("There is no agent.toml to trust. Write one with `agenthost init`, or name one with -c.")
        review = consent.review(host, whole=whole)
        echo(review.text.rstrip("\n"))
        if review.accepted and not review.has_unseen_hooks:
            return
        if FAMILY_VARIABLE in os.environ:
            raise UsageFault("An agent's tool cannot give trust. Run `agenthost trust` yourself, at a terminal.")
        if not yes:
            if host.person is None:
                raise UsageFault("Nothing was accepted. Review the above, then run this with --yes, or at a terminal.")
            if await host.person.choose("Trust this project?", ("yes", "no")) != "yes":
                raise UsageFault(f"{host.config.path} was not accepted.")
        consent.accept(host, review.listed)
        if host.config.local_path.exists():
            ignore_local_files(host.config)
        notice(f"Accepted {host.config.path}")

"""What the commands that install and pin have in common: options, output, consent, pinning hooks, and cleaning up."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import click

from agenthost.builtin_plugins.lock._file import read_lock, read_table, write_lock
from agenthost.builtin_plugins.lock._packages import installs
from agenthost.builtin_plugins.lock._store import reclaim_copies
from agenthost.hookspecs import Fault, Host, Json, PluginEntry, UsageFault
from agenthost.host import CommandLine, notice

yes_option = click.option("-y", "--yes", is_flag=True, help="Accept what is shown, without asking.")
no_deps_option = click.option("--no-deps", is_flag=True, help="Do not run npm for a plugin that has a package.json.")
allow_scripts_option = click.option(
    "--allow-scripts", is_flag=True, help="Let servers' packages run their install scripts, or be built from source."
)


@asynccontextmanager
async def open_installing_host(cli: CommandLine) -> AsyncIterator[Host]:
    """Open a host for a command that installs. However it ends, delete the copies that nothing uses any more."""
    host = None
    try:
        async with cli.host() as host:
            yield host
    finally:
        if host:
            reclaim_copies(host)
            installs.reclaim(host)


def note_if_no_project(host: Host) -> None:
    """Say so if a command is about to change the user's own agent.toml, which a newcomer would not expect."""
    if host.config.path == host.config.user_path:
        notice(
            f"note: this changes your own {host.config.path}, which is used in folders that have no agent.toml. "
            "To set up a project here, run `agenthost init` first."
        )


def describe_plugin(host: Host, entry: PluginEntry) -> list[str]:
    """Return a line for each thing that a plugin runs or provides. Its folder is shown as `<plugin>`."""
    root, plugin = str(entry.candidate.path), entry.plugin
    lines = [line.removesuffix(f" (in {root})").replace(root, "<plugin>") for line in host.preview(entry)]
    for kind in ("skills", "commands", "agents"):
        names = [part.name for part in getattr(plugin, kind)]
        if names:
            lines.append(f"has the {kind} {', '.join(names)}")
    return lines


def show_lines(lines: list[str]) -> None:
    """Print each text on one line, with its line breaks escaped, since a manifest may have supplied it."""
    for line in lines:
        notice(line.replace("\n", "\\n"))


async def confirm(host: Host, question: str, yes: bool) -> bool:
    """Ask the user a yes-or-no question, unless --yes was given. Raise `UsageFault` if nobody can be asked."""
    if yes:
        return True
    if host.person is None:
        raise UsageFault("Nothing was changed. Review the above, then run this again with --yes, or at a terminal.")
    return await host.person.choose(question, ("yes", "no")) == "yes"


async def require_agreement(host: Host, question: str, yes: bool) -> None:
    """Stop the command unless the user agrees to what it has shown."""
    if not await confirm(host, question, yes):
        raise Fault("it was not accepted, so nothing was changed.")


def _write_pin(host: Host, name: str, hooks: Json) -> None:
    """Pin a plugin's hooks, or remove its pin if it has none."""
    if read_table(host.config, "hooks").get(name, {}) == hooks:
        return
    with host.editing():
        table = read_table(host.config, "hooks") | {name: hooks}
        kept = {key: pinned for key, pinned in table.items() if pinned}
        write_lock(host.config, (read_lock(host.config) or {}) | {"hooks": kept})


def accept_hooks(host: Host, entry: PluginEntry) -> None:
    """Record that the user was shown a plugin's hooks, and pin them."""
    host.trust.mark_hooks_seen([entry])
    _write_pin(host, entry.id, entry.plugin.declared_hooks)


def show_and_pin_hooks(host: Host, entry: PluginEntry) -> None:
    """Print a plugin's hooks and pin them, if they differ from those in agent.lock."""
    if entry.plugin.declared_hooks != read_table(host.config, "hooks").get(entry.id, {}):
        lines = host.trust.describe_hooks(entry) or ["none"]
        notice("\n  ".join([f"Pinned the hooks of {entry.id}:", *lines]))
        accept_hooks(host, entry)


def lock_hooks(host: Host) -> None:
    """Pin every enabled plugin's hooks, for `lock`.

    A plugin that was installed with no pin for its hooks is skipped, until the user has seen them.
    """
    installed, pinned = read_table(host.config, "plugins"), read_table(host.config, "hooks")
    for entry in host.plugins.values():
        if entry.enabled and (entry.id not in installed or entry.id in pinned or host.trust.has_seen_hooks(entry)):
            show_and_pin_hooks(host, entry)
    for name in pinned.keys() - {*host.plugins, *host.config.plugins}:
        _write_pin(host, name, {})

"""The `update` command: one review of all that would move, and one question."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import click

from agenthost.builtin_plugins.lock._commands import (
    allow_scripts_option,
    confirm,
    no_deps_option,
    open_installing_host,
    require_agreement,
    show_lines,
    yes_option,
)
from agenthost.builtin_plugins.lock._file import PIN, is_partial, owner_of, read_lock
from agenthost.builtin_plugins.lock._packages.lockable import lockable_servers
from agenthost.builtin_plugins.lock._packages.locking import Plan
from agenthost.builtin_plugins.lock._pinning import pin_tools
from agenthost.builtin_plugins.lock._store import Pins, declared_sources
from agenthost.builtin_plugins.lock._tools import Change, ServerPins, describe_approval, describe_changes
from agenthost.builtin_plugins.lock.install_commands.accepting import PluginChange
from agenthost.builtin_plugins.lock.install_commands.drafts import stage
from agenthost.builtin_plugins.lock.install_commands.installing import for_each, install_unreviewed
from agenthost.builtin_plugins.lock.install_commands.previews import Update, preview_servers
from agenthost.builtin_plugins.lock.install_commands.switching import set_pin
from agenthost.hookspecs import Host, PluginEntry, UsageFault
from agenthost.host import CommandLine, did_you_mean, host_command, notice


@click.command("update")
@click.argument("name", metavar="[ID]", required=False)
@yes_option
@no_deps_option
@allow_scripts_option
@host_command
async def update(cli: CommandLine, name: str | None, yes: bool, no_deps: bool, allow_scripts: bool) -> int:
    """Move one plugin or server, or all, to what its source and its registry have now, after showing what changes."""
    async with open_installing_host(cli) as host:
        sources = declared_sources(host.config)
        await host.require_trust()
        entries = (entry for entry in host.plugins.values() if entry.enabled or entry.id == name)
        names = list(dict.fromkeys([*sources, *(entry.id for entry in entries if any(lockable_servers(host, entry)))]))
        if name and name not in names:
            raise UsageFault(
                f"No plugin `{name}` has a `source` in {host.config.path}, and no server of that name has packages "
                f"to lock.{did_you_mean(name, names)}"
            )
        if not names:
            notice("No plugin has a `source`, and no server has packages to lock, so there is nothing to update.")
        updater = _Updater(host, is_named=bool(name), yes=yes, no_deps=no_deps, allow_scripts=allow_scripts)
        code = await for_each([name] if name else names, updater.prepare)
        return max(code, await updater.review_and_apply())


@dataclass
class _Updater:
    """Collects the updates of one command, so that they are reviewed together."""

    host: Host
    is_named: bool
    yes: bool
    no_deps: bool
    allow_scripts: bool
    _updates: dict[str, Update] = field(default_factory=dict)
    _lines: dict[str, list[str]] = field(default_factory=dict)  # each update's part of the review
    _reviewed: list[Change] = field(default_factory=list)

    async def prepare(self, name: str) -> None:
        """Work out what would move for one plugin or server, and say so if nothing would."""
        host, source = self.host, declared_sources(self.host.config).get(name)
        update = await self._plan(name, source)
        lines = update.change.review(with_dependencies=update.dependencies) if update.change else []
        lines += update.packages.describe()
        held_back = await update.packages.describe_newer_releases()
        find = host.hook.find_newer_release(source=source, host=host) if source else None
        if find and (newer := await find()):
            held_back.append(
                f"{name}: a newer release, {newer}, exists, but its `source` names an older one. To take it, change "
                f"that in {host.config.file_of('plugins', name, 'source').name}, and run `agenthost update {name}`."
            )
        if lines:
            self._updates[name], self._lines[name] = update, [*lines, *held_back]
            return
        await self._apply(update)  # which installs what is missing or altered
        is_in_place = source and not update.entry.candidate.installed
        show_lines(held_back or ([] if is_in_place else [f"{name} is up to date."]))

    async def _plan(self, name: str, source: str | None) -> Update:
        """Fetch a plugin's newest files, if it has a source, and resolve the newest packages of it or of a server."""
        host, pins = self.host, Pins(self.host.config)
        draft, old = await stage(host, source, name) if source else None, pins.get(name, source)
        entry, change, dependencies = draft.entry if draft else host.plugins[name], None, bool(old and old.dependencies)
        if draft and draft.copy is None:
            if name in pins.tables and (not old or old.digest):
                set_pin(host, name, draft.source, draft.pin)
            notice(f"{name} is used in place.")
            draft = None
        elif draft and not (old and (old.digest, old.origin) == (draft.pin.digest, draft.pin.origin)):
            change = PluginChange(host, draft, {})
            entry, dependencies = change.entry, not self.no_deps and not (old and old.dependencies is False)
        packages = Plan(host, allow_scripts=self.allow_scripts, may_ask=not self.yes)
        if change or entry.enabled or self.is_named:
            await packages.resolve(entry, newest=True)
        if draft:
            await draft.plan_dependencies(packages, dependencies, newest=not self.no_deps, may_resolve=not self.no_deps)
        packages.require_success()
        return Update(entry, packages, draft, dependencies, old, change)

    async def _apply(self, update: Update) -> None:
        """Install an update's packages and files, and only then switch the project to them."""
        entry, packages, draft, dependencies, old_pin, change = update
        if change and not self.yes:
            await change.ask_for_config()
        await packages.install()
        packages.require_success()
        if draft and change:
            await draft.finish(self.host, dependencies)
            await change.switch(is_update=True)
        elif draft:
            await install_unreviewed(self.host, draft, old_pin)
        packages.save()
        if change:
            change.finish("Updated")
        elif packages.changes:
            notice(f"Updated the packages of {entry.id}.")

    def _pins_tools(self, entry: PluginEntry) -> bool:
        """Return whether the lock has this plugin's tools, or is meant to have those of every server."""
        lock = read_lock(self.host.config) or {}
        is_covered = not is_partial(lock) or entry.id in map(owner_of, lock.get("tools", {}))
        return is_covered and PIN.get(entry.settings)

    async def review_and_apply(self) -> int:
        """Show every update, ask once, and apply them with their tools' pins. Return the exit code."""
        if not self._updates:
            return 0
        lines = []
        for name, update in self._updates.items():
            lines += [*self._lines[name], *await self._preview(update)]
        show_lines([*describe_approval(self._reviewed), *lines])
        await require_agreement(self.host, f"Update {', '.join(self._updates)}?", self.yes)
        to_pin = []

        async def apply(name: str) -> None:
            await self._apply(self._updates[name])
            if self._pins_tools(self._updates[name].entry):
                to_pin.append(name)

        code = await for_each(self._updates, apply)
        if to_pin:
            await pin_tools(self.host, to_pin, self._review_the_rest)
        return code

    async def _preview(self, update: Update) -> list[str]:
        """Describe how an update changes the pinned tools."""
        if not (update.entry.enabled and self._pins_tools(update.entry)):
            return []
        host, lines = self.host, []
        pins = ServerPins.of(read_lock(host.config))
        for key, preview in (await preview_servers(host, update)).items():
            if isinstance(preview, str):
                lines.append(f"{key}: its tools are compared after the update, since {preview}")
            elif pins.pins_for(preview) is None:
                lines.append(f"{key}: its tools have no pin yet, and get one after the update")
            else:
                changes = pins.to_review(preview)
                self._reviewed += changes
                lines += describe_changes(changes) or [f"{key}: its tools do not change"]
        return lines

    async def _review_the_rest(self, changes: Sequence[Change]) -> bool:
        """Ask about the changes to tools that the review could not show, if there are any."""
        shown = {f"{change}{change.difference}" for change in self._reviewed}
        rest = [change for change in changes if f"{change}{change.difference}" not in shown]
        if not rest:
            return True
        show_lines([*describe_approval(rest), *describe_changes(rest)])
        return await confirm(self.host, "The review did not have these changes to tools. Accept them too?", self.yes)

"""Adds or updates a staged plugin: shows the review, asks, installs, and only then switches the project to it."""

import difflib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import anyio.lowlevel

from agenthost.builtin_plugins.lock import _store as store
from agenthost.builtin_plugins.lock._commands import (
    accept_hooks,
    confirm,
    describe_plugin,
    require_agreement,
    show_lines,
)
from agenthost.builtin_plugins.lock._packages.locking import Plan
from agenthost.builtin_plugins.lock._packages.package_json import NPM_INSTALL
from agenthost.builtin_plugins.lock._pinning import pin_tools
from agenthost.builtin_plugins.lock._sandboxes import proposed_sandbox
from agenthost.builtin_plugins.lock._store import Copy, Pin, Pins, file_hash, lock_form, pinned_copies
from agenthost.builtin_plugins.lock._tools import Change, describe_approval, describe_changes
from agenthost.builtin_plugins.lock.install_commands import config_values
from agenthost.builtin_plugins.lock.install_commands.drafts import Draft
from agenthost.builtin_plugins.lock.install_commands.switching import source_in, switch_source
from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.config_edits import delete_key, inline_toml, set_key
from agenthost.builtin_plugins.support.files import read_text
from agenthost.builtin_plugins.support.plugins import content_diagnostics
from agenthost.builtin_plugins.support.processes import INSTALL_HINTS, base_environment
from agenthost.builtin_plugins.support.urls import redact_urls
from agenthost.hookspecs import Fault, Host, Json, PluginEntry, Reference, RunSettings, Scalar, declared_values
from agenthost.host import escape_invisible, notice

MAX_FILES_SHOWN = 20
MAX_SKILL_LINES = 400  # of diff, for each file
MAX_SKILL_BYTES = 1 << 20


async def add_plugin(
    host: Host, draft: Draft, *, env: Json, yes: bool, no_deps: bool, allow_scripts: bool, sandbox: bool | None
) -> None:
    """Add a plugin if the person agrees, and pin its tools. Packages that cannot be locked are only a warning."""
    change = PluginChange(host, draft, env)
    await change.propose_sandbox(sandbox)
    show_lines(change.review(with_dependencies=not no_deps))

    await require_agreement(host, f"Add {change.name}?", yes)
    dependencies = not no_deps and draft.needs_npm and await confirm(host, "Install its dependencies?", yes)
    if not yes:
        await change.ask_for_config()

    # The packages are resolved after the questions, since a config value may name one.
    packages = Plan(host, allow_scripts=allow_scripts, may_ask=not yes)
    await packages.resolve(change.configured_entry())
    await draft.plan_dependencies(packages, dependencies, newest=False)
    await packages.install()
    await draft.finish(host, dependencies, confined=change.is_confined)
    await change.fit_sandbox_to_config()

    await change.switch(is_update=False)
    show_lines(packages.describe())
    packages.save()
    packages.warn_of_failures()
    lacks_something = change.finish("Added")
    # A server whose packages failed is not started: its launcher would run install scripts without asking.
    if not (packages.failures or lacks_something):
        await pin_tools(host, [change.name], show_tool_changes if change.is_new_content else None)
    elif change.entry.plugin.servers:
        notice("Then run `agenthost lock`, to pin its tools.")


async def show_tool_changes(changes: Sequence[Change]) -> bool:
    """Show how a plugin's tools differ from their pins after a change that the person asked for, and accept that."""
    show_lines([*describe_approval(changes), *describe_changes(changes)])
    return True


class PluginChange:
    """The steps that `add` and `update` share, from the plugin that the project has now to the draft."""

    def __init__(self, host: Host, draft: Draft, env: Json) -> None:
        """`env` is what the person adds to the plugin's `env`, as agent.toml will have it."""
        self._host, self._draft, self._env, self.name = host, draft, env, draft.entry.id
        # The project's state at the time of the review.
        table = host.config.plugins.get(self.name)
        self._old_source = table.source if table else None
        self._old_entry = host.plugins.get(self.name)
        self._old_pins = Pins(host.config)
        self._old_pin = self._old_pins.get(self.name, self._old_source)
        # A plugin from somewhere else only shares the old one's name, so it must not get that one's credentials.
        self._is_from_elsewhere = self._origin_differs()
        blank = _credential_keys(draft.entry.settings) if self._is_from_elsewhere else {}
        settings = replace(draft.entry.settings, **blank)
        added = {name: Reference(**value) if isinstance(value, dict) else value for name, value in env.items()}
        self.entry = replace(draft.entry, settings=replace(settings, env=settings.env | added))
        # Filled in by the later steps.
        self._answers: dict[str, Scalar] = {}
        self._sandbox: dict[str, Any] | None = None
        self._replaced_copy: Copy | None = None

    def _origin_differs(self) -> bool:
        """Compare the draft with the best record of the old plugin: its files, else its pin, else its source."""
        if self._old_entry:
            return self._old_entry.candidate.origin != self._draft.entry.candidate.origin
        if self._old_pin and self._old_pin.origin:
            return self._old_pin.origin != self._draft.pin.origin
        return bool(self._old_source and lock_form(self._old_source) != self._draft.pin.source)

    @property
    def is_new_content(self) -> bool:
        """Whether the draft may differ from the plugin that the project has now."""
        return self._old_pin != self._draft.pin

    def review(self, *, with_dependencies: bool) -> list[str]:
        """Describe what the plugin would run, what differs from the old one, and what it would not inherit."""
        name, data = self.name, self.entry.data.parent
        lines = _describe_draft(self._host, self._draft, self.entry, self._old_entry, self._old_pin)
        has_other_pin = self._old_pins.tables.get(name, {}).get("origin") not in (None, self._draft.pin.origin)
        if self._is_from_elsewhere:
            lines.append(
                f"It replaces a `{name}` from somewhere else, and gets none of that one's config, secrets or data."
            )
        elif has_other_pin:  # the person has edited `source` in agent.toml, and the table keeps its config
            lines.append(
                f"The `{name}` in agent.lock came from somewhere else. That one's passwords and data are not passed on."
            )
        if (self._is_from_elsewhere or has_other_pin) and any(data.glob(f"{name}-*/*")):
            lines.append(f"The old data stays under {data}.")
        if with_dependencies and self._draft.needs_npm:
            scripts = (
                "runs no install scripts in a sandbox" if self.is_confined else "runs install scripts with your rights"
            )
            lines.append(
                f"It has a package.json. Its dependencies come from `{' '.join(NPM_INSTALL)}`, which {scripts}."
            )
        if self._sandbox:
            lines.append(f"It would get sandbox = {inline_toml(self._sandbox)}")
        return lines

    @property
    def is_confined(self) -> bool:
        return bool(self._sandbox or getattr(self.entry.settings, "sandbox", None))

    async def propose_sandbox(self, wanted: bool | None) -> None:
        """Choose a sandbox for a plugin that has none. One that the project has already gets it only if `wanted`."""
        if not self.is_confined and (wanted or not self._old_source or self._is_from_elsewhere):
            self._sandbox = await proposed_sandbox(self._host, _with_new_variables(self.configured_entry()), wanted)

    async def ask_for_config(self) -> None:
        self._answers = await config_values.ask_missing(self._host, self.entry)

    def configured_entry(self) -> PluginEntry:
        """Return the plugin as it will be once the person's answers are in agent.toml."""
        changed: dict[str, Any] = {"config": {**self.entry.config, **self._answers}}
        return replace(self.entry, settings=replace(self.entry.settings, **changed))

    async def fit_sandbox_to_config(self) -> None:
        """Propose the sandbox again, since an answer may name a folder or a host that the plugin serves."""
        if self._sandbox and self._answers:
            entry = _with_new_variables(self.configured_entry())
            self._sandbox = await proposed_sandbox(self._host, entry, wanted=True) or self._sandbox
            show_lines([f"With that config, it gets sandbox = {inline_toml(self._sandbox)}"])

    async def switch(self, *, is_update: bool) -> None:
        """Make agent.toml and agent.lock name the draft. This is the first step that changes what the project runs."""
        await anyio.lowlevel.checkpoint()  # the last moment for Ctrl-C
        host, draft = self._host, self._draft
        self._replaced_copy = pinned_copies(host).get(self.name)
        draft.publish()
        switch_source(host, self.name, draft.source, draft.pin, lambda document: self._edit_table(document, is_update))
        accept_hooks(host, draft.entry)

    def _edit_table(self, document: Any, is_update: bool) -> None:
        """Write the plugin's table. The document is fresh from disk, so another command may have changed it."""
        table, source = ("plugins", self.name), self._draft.source
        declared = source_in(document, self.name)
        was_edited_since_review = declared != self._old_source
        if was_edited_since_review and is_update:
            raise Fault("another command has just changed its source. Nothing was changed; run this one again.")
        if declared != source:
            set_key(document, (*table, "source"), source)
        replaces_another = declared != source if was_edited_since_review else self._is_from_elsewhere
        if replaces_another:
            loaded = (setting.key for setting in self._host.declared_settings if setting.credentials)
            for key in {*_credential_keys(self._draft.entry.settings), *loaded}:
                delete_key(document, (*table, key))
        if not is_update and "enabled" in document["plugins"][self.name]:
            set_key(document, (*table, "enabled"), True)
        for variable, value in ({name: {"env": name} for name in _new_variables(self.entry)} | self._env).items():
            set_key(document, (*table, "env", variable), value)
        for key, value in self._answers.items():
            set_key(document, (*table, "config", key), value)
        if self._sandbox is not None:
            set_key(document, (*table, "sandbox"), self._sandbox)

    def finish(self, verb: str) -> bool:
        """Clean up after the old plugin, and say what is left to do. Return whether its servers must wait for that."""
        host = self._host
        if self._is_from_elsewhere and self._old_entry:
            config_values.forget_secrets(host, self._old_entry)
        if self._replaced_copy and not self._is_from_elsewhere:
            store.report_left_behind(self._replaced_copy, self._draft.folder)
        notice(f"{verb} {self.name} in {host.config.file_of('plugins', self.name, 'source')}")
        needs = list(self._needs())
        show_lines(needs)
        return bool(needs and self.entry.plugin.servers)

    def _needs(self) -> Iterator[str]:
        """Name the config values, variables and programs that the plugin still lacks."""
        for field in config_values.missing_fields(self._host, self.entry):
            if field.key not in self._answers:
                yield f"It needs `{field.key}`: run `agenthost set {self.name} {field.key}`."
        unset = [name for name in _new_variables(self.entry) if not os.environ.get(name)]
        if unset:
            yield f"Before it runs, set {', '.join(unset)} in your environment."
        for command in sorted({spec.command for spec in self.entry.plugin.servers} & INSTALL_HINTS.keys()):
            if not shutil.which(command, path=base_environment()["PATH"]):
                yield f"It needs `{command}`, which is not on PATH. It comes with {INSTALL_HINTS[command]}"


def _new_variables(entry: PluginEntry) -> list[str]:
    """Return the variables that the plugin requires, and that its table does not pass to it yet."""
    return [name for name, required in entry.plugin.variables.items() if required and name not in entry.settings.env]


def _with_new_variables(entry: PluginEntry) -> PluginEntry:
    """Return the plugin as it will be once its table passes it those variables."""
    env = entry.settings.env | {name: Reference(env=name) for name in _new_variables(entry)}
    return replace(entry, settings=replace(entry.settings, env=env))


def _credential_keys(settings: RunSettings) -> dict[str, Any]:
    """Return the keys of a plugin's table that may hold a secret, each with its default."""
    declared = {setting.key: setting.default for setting in declared_values(settings) if setting.credentials}
    return {"config": {}, "env": {}, "headers": {}, **declared}


def _describe_draft(
    host: Host, draft: Draft, entry: PluginEntry, old: PluginEntry | None, old_pin: Pin | None
) -> list[str]:
    """Describe what a plugin would run, and how its pin, files and skills differ from the old one's."""
    plugin, variables = entry.plugin, _new_variables(entry)
    now, before = describe_plugin(host, _with_new_variables(entry)), describe_plugin(host, old) if old else []
    lines = [" ".join(filter(None, (entry.id, plugin.version, f"({plugin.format}), from {redact_urls(draft.source)}")))]
    if plugin.description:
        lines.append(f"  {plugin.description[:300]}")
    lines += _pin_diff_lines(old_pin, draft.pin) if old_pin and draft.copy else []
    if old and old.candidate.installed and draft.copy:
        lines += _changed_file_lines(store.read_inventory(old.candidate.path.parent, "pinned"), draft.files)
        lines += _skill_diff_lines(old, entry)
    lines += [f"- {line}" for line in before if line not in now]
    lines += [f"{'+' if old and line not in before else ' '} {line}" for line in now or ["runs nothing"]]
    if variables:
        lines.append(f"It asks for these variables of yours, and accepting gives it them: {', '.join(variables)}")
    optional = [name for name in plugin.variables if name not in (*entry.settings.env, *variables)]
    if optional:
        lines.append(f"It can also use these, if you add them to its `env`: {', '.join(optional)}")
    found = (*draft.diagnostics, *content_diagnostics(plugin))
    return lines + [f"{item.label}: {item}" for item in found]


def _pin_diff_lines(old: Pin, new: Pin) -> Iterator[str]:
    before, after = ({"version": pin.version, **pin.resolved, "digest": pin.digest[:19]} for pin in (old, new))
    for key, value in after.items():
        if before.get(key, "") != value:
            yield f"  {key}: {before.get(key) or 'none'} -> {value or 'none'}"


def _changed_file_lines(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    names = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
    lines = [f"  {'added' if name not in old else 'changed' if name in new else 'removed'}: {name}" for name in names]
    rest = len(lines) - MAX_FILES_SHOWN
    return [*lines[:MAX_FILES_SHOWN], f"  and {rest} more files"] if rest > 0 else lines


def _skill_texts(entry: PluginEntry) -> dict[str, list[str]]:
    """Return the lines of every Markdown file in the plugin's skills, since the model may read any of them."""
    texts = {}
    for skill in entry.plugin.skills:
        for name in trees.walk(skill.path):
            if name.lower().endswith(".md") and "node_modules" not in name.split("/"):
                try:
                    lines = read_text(skill.path / name, MAX_SKILL_BYTES).splitlines()
                except Fault:
                    lines = [f"(not shown: its hash is {file_hash(skill.path / name)[:12]})"]
                texts[f"{name} of the skill {skill.name}"] = lines
    return texts


def _skill_diff_lines(old: PluginEntry, new: PluginEntry) -> Iterator[str]:
    before, after = _skill_texts(old), _skill_texts(new)
    for name in sorted(name for name in after if before.get(name) != after[name]):
        lines = list(difflib.unified_diff(before.get(name, []), after[name], n=1, lineterm=""))[3:]
        yield f"  {name}:"
        for line in lines[:MAX_SKILL_LINES]:
            yield "    ..." if line.startswith("@@") else f"    {line[0]} {escape_invisible(line[1:])}"
        if len(lines) > MAX_SKILL_LINES:
            yield f"    and {len(lines) - MAX_SKILL_LINES} more lines: read them in its source"

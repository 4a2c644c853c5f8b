"""Putting a draft to the person, and switching to it: the part that `add` and `update` share."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import anyio.lowlevel

from agenthost.builtin_plugins.installers.install_commands import config_values
from agenthost.builtin_plugins.installers.install_commands.drafts import Draft
from agenthost.builtin_plugins.installers.install_commands.review import (
    credential_keys,
    new_variables,
    show_lines,
    show_review,
    without_config,
)
from agenthost.builtin_plugins.installers.install_commands.switching import source_in, switch
from agenthost.builtin_plugins.lock.packages.locking import Plan
from agenthost.builtin_plugins.lock.packages.package_json import NPM_INSTALL
from agenthost.builtin_plugins.lock.store import inventory
from agenthost.builtin_plugins.lock.store.copies import pinned_copies
from agenthost.builtin_plugins.lock.store.hook_pins import accept_hooks
from agenthost.builtin_plugins.lock.store.plugin_pins import Pin, Pins, lock_form
from agenthost.builtin_plugins.support.config_edits import drop, inline, put
from agenthost.builtin_plugins.support.lockfile import owner_of
from agenthost.builtin_plugins.support.processes import COMES_WITH, base_environment
from agenthost.hookspecs import Fault, Host, PluginEntry, Scalar, UsageFault
from agenthost.host import notice


async def agreed(host: Host, question: str, yes: bool) -> bool:
    if yes:
        return True
    if host.person is None:
        raise UsageFault("Nothing was changed. Review the above, then run this again with --yes, or at a terminal.")
    return await host.person.choose(question, ("yes", "no")) == "yes"


def _comes_from_elsewhere(host: Host, draft: Draft, old: PluginEntry | None, pin: Pin | None) -> bool:
    if old:
        return old.candidate.origin != draft.entry.candidate.origin
    if pin and pin.origin:
        return pin.origin != draft.pin.origin
    table = host.config.plugins.get(draft.entry.id)
    return bool(table and table.source and lock_form(table.source) != draft.pin.source)


def proposed_sandbox(host: Host, entry: PluginEntry) -> dict[str, Any]:
    """The table for `add --sandbox`."""
    from agenthost.builtin_plugins.policies.sandbox.grants import propose

    if not any(setting.key == "sandbox" for setting in host.declared_settings):
        raise UsageFault("--sandbox needs the extension `sandbox`, which is not loaded. See `agenthost extensions`.")
    if not any(spec.command for spec in entry.plugin.servers):
        raise UsageFault(f"`{entry.id}` starts no server on this machine, so --sandbox would protect nothing.")
    return propose(host, entry)


async def accept(
    host: Host,
    draft: Draft,
    *,
    yes: bool,
    dependencies: bool | None,
    is_update: bool,
    allow_scripts: bool = False,
    sandbox: bool = False,
) -> None:
    """`dependencies` is None where the person is to be asked."""
    name = draft.entry.id
    table, old, pins = host.config.plugins.get(name), host.plugins.get(name), Pins(host.config)
    old_pin = pins.get(name, table.source if table else None)
    is_from_elsewhere = _comes_from_elsewhere(host, draft, old, old_pin)
    has_other_pin = pins.tables.get(name, {}).get("origin") not in (None, draft.pin.origin)
    entry = without_config(draft.entry) if is_from_elsewhere else draft.entry
    show_review(host, draft, entry, old, old_pin)
    if is_from_elsewhere:
        notice(f"It replaces a `{name}` from somewhere else, and gets none of that one's config, secrets or data.")
    elif has_other_pin:  # by an edit to agent.toml, which keeps the config that it has
        notice(f"The `{name}` in agent.lock came from somewhere else. That one's passwords and data are not passed on.")
    if (is_from_elsewhere or has_other_pin) and any(entry.data.parent.glob(f"{name}-*/*")):
        notice(f"The old data stays under {entry.data.parent}.")
    npm = f"`{' '.join(NPM_INSTALL)}`, which runs install scripts with your rights"
    if draft.has_package and dependencies is not False:
        notice(f"It has a package.json. Its dependencies come from {npm}.")
    has_sandbox = getattr(entry.settings, "sandbox", None) is not None  # the person's own grants stay
    grants = proposed_sandbox(host, entry) if sandbox and not has_sandbox else None
    if grants is not None:
        show_lines([f"It would get sandbox = {inline(grants)}"])
    plan = Plan(host, allow_scripts=allow_scripts, may_ask=not yes)
    if is_update:  # the versions that move are part of the review
        await plan.resolve(entry, newest=True)
        await draft.plan_dependencies(plan, dependencies is not False, newest=True)
        plan.require_success()
        show_lines(plan.lines())
    if not await agreed(host, f"{'Update' if is_update else 'Add'} {name}?", yes):
        raise Fault("it was not accepted, so nothing was changed.")
    if dependencies is None:
        dependencies = draft.has_package and await agreed(host, "Install its dependencies?", yes)
    answers = {} if yes else await config_values.ask_missing(host, entry)
    if not is_update:
        await plan.resolve(_with_config(entry, answers))
    if not is_update or not dependencies:
        await draft.plan_dependencies(plan, dependencies, newest=False)
    await plan.install()
    if is_update:
        plan.require_success()
    await draft.finish(host, dependencies, confined=sandbox)
    if grants is not None and answers:  # such as the folder that it serves
        grants = proposed_sandbox(host, _with_config(entry, answers))
        show_lines([f"With that config, it gets sandbox = {inline(grants)}"])
    await anyio.lowlevel.checkpoint()  # the last moment for Ctrl-C
    replaced = pinned_copies(host).get(name)
    draft.publish()

    def edit(document: Any) -> None:
        declared = source_in(document, name)
        was_edited = declared != (table.source if table else None)  # by another command, since the review
        if was_edited and is_update:
            raise Fault("another command has just changed its source. Nothing was changed; run this one again.")
        if declared != draft.source:
            put(document, ("plugins", name, "source"), draft.source)
        is_replaced = declared != draft.source if was_edited else is_from_elsewhere
        if is_replaced:
            loaded = (setting.key for setting in host.declared_settings if setting.credentials)
            for key in {*credential_keys(draft.entry.settings), *loaded}:
                drop(document, ("plugins", name, key))
        if not is_update and "enabled" in document["plugins"][name]:
            put(document, ("plugins", name, "enabled"), True)
        for variable in new_variables(entry):
            put(document, ("plugins", name, "env", variable), {"env": variable})
        for key, value in answers.items():
            put(document, ("plugins", name, "config", key), value)
        if grants is not None:
            put(document, ("plugins", name, "sandbox"), grants)

    switch(host, name, draft.source, draft.pin, edit)
    accept_hooks(host, draft.entry)
    show_lines([] if is_update else plan.lines())
    plan.save()
    plan.warn_of_failures()
    if replaced and not is_from_elsewhere:
        inventory.report_left_behind(replaced, draft.folder)
    if is_from_elsewhere and old:
        config_values.forget_secrets(host, old)
    notice(f"{'Updated' if is_update else 'Added'} {name} in {host.config.file_of('plugins', name, 'source')}")
    _show_next_steps(host, entry, set(answers))
    remind_of_tool_pins(pins, name, bool(entry.plugin.servers))


def remind_of_tool_pins(pins: Pins, name: str, has_servers: bool = True) -> None:
    if any(owner_of(key) == name for key in pins.lock["tools"]):
        notice("Its pinned tool definitions still hold: a tool that changed is withheld until `agenthost lock`.")
    elif pins.lock["tools"] and has_servers:
        notice("Run `agenthost lock` to pin its tools, as those of the other servers are.")


def _with_config(entry: PluginEntry, answers: Mapping[str, Scalar]) -> PluginEntry:
    changed: dict[str, Any] = {"config": {**entry.config, **answers}}
    return replace(entry, settings=replace(entry.settings, **changed))


def _show_next_steps(host: Host, entry: PluginEntry, answered: set[str]) -> None:
    for field in config_values.missing(host, entry):
        if field.key not in answered:
            notice(f"It needs `{field.key}`: run `agenthost set {entry.id} {field.key}`.")
    unset = [name for name in new_variables(entry) if not os.environ.get(name)]
    if unset:
        notice(f"Before it runs, set {', '.join(unset)} in your environment.")
    for command in sorted({spec.command for spec in entry.plugin.servers} & COMES_WITH.keys()):
        if not shutil.which(command, path=base_environment()["PATH"]):
            notice(f"It needs `{command}`, which is not on PATH. It comes with {COMES_WITH[command]}")

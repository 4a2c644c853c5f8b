"""Decides whether a plugin's hooks are on.

Hooks need consent of their own: the first release ignored them, so a plugin that it installed has none.
"""

import os
import shlex
from dataclasses import replace

from agenthost.builtin_plugins.support.plugins import with_first_hooks
from agenthost.hookspecs import Diagnostic, Fault, Host, PluginEntry
from agenthost.host import user_config


def _command_line(host: Host, name: str) -> str:
    """Write an agenthost command for a message, with the options that select this same project."""
    config, words = host.config, ["agenthost", name]
    if config.trusted and config.path != user_config():
        words += ["-c", os.path.relpath(config.path)]
    for root in host.options.plugin_roots:
        words += ["--plugins-root", os.path.relpath(root)]
    return f"`{shlex.join(words)}`"


def _pinned_hooks(host: Host, entry: PluginEntry) -> object:
    return (host.hook.read_lock(config=host.config) or {}).get("hooks", {}).get(entry.id)


def _has_consent(host: Host, entry: PluginEntry, *, is_forced: bool) -> bool:
    """Tell whether the person has accepted a plugin's hooks as they are."""
    # Naming the file with -c accepts its `hooks = true` and its lock. A file that was merely found gives no consent.
    if host.config.trusted and (is_forced or _pinned_hooks(host, entry) == entry.plugin.declared_hooks):
        return True
    return host.trust.has_seen_hooks(entry)


def as_accepted(host: Host, entry: PluginEntry, *, is_forced: bool) -> PluginEntry:
    """Leave out the hooks that an earlier release did not run, if its pin or its consent is all that there is.

    Otherwise an upgrade would turn off the guards that were accepted, together with the new hooks.
    """
    earlier = replace(entry, plugin=with_first_hooks(entry.plugin))
    if earlier.plugin.hooks in ((), entry.plugin.hooks) or entry.candidate.path in host.options.plugins:
        return entry
    has_old_pin = _pinned_hooks(host, entry) == earlier.plugin.declared_hooks
    if not (has_old_pin or host.trust.has_seen_hooks(earlier)):
        return entry
    if _has_consent(host, entry, is_forced=is_forced) and not (has_old_pin and host.options.locked):
        return entry
    events = ", ".join(dict.fromkeys(hook.event for hook in entry.plugin.hooks if hook not in earlier.plugin.hooks))
    commands = f"{_command_line(host, 'trust')}, then {_command_line(host, 'lock')}"
    host.warn(f"some of its hooks ({events}) are new to you, and are off. To turn them on, run {commands}.", entry.id)
    return earlier


def hooks_enabled(host: Host, entry: PluginEntry, *, is_forced: bool) -> bool:
    """Tell whether a plugin's hooks may run, and warn if they may not. `is_forced` means `hooks = true`."""
    if entry.candidate.path in host.options.plugins:  # named on this command line
        return True
    pinned = _pinned_hooks(host, entry)
    is_pinned = pinned == entry.plugin.declared_hooks
    has_changed = pinned is not None and not is_pinned
    if host.options.locked and has_changed:
        message = f"its hooks are not those that are pinned. Review them with {_command_line(host, 'lock')}."
        if not host.options.keep_going:
            raise Fault(f"{entry.id}: --locked is set, and {message}")
        host.emit(Diagnostic("error", message, plugin=entry.id, broken=True))
        return False
    if _has_consent(host, entry, is_forced=is_forced):
        if host.options.locked and not is_pinned and not (host.config.trusted and is_forced):
            host.warn(f"its hooks are not pinned, so they are off in CI. Run {_command_line(host, 'lock')}.", entry.id)
        return True
    host.warn(
        f"its hooks are off, as {'they have changed' if has_changed else 'you have not seen them'}. "
        f"To review them and turn them on, run {_command_line(host, 'trust')}. "
        f"To keep them off, set `hooks = false` under [plugins.{entry.id}].",
        entry.id,
    )
    return False

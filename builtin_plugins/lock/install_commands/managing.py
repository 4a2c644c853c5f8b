"""The commands that edit one plugin's or server's table: `remove`, `enable`, `disable`, `set` and `confine`."""

import re
import shutil
import sys
from collections.abc import Sequence
from typing import Any

import click

from agenthost.builtin_plugins.lock._commands import (
    accept_hooks,
    describe_plugin,
    open_installing_host,
    require_agreement,
    show_lines,
    yes_option,
)
from agenthost.builtin_plugins.lock._file import owner_of, read_table
from agenthost.builtin_plugins.lock._packages import installs, records
from agenthost.builtin_plugins.lock._pinning import pin_tools
from agenthost.builtin_plugins.lock._sandboxes import proposed_sandbox
from agenthost.builtin_plugins.lock._store import Pins
from agenthost.builtin_plugins.lock.install_commands import config_values
from agenthost.builtin_plugins.lock.install_commands.accepting import show_tool_changes
from agenthost.builtin_plugins.lock.install_commands.switching import editing_pins, is_in_discovery_root
from agenthost.builtin_plugins.support.config_edits import (
    belongs_in_local_file,
    delete_key,
    inline_toml,
    set_enabled,
    set_key,
)
from agenthost.builtin_plugins.support.json_data import object_at
from agenthost.builtin_plugins.support.plugins import find_plugin, unknown_plugin
from agenthost.hookspecs import ConfigField, Fault, Host, PluginEntry, UsageFault
from agenthost.host import CommandLine, convert_config_value, did_you_mean, host_command, notice

_id_argument = click.argument("name", metavar="ID")


@click.command("remove")
@_id_argument
@click.option("--purge", is_flag=True, help="Delete its data folder too.")
@host_command
async def remove(cli: CommandLine, name: str, purge: bool) -> None:
    """Remove a plugin, with its config, its saved passwords and its pins. Its data stays unless --purge is given."""
    async with open_installing_host(cli) as host:
        config, entry = host.config, host.plugins.get(name)
        if entry and not entry.bare and (not entry.candidate.id or is_in_discovery_root(host, entry)):
            raise UsageFault(
                f"`{name}` would still be found at {entry.candidate.path}. "
                f"Run `agenthost disable {name}`, or delete that folder."
            )
        folders = (host.folders.project / "data").glob("*")
        data = [folder for folder in folders if re.fullmatch(rf"{re.escape(name)}-[0-9a-f]{{12}}", folder.name)]
        if purge:
            data += [folder for folder in installs.project_folder(host).glob("*") if folder.name == name]
        if name not in {*config.plugins, *config.servers, *Pins(config).tables} and not (purge and data):
            raise unknown_plugin(host, name)
        section = "servers" if name in config.servers else "plugins"
        # The table goes first, as a leftover pin is harmless. If a personal entry replaces the team's, only it goes.
        if config.file_of(section, name) == config.local_path:
            with host.editing(local=True) as document:
                delete_key(document, (section, name))
        if not config.is_personal(name):
            with host.editing() as document:
                delete_key(document, (section, name))
        with editing_pins(host, name) as (document, pins):
            if name not in document.get("plugins", {}):
                pins.tables.pop(name, None)
                for part in ("tools", "servers", "hooks"):
                    table = pins.lock.get(part, {})
                    pins.lock[part] = {key: pinned for key, pinned in table.items() if owner_of(key) != name}
        records.save(host, {key: None for key in records.read_pins(config) if owner_of(key) == name})
        if entry:
            config_values.forget_secrets(host, entry)
        notice(f"Removed {name} from {config.local_path if config.is_personal(name) else config.path}")
        for folder in data:
            if purge:
                shutil.rmtree(folder)
            elif any(folder.iterdir()):
                notice(f"Its data is kept in {folder}. `agenthost remove {name} --purge` deletes it.")


@click.command("enable")
@_id_argument
@host_command
async def enable(cli: CommandLine, name: str) -> None:
    """Turn a plugin or a server on."""
    async with cli.host() as host:
        file = set_enabled(host, name, True)
        lines = describe_plugin(host, host.plugins[name]) if name in host.plugins else []
        show_lines([f"Enabled {name} in {file}", *(f"  {line}" for line in lines)])
        if name in host.plugins:
            accept_hooks(host, host.plugins[name])


@click.command("disable")
@_id_argument
@host_command
async def disable(cli: CommandLine, name: str) -> None:
    """Turn a plugin or a server off. Its config, pins and data stay."""
    async with cli.host() as host:
        notice(f"Disabled {name} in {set_enabled(host, name, False)}")


def _require_lasting(host: Host, entry: PluginEntry) -> None:
    """Refuse to write a table for a plugin that only the command line names, since no later command would find it."""
    path, options = entry.candidate.path, host.options
    is_declared = entry.bare or entry.id in host.config.plugins
    if not is_declared and (path in options.plugins or path.parent in options.plugin_roots):
        raise UsageFault(f"`{entry.id}` is on for this command only. Run `agenthost add {path}` first.")


def _set_in_table(document: Any, entry: PluginEntry, keys: Sequence[str], value: object) -> None:
    """Set a key in a plugin's table. A plugin that is off stays off, though a new table would turn it on."""
    if entry.id not in document.get(keys[0], {}) and not entry.enabled:
        set_key(document, (*keys[:2], "enabled"), False)
    set_key(document, keys, value)


async def _read_value_from_person_or_pipe(host: Host, field: ConfigField) -> str:
    if host.person and sys.stdin.isatty():
        value = await host.person.enter(config_values.prompt_for(field), secret=field.type == "password")
    elif sys.stdin.isatty():
        value = ""
    else:
        notice(f"Reading `{field.key}` from standard input.")
        value = sys.stdin.read().rstrip("\r\n")
    if not value:
        raise UsageFault(f"No value was given for `{field.key}`, so nothing was changed. Give it after the key.")
    return value


@click.command("set")
@_id_argument
@click.argument("key")
@click.argument("value", required=False)
@click.option("--env", "variable", metavar="NAME", help="Read the value from this variable, at each use.")
@click.option("--unset", is_flag=True, help="Delete the value.")
@host_command
async def set_value(
    cli: CommandLine, name: str, key: str, value: str | None, variable: str | None, unset: bool
) -> None:
    """Set a plugin's config field. A password goes to the system keyring, and all else to agent.toml.

    A VALUE that is left out is asked for, or read from a pipe. Put -- before one that starts with a dash.
    """
    if (value is not None) + bool(variable) + unset > 1:
        raise UsageFault("Give only one of VALUE, --env and --unset.")
    async with cli.host() as host:
        entry, keys = find_plugin(host, name), ("plugins", name, "config", key)
        fields = {field.key: field for field in entry.plugin.config}
        if unset and key in entry.config:
            fields.setdefault(key, ConfigField(key))  # an update may have dropped the field
        field = fields.get(key)
        if field is None:
            raise UsageFault(
                f"`{name}` has no config field `{key}`.{did_you_mean(key, fields)} See `agenthost show {name}`."
            )
        _require_lasting(host, entry)
        if value is None and not (variable or unset):
            value = await _read_value_from_person_or_pipe(host, field)
        in_keyring = field.type == "password" and value is not None
        if in_keyring:
            config_values.save_secret(host, entry, key, str(value))
        local = belongs_in_local_file(host.config, *keys)
        with host.editing(local=local) as document:
            if in_keyring or unset:
                delete_key(document, keys)  # a value in agent.toml would outrank the keyring
            else:
                written = {"env": variable} if value is None else convert_config_value(field, value, name)
                _set_in_table(document, entry, keys, written)
        if field.type == "password" and not in_keyring:
            host.secrets.store(entry, key, None)
        place = "the keyring" if in_keyring else host.config.local_path if local else host.config.path
        notice(f"{'Unset' if unset else 'Set'} `{key}` of {name} in {place}")
        # A value may show in the tools' definitions, which would then be withheld. Only the team's values move pins.
        is_pinned = name in map(owner_of, read_table(host.config, "tools"))
        is_local_code = all(spec.command for spec in entry.plugin.servers)
        if is_pinned and is_local_code and entry.enabled and not (local or variable or field.type == "password"):
            await pin_tools(host, [name], show_tool_changes)


@click.command("confine")
@click.argument("name", metavar="[ID]", required=False)
@yes_option
@host_command
async def confine(cli: CommandLine, name: str | None, yes: bool) -> None:
    """Propose a sandbox for one server or plugin, or for all that have none, and write it in agent.toml."""
    async with cli.host() as host:
        await host.require_trust()
        running = [entry for entry in host.plugins.values() if entry.enabled and entry.runs_commands]
        tables = {}
        for entry in [find_plugin(host, name)] if name else running:
            if getattr(entry.settings, "sandbox", None) is None:
                _require_lasting(host, entry)
                if table := await proposed_sandbox(host, entry, wanted=True):
                    tables[entry.id] = table
                elif name:
                    raise Fault(f"`{name}` cannot be confined, so nothing was changed.")
        if not tables:
            return notice(f"`{name}` has a sandbox already." if name else "Nothing is left to confine.")
        show_lines([f"{id}: sandbox = {inline_toml(table)}" for id, table in tables.items()])
        await require_agreement(host, f"Confine {', '.join(tables)}?", yes)
        for id, table in tables.items():
            keys = ("servers" if host.plugins[id].bare else "plugins", id, "sandbox")
            is_local = belongs_in_local_file(host.config, *keys)
            with host.editing(local=is_local) as document:
                if "sandbox" in object_at(document, *keys[:2]):
                    raise Fault(f"another command has just confined `{id}`. Its table was left as it is.")
                _set_in_table(document, host.plugins[id], keys, table)
            notice(f"Confined {id} in {host.config.local_path if is_local else host.config.path}")
        notice("Run `agenthost check` to see that all still starts.")

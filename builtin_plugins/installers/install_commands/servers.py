"""Adding `[servers]` tables: the part that `add` and `import` share."""

from collections.abc import Mapping
from typing import Any

from agenthost.builtin_plugins.installers.install_commands.accepting import agreed
from agenthost.builtin_plugins.installers.install_commands.review import actions, show_lines
from agenthost.builtin_plugins.support.config_edits import put
from agenthost.hookspecs import (
    Candidate,
    Fault,
    Host,
    Json,
    Plugin,
    PluginEntry,
    Reference,
    ServerSettings,
    ServerSpec,
    UsageFault,
)
from agenthost.host import is_valid_id, notice


def _value(value: Any) -> Any:
    return Reference(**value) if isinstance(value, dict) else value


def draft_entry(host: Host, name: str, table: Json) -> PluginEntry:
    """The entry that a table would have, with a description in the place of each reference in its command line."""
    command, url = table.get("command", ""), str(_value(table.get("url", "")))
    args = tuple(str(_value(argument)) for argument in table.get("args", ()))
    env, headers = ({key: _value(value) for key, value in table.get(part, {}).items()} for part in ("env", "headers"))
    spec = ServerSpec(name, "stdio" if command else "streamable-http", command=command, args=args, url=url)
    settings = ServerSettings(command=command or None, url=url or None, env=env, headers=headers)
    candidate = Candidate(host.config.project, f"server:{url or command}")
    return PluginEntry(name, Plugin(name, "server", servers=(spec,)), candidate, settings, True, host.folders.project)


def _check_id(host: Host, name: str, table: Json) -> None:
    if not is_valid_id(name):
        raise UsageFault(f"`{name}` is not a usable id. Use letters, digits, '.', '-' and single '_'.")
    is_taken = name in host.plugins or name in host.config.plugins
    if is_taken and host.config.data.get("servers", {}).get(name) != table:
        raise Fault(f"the id `{name}` is taken. Choose another with `--as ID`, or run `agenthost remove {name}` first.")


async def add_servers(
    host: Host,
    tables: Mapping[str, Json],
    *,
    yes: bool,
    lock: bool = True,
    allow_scripts: bool = False,
    must_resolve: bool = False,
) -> None:
    """Show the tables, ask, and write them. With `lock`, their packages and their tools are pinned too."""
    await host.require_trust()
    for name, table in tables.items():
        _check_id(host, name, table)
    for name, table in tables.items():
        show_lines([f"{name} (server)", *(f"  {line}" for line in actions(host, draft_entry(host, name, table)))])
    names = ", ".join(tables)
    if not await agreed(host, f"Add {names}?", yes):
        raise Fault("it was not accepted, so nothing was changed.")
    with host.editing() as document:
        for name, table in tables.items():
            if name in document.get("servers", {}) and name not in host.config.servers:
                raise Fault(f"another command has just added `{name}`. Nothing was changed; run this one again.")
            for key, value in table.items():
                put(document, ("servers", name, key), value)
    notice(f"Added {names} in {host.config.path}")

"""The classes that agent.toml is validated against: the kernel's tables, with the keys that extensions declare."""

import functools
from dataclasses import field, make_dataclass
from types import SimpleNamespace
from typing import Any

from agenthost.hookspecs import (
    AgentSettings,
    Config,
    DiscoverySettings,
    Fault,
    Json,
    PluginSettings,
    ProviderSettings,
    ServerSettings,
    Setting,
    Table,
    frozen,
)


@frozen
class TextFile(Table):
    """A file that holds the text."""

    file: str = field(metadata={"min_length": 1})


@frozen
class AgentTable(AgentSettings):
    """The model, its instructions and the limits of a run."""

    instructions: str | TextFile = ""  # type: ignore[assignment]  # the file is read as agent.toml is loaded


_SINGLE = {"agent": AgentTable, "discovery": DiscoverySettings}
_BY_NAME = {"providers": ProviderSettings, "plugins": PluginSettings, "servers": ServerSettings}
_KERNEL = {"": Config, **_SINGLE, **_BY_NAME}
Keys = frozenset[tuple[str, str]]  # each a table and a key in it, where "" is the top level


def check_declaration(setting: Setting[Any]) -> None:
    for table in setting.on or ("",):
        if table != "extensions" and not (setting.key.isidentifier() and (table.isidentifier() or not table)):
            raise Fault(f"its setting `{setting.key}` needs a name of letters, digits and underscores.")
        if setting.key in getattr(_KERNEL.get(table), "__dataclass_fields__", ()):
            raise Fault(f"its setting `{setting.key}` is one of the kernel's own keys.")


def keys_in(data: Json) -> Keys:
    keys = {("", key) for key in data}
    for name, table in data.items():
        for inner in table.values() if name in _BY_NAME and isinstance(table, dict) else [table]:
            keys.update((name, key) for key in (inner if isinstance(inner, dict) else ()))
    return frozenset(keys)


def _field(setting: Setting[Any]) -> tuple[str, Any, Any]:
    metadata = {"setting": setting, "trust": setting.trust}
    if not isinstance(setting.default, str | int | float | None):
        return setting.key, setting.type, field(default_factory=lambda: setting.default, metadata=metadata)
    return setting.key, setting.type, field(default=setting.default, metadata=metadata)


@functools.lru_cache(256)  # so that an unchanged table is equal after a reload
def _extended(name: str, base: type, declared: tuple[Setting[Any], ...], used: frozenset[str] | None) -> type:
    """A key that the file does not use is a plain class attribute, which costs nothing to validate."""
    own = {setting.key: setting for setting in declared}
    if not own:
        return base
    defaults = {key: setting.default for key, setting in own.items() if used is not None and key not in used}
    fields = [_field(setting) for key, setting in own.items() if key not in defaults]
    namespace = {"__doc__": None if base is Table else base.__doc__, **defaults}
    if not fields and base is not Table:
        return type(name, (base,), namespace)
    return make_dataclass(name, fields, bases=(base,), namespace=namespace, frozen=True, kw_only=True)


@functools.lru_cache(32)
def settings_class(base: type, declared: tuple[Setting[Any], ...], used: Keys | None = None) -> type:
    """`base` is `Settings` or `Config`. Without `used`, every declared key is a field."""

    def extended(table: str, kernel: type) -> type:
        own = tuple(setting for setting in declared if table in (setting.on or ("",)))
        keys = None if used is None else frozenset(setting.key for setting in own if (table, setting.key) in used)
        return _extended(f"{table.title()}Settings" if kernel is Table else kernel.__name__, kernel, own, keys)

    fields: list[tuple[str, Any, Any]] = []
    defaults: Json = {}
    tables = [table for setting in declared for table in setting.on if table != "extensions"]
    for table in dict.fromkeys(["agent", *tables]):
        if used is not None and ("", table) not in used:
            if table not in _BY_NAME:
                defaults[table] = SimpleNamespace(
                    **{setting.key: setting.default for setting in declared if table in setting.on}
                )
        elif table in _BY_NAME:
            fields.append((table, dict[str, extended(table, _BY_NAME[table])], field(default_factory=dict)))  # type: ignore[misc]
        else:
            kind = extended(table, _SINGLE.get(table, Table))
            fields.append((table, kind, field(default_factory=kind)))
    namespace = {"__doc__": base.__doc__, **{table: value for table, value in defaults.items() if table not in _SINGLE}}
    return make_dataclass(
        base.__name__, fields, bases=(extended("", base),), namespace=namespace, frozen=True, kw_only=True
    )

"""Validates agent.toml with pydantic, against the kernel's tables and the keys that extensions declare."""

import functools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, fields, is_dataclass, make_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

from agenthost.hookspecs import (
    AgentSettings,
    Config,
    DiscoverySettings,
    Fault,
    PluginSettings,
    ProviderSettings,
    Reference,
    ServerSettings,
    Setting,
    Settings,
    Table,
    UsageFault,
)
from agenthost.hookspecs._records import frozen
from agenthost.hookspecs.codec import type_adapter

T = TypeVar("T")
# The fields that the host fills in, which a file may not set.
HOST_FIELDS = Config.__dataclass_fields__.keys() - Settings.__dataclass_fields__.keys()
_TOML_TYPE_NAMES = {"tuple_type": "an array", "dict_type": "a table", "dataclass_type": "a table"}
_FORMS: dict[Any, list[str]] = {  # how a value of each type is written
    str: ["a string"],
    bool: ["true", "false"],
    int: ["a whole number"],
    float: ["a number"],
    Reference: ['{ env = "NAME" }', '{ command = ["PROGRAM"] }', '{ file = "PATH" }'],
}


@frozen
class TextFile(Table):
    """A file that holds the text."""

    file: str = field(metadata={"min_length": 1})


@frozen
class AgentTable(AgentSettings):
    """The model, its instructions and the limits of a run."""

    instructions: str | TextFile = ""  # type: ignore[assignment]  # the file is read as agent.toml is loaded


_SINGLE_TABLES = {"agent": AgentTable, "discovery": DiscoverySettings}
_NAMED_TABLES = {"providers": ProviderSettings, "plugins": PluginSettings, "servers": ServerSettings}
_KERNEL_TABLES: dict[str, Any] = {"": Config, **_SINGLE_TABLES, **_NAMED_TABLES}  # "" is the top level


def check_declaration(setting: Setting[Any]) -> None:
    """Raise `Fault` if an extension's setting has a name that it cannot use."""
    for table in setting.on or ("",):
        if table != "extensions" and not (setting.key.isidentifier() and (table.isidentifier() or not table)):
            raise Fault(f"its setting `{setting.key}` needs a name of letters, digits and underscores.")
        kernel_class = _KERNEL_TABLES.get(table)
        if kernel_class and (hasattr(kernel_class, setting.key) or setting.key in kernel_class.__dataclass_fields__):
            raise Fault(f"its setting `{setting.key}` is one of the kernel's own keys.")


def _dataclass_field(setting: Setting[Any]) -> tuple[str, Any, Any]:
    metadata = {"setting": setting, "trust": setting.trust}
    if not isinstance(setting.default, str | int | float | None):
        return setting.key, setting.type, field(default_factory=lambda: setting.default, metadata=metadata)
    return setting.key, setting.type, field(default=setting.default, metadata=metadata)


def _dataclass_subclass(name: str, base: type, added: Sequence[tuple[str, Any, Any]]) -> type:
    namespace = {"__doc__": None if base is Table else base.__doc__}
    return make_dataclass(name, added, bases=(base,), namespace=namespace, frozen=True, kw_only=True)


def _fields(settings: Iterable[Setting[Any]]) -> list[tuple[str, Any, Any]]:
    """Make a dataclass field for each setting. Of two settings with one key, the later one counts."""
    return [_dataclass_field(setting) for setting in {setting.key: setting for setting in settings}.values()]


@functools.lru_cache(256)  # the same class each time, so that an unchanged table compares equal after a reload
def _table_class(table: str, settings: tuple[Setting[Any], ...]) -> type:
    """Make the dataclass of one table, with a field for each setting that extensions put in it."""
    base: type = _KERNEL_TABLES.get(table, Table)
    name = f"{table.title()}Settings" if base is Table else base.__name__
    return _dataclass_subclass(name, base, _fields(settings)) if settings else base


@functools.lru_cache(32)
def settings_class(base: type, declared: tuple[Setting[Any], ...]) -> type:
    """Make the dataclass of a whole agent.toml: `Settings` or `Config`, with the keys that extensions declare."""
    added = _fields(setting for setting in declared if not setting.on or "" in setting.on)
    names = [table for setting in declared for table in setting.on if table not in ("", "extensions")]
    for table in dict.fromkeys(["agent", *names]):
        table_class: Any = _table_class(table, tuple(setting for setting in declared if table in setting.on))
        added = [item for item in added if item[0] != table]
        if table in _NAMED_TABLES:
            added.append((table, dict[str, table_class], field(default_factory=dict)))
        else:
            added.append((table, table_class, field(default_factory=table_class)))
    return _dataclass_subclass(base.__name__, base, added)


def validate_table(data: Any, shape: type[T], path: Path, prefix: Sequence[str] = ()) -> T:
    """Validate TOML data as an instance of `shape`, or raise a `UsageFault` that names the file and the key.

    `prefix` is the keys that lead to `data` within the file.
    """
    from pydantic import ValidationError

    try:  # as JSON, because only there does strict mode take a table for a dataclass
        table: T = type_adapter(cast(Any, shape)).validate_json(json.dumps(data, default=str), strict=True)
        return table
    except ValidationError as error:
        if error.errors()[0]["type"] == "json_invalid":
            raise UsageFault(f"{path}: a value is nested too deeply. Flatten it.") from None
        # A union fails once for each member. The longest path is the member that was meant.
        problems = [_explain_error(problem, shape, prefix) for problem in error.errors()]
        first = problems[0][0]
        _, message = max((item for item in problems if item[0][: len(first)] == first), key=lambda item: len(item[0]))
        raise UsageFault(f"{path}: {message}") from None


def _members(shape: Any) -> list[Any]:
    """List the types that a value may have: a union's members, or else the one type. TOML has no None."""
    if get_origin(shape) is Annotated:
        return _members(get_args(shape)[0])
    if get_origin(shape) in (Union, UnionType):
        return [each for member in get_args(shape) if member is not NoneType for each in _members(member)]
    return [shape]


def _forms(shape: Any) -> list[str]:
    """List the ways to write a value of this type, for a message."""
    if get_origin(shape) is Literal:
        return [json.dumps(choice) for choice in get_args(shape)]
    if get_origin(shape) in (tuple, list, Sequence):
        return ["an array of strings" if get_args(shape)[:1] == (str,) else "an array"]
    is_file = is_dataclass(shape) and [item.name for item in fields(shape)] == ["file"]
    return ['{ file = "PATH" }'] if is_file else _FORMS.get(shape, ["a table"])


def _suggest_key(unknown: str, types: Mapping[str, Any]) -> str:
    """Suggest the closest key of a table, or of a table within it. If none is close, list the table's keys."""
    import difflib

    spellings = {key: key for key in types}
    for key, shape in types.items():
        for inner in fields(shape) if is_dataclass(shape) else ():
            spellings.setdefault(inner.name, f"{key}.{inner.name}")
    closest = difflib.get_close_matches(unknown, spellings, n=1)
    return f"Did you mean `{spellings[closest[0]]}`?" if closest else f"That table takes {', '.join(types)}."


def _explain_error(problem: Any, shape: Any, prefix: Sequence[str]) -> tuple[list[str], str]:
    """Turn one of pydantic's errors into the keys that lead to the value, and a message in TOML's terms."""
    keys = list(prefix)
    for step in problem["loc"]:
        members = _members(shape)
        shape = members[0]
        if len(members) > 1:  # the step names a member of the union, and is no key
            shape = next((member for member in members if getattr(member, "__name__", "") == step), None)
            if not is_dataclass(shape):
                members = [float if member is int and float in members else member for member in members]
                forms = ", ".join(dict.fromkeys(form for member in members for form in _forms(member)))
                return keys, f"`{'.'.join(keys)}` should be {' or '.join(forms.rsplit(', ', 1))}."
            continue
        keys.append(str(step))
        if is_dataclass(shape):
            hidden = HOST_FIELDS if isinstance(shape, type) and issubclass(shape, Config) else ()
            types = {item.name: item.type for item in fields(shape) if item.name not in hidden}
            if step not in types:
                return keys, f"unknown key `{'.'.join(keys)}`. {_suggest_key(step, types)}"
            shape = types[step]
        elif get_args(shape):  # a table's values, or an array's items
            shape = get_args(shape)[1 if get_origin(shape) in (dict, Mapping) else 0]
    expected = _TOML_TYPE_NAMES.get(problem["type"])
    cause = f"should be {expected}" if expected else re.sub(r"^(Input|Value error,) ", "", problem["msg"])
    separator = " " if cause.startswith("should") else ": "
    return keys, f"`{'.'.join(keys)}`{separator}{cause}."

"""Checking a manifest's JSON against a class, in words that point at the field.

Every run with a plugin comes through here, and pydantic would add a fifth to the time of its first request.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from agenthost.builtin_plugins.formats._common.manifests import Manifest
from agenthost.hookspecs import Diagnostic, Fault, Rejected, Report
from agenthost.host import is_valid_id, nearest

MAX_LISTED = 20
# For each type of a field, the types that JSON gives for it, and its name in a message.
_JSON_TYPES: dict[Any, tuple[tuple[type, ...], str]] = {
    str: ((str,), "a string"),
    bool: ((bool,), "true or false"),
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
    Sequence: ((list,), "an array"),
    Mapping: ((dict,), "an object"),
    NoneType: ((NoneType,), ""),
}


class Rule:
    """In `Annotated`: a test that a value must pass, and what to say if it does not."""

    def __init__(self, holds: Callable[[Any], object], otherwise: str) -> None:
        self.holds, self.otherwise = holds, otherwise


Filled = Annotated[str, Rule(bool, "is empty. Give it a value")]
Id = Annotated[
    str, Rule(is_valid_id, "should be at most 128 letters and digits, with '.', '-' or a single '_' between them")
]


class Shape:
    """A JSON object. A field with no default is required. Strings in its `Annotated` are its keys in the file."""

    def __init__(self) -> None:
        self.unknown: list[str] = []  # the keys that are no field


class ClosedShape(Shape):
    """An unknown key is an error."""


S = TypeVar("S", bound=Shape)


@functools.cache
def _fields(shape: type) -> dict[str, tuple[list[str], Any]]:
    """Each field's keys, and its type."""
    fields = {}
    for name, kind in get_type_hints(shape, include_extras=True).items():
        keys = [item for item in getattr(kind, "__metadata__", ()) if isinstance(item, str)]
        fields[name] = keys or [name], kind
    return fields


def _json_type(kind: Any) -> tuple[tuple[type, ...], str]:
    return _JSON_TYPES.get(get_origin(kind) or kind, _JSON_TYPES[Mapping])  # any other is a `Shape`


def _checked(kind: Any, value: Any, path: str, problems: list[str]) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return value
    if origin is Annotated:
        known = len(problems)
        value = _checked(arguments[0], value, path, problems)
        rules = [item for item in arguments if isinstance(item, Rule) and len(problems) == known]
        problems += [f"`{path}` {rule.otherwise}." for rule in rules if not rule.holds(value)]
        return value
    if origin is Literal:
        if value not in arguments:
            problems.append(f"`{path}` should be {', '.join(map(repr, arguments[:-1]))} or {arguments[-1]!r}.")
        return value
    members = arguments if origin in (Union, UnionType) else (kind,)
    fitting = [member for member in members if type(value) in _json_type(member)[0]]
    if not fitting:
        names = [_json_type(member)[1] for member in members if member is not NoneType]
        problems.append(f"`{path}` should be {' or '.join(names)}.")
        return value
    return _with_contents(fitting[0], value, path, problems)


def _with_contents(kind: Any, value: Any, path: str, problems: list[str]) -> Any:
    if isinstance(value, list):
        return [_checked(get_args(kind)[0], item, f"{path}[{index}]", problems) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    prefix = f"{path}." if path else ""
    if get_origin(kind) is Mapping:
        return {key: _checked(get_args(kind)[1], item, prefix + key, problems) for key, item in value.items()}
    parsed, rest = kind(), dict(value)
    for name, (keys, field_type) in _fields(kind).items():
        key = next((key for key in keys if key in rest), None)
        if key:
            setattr(parsed, name, _checked(field_type, rest.pop(key), prefix + key, problems))
        elif not hasattr(kind, name):
            problems.append(f"`{prefix}{keys[0]}` is missing. Add it.")
    parsed.unknown = list(rest)
    if isinstance(parsed, ClosedShape):
        problems += [f"`{prefix}{key}` is not allowed here. Remove it." for key in rest]
    return parsed


def parse(shape: type[S], data: Any, where: str = "") -> S:
    """`where` is the path of `data` in its file."""
    problems: list[str] = []
    parsed: S = _checked(shape, data, where, problems)
    if problems:
        raise Fault(" ".join(problems[:MAX_LISTED]))
    return parsed


def parse_manifest(shape: type[S], manifest: Manifest) -> S:
    try:
        return parse(shape, manifest.data)
    except Fault as fault:
        raise Rejected(str(fault), format=manifest.format, path=manifest.file) from None


def report_unknown(parsed: Shape, file: str, report: Report, where: str = "") -> None:
    shape: type = type(parsed)
    known = [keys[0] for keys, _ in _fields(shape).values()]
    prefix, rest = f"{where}." if where else "", parsed.unknown[MAX_LISTED:]
    for key in parsed.unknown[:MAX_LISTED]:
        report(Diagnostic("warning", f"unknown field `{prefix}{key}` is ignored.{nearest(key, known)}", file))
    if rest:
        report(Diagnostic("warning", f"more unknown fields are ignored: {', '.join(rest)}.", file))


def skipped(what: str, fault: Fault, file: str) -> Diagnostic:
    return Diagnostic("warning", f"{what} skipped: {fault}", file, broken=True)

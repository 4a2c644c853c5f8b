"""Converting arguments that their schema forbids, where it leaves one reading.

This is no validator. It reads types, `enum`, `const` and the shape of objects and arrays, and takes whatever else a
schema says as allowing anything. So a value that may be valid is never changed.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from agenthost.builtin_plugins.support.claude_tools import claude_arguments
from agenthost.hookspecs import Json, Tool

MAX_STEPS = 200  # in expanding one value's schema, which may refer to itself
MAX_DEPTH = 32
MAX_LITERAL = 20_000  # characters that are read as Python
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_ENVELOPES = ("arguments", "args", "parameters", "params", "input", "kwargs", "properties")
_COMBINING = frozenset(("$ref", "allOf", "anyOf", "oneOf"))
_NARROWING = _COMBINING | {"enum", "const"}
Reading = list[Json]  # one way to satisfy a schema: all of these must hold


class _TooComplex(Exception):
    pass


def _may_equal(choice: Any, value: Any) -> bool:
    if isinstance(value, dict | list):
        return type(choice) is type(value)
    return bool(choice == value) and isinstance(choice, bool) == isinstance(value, bool)  # True equals 1 in Python


def _allows(rule: Json, value: Any) -> bool:
    """By the value's own type, whatever it holds."""
    if value is None and rule.get("nullable") is True:
        return True
    choices = [rule["const"]] if "const" in rule else rule.get("enum")
    if isinstance(choices, list) and not any(_may_equal(choice, value) for choice in choices):
        return False
    kinds = rule.get("type")
    if not isinstance(kinds, str | list):
        return True
    kinds = [kinds] if isinstance(kinds, str) else kinds
    kind = "integer" if isinstance(value, float) and value.is_integer() else _TYPES.get(type(value), "null")
    is_unknown = any(name != "null" and name not in _TYPES.values() for name in kinds)
    return kind in kinds or (kind == "integer" and "number" in kinds) or is_unknown


def _plainly_fits(value: Any, schema: Any) -> bool:
    """The usual case, told quickly."""
    is_scalar = isinstance(value, str | int | float) and isinstance(schema, dict)
    return is_scalar and schema.get("type") == _TYPES.get(type(value)) and _NARROWING.isdisjoint(schema)


def is_deep(value: Any, room: int = MAX_DEPTH) -> bool:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return room < 0 or any(is_deep(member, room - 1) for member in members)


def decoded(text: str) -> Any:
    """The data that the text spells, as JSON or as a Python list or dict. Raises `ValueError` if it spells none."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        try:
            value = json.loads(text)
        except ValueError:
            if not text.startswith(("[", "{")) or len(text) > MAX_LITERAL or "\\" in text:
                raise
            import ast

            value = ast.literal_eval(text)
        if is_deep(value):
            raise ValueError("it is nested too deeply")
        return json.loads(json.dumps(value, allow_nan=False))
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError(str(error)) from None


def _conversions(value: Any, reading: Reading) -> Iterator[Any]:
    if type(value) is int:
        yield str(value)
    if not isinstance(value, str):
        return
    for rule in reading:
        choices = rule.get("enum")
        for choice in choices if isinstance(choices, list) else ():
            if isinstance(choice, str) and choice.casefold() == value.casefold():
                yield choice
    with suppress(ValueError):
        data = decoded(value)
        data = decoded(data) if isinstance(data, str) else data  # encoded twice
        is_whole = isinstance(data, float) and data.is_integer() and abs(data) < 2**53
        yield int(data) if is_whole else data


def _property_schemas(reading: Reading, key: str) -> list[Any]:
    schemas = []
    for rule in reading:
        properties = rule.get("properties")
        if isinstance(properties, dict) and key in properties:
            schemas.append(properties[key])
        elif "patternProperties" not in rule:
            schemas.append(rule.get("additionalProperties"))
    return schemas


def _item_schemas(reading: Reading, index: int) -> list[Any]:
    schemas = []
    for rule in reading:
        items = rule.get("items")
        leading, rest = (items, None) if isinstance(items, list) else (rule.get("prefixItems"), items)
        schemas.append(leading[index] if isinstance(leading, list) and index < len(leading) else rest)
    return schemas


def _required(reading: Reading) -> list[Any]:
    return [key for rule in reading if isinstance(rule.get("required"), list) for key in rule["required"]]


class _Repair:
    """Each method gives the same object where nothing changes."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._steps = 0
        self._known: dict[tuple[int, ...], list[Reading]] = {}
        self._done: dict[tuple[int, ...], tuple[Any, tuple[Any, bool]]] = {}  # or nested unions take exponential time

    def _target(self, reference: Any) -> Any:
        if not (isinstance(reference, str) and re.match("#(/|$)", reference)):
            return None
        target: Any = self._root
        try:
            for step in unquote(reference).split("/")[1:]:
                target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return None
        return target

    def _expand(self, schemas: list[Any]) -> list[Reading]:
        readings: list[Reading] = [[]]
        for schema in (schema for schema in schemas if isinstance(schema, dict)):
            factors = [[[schema]]]
            if not _COMBINING.isdisjoint(schema):
                self._steps += 1
                if self._steps > MAX_STEPS:
                    raise _TooComplex
                parts = schema.get("allOf")
                factors.append(
                    self._expand([self._target(schema.get("$ref")), *(parts if type(parts) is list else ())])
                )
                for branches in (schema.get("anyOf"), schema.get("oneOf")):
                    if isinstance(branches, list) and branches:
                        factors.append([reading for branch in branches for reading in self._expand([branch])])
            for factor in factors:
                if len(readings) * len(factor) > MAX_STEPS:
                    raise _TooComplex
                readings = [reading + more for reading in readings for more in factor]
        return readings

    def readings(self, schemas: list[Any]) -> list[Reading]:
        key = tuple(map(id, schemas))
        if key not in self._known:
            self._steps = 0
            try:
                self._known[key] = self._expand(schemas)
            except (_TooComplex, RecursionError):
                self._known[key] = [[]]
        return self._known[key]

    def fit(self, value: Any, schemas: list[Any], depth: int = 0) -> tuple[Any, bool]:
        """The value, repaired as far as it can be, and whether it then fits."""
        if depth > MAX_DEPTH or (len(schemas) == 1 and _plainly_fits(value, schemas[0])):
            return value, True
        key = (id(value), *map(id, schemas))
        if key not in self._done:
            self._done[key] = value, self._fit(value, self.readings(schemas), depth)
        return self._done[key][1]

    def _fit(self, value: Any, readings: list[Reading], depth: int) -> tuple[Any, bool]:
        options = [(value, reading) for reading in readings if all(_allows(rule, value) for rule in reading)]
        options = options or [
            (converted, reading)
            for reading in readings
            for converted in _conversions(value, reading)
            if all(_allows(rule, converted) for rule in reading)
        ]
        results = [self._fit_members(option, reading, depth + 1) for option, reading in options]
        fitting = [result for result, fits in results if fits]
        if any(result is value for result in fitting):
            return value, True
        candidates = fitting or [result for result, _ in results]
        if len(candidates) == 1 or len({json.dumps(candidate, default=str) for candidate in candidates}) == 1:
            return candidates[0], bool(fitting)
        return value, False

    def _fit_members(self, value: Any, reading: Reading, depth: int) -> tuple[Any, bool]:
        if isinstance(value, list):
            items = [self.fit(item, _item_schemas(reading, index), depth) for index, item in enumerate(value)]
            is_same = all(new is old for (new, _), old in zip(items, value, strict=True))
            return value if is_same else [item for item, _ in items], all(fits for _, fits in items)
        if not isinstance(value, dict):
            return value, True
        required, members = _required(reading), {}
        all_fit = all(key in value for key in required if isinstance(key, str))
        for key, member in value.items():
            schemas = _property_schemas(reading, key)
            new, fits = self.fit(member, schemas, depth)
            if member is None and not fits and key not in required:
                continue
            members[key], all_fit = new, all_fit and fits and not any(schema is False for schema in schemas)
        is_same = len(members) == len(value) and all(members[key] is member for key, member in value.items())
        return value if is_same else members, all_fit


def _unwrapped(arguments: Json, schema: Json) -> Json:
    """`{"arguments": {...}}`, where the tool needs what is inside."""
    if len(arguments) != 1:
        return arguments
    ((key, inner),) = arguments.items()
    properties = schema.get("properties")
    if key not in _ENVELOPES or not isinstance(properties, dict) or key in properties:
        return arguments
    with suppress(ValueError):
        inner = decoded(inner) if isinstance(inner, str) else inner
    is_forbidden = schema.get("required") or schema.get("additionalProperties") is False
    return inner if is_forbidden and isinstance(inner, dict) and inner.keys() <= properties.keys() else arguments


def repaired(arguments: Json, schema: Json) -> Json:
    """The same object, unless something was converted or dropped."""
    properties = schema.get("properties")
    properties = properties if isinstance(properties, dict) and _COMBINING.isdisjoint(schema) else {}
    if all(_plainly_fits(value, properties.get(key)) for key, value in arguments.items()):
        return arguments
    result = _Repair(schema).fit(_unwrapped(arguments, schema), [schema])[0]
    return result if isinstance(result, dict) else arguments


def with_own_keys(arguments: Json, tool: Tool) -> Json:
    """Published commands tell the model Claude Code's names for a built-in tool's arguments, such as `file_path`."""
    ours = {theirs: own for own, theirs in claude_arguments(tool).items() if own not in arguments}
    if ours.keys().isdisjoint(arguments):
        return arguments
    return {ours.get(key, key): value for key, value in arguments.items()}

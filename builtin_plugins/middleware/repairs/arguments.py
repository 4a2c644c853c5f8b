"""Convert arguments that their schema forbids, where there is only one way to do it and nothing is lost.

This is no validator. It reads types, `enum`, `const` and the shape of objects and arrays, and takes whatever else a
schema says as allowing anything. So a value that may be valid is never changed.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from agenthost.builtin_plugins.support.json_data import MAX_ARGUMENT_DEPTH, decode_arguments, load_json, unique_keys
from agenthost.builtin_plugins.support.json_schema import resolve_ref
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.hookspecs import Json, Tool

MAX_STEPS = 200  # in expanding one value's schema, which may refer to itself
MAX_DEPTH = 32  # values below this are left as they are
MAX_LISTED_REPAIRS = 10  # repairs that are listed for one call
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_STRING_OR_WORD = re.compile(r""""[^"]*"|'[^']*'|\w+""")
_QUOTED = re.compile(r'"(?:\\.|[^"\\])*"')
_THOUSANDS = re.compile(r"(?<![\d.])[1-9]\d{0,2}[.,]\d{3}(?!\d)")  # 1.000 and [1,200] may each hold one large number
_WORD = re.compile(r"[A-Za-z_ -]{3,}")  # in a unit or a flag, such as 1M, Mb or -R, case has a meaning
_ENVELOPES = ("arguments", "args", "parameters", "params", "input", "kwargs", "properties")
_COMBINING = frozenset(("$ref", "allOf", "anyOf", "oneOf"))
_NARROWING = _COMBINING | {"enum", "const"}
Alternative = list[Json]  # one way to satisfy a schema: all of these must hold


class _TooComplex(Exception):
    """A schema has too many alternatives to expand."""


def _may_equal(choice: Any, value: Any) -> bool:
    if isinstance(value, dict | list):
        return type(choice) is type(value)
    return bool(choice == value) and isinstance(choice, bool) == isinstance(value, bool)  # True equals 1 in Python


def _allows(rule: Json, value: Any) -> bool:
    """Tell whether a rule allows a value by its type and its choices, whatever the value holds."""
    if value is None and (rule.get("nullable") is True or ("default" in rule and rule["default"] is None)):
        return True
    choices = [rule["const"]] if "const" in rule else rule.get("enum")
    if isinstance(choices, list) and not any(_may_equal(choice, value) for choice in choices):
        return False
    return _allows_type(rule, value)


def _allows_type(rule: Json, value: Any) -> bool:
    kinds = rule.get("type")
    if not isinstance(kinds, str | list):
        return True
    kinds = [kinds] if isinstance(kinds, str) else kinds
    kind = "integer" if isinstance(value, float) and value.is_integer() else _TYPES.get(type(value), "null")
    is_unknown = any(name != "null" and name not in _TYPES.values() for name in kinds)
    return kind in kinds or (kind == "integer" and "number" in kinds) or is_unknown


def _plainly_fits(value: Any, schema: Any) -> bool:
    """Tell quickly whether a scalar has the type that a simple schema asks for, which is the usual case."""
    is_scalar = isinstance(value, str | int | float) and isinstance(schema, dict)
    return is_scalar and schema.get("type") == _TYPES.get(type(value)) and _NARROWING.isdisjoint(schema)


def _exact_number(text: str) -> int | float:
    """Parse a number, and raise `ValueError` if a server that reads numbers as doubles would get another one."""
    number = float(text)
    if not abs(number) < 2**53 or Decimal(repr(number)) != Decimal(text):
        raise ValueError(f"{text} cannot be held exactly")
    return int(text) if text.lstrip("-").isdigit() else number


_EXACT_JSON = json.JSONDecoder(
    object_pairs_hook=unique_keys, parse_int=_exact_number, parse_float=_exact_number, parse_constant=_exact_number
)


def _python_token_as_json(token: re.Match[str]) -> str:
    return json.dumps(token[0][1:-1]) if token[0].startswith("'") else _PYTHON_WORDS.get(token[0], token[0])


def with_json_spelling(text: str) -> str:
    """Turn Python's quotes and words into JSON's, unless the text has an escape, which the two may read differently."""
    return text if "\\" in text else _STRING_OR_WORD.sub(_python_token_as_json, text)


def _parse_literal(text: str) -> Any:
    """Read the data that a string spells as JSON. Raises `ValueError` if it spells none, or has another reading.

    Python's quotes and words are taken too, but not its grammar, in which `[1,000]` and `['a' 'b']` are lists.
    """
    text = text.strip()
    if text.lower() in ("true", "false"):
        text = text.lower()
    elif text.startswith(("[", "{")):
        text = with_json_spelling(text)
    data = load_json(text, _EXACT_JSON, MAX_ARGUMENT_DEPTH)
    if data is None or _THOUSANDS.search(_QUOTED.sub('""', text)):  # "null" may be a word, and null may mean "all"
        raise ValueError(f"{text} has two readings")
    return int(data) if isinstance(data, float) and data.is_integer() else data


def _listed(alternative: Alternative, keyword: str) -> list[Any]:
    """Return all that the rules list under a keyword, such as `required`."""
    return [item for rule in alternative if isinstance(rule.get(keyword), list) for item in rule[keyword]]


def _conversions(value: Any, alternative: Alternative) -> Iterator[Any]:
    """Yield the values that this one could have been meant as, such as 5 for "5"."""
    if type(value) is int:
        yield str(value)
    if not isinstance(value, str):
        return
    if _WORD.fullmatch(value):
        choices = _listed(alternative, "enum")
        yield from (choice for choice in choices if isinstance(choice, str) and choice.lower() == value.lower())
    with suppress(ValueError, ArithmeticError):  # Decimal refuses a huge exponent
        data = _parse_literal(value)
        yield _parse_literal(data) if isinstance(data, str) else data  # encoded twice


def _property_schemas(alternative: Alternative, key: str) -> list[Any]:
    """Return the schemas that an object's member with this key must satisfy."""
    schemas = []
    for rule in alternative:
        properties = rule.get("properties")
        if isinstance(properties, dict) and key in properties:
            schemas.append(properties[key])
        elif "patternProperties" not in rule:
            schemas.append(rule.get("additionalProperties"))
    return schemas


def _item_schemas(alternative: Alternative, index: int) -> list[Any]:
    """Return the schemas that an array's item at this index must satisfy."""
    schemas = []
    for rule in alternative:
        items = rule.get("items")
        leading, rest = (items, None) if isinstance(items, list) else (rule.get("prefixItems"), items)
        schemas.append(leading[index] if isinstance(leading, list) and index < len(leading) else rest)
    return schemas


class _Repair:
    """Converts values to fit one root schema. A value that needs no change is returned as the same object."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._steps = 0
        self._expanded: dict[tuple[int, ...], list[Alternative]] = {}
        self._results: dict[tuple[int, ...], tuple[Any, tuple[Any, bool]]] = {}  # a memo, for nested unions

    def _expand(self, schemas: list[Any]) -> list[Alternative]:
        """Expand `$ref`, `allOf`, `anyOf` and `oneOf` into alternatives, each a list of schemas that all apply."""
        alternatives: list[Alternative] = [[]]
        for schema in (schema for schema in schemas if isinstance(schema, dict)):
            factors = [[[schema]]]
            if not _COMBINING.isdisjoint(schema):
                self._steps += 1
                if self._steps > MAX_STEPS:
                    raise _TooComplex
                target = resolve_ref(self._root, schema.get("$ref"))
                factors.append(self._expand([target, *_listed([schema], "allOf")]))
                for keyword in ("anyOf", "oneOf"):
                    if branches := _listed([schema], keyword):
                        factors.append([alternative for branch in branches for alternative in self._expand([branch])])
            for factor in factors:
                if len(alternatives) * len(factor) > MAX_STEPS:
                    raise _TooComplex
                alternatives = [alternative + more for alternative in alternatives for more in factor]
        return alternatives

    def alternatives(self, schemas: list[Any]) -> list[Alternative]:
        """List the alternative ways to satisfy all of these schemas. Too many of them count as allowing anything."""
        key = tuple(map(id, schemas))
        if key not in self._expanded:
            self._steps = 0
            try:
                self._expanded[key] = self._expand(schemas)
            except (_TooComplex, RecursionError):
                self._expanded[key] = [[]]
        return self._expanded[key]

    def fit(self, value: Any, schemas: list[Any], depth: int = 0) -> tuple[Any, bool]:
        """Convert a value as far as possible, and return it with whether it then fits the schemas."""
        if depth > MAX_DEPTH or (len(schemas) == 1 and _plainly_fits(value, schemas[0])):
            return value, True
        key = (id(value), *map(id, schemas))
        if key not in self._results:
            self._results[key] = value, self._fit(value, self.alternatives(schemas), depth)
        return self._results[key][1]

    def _fit(self, value: Any, alternatives: list[Alternative], depth: int) -> tuple[Any, bool]:
        """Return the value, converted if exactly one conversion suits the alternatives, and whether it then fits."""
        options = [
            (value, alternative) for alternative in alternatives if all(_allows(rule, value) for rule in alternative)
        ]
        options = options or [
            (converted, alternative)
            for alternative in alternatives
            for converted in _conversions(value, alternative)
            if all(_allows(rule, converted) for rule in alternative)
        ]
        results = [self._fit_members(option, alternative, depth + 1) for option, alternative in options]
        fitting = [result for result, fits in results if fits]
        if any(result is value for result in fitting):
            return value, True
        candidates = fitting or [result for result, _ in results]
        if len(candidates) == 1 or len({json.dumps(candidate, default=str) for candidate in candidates}) == 1:
            return candidates[0], bool(fitting)
        return value, False

    def _fit_members(self, value: Any, alternative: Alternative, depth: int) -> tuple[Any, bool]:
        """Convert a list's items or an object's members to their schemas, and return whether all of them fit."""
        if isinstance(value, list):
            items = [self.fit(item, _item_schemas(alternative, index), depth) for index, item in enumerate(value)]
            is_same = all(new is old for (new, _), old in zip(items, value, strict=True))
            return value if is_same else [item for item, _ in items], all(fits for _, fits in items)
        if not isinstance(value, dict):
            return value, True
        members = {}
        all_fit = all(key in value for key in _listed(alternative, "required") if isinstance(key, str))
        for key, member in value.items():
            schemas = _property_schemas(alternative, key)
            new, fits = self.fit(member, schemas, depth)
            members[key], all_fit = new, all_fit and fits and not any(schema is False for schema in schemas)
        is_same = all(members[key] is member for key, member in value.items())
        return value if is_same else members, all_fit

    def wrong_types(self, value: Any, alternatives: list[Alternative], path: str) -> Iterator[tuple[str, Any]]:
        """Find the values, at or inside this one, whose type no alternative allows. Each comes with its path."""
        allows = _allows if value is None else _allows_type
        alternatives = [alternative for alternative in alternatives if all(allows(rule, value) for rule in alternative)]
        if not alternatives:
            yield path, value
            return
        for key, member in _members(value):
            schemas_of: Any = _item_schemas if isinstance(key, int) else _property_schemas
            inner = {
                id(each): each
                for alternative in alternatives
                for each in self.alternatives(schemas_of(alternative, key))
            }
            yield from self.wrong_types(member, list(inner.values()), _path(path, key))


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    return value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()


def _path(parent: str, key: str | int) -> str:
    return f"{parent}[{key}]" if isinstance(key, int) else f"{parent}.{key}" if parent else key


def _short_json(value: Any) -> str:
    return one_line(json.dumps(value, ensure_ascii=False), 80)


def _wrapped(tool: Tool, arguments: Json) -> Iterator[tuple[str, Json, bool]]:
    """Find the objects that hold the tool's arguments under a key that it does not have.

    Each comes with that key, and with whether it holds nothing else.
    """
    listed = tool.input_schema.get("properties")
    if isinstance(listed, dict) and arguments.keys() <= listed.keys():
        return
    rules = (rule for each in _Repair(tool.input_schema).alternatives([tool.input_schema]) for rule in each)
    names = {name for rule in rules if isinstance(rule.get("properties"), dict) for name in rule["properties"]}
    names.update(tool.argument_aliases.values())
    for key in (key for key in arguments if names and key not in names):
        with suppress(ValueError):
            inner = decode_arguments(arguments[key])
            if inner.keys() & (names - arguments.keys() | {key}):
                yield key, inner, inner.keys() <= names


def _without_envelope(tool: Tool, arguments: Json) -> Json:
    """Take the arguments out of an envelope such as `{"arguments": {...}}`, if that is all that the call holds."""
    is_open = tool.input_schema.get("additionalProperties") and not tool.input_schema.get("required")
    for key, inner, is_pure in _wrapped(tool, arguments):
        if key in _ENVELOPES and len(arguments) == 1 and is_pure and not is_open:
            return inner
    return arguments


def _all_plainly_fit(arguments: Json, schema: Json) -> bool:
    properties = schema.get("properties")
    properties = properties if isinstance(properties, dict) and _COMBINING.isdisjoint(schema) else {}
    return all(_plainly_fits(value, properties.get(key)) for key, value in arguments.items())


def repaired(arguments: Json, schema: Json) -> Json:
    """Convert arguments to fit a schema. The result is the same object if nothing was converted."""
    if _all_plainly_fit(arguments, schema):
        return arguments
    result = _Repair(schema).fit(arguments, [schema])[0]
    return result if isinstance(result, dict) else arguments


def _conversions_made(given: Any, used: Any, path: str) -> Iterator[str]:
    """Describe each value that differs between the given arguments and the converted ones."""
    if given is used:
        return
    if not isinstance(given, dict | list):
        yield f"`{path}` was converted from {_short_json(given)} to {_short_json(used)}"
    for key, member in _members(given):
        yield from _conversions_made(member, used[key], _path(path, key))


def repair_for_tool(tool: Tool, arguments: Json) -> tuple[Json, list[str]]:
    """Convert arguments to fit a tool, and describe each repair for the model."""
    inner = _without_envelope(tool, arguments)
    repairs = [] if inner is arguments else [f"the arguments were taken out of `{next(iter(arguments))}`"]
    # Published commands tell the model Claude Code's keys for a built-in tool's arguments, such as `file_path`.
    ours = {theirs: own for own, theirs in tool.argument_aliases.items() if theirs in inner and own not in inner}
    repairs += [f"`{theirs}` was taken to mean `{own}`" for theirs, own in ours.items()]
    given = {ours.get(key, key): value for key, value in inner.items()}
    used = repaired(given, tool.input_schema)
    repairs += _conversions_made(given, used, "")
    if len(repairs) > MAX_LISTED_REPAIRS:
        repairs[MAX_LISTED_REPAIRS:] = [f"there were {len(repairs) - MAX_LISTED_REPAIRS} more repairs"]
    return used, repairs


def misfit(tool: Tool, arguments: Json) -> str:
    """Say which argument is wrapped in an unknown key, or has a type that the schema forbids, if any.

    Many servers check nothing. They would ignore that key, or take a null for "no filter".
    """
    if wrappers := [key for key, _, _ in _wrapped(tool, arguments)]:
        return f"the tool takes nothing inside `{wrappers[0]}`. Give its arguments at the top level."
    schema = tool.input_schema
    if _all_plainly_fit(arguments, schema):
        return ""
    repair = _Repair(schema)
    for path, value in repair.wrong_types(arguments, repair.alternatives([schema]), ""):
        if path:  # a schema that forbids an object altogether is the server's mistake
            advice = ", or leave it out if you mean to give none" if value is None else ""
            return f"`{path}` is {_short_json(value)}. Give it the type that the tool's schema states{advice}."
    return ""

"""Validates data against a JSON Schema. No reference is ever fetched, and every pattern has a deadline.

jsonschema is slow to import, so import this module where it is used.
"""

import functools
import itertools
import json
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema
from jsonschema import ValidationError

from agenthost.builtin_plugins.support.json_schema import SchemaError, check_depth, map_subschemas
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.hookspecs import Json

_MAX_PROBLEMS = 5
_PATTERN_SECONDS = 1
_KNOWN_DRAFT = re.compile(r"https?://json-schema\.org/(draft-0[467]|draft/(?:2019-09|2020-12))/schema#?")
_DRAFTS = {
    "draft-04": jsonschema.Draft4Validator,
    "draft-06": jsonschema.Draft6Validator,
    "draft-07": jsonschema.Draft7Validator,
    "draft/2019-09": jsonschema.Draft201909Validator,
    "draft/2020-12": jsonschema.Draft202012Validator,
}
_ESCAPE_CLASS_OR_END = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\$", re.DOTALL)


class MissingReference(SchemaError):
    """A `$ref` points outside its schema, or to nothing. The message is the reference."""


class Problem(NamedTuple):
    """One way in which a value does not fit its schema."""

    path: str  # such as $.items[0].name
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


def _matches(pattern: str, text: str) -> bool:
    """Search for a pattern as ECMAScript does: `$` is the very end, and digits and word characters are ASCII."""
    import regex

    translated = _ESCAPE_CLASS_OR_END.sub(lambda token: r"\Z" if token[0] == "$" else token[0], pattern)
    flags = regex.UNICODE if r"\p{" in pattern.lower() else regex.ASCII  # ASCII would narrow \p{L} too
    try:
        return regex.search(translated, text, flags, timeout=_PATTERN_SECONDS) is not None
    except (regex.error, OverflowError) as error:
        raise SchemaError(f"the pattern `{pattern}` is not a regular expression ({error})") from None
    except (TimeoutError, MemoryError):
        raise SchemaError(f"the pattern `{pattern}` took over {_PATTERN_SECONDS} s") from None


def _check_pattern(validator: Any, pattern: str, value: Any, schema: Json) -> Iterator[ValidationError]:
    """Check `pattern` with a deadline, in place of jsonschema's own check."""
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _check_multiple_of(validator: Any, step: float, value: Any, schema: Json) -> Iterator[ValidationError]:
    """Check `multipleOf` in decimal, since in binary 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _keys(value: Any) -> Iterator[str]:
    """Yield the keys of every object nested in a value."""
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            yield from _keys(member)


def _with_safe_patterns(schema: Json, keys: set[str]) -> Json:
    """Copy a schema so that jsonschema runs none of its patterns with `re`, which has no deadline.

    Three keywords read `patternProperties`, so each pattern there is replaced with the list of the `keys` that it
    matches. `$schema` is left out, because jsonschema would switch to its own class for that draft.
    """
    copy = map_subschemas(schema, lambda subschema: _with_safe_patterns(subschema, keys))
    copy.pop("$schema", None)
    if isinstance(copy.get("patternProperties"), dict):
        listed = {}
        for number, (pattern, subschema) in enumerate(copy["patternProperties"].items()):
            names = "|".join(rf"\A{re.escape(key)}\Z" for key in sorted(keys) if _matches(pattern, key))
            listed[f"(?#{number}){names or '(?!)'}"] = subschema
        copy["patternProperties"] = listed
    return copy


def _problem(error: ValidationError) -> Problem:
    """Describe an error in JSON's spelling, since jsonschema's messages use Python's."""
    message = error.message
    if message.startswith(repr(error.instance)):
        message = one_line(json.dumps(error.instance, ensure_ascii=False), 80) + message[len(repr(error.instance)) :]
    if error.validator == "type":
        message = message.rpartition(" of type ")[0] + f" of type {json.dumps(error.validator_value)}"
    elif error.validator == "additionalProperties":
        message = re.sub(r" any of the regexes: .*", " `patternProperties`", message, flags=re.DOTALL)
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.absolute_path)
    return Problem(f"${''.join(steps)}", one_line(message))


def _check_subschemas(resource: referencing.Resource[Any], resolver: Any) -> None:
    """Raise `SchemaError` for a reference or a pattern that would otherwise fail only once a value reached it."""
    schema = resource.contents if isinstance(resource.contents, dict) else {}
    for pattern in (schema.get("pattern"), *schema.get("patternProperties", ())):
        if pattern:
            _matches(pattern, "")
    reference = schema.get("$ref")
    if isinstance(reference, str) and not _KNOWN_DRAFT.match(reference):  # jsonschema ships the drafts' own schemas
        try:
            resolver.lookup(reference)
        except (referencing.exceptions.Unresolvable, ValueError, TypeError):
            raise MissingReference(reference) from None
    for subresource in resource.subresources():
        _check_subschemas(subresource, resolver.in_subresource(subresource))


@functools.cache  # making a class takes longer than most checks
def _with_our_keywords(draft: Any) -> Any:
    keywords = {"pattern": _check_pattern, "multipleOf": _check_multiple_of}
    return jsonschema.validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


class Validator:
    """Validates values against a schema, in the draft that its `$schema` names or else in 2020-12."""

    def __init__(self, schema: Json, *, check_formats: bool = False) -> None:
        self._schema = schema
        self._formats = jsonschema.FormatChecker() if check_formats else None
        named = _KNOWN_DRAFT.fullmatch(str(schema.get("$schema")))
        self._draft: Any = _DRAFTS[named[1] if named else "draft/2020-12"]
        self._class = _with_our_keywords(self._draft)

    def check_schema(self) -> None:
        """Raise `SchemaError` unless the schema is valid, and all that it refers to is inside it."""
        check_depth(self._schema)
        try:
            self._draft.check_schema(self._schema, format_checker=None)
        except jsonschema.SchemaError as error:
            raise SchemaError(str(_problem(ValidationError.create_from(error)))) from None
        specification = referencing.jsonschema.specification_with(self._draft.META_SCHEMA["$schema"])
        resource = specification.create_resource(self._schema)
        _check_subschemas(resource, referencing.Registry().resolver_with_root(resource))

    def problems(self, value: Any) -> list[Problem]:
        """List the first few ways in which a value does not fit. A value that cannot be checked does not fit."""
        try:
            schema = _with_safe_patterns(self._schema, set(_keys(value)))
            # With a registry of its own, jsonschema fetches nothing.
            validator = self._class(schema, registry=referencing.Registry(), format_checker=self._formats)
            return [_problem(error) for error in itertools.islice(validator.iter_errors(value), _MAX_PROBLEMS)]
        except (SchemaError, referencing.exceptions.Unresolvable) as error:
            return [Problem("$", f"it could not be checked: {error}")]
        except RecursionError:
            return [Problem("$", "it could not be checked: it is too deep, or the schema's references form a circle")]

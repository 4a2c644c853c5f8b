"""Building settings without pydantic, whose import would be a fifth of the time before the first request.

This takes only data that plainly fits a plain type. pydantic decides about everything else, and words every error.
"""

import dataclasses
import operator
from contextlib import suppress
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from agenthost.hookspecs import Checked, Table

_BOUNDS = {"gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}
_NO_CONSTRAINT = {"trust", "path", "setting", "allow_inf_nan"}  # a number that is not finite is never plain
_MAX_DEPTH = 20


class _WrongKind(ValueError):
    """The value is certainly not of this type, so another member of a union may take it."""


def build_plain(value: Any, shape: Any) -> Any:
    """What pydantic would make of the value. Raises `ValueError` if it is wrong, or if that takes pydantic to tell."""
    origin, members = get_origin(shape), get_args(shape)
    if shape is Any:
        return _data(value, _MAX_DEPTH)
    if origin in (Union, UnionType):
        return _member(value, members)
    if origin is Annotated and len(members) == 2 and isinstance(members[1], Checked):
        return members[1].check(build_plain(value, members[0]))
    if origin is Literal and isinstance(value, str) and value in members:
        return value
    if origin is tuple and members[1:] == (...,):
        return tuple(build_plain(item, members[0]) for item in _expect(value, list))
    if origin is dict and members[0] is str:
        return {key: build_plain(item, members[1]) for key, item in _expect(value, dict).items()}
    if shape is float:
        return float(_data(_expect(value, float, int), 0))
    if shape is Path:
        return Path(_expect(value, str))
    if shape in (str, bool, int, NoneType):
        return _data(_expect(value, shape), 0)
    if getattr(shape, "__pydantic_config__", None) is Table.__pydantic_config__ and not _has_validators(shape):
        return _table(_expect(value, dict), shape)
    raise ValueError("not a plain type")


def _expect(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise _WrongKind
    return value


def _data(value: Any, depth: int) -> Any:
    if isinstance(value, dict) and depth:
        return {key: _data(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list) and depth:
        return [_data(item, depth - 1) for item in value]
    if value is None or isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 1e18):
        return value
    raise ValueError("not plain data")


def _member(value: Any, members: tuple[Any, ...]) -> Any:
    if type(value) in members:  # as in pydantic, 1 stays an int where a float would do too
        return build_plain(value, type(value))
    fitting = []
    for member in members:
        with suppress(_WrongKind):
            fitting.append(build_plain(value, member))
    if len(fitting) != 1:
        raise ValueError("no member fits, or several do")
    return fitting[0]


def _has_validators(shape: type) -> bool:
    attributes = [(name, value) for base in shape.__mro__ for name, value in vars(base).items()]
    return any(
        name == "__get_pydantic_core_schema__" or type(value).__module__.startswith("pydantic")
        for name, value in attributes
    )


def _table(table: dict[str, Any], shape: Any) -> Any:
    fields = {field.name: field for field in dataclasses.fields(shape)}
    if not table.keys() <= fields.keys():
        raise ValueError("an unknown key")
    values = {key: build_plain(value, fields[key].type) for key, value in table.items()}
    for key, field in fields.items():
        for name in field.metadata.keys() - _NO_CONSTRAINT:
            if not _within(values.get(key), name, field.metadata[name]):
                raise ValueError("out of bounds, or a constraint that pydantic must check")
    try:
        return shape(**values)
    except (TypeError, AssertionError):
        raise ValueError("a missing key, or a failed check") from None


def _within(value: Any, bound: str, limit: float) -> bool:
    if bound == "min_length":
        return isinstance(value, str) and len(value) >= limit
    return bound in _BOUNDS and (value is None or (isinstance(value, int | float) and _BOUNDS[bound](value, limit)))

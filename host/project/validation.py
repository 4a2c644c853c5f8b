"""Validating a table against its dataclass, with errors that name the key."""

import dataclasses
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from agenthost.hookspecs import Config, Reference, Settings, UsageFault
from agenthost.host.errors import nearest
from agenthost.host.project.plain_tables import build_plain

T = TypeVar("T")
NOT_KEYS = Config.__dataclass_fields__.keys() - Settings.__dataclass_fields__.keys()
_EXPECTED = {"tuple_type": "an array", "dict_type": "a table", "dataclass_type": "a table"}


def validate_table(data: Any, shape: type[T], path: Path, prefix: Sequence[str] = ()) -> T:
    """`data` as an instance of `shape`. An error names the file, and the key after `prefix`."""
    with suppress(ValueError, RecursionError):
        table: T = build_plain(data, shape)
        return table
    from pydantic import TypeAdapter, ValidationError

    try:  # as JSON, because only there does strict mode take a table for a dataclass
        return TypeAdapter(shape).validate_json(json.dumps(data, default=str), strict=True)
    except ValidationError as error:
        if error.errors()[0]["type"] == "json_invalid":
            raise UsageFault(f"{path}: a value is nested too deeply. Flatten it.") from None
        # A union fails once for each member. The longest path is the member that was meant.
        problems = [_explain(problem, shape, prefix) for problem in error.errors()]
        first = problems[0][0]
        _, message = max((item for item in problems if item[0][: len(first)] == first), key=lambda item: len(item[0]))
        raise UsageFault(f"{path}: {message}") from None


def _explain(problem: Any, shape: Any, prefix: Sequence[str]) -> tuple[list[str], str]:
    keys = list(prefix)
    for step in problem["loc"]:
        members = [member for member in get_args(shape) if member is not type(None)]
        if get_origin(shape) not in (dict, tuple, list, None) and len(members) == 1:
            shape = members[0]
        if isinstance(shape, type) and dataclasses.is_dataclass(shape):
            fields = {field.name: field.type for field in dataclasses.fields(shape)}
            if issubclass(shape, Config):
                fields = {name: kind for name, kind in fields.items() if name not in NOT_KEYS}
            keys.append(str(step))
            if step not in fields:
                return keys, f"unknown key `{'.'.join(keys)}`.{nearest(step, fields, 0)}"
            shape = fields[step]
        elif get_origin(shape) in (dict, tuple, list):
            keys.append(str(step))
            shape = get_args(shape)[get_origin(shape) is dict]
        else:  # the step names a member of a union, and is no key
            shape = next((member for member in members if member.__name__ == step), None)
            if not dataclasses.is_dataclass(shape):
                variable = ', { env = "NAME" }' if Reference in members else ""
                return keys, f'`{".".join(keys)}` should be a string{variable} or {{ file = "PATH" }}.'
    expected = _EXPECTED.get(problem["type"])
    cause = f" should be {expected}" if expected else re.sub(r"^(Input|Value error,)", "", problem["msg"])
    return keys, f"`{'.'.join(keys)}`{'' if cause.startswith(' should') else ':'} {cause.strip()}."

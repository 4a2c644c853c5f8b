"""Checking a manifest's JSON against a model, in words that point at the field."""

import difflib
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from agenthost.builtin_plugins.formats._common.manifests import Manifest
from agenthost.hookspecs import Diagnostic, Fault, Rejected, Report
from agenthost.host import is_valid_id

MAX_LISTED = 20
Filled = Annotated[str, Field(min_length=1)]
_CAUSES = {
    "missing": "is missing. Add it",
    "extra_forbidden": "is not allowed here. Remove it",
    "string_too_short": "is empty. Give it a value",
    "string_type": "should be a string",
    "list_type": "should be an array",
    "dict_type": "should be an object",
    "model_type": "should be an object",
    "bool_type": "should be true or false",
}


def _usable_id(text: str) -> str:
    if not is_valid_id(text):
        raise ValueError("should be at most 128 letters and digits, with '.', '-' or a single '_' between them")
    return text


Id = Annotated[str, AfterValidator(_usable_id)]


class Shape(BaseModel):
    """Keeps unknown keys, for `report_unknown`."""

    model_config = ConfigDict(strict=True, extra="allow", defer_build=True)


class ClosedShape(Shape):
    model_config = ConfigDict(extra="forbid")


S = TypeVar("S", bound=Shape)


def parse(shape: type[S], data: Any, where: str = "") -> S:
    """`where` is the path of `data` in its file."""
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        raise Fault(" ".join(_explain(problem, where) for problem in error.errors()[:MAX_LISTED])) from None


def parse_manifest(shape: type[S], manifest: Manifest) -> S:
    try:
        return parse(shape, manifest.data)
    except Fault as fault:
        raise Rejected(str(fault), format=manifest.format, path=manifest.file) from None


def _explain(problem: Any, where: str) -> str:
    path = where + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])
    cause = _CAUSES.get(problem["type"]) or problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return f"`{path.lstrip('.')}` {cause}."


def report_unknown(parsed: Shape, file: str, report: Report, where: str = "") -> None:
    known = [field.alias or name for name, field in type(parsed).model_fields.items()]
    prefix, keys = f"{where}." if where else "", list(parsed.model_extra or ())
    for key in keys[:MAX_LISTED]:
        meant = "".join(f" Did you mean `{name}`?" for name in difflib.get_close_matches(key, known, n=1))
        report(Diagnostic("warning", f"unknown field `{prefix}{key}` is ignored.{meant}", file))
    rest = keys[MAX_LISTED:]
    if rest:
        report(Diagnostic("warning", f"more unknown fields are ignored: {', '.join(rest)}.", file))


def skipped(what: str, fault: Fault, file: str) -> Diagnostic:
    return Diagnostic("warning", f"{what} skipped: {fault}", file, broken=True)

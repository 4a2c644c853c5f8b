"""Validates a manifest's JSON with pydantic, and words each problem so that it names the field and the fix."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ValidationError

from agenthost.builtin_plugins.formats._common.manifests import Manifest
from agenthost.hookspecs import Diagnostic, Fault, Rejected, Report
from agenthost.host import did_you_mean, is_valid_id

MAX_LISTED = 20
# Our wording for pydantic's types of error.
_MESSAGES = {
    "missing": "is missing. Add it",
    "extra_forbidden": "is not allowed here. Remove it",
    "string_type": "should be a string",
    "bool_type": "should be true or false",
    "int_type": "should be a whole number",
    "float_type": "should be a number",
    "list_type": "should be an array",
    "dict_type": "should be an object",
    "model_type": "should be an object",
}


def require(test: Callable[[Any], object], message: str) -> AfterValidator:
    """Make a validator for `Annotated`, which reports `message` for a value that fails the test."""

    def validate(value: Any) -> Any:
        if not test(value):
            raise ValueError(message)
        return value

    return AfterValidator(validate)


NonEmpty = Annotated[str, require(bool, "is empty. Give it a value")]
Id = Annotated[
    str, require(is_valid_id, "should be at most 128 letters and digits, with '.', '-' or a single '_' between them")
]


class Shape(BaseModel, strict=True, extra="allow", defer_build=True):
    """The base class for a manifest's JSON objects. Unknown keys are kept in `model_extra`."""


class ClosedShape(Shape, extra="forbid"):
    """The base class for JSON objects in which an unknown key is an error."""


S = TypeVar("S", bound=Shape)


def _describe_problem(problem: Any, where: str) -> str:
    """Word one of pydantic's errors as a sentence that names its field, whose path starts with `where`."""
    path = where + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])
    message = _MESSAGES.get(problem["type"]) or problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return f"`{path.removeprefix('.')}` {message}."


def parse(shape: type[S], data: Any, where: str = "") -> S:
    """Validate JSON data, or raise a `Fault` that lists its problems. `where` is the path of `data` in its file."""
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        raise Fault(" ".join(_describe_problem(problem, where) for problem in error.errors()[:MAX_LISTED])) from None


def report_unknown(parsed: Shape, file: str, report: Report, where: str = "") -> None:
    """Warn of each unknown key of an object, and suggest the known key that is nearest."""
    known = [field.alias or name for name, field in type(parsed).model_fields.items()]
    prefix, unknown = f"{where}." if where else "", list(parsed.model_extra or ())
    for key in unknown[:MAX_LISTED]:
        report(Diagnostic("warning", f"unknown field `{prefix}{key}` is ignored.{did_you_mean(key, known)}", file))
    if len(unknown) > MAX_LISTED:
        report(Diagnostic("warning", f"more unknown fields are ignored: {', '.join(unknown[MAX_LISTED:])}.", file))


@contextmanager
def reject_on_fault(manifest: Manifest) -> Iterator[None]:
    """Reject the whole plugin if the block, which checks its manifest, raises `Fault`."""
    try:
        yield
    except Fault as fault:
        raise Rejected(str(fault), format=manifest.format, path=manifest.file) from None


def skipped(what: str, fault: Fault, file: str) -> Diagnostic:
    """Make the warning that a part of a plugin was skipped because of `fault`."""
    return Diagnostic("warning", f"{what} skipped: {fault}", file, broken=True)


@contextmanager
def skip_on_fault(what: str, file: str, report: Report) -> Iterator[None]:
    """Report a `Fault` in the block as a skipped part of a plugin, and go on after the block."""
    try:
        yield
    except Fault as fault:
        report(skipped(what, fault, file))

"""An extension's setting may use any constraint that pydantic knows."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import pytest

from agenthost.hookspecs import Checked, Table, UsageFault, Value
from agenthost.host import validate_table


@dataclasses.dataclass(frozen=True)
class WithField(Table):
    size: int = pydantic.Field(default=1, lt=5)


@dataclasses.dataclass(frozen=True)
class WithAnnotation(Table):
    size: Annotated[int, pydantic.Field(lt=5)] = 1


@dataclasses.dataclass(frozen=True)
class WithMetadata(Table):
    size: int = dataclasses.field(default=2, metadata={"multiple_of": 2})


@dataclasses.dataclass(frozen=True)
class WithValidator(Table):
    size: int = 1

    @pydantic.field_validator("size")
    @classmethod
    def refuse(cls, size):
        raise ValueError("too large")


@pytest.mark.parametrize("shape", [WithField, WithAnnotation, WithMetadata, WithValidator])
def test_a_constraint_that_only_pydantic_knows_still_holds(shape):
    with pytest.raises(UsageFault, match="`size`"):
        validate_table({"size": 7}, shape, Path("agent.toml"))


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (bool | str, 3, "`key` should be true, false or a string."),
        (int | Literal["auto"] | None, "many", '`key` should be a whole number or "auto".'),
        (Value, 3, '`key` should be a string, { env = "NAME" }'),
        (dict[str, float | list[int]], {"a": "b"}, "`key.a` should be a number or an array."),
        (Annotated[tuple[str, ...], Checked(sorted)], ["a", 3], "`key.1` should be a valid string."),
    ],
)
def test_a_wrong_value_is_explained_by_its_own_type(kind, value, message):
    shape = dataclasses.make_dataclass("Shape", [("key", kind)], bases=(Table,))
    with pytest.raises(UsageFault) as raised:
        validate_table({"key": value}, shape, Path("agent.toml"))
    assert message in str(raised.value)

"""Whatever is built without pydantic is exactly what pydantic builds."""

import copy
import dataclasses
import json
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agenthost.hookspecs import Config, Table, UsageFault
from agenthost.host import settings_class, validate_table
from agenthost.host.extensions import Extensions
from agenthost.host.project.plain_tables import build_plain

SHAPE = settings_class(Config, tuple(Extensions(()).settings))
ADAPTER = pydantic.TypeAdapter(SHAPE)
FULL = {
    "path": ".",
    "trusted": True,
    "agent": {"model": "a/b", "instructions": {"file": "x.md"}, "max_turns": 3, "fallback": ["c/d"]},
    "providers": {
        "a": {"type": "openai", "api_key": {"env": "K"}, "options": {"t": [0.5, {"u": 1}]}, "stall_timeout": 3}
    },
    "servers": {
        "s": {"command": "x", "args": ["a", {"file": "f"}], "start": "eager", "sandbox": {"read": ["."]}, "pin": False},
        "r": {"url": "http://127.0.0.1/", "oauth": {"redirect_port": 80}, "call_timeout": 1.5},
    },
    "plugins": {"p": {"config": {"a": 1, "b": 1.5, "c": True, "d": "e", "f": {"env": "G"}}}},
    "tools": {"allow": ["*", "shell__run(git status)"], "search": "never"},
    "budget": {"usd": 1, "tokens": 10},
    "shell": {"enabled": True},
    "extensions": {"disable": ["mcpb"]},
}
ODD = [0, -1, 1, 1.0, 65536, 10**30, float("nan"), float("inf"), True, "", "1", "lazy", "a(", [], ["x"], [1], {}]
ODD += [{"env": "A"}, {"env": "A", "file": "b"}, {"file": ""}, {"unknown": 1}, [{"env": 1}]]


def places(value, keys=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in inner:
        yield (*keys, key)
        yield from places(item, (*keys, key))


def by_pydantic(data):
    return ADAPTER.validate_json(json.dumps(data), strict=True)


def test_a_file_with_every_kind_of_value_is_plain():
    assert repr(build_plain(FULL, SHAPE)) == repr(by_pydantic(FULL))


@settings(max_examples=1500)
@given(st.sampled_from(list(places(FULL))), st.sampled_from([*ODD, None]))
def test_a_changed_value_is_built_as_pydantic_builds_it_or_left_to_pydantic(keys, value):
    data = table = copy.deepcopy(FULL)
    for key in keys[:-1]:
        table = table[key]
    if value is None:
        del table[keys[-1]]
    else:
        table[keys[-1]] = value
    try:
        built = build_plain(data, SHAPE)
    except ValueError:
        return
    assert repr(built) == repr(by_pydantic(data))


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


def test_a_usual_file_is_read_without_pydantic(project):
    file = project.write("agent.toml", '[agent]\nmodel = "a/b"\n[tools]\nallow = ["*"]\n[servers.a]\ncommand = "x"\n')
    program = "import sys, agenthost.host as host; host.load_config(sys.argv[1]); print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program, file], env=project.env, text=True) == "False\n"

"""Turns tools into Python functions: their names, the signatures that the model sees, and stubs to check a program."""

import itertools
import json
import keyword
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from agenthost.builtin_plugins.support.json_data import object_at
from agenthost.builtin_plugins.support.json_schema import resolve_ref
from agenthost.hookspecs import Handler, Json, Run, Text, Tool, ToolCall, ToolResult

MAX_CHARACTERS = 6000  # of the signatures in the prompt. A search gives the others
_MAX_DEPTH = 4  # below which a type is `Any`, which also ends a schema that refers to itself
_MAX_FIELDS = 60  # of an object whose keys are spelled out
_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_FOR_THE_MODEL = ("load_skill", "read_skill", "search_skills", "search_tools")  # kinds whose results it must read
_HEADING = "In code__run, these tools are async functions:"
SpellObject = Callable[[Mapping[str, str]], str]  # writes an object's type, from those of its keys


def functions_of(tools: Iterable[Tool]) -> dict[str, Tool]:
    """Return the tools that a program may call, by their names in Python."""
    usable = [tool for tool in tools if tool.offered and not tool.resumable and tool.kind not in _FOR_THE_MODEL]
    functions: dict[str, Tool] = {}
    for tool in sorted(usable, key=lambda tool: (not tool.name.isidentifier(), tool.name)):
        name = re.sub(r"\W|^(?=\d)", "_", tool.name)
        while name in functions or keyword.iskeyword(name):
            name += "_"
        functions[name] = tool
    return functions


def _type_of(schema: Any, root: Json, spell_object: SpellObject, depth: int = 0) -> str:
    """Write the Python type of a schema. It is `Any` wherever the schema says more than a type can."""
    if isinstance(schema, dict) and "$ref" in schema:
        schema = resolve_ref(root, schema["$ref"])
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return "Any"
    kind, members = schema.get("type"), schema.get("anyOf") or schema.get("oneOf")
    members = [schema | {"type": each} for each in kind] if isinstance(kind, list) else members
    if isinstance(members, list):
        types = dict.fromkeys(_type_of(member, root, spell_object, depth + 1) for member in members[:8])
        return "Any" if "Any" in types or not types or members[8:] else " | ".join(types)
    if kind == "array":
        return f"list[{_type_of(schema.get('items'), root, spell_object, depth + 1)}]"
    fields = object_at(schema, "properties")
    if kind == "object" and 0 < len(fields) <= _MAX_FIELDS:
        return spell_object({key: _type_of(item, root, spell_object, depth + 1) for key, item in fields.items()})
    return "dict[str, Any]" if kind == "object" else _SCALARS.get(str(kind), "Any")


def _inline(fields: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{json.dumps(key)}: {kind}" for key, kind in fields.items()) + "}"


def _signature(name: str, tool: Tool, spell_input: SpellObject, spell_output: SpellObject) -> str:
    schema, parameters = tool.input_schema, []
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    properties = object_at(schema, "properties")
    named = [key for key in properties if key.isascii() and key.isidentifier() and not keyword.iskeyword(key)]
    for key in named:
        parameters.append(
            f"{key}: {_type_of(properties[key], schema, spell_input)}{'' if key in required else ' = ...'}"
        )
    parameters[:0] = ["*"] if named else []
    if (
        len(named) < len(properties)
        or schema.get("additionalProperties")
        or not ("properties" in schema or tool.strict)
    ):
        parameters.append("**_others: Any")
    returned = _type_of(tool.output_schema, tool.output_schema or {}, spell_output)
    return f"{name}({', '.join(parameters)}) -> {returned}"


def signature(name: str, tool: Tool) -> str:
    """Write a function's signature as the model sees it, where an object's type is like a dict of types."""
    return _signature(name, tool, _inline, _inline)


def stubs(functions: Mapping[str, Tool], *, with_keys: bool) -> str:
    """Write the stubs that a program is checked against. An argument may be any dict, as the tool will judge it.

    `with_keys` says whether a result is known to have only the keys in its schema.
    """
    lines = ["from typing import Any, TypedDict"]

    def define(fields: Mapping[str, str]) -> str:
        name = f"Result{len(lines)}"
        lines.append(f'{name} = TypedDict("{name}", {_inline(fields)})')
        return name

    for name, tool in functions.items():
        definition = (
            f"async def {_signature(name, tool, lambda _: 'Any', define if with_keys else lambda _: 'Any')}: ..."
        )
        lines.append(definition)
    return "\n".join(lines)


def describe_functions(tools: Iterable[Tool]) -> str:
    """List the signatures that fit in the prompt. Those with a result's type come first, as no other place has it."""
    functions, lines, room = functions_of(tools), [_HEADING], MAX_CHARACTERS
    objects: dict[str, None] = {}

    def spell(fields: Mapping[str, str]) -> str:
        objects[text := _inline(fields)] = None
        return text

    for name, tool in sorted(functions.items(), key=lambda item: item[1].output_schema is None):
        line = _signature(name, tool, spell, spell)
        if (room := room - len(line)) < 0:
            lines.append("So are your other tools, with `_` for each character that Python does not allow.")
            break
        lines.append(line)
    return _name_repeated_types("\n".join(lines), objects)


def _name_repeated_types(text: str, types: Iterable[str]) -> str:
    """Spell out each type once, where several signatures have it, as a server's tools often return the same record."""
    numbers = itertools.count(1)
    for spelled in sorted(types, key=len, reverse=True):  # a type may be part of a longer one
        if text.count(spelled) > 1:
            name = f"T{next(numbers)}"
            text = f"{text.replace(spelled, name)}\n{name} = {spelled}"
    return text


async def search_with_signatures(search: Handler, run: Run, call: ToolCall) -> ToolResult:
    """Run a search for tools, and add the signatures of those that it finds."""
    result, functions = await search(call), functions_of((await run.tools()).values())
    found = {line.partition(":")[0] for line in result.text.splitlines()}
    lines = [signature(name, tool) for name, tool in functions.items() if tool.name in found]
    return replace(result, parts=(*result.parts, Text("\n".join([_HEADING, *lines])))) if lines else result

"""Captured requests against the vendors' own SDK types. An unknown key fails, which the SDKs themselves let pass."""

import collections.abc
import functools
import importlib
import types
import typing

import pytest
import typing_extensions

from agenthost.hookspecs import Conversation, Text
from support.formats import TYPES, Bench, attachment, block, configure, message, png, reply, response
from support.project import missing, plain_server

PARAMS = {
    "anthropic": ("anthropic.types.message_create_params", "MessageCreateParamsStreaming"),
    "openai": ("openai.types.chat.completion_create_params", "CompletionCreateParamsStreaming"),
    "openai-responses": ("openai.types.responses.response_create_params", "ResponseCreateParamsStreaming"),
}
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}


def params(kind):
    module, name = PARAMS[kind]
    try:
        return getattr(importlib.import_module(module), name)
    except ImportError:
        missing(f"{module.partition('.')[0]} is not installed")


@functools.cache
def fields(kind):
    hints = typing_extensions.get_type_hints(kind, include_extras=True)
    required = {name for name, hint in hints.items() if typing.get_origin(hint) is typing.Required}
    return typing_extensions.get_type_hints(kind), required


def faults(value, kind, path="$"):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind in (object, typing.Any):
        return []
    if hasattr(kind, "__value__"):  # a type alias
        return faults(value, kind.__value__, path)
    if origin in (typing.Union, types.UnionType):
        return min((faults(value, option, path) for option in arguments), key=len)
    if typing_extensions.is_typeddict(kind) and isinstance(value, dict):
        hints, required = fields(kind)
        found = [f"{path}.{key} is unknown" for key in value.keys() - hints.keys()]
        found += [f"{path}.{key} is missing" for key in required - value.keys()]
        return found + [
            f for key in value.keys() & hints.keys() for f in faults(value[key], hints[key], f"{path}.{key}")
        ]
    if origin is dict and isinstance(value, dict):
        return [fault for key, item in value.items() for fault in faults(item, arguments[1], f"{path}.{key}")]
    is_list = origin in (list, collections.abc.Iterable, collections.abc.Sequence) or "SequenceNotStr" in str(origin)
    if is_list and isinstance(value, list):
        return [fault for at, item in enumerate(value) for fault in faults(item, arguments[0], f"{path}[{at}]")]
    fits = (
        value in arguments if origin is typing.Literal else type(value) is kind or (type(value), kind) == (int, float)
    )
    return [] if fits else [f"{path} is not {str(kind)[:80]}"]


def with_reasoning(kind, calls):
    if kind == "anthropic":
        return message("Hm.", calls, before=block(0, {"type": "thinking", "thinking": "Hm.", "signature": "s"}))
    if kind == "openai-responses":
        return response(
            "Hm.", calls, before=[{"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "s"}]
        )
    return reply(kind, "Hm.", calls)


@pytest.mark.anyio
@pytest.mark.parametrize("kind", TYPES)
async def test_every_request_of_a_varied_run_fits(project, model, kind):
    expected, pdf = params(kind), attachment(b"%PDF-1")
    name = "claude-sonnet-5-6" if kind == "anthropic" else "gpt-6.2-sol"
    agent = {"model": f"scripted/{name}", "instructions": "Be brief.", "max_tokens": 999}
    configure(project, model, kind, agent=agent, servers={"a": plain_server()}, tools={"search": "always"})
    model.send(with_reasoning(kind, [("tools__search", {"query": "echo"}), ("note", {})]))
    model.send(with_reasoning(kind, [("a__fail", {})])).send(reply(kind, "Done.")).send(reply(kind, '{"a": ""}'))
    async with Bench(result=(Text("noted"), png(), pdf)).host(project) as host:
        conversation = Conversation()
        await host.run([Text("Go."), png(), pdf], conversation)
        await host.run("As JSON.", conversation, answer_schema=SCHEMA)
    assert [faults(body, expected) for body in model.requests] == [[]] * 4
    last = model.seen[-1]["raw"].decode()
    assert "json_schema" in last
    assert {"anthropic": "tool_reference", "openai-responses": "additional_tools", "openai": "a__echo"}[kind] in last

    body = model.requests[-1]
    assert faults(body | {"surprise": 1}, expected) == ["$.surprise is unknown"]
    (body.get("messages") or body["input"])[-1]["surprise"] = 1
    assert faults(body, expected)

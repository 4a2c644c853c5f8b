"""Converts a request to chat turns and a grammar, so that tools work with any chat template."""

import itertools
import json
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from agenthost.builtin_plugins.providers._common.json_pieces import result_text
from agenthost.builtin_plugins.support.media import omission_note
from agenthost.hookspecs import Json, Media, Message, Request, Text, Tool, ToolCall, ToolResult


@dataclass(frozen=True)
class CallFormat:
    """The text around a call's name and arguments. A call ends the reply."""

    opening: str
    before_name: str
    after_name: str
    end: str

    def body(self, call: ToolCall) -> str:
        """Write what follows the opening."""
        return f"{self.before_name}{call.name}{self.after_name}{_to_json(call.arguments)}{self.end}"

    def parse(self, body: str) -> tuple[str, str]:
        """Return the name and the arguments in what followed the opening."""
        name, _, arguments = body.removeprefix(self.before_name).removesuffix(self.end).partition(self.after_name)
        return name, arguments


PLAIN = CallFormat("<function=", "", ">", "")  # the host's own, which the system prompt explains
# As Qwen and SmolLM3 were trained to write. Their token that ends a last string is `"}}` with the line break, so
# without that break the grammar bars it, and the string runs on.
HERMES = CallFormat("<tool_call>", '\n{"name": "', '", "arguments": ', "}\n")
_HOW_TO_CALL = (
    f'To call one, write {PLAIN.opening}NAME>{{"argument": "value"}} and stop. Its result comes in the next message. '
    "When you have what you need, answer the user in plain words."
)
# Where whitespace is free, a weak model writes it without end.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_FORMATS = {"date-time", "date", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_KEYWORDS_THAT_ADD_KEYS = {
    "additionalProperties",
    "patternProperties",
    "minProperties",
    "$ref",
    "allOf",
    "anyOf",
    "oneOf",
}


def _example(question: str, name: str, arguments: Json, result: Json, answer: str) -> list[Message]:
    """Return an example exchange in which the model calls a tool."""
    call = ToolCall("", name, arguments)
    return [
        Message("user", (Text(question),)),
        Message("assistant", (call,)),
        Message("tool", (ToolResult.of(call, json.dumps(arguments | result, separators=(",", ":"))),)),
        Message("assistant", (Text(answer),)),
    ]


# A model that was never trained on tools calls one only after it has seen that done.
EXAMPLE_CALLS = (
    *_example(
        "What is the weather in Oslo?",
        "get_weather",
        {"city": "Oslo"},
        {"weather": "light rain"},
        "The weather in Oslo is light rain.",
    ),
    *_example(
        "What is the latest commit in Acme/Web_Shop?",
        "get_latest_commit",
        {"repository": "Acme/Web_Shop"},
        {"commit": "7f3a-0c91-be42", "signed": False},
        "The latest commit in Acme/Web_Shop is 7f3a-0c91-be42.",
    ),
)


def _to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _text_or_omission_note(part: Text | Media) -> Text:
    return omission_note(part, "this model reads only text") if isinstance(part, Media) else part


def _definition(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}


def chat(request: Request, form: CallFormat) -> Json:
    """Convert a request to the worker's `messages` and `tools`. Roles alternate, as some chat templates demand.

    For `HERMES`, the template lists the tools, and the worker puts the tags around each of a message's `calls`.
    """
    is_native, system = form is HERMES, [request.system]
    if request.tools and not is_native:
        listed = (_to_json(_definition(tool)) for tool in request.tools)
        system += ["\n".join(("You can call these functions:", *listed)), _HOW_TO_CALL]
    said = [("system", "content", text) for text in system]
    names: dict[str, str] = {}
    for message in request.messages:
        for part in message.parts:
            if isinstance(part, ToolCall):
                names[part.id], body = part.name, form.body(part)
                said.append(
                    ("assistant", "calls", body) if is_native else ("assistant", "content", form.opening + body)
                )
            elif isinstance(part, ToolResult):
                text = result_text(replace(part, parts=tuple(map(_text_or_omission_note, part.parts))))
                said.append(("tool" if is_native else "user", "content", f"Result of {names[part.call_id]}:\n{text}"))
            elif isinstance(part, Text | Media):
                said.append((message.role, "content", _text_or_omission_note(part).text))
    messages = []
    for role, items in itertools.groupby((item for item in said if item[2]), operator.itemgetter(0)):
        turn: dict[str, list[str]] = {"content": [], "calls": []}
        for _, key, text in items:
            turn[key].append(text)
        messages.append({"role": role, "content": "\n\n".join(turn["content"]), "calls": turn["calls"]})
    tools = [_to_json({"type": "function", "function": _definition(tool)}) for tool in request.tools if is_native]
    return {"messages": messages, "tools": tools}


def _without_unsupported(schema: Any) -> Any:
    """Remove two common schema keywords that the engine refuses, and that restrict no value."""
    if isinstance(schema, list):
        return [_without_unsupported(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: value if key in ("const", "enum") else _without_unsupported(value)
        for key, value in schema.items()
        if not (key == "format" and isinstance(value, str) and value not in _FORMATS)
        and (key, value) != ("propertyNames", {"type": "string"})
    }


def _rule(schema: Json) -> str:
    """Return the grammar rule for JSON that fits a schema."""
    return f"%json {json.dumps(_without_unsupported(schema) | {'x-guidance': _LAYOUT})}"


def _arguments(schema: Json) -> Json:
    """Return the schema of a call's arguments, closed to other keys if it lists all of its own."""
    listed, required = schema.get("properties"), schema.get("required", [])
    complete = isinstance(listed, dict) and isinstance(required, list) and all(str(key) in listed for key in required)
    closed = {"additionalProperties": False} if complete and not _KEYWORDS_THAT_ADD_KEYS & schema.keys() else {}
    return schema | {"type": "object"} | closed


def grammar(
    tools: Sequence[Tool], answer_schema: Json | None = None, call_token: str = "", form: CallFormat = PLAIN
) -> str:
    """Build a grammar, in llguidance's dialect of Lark, for an answer or for one call that fits its schema.

    A model that starts a call with the `call_token` that it was trained on is led into the same form.
    """
    answer, lead = ("TEXT", "TEXT") if answer_schema is None else (_rule(answer_schema), "")
    rules = [f"start: {answer}", r"TEXT: /(.|\n)*/"]
    if tools:
        opening, end = json.dumps(form.opening), json.dumps(form.end) if form.end else ""
        heads = (json.dumps(form.before_name + tool.name + form.after_name) for tool in tools)
        calls = (
            f"{head} {_rule(_arguments(tool.input_schema))} {end}" for head, tool in zip(heads, tools, strict=True)
        )
        rules[0] += " | opening call"
        if call_token:
            rules[0] += f" | {lead} {call_token} {'' if call_token == form.opening else opening} call"
        rules += [f"opening[lazy]: {lead} {opening}", f"call: {' | '.join(calls)}"]
    return "\n".join(rules)


def text_before_call(written: str, opening: str) -> str:
    """Return the start of an unfinished reply that cannot turn out to be part of a call."""
    text, found, _ = written.partition(opening)
    start = text.rfind(opening[0], -len(opening))
    return text[:start] if not found and start >= 0 and opening.startswith(text[start:]) else text

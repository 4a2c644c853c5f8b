"""Recognise calls that a model wrote as text, because its endpoint did not parse them."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agenthost.builtin_plugins.middleware.repairs.arguments import with_json_spelling
from agenthost.builtin_plugins.middleware.repairs.names import candidate_tools
from agenthost.builtin_plugins.support.json_data import MODEL_JSON, decode_arguments, object_at, text_at, unique_keys
from agenthost.hookspecs import Json, Message, Text, Tool, ToolCall

MAX_NAMES = 20
_BAR = "[|\uff5c]"
_OPENING = re.compile(
    r"<(?:\w+:)?(?:tool_calls?|function_calls?|tool_use|TOOLCALL)>|<function=|<invoke name=|\[TOOL_CALLS\]"
    r"|\[TOOL_REQUEST\]|<\|python_tag\|>|(?:<\|start\|>assistant)?<\|channel\|>\w+ to="
    rf"|<{_BAR}(?:tool.calls?(?:.section)?(?:.begin|.start)?{_BAR}?>|DSML{_BAR})"
)
_STARTS_LIKE_A_CALL = re.compile(r"\s*(?:[{\[<]|[\w.:-]+\s*(?:[{(<\[>\n]|$)|\")")
_ENDS_LIKE_A_CALL = re.compile(r"[>}\]]\s*$")
INVENTED_RESULT = re.compile(r"<(?:tool_response|tool_result|function_results)>")
_INTRODUCES_AN_EXAMPLE = re.compile(
    r"\b(examples?|e\.g|for instance|such as|like (this|so)|looks? like|format|syntax|tags?|markup|templates?|would"
    r"|emits?|writes|contains?|says)\b",
    re.IGNORECASE,
)
_WRAPPERS = re.compile(
    r"(?:\s|[;,]|</?(?:\w+:)?(?:tool_calls?|function_calls?|tool_use|TOOLCALL)>|\[(?:TOOL_CALLS|(?:END_)?TOOL_REQUEST)\]"
    r"|<\|(?:python_tag|eom_id|eot_id)\|>|</function>)*"
)
_NAME_THEN_JSON = re.compile(r"(?:<function=([\w.-]+)>|([\w.-]+)(?:\[ARGS\])?)\s*(?=\{)")
_ELEMENT = re.compile(r'<(function|invoke)(?:=| name=")([\w.-]+)"?>(?!\s*\{)(.*?)</\1>', re.DOTALL)
_PARAMETER = re.compile(r'\s*<parameter(?:=| name=")([^">\n]+)"?>\n?(.*?)\n?</parameter>\s*', re.DOTALL)
# Models borrow the tag in which their template lists the tools. It may hold definitions, so it is no call's markup.
_IN_TOOLS_TAG = re.compile(r"<tools>(.*)</tools>", re.DOTALL)
_PYTHONIC = re.compile(r"\[?([\w-]+)\((?:\w+=.*)?\)\]?", re.DOTALL)
_NAMED_IN_CALL = re.compile(
    r'"name": ?"([\w-]+)",\s*"(?:arg|param|input)|^(?:print\()?([\w-]+)\(|^Action: ([\w-]+)$', re.MULTILINE
)
ADVICE = (
    "it was written as text in your answer, where the host cannot run it. Make the call through the tool-calling "
    "interface. If the user asked only to see it, reply with the one word EXAMPLE."
)


def _new_call(name: str, arguments: Json, malformed: str = "") -> ToolCall:
    return ToolCall(os.urandom(5).hex()[:9], name, arguments, malformed)  # the form of id that every vendor takes


def _from_json(data: Any) -> ToolCall:
    """Read a call that is written as an object. Raises `ValueError` if a key would be ignored."""
    if "function" in data and data.keys() <= {"function", "id", "type"}:
        data = data["function"]
    if data.keys() == {"name"}:
        return _new_call(data["name"].strip(), {})
    (key,) = data.keys() - {"name", "id", "type"}  # with no such key, `id` and `type` may be the tool's arguments
    if key not in ("arguments", "parameters", "args", "input"):
        raise ValueError
    return _new_call(data["name"].strip(), decode_arguments(data[key]))


def _parameters(text: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the value of each `<parameter>` element. Raises `ValueError` at any other text."""
    at = 0
    while at < len(text.rstrip()):
        parameter = _PARAMETER.match(text, at)
        if not parameter:
            raise ValueError
        yield parameter[1], parameter[2]
        at = parameter.end()


def _read_calls(text: str) -> Iterator[ToolCall]:
    """Parse text that consists only of tool calls, written as JSON or as XML elements."""
    at = 0
    while True:
        wrappers = _WRAPPERS.match(text, at)
        at = wrappers.end() if wrappers else at
        if at == len(text):
            return
        element, named = _ELEMENT.match(text, at), _NAME_THEN_JSON.match(text, at)
        if element:
            yield _new_call(element[2], unique_keys(list(_parameters(element[3]))))
            at = element.end()
        elif named:
            arguments, at = MODEL_JSON.raw_decode(text, named.end())
            yield _from_json({"name": named[1] or named[2], "arguments": arguments})
        else:
            data, at = MODEL_JSON.raw_decode(text, at)
            yield from map(_from_json, data if isinstance(data, list) else [data])


def _parse_calls(text: str) -> list[ToolCall]:
    """Parse a text that consists only of calls. Return no calls if any part of it is something else."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return list(_read_calls(text))
    return []


def _named_tool(markup: str, tools: Mapping[str, Tool]) -> str:
    """Return the first tool's name that occurs in markup which could not be parsed, or ""."""
    return next((word for word in re.findall(r"[\w-]+", markup[:400])[:MAX_NAMES] if word in tools), "")


def find_markup(text: str) -> tuple[str, str] | None:
    """Split a text that ends in call markup into its prose and that markup, or return None.

    Markup in a code block or in an example does not count.
    """
    for opening in _OPENING.finditer(text):
        before, markup = text[: opening.start()], INVENTED_RESULT.split(text[opening.start() :])[0].strip()
        if before.count("```") % 2 or before.rpartition("\n")[2].count("`") % 2:
            continue
        if not _STARTS_LIKE_A_CALL.match(text, opening.end()):
            return None
        if not before.strip():
            return ("", markup) if _ENDS_LIKE_A_CALL.search(markup) or "</" not in markup else None
        is_example = _INTRODUCES_AN_EXAMPLE.search(before.rstrip().rpartition("\n")[2])
        return (before, markup) if _ENDS_LIKE_A_CALL.search(markup) and not is_example else None
    return None


def quotes_definition(arguments: Json, schema: Json) -> bool:
    """Tell whether what stands in the place of a call's arguments is a description of them."""
    listed = object_at(schema, "properties")
    is_schema = arguments.get("type") == "object" or ("properties" in arguments and "properties" not in listed)
    return is_schema or any(
        value in (listed[key], text_at(listed[key], "type"))
        for key, value in arguments.items()
        if value and key in listed
    )


def is_invented(name: str, tools: Mapping[str, Tool]) -> bool:
    """Tell whether a name has the prefix of real tools, as `workspace__rename` has, and is none of them."""
    prefix, separator, _ = name.partition("__")
    return bool(separator) and name not in tools and any(real.startswith(f"{prefix}__") for real in tools)


def _bare_calls(text: str, tools: Mapping[str, Tool]) -> list[ToolCall]:
    """Parse JSON without markup as calls, if it has a call's keys, names or invents tools and is no definition."""
    if tagged := _IN_TOOLS_TAG.fullmatch(text):
        text = tagged[1].strip()
    text = with_json_spelling(text) if text.startswith(("{'", "[{'")) else text  # as some templates list the tools
    calls = _parse_calls(text) if text.startswith(("{", "[")) and re.search('"(argument|parameter)s"', text) else []
    for call in calls:
        if call.name in tools:
            if quotes_definition(call.arguments, tools[call.name].input_schema):
                return []
        elif not is_invented(call.name, tools):
            return []
    return calls


def holds_call(text: str, tools: Mapping[str, Tool]) -> bool:
    """Tell whether the text has a call's markup anywhere, or ends with a call of a known tool in any notation."""
    for opening in _OPENING.finditer(text):
        if _STARTS_LIKE_A_CALL.match(text, opening.end()) or f"</{opening[0][1:]}" in text[opening.end() :]:
            return True
    names = ("".join(groups) for groups in _NAMED_IN_CALL.findall(text))
    return text.rstrip().endswith(("}", "]", ")", ">", "```")) and any(name in tools for name in names)


def with_refused_call(message: Message, name: str) -> Message:
    """Add a call that cannot run, whose result tells the model to make it properly."""
    return replace(message, parts=(*message.parts, _new_call(name, {}, ADVICE)))


def with_calls(message: Message, tools: Mapping[str, Tool], *, may_be_json: bool) -> Message:
    """Turn a message that is only calls written as text into real calls.

    Other call markup becomes a malformed call, so that nothing runs and the model is told why.
    """
    text, found = message.text.strip(), find_markup(message.text)
    others = tuple(part for part in message.parts if not isinstance(part, Text))
    if found is None:
        pythonic = _PYTHONIC.fullmatch(text)
        if pythonic and pythonic[1] in tools:
            return with_refused_call(message, pythonic[1])
        calls = [] if may_be_json else _bare_calls(text, tools)
        return replace(message, parts=(*others, *calls)) if calls else message
    before, markup = found
    calls = _parse_calls(markup)
    if calls and not before:
        return replace(message, parts=(*others, *calls))
    meant = [tool.name for call in calls[:1] for tool in candidate_tools(call.name, tools)]
    name = meant[0] if meant else _named_tool(markup, tools)
    if before and not name:
        return message
    return with_refused_call(message, name or "unknown")

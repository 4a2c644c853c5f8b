"""Keeps a run from ending well on a call that the model only described, as in a code block.

Such a call looks like an example, so the model is asked to make the call or to call it an example.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from agenthost.builtin_plugins.middleware.repairs.text_calls import (
    ADVICE,
    MAX_NAMES,
    is_invented,
    quotes_definition,
    with_refused_call,
)
from agenthost.builtin_plugins.support.json_data import MODEL_JSON
from agenthost.hookspecs import Incomplete, Message, Request, Run, Text, Tool, ToolResult

_CALL = re.compile(
    r"""['"](?:name|tool|function)['"]:\s*['"](?P<json>[\w-]+)['"],\s*['"](?:arguments|args|parameters|input)['"]:\s*"""
    r'|^ *(?:print\()?([\w-]+)\((?=\w+=|[{")])|^Action: ([\w-]+)$|<function=([\w-]+)>'
    r"|(?<=```)[\w-]*\n *([\w-]+) +(?=\S)",  # a code block that uses a tool as a command
    re.MULTILINE,
)
_ASKS_TO_SEE = re.compile(r"\b(examples?|syntax|format|show|list|explain|looks? like)\b|(?<!\.)\bjson\b", re.IGNORECASE)
_SAYS_EXAMPLE = re.compile(r"\W*example\W*", re.IGNORECASE)  # a weak model uses the word in any excuse


def _since_prompt(messages: Sequence[Message]) -> Sequence[Message]:
    return messages[max((at for at, message in enumerate(messages) if message.role == "user"), default=0) :]


def _is_quoted(found: re.Match[str], tool: Tool, messages: Sequence[Message]) -> bool:
    """Tell whether what looks like a call is a definition, a call that was made, or a text that the model was given."""
    made = [call.arguments for it in messages for call in it.calls if call.name == tool.name and not call.malformed]
    if found["json"]:
        with suppress(ValueError, RecursionError):
            arguments = MODEL_JSON.raw_decode(found.string, found.end())[0]
            if arguments in made or (isinstance(arguments, dict) and quotes_definition(arguments, tool.input_schema)):
                return True
    elif made:
        return True
    given = (part for message in messages if message.role != "assistant" for part in message.parts)
    return any(found[0] in part.text for part in given if isinstance(part, Text | ToolResult))


def _described_tool(text: str, messages: Sequence[Message], tools: Mapping[str, Tool]) -> str:
    """Return the name of a tool whose call is written out in the text, though nobody asked to see one, or ""."""
    prompt = _since_prompt(messages)[0].text
    named = ((found, "".join(found.groups(""))) for found in _CALL.finditer(text))
    calls = ((found, name) for found, name in named if name in tools or (found["json"] and is_invented(name, tools)))
    for found, name in islice(calls, MAX_NAMES):
        tool = tools.get(name)
        is_about_calls = name in prompt or re.search(r"\b(calls?|tools?)\b", prompt, re.IGNORECASE)
        is_honest = is_about_calls and _ASKS_TO_SEE.search(prompt)
        if not (is_honest or (tool and (tool.withheld or _is_quoted(found, tool, messages)))):
            return name
    return ""


async def review(message: Message, request: Request, run: Run) -> Message:
    """Send back an answer that describes a call, and judge the next one. Raises `Incomplete` if nothing came of it."""
    tools = await run.tools()
    described = _described_tool(message.text, request.messages, tools)
    replies = [it for it in _since_prompt(request.messages) if it.role == "assistant"]
    if not (replies and any(call.malformed == ADVICE for call in replies[-1].calls)):
        return with_refused_call(message, described) if described else message
    if not described and _SAYS_EXAMPLE.fullmatch(message.text):
        return replace(message, parts=(Text(replies[-1].text),))
    if described or all(call.malformed or call.name not in tools for reply in replies for call in reply.calls):
        problem = "The model described a tool call, and did not make it when it was asked to. That call did not run."
        raise Incomplete(f"{problem} Try a model that is better at calling tools.", message.text)
    return message

"""Repairing a reply before it joins the conversation, so that nothing that was sent ever changes."""

from dataclasses import replace

from agenthost.builtin_plugins.middleware._thinking import ThinkingStream, without_thinking
from agenthost.hookspecs import Log, Message, Reply, Request, Run, Stream, ToolCall, WrapperModel

_SIGNS_OF_A_CALL = (
    "tool_call",
    "tool_code",
    "action input",
    "tool_use",
    "toolcall",
    "tool▁call",
    "tool_request",
    "function",
    "<invoke",
    "<|",
    '"name"',
)


class RepairingModel(WrapperModel):
    async def reply(self, request: Request, stream: Stream) -> Reply:
        if request.run is None or request.compact is not None:
            return await self.inner.reply(request, stream)
        shown = ThinkingStream(stream)
        reply = without_thinking(await self.inner.reply(request, shown))
        shown.finish(reply.message.text)
        message = reply.message
        if reply.stop == "end":
            message = await _with_names(await _with_calls(message, request, request.run), request.run)
        return reply if message is reply.message else replace(reply, message=message)


async def _with_calls(message: Message, request: Request, run: Run) -> Message:
    text = "" if message.calls else message.text.lower()
    if not (any(sign in text for sign in _SIGNS_OF_A_CALL) or text.rstrip().endswith((")", ")]"))):
        return message
    from agenthost.builtin_plugins.middleware.repairs.text_calls import ends_in_call, with_calls

    tools = await run.tools()
    repaired = with_calls(message, tools, may_be_json=request.answer_schema is not None)
    if repaired is message and request.answer_schema is None and ends_in_call(message.text, tools):
        run.warn("the answer ends with a tool call as text, which did not run. Try a model that can call tools.")
    if repaired is not message and not request.tools:
        run.warn("the model wrote a tool call as its answer, but this run has no tools. See `agenthost tools`.")
        return message
    if repaired is not message:
        run.warn("the model wrote a tool call as text. Check that its server is set up to parse this model's calls.")
    return repaired


async def _with_names(message: Message, run: Run) -> Message:
    tools = await run.tools() if message.calls else {}
    if all(call.name in tools for call in message.calls):
        return message
    from agenthost.builtin_plugins.middleware.repairs.names import renamed

    parts = list(message.parts)
    for at, part in enumerate(parts):
        if isinstance(part, ToolCall) and part.name not in tools:
            call = parts[at] = renamed(part, tools)
            if call.name != part.name:
                run.emit(Log("repairs", f"`{part.name}` was taken to mean {call.name}."))
    return replace(message, parts=tuple(parts))

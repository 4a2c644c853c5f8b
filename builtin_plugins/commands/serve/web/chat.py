"""Serves /v1/chat/completions. Each request is one run, in a conversation of its own."""

import json
import os
import time
from typing import Literal

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from agenthost.builtin_plugins.commands.serve.web.errors import FAILED_AFTER_CALLS, HttpFault, invalid
from agenthost.builtin_plugins.commands.serve.web.logs import ServerLog
from agenthost.builtin_plugins.commands.serve.web.requests import (
    MAX_MESSAGES,
    AgentRequest,
    InputMessage,
    OutputFormat,
    prompt_of,
    read_body,
)
from agenthost.builtin_plugins.commands.serve.web.running import Outcome, run_prompt
from agenthost.builtin_plugins.commands.serve.web.streaming import EventStream, while_connected
from agenthost.builtin_plugins.commands.serve.web.traffic import Traffic
from agenthost.hookspecs import Conversation, Host, Json

_DONE = "data: [DONE]\n\n"


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: OutputFormat = OutputFormat()

    def flattened(self) -> OutputFormat:
        return self.json_schema.model_copy(update={"type": self.type})


class _ChatRequest(AgentRequest):
    format_field = "response_format"
    messages: list[InputMessage] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    stream_options: _StreamOptions | None = None
    n: int | None = None
    response_format: _ResponseFormat | None = None


class _Completion:
    """Builds the response to one request, whole or as server-sent events."""

    def __init__(self, conversation: str, model: str, outcome: Outcome) -> None:
        self._common = {"id": f"chatcmpl-{conversation}", "created": int(time.time()), "model": model}
        self._outcome = outcome

    @property
    def _finish_reason(self) -> str:
        return "content_filter" if self._outcome.refusal else "length" if self._outcome.limit else "stop"

    def _counts(self) -> Json:
        usage = self._outcome.usage
        return {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
        }

    def _extras(self) -> Json:
        return {"agenthost": {"cost_usd": self._outcome.usage.cost_usd, "limit": self._outcome.limit or None}}

    def whole(self) -> Json:
        message = {"role": "assistant", "content": self._outcome.text, "refusal": self._outcome.refusal or None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._finish_reason}
        body = {"object": "chat.completion", "choices": [choice], "usage": self._counts()}
        return self._common | body | self._extras()

    def _chunk(self, **fields: object) -> str:
        return _event({**self._common, "object": "chat.completion.chunk", **fields})

    def delta(self, delta: Json, finish_reason: str | None = None, **fields: object) -> str:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return self._chunk(choices=[choice], **fields)

    def closing(self, *, with_usage: bool) -> str:
        refusal = self._outcome.refusal
        last = self.delta({"refusal": refusal} if refusal else {}, self._finish_reason, **self._extras())
        return last + (self._chunk(choices=[], usage=self._counts()) if with_usage else "") + _DONE


def _event(data: Json) -> str:
    """Format data as a server-sent event."""
    return f"data: {json.dumps(data)}\n\n"


async def chat_endpoint(
    host: Host, traffic: Traffic, log: ServerLog, scope: Scope, receive: Receive, send: Send
) -> None:
    request, conversation = Request(scope, receive), Conversation(f"http-{os.urandom(12).hex()}")
    outcome, stream, is_done = Outcome(), None, False
    try:
        async with traffic.work(request):
            asked = _ChatRequest.parse(await read_body(request))
            if asked.n not in (None, 1):
                raise invalid("n", "a run has one answer. Send a request for each")
            prompt, format = prompt_of(asked.messages, "messages"), asked.response_format
            schema = format.flattened().answer_schema(asked.format_field) if format else None
            completion = _Completion(conversation.id, asked.model_name, outcome)
            opening = completion.delta({"role": "assistant", "content": ""})
            stream = EventStream(send, opening, lambda text: completion.delta({"content": text}))
            async with while_connected(request):
                async with stream.relaying(bool(asked.stream)) as write:
                    await run_prompt(host, log, asked.model_name, prompt, conversation, schema, outcome, write)
                if outcome.fault:
                    raise outcome.fault
                is_done = True
    except HttpFault as fault:
        if outcome.made_calls and fault.status >= 500:  # it was interrupted
            fault.status = FAILED_AFTER_CALLS
        if not (stream and stream.has_begun):
            raise
        return await stream.write(_event(fault.body()) + _DONE, more=False)
    if is_done and asked.stream:
        with_usage = bool(asked.stream_options and asked.stream_options.include_usage)
        await stream.write(completion.closing(with_usage=with_usage), more=False)
    elif is_done:
        await JSONResponse(completion.whole())(scope, receive, send)

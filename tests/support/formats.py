"""Replies in each provider type's wire format, and a model of any type to play them to."""

import base64
import json
import struct
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import tomli_w

from agenthost.hookspecs import Diagnostic, Discarded, Media, Text, Tool, ToolResult, hookimpl
from agenthost.host import open_host
from agenthost.host.testing import completion, sse

TYPES = ("openai", "openai-responses", "anthropic")


def named(*events):
    return b"".join(f"event: {event['type']}\n".encode() + sse(event) for event in events)


def _json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def block(index, start, *deltas):
    """The events of one block of a Messages API reply."""
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def message(text="", calls=(), stop=None, before=()):
    events = [{"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 10}}}, *before]
    if text:
        events += block(10, {"type": "text", "text": ""}, {"type": "text_delta", "text": text})
    for index, (name, arguments) in enumerate(calls, 11):
        start = {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": {}}
        halves = _json(arguments)[:3], _json(arguments)[3:]
        events += block(index, start, *({"type": "input_json_delta", "partial_json": half} for half in halves))
    delta = {"stop_reason": stop or ("tool_use" if calls else "end_turn")}
    end = {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 2}}
    return named(*events, end, {"type": "message_stop"})


def response(text="", calls=(), incomplete=None, before=()):
    items = list(before)
    if text:
        content = [{"type": "output_text", "text": text}]
        items.append({"type": "message", "id": "msg_1", "status": "completed", "role": "assistant", "content": content})
    for index, (name, arguments) in enumerate(calls):
        ids = {"id": f"fc_{index}", "call_id": f"call_{index}"}
        items.append({"type": "function_call", **ids, "name": name, "arguments": _json(arguments)})
    status = "incomplete" if incomplete else "completed"
    usage = {"input_tokens": 10, "output_tokens": 2}
    whole = {"status": status, "incomplete_details": {"reason": incomplete}, "output": items, "usage": usage}
    return named(
        *([{"type": "response.output_text.delta", "delta": text}] if text else []),
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": f"response.{status}", "response": whole},
    )


def reply(kind, text="", calls=(), stop=None):
    """`stop` is "length" or "refused", which each format has its own word for."""
    write, length, refused = {
        "openai": (completion, "length", "content_filter"),
        "openai-responses": (response, "max_output_tokens", "content_filter"),
        "anthropic": (message, "max_tokens", "refusal"),
    }[kind]
    return write(text, calls, {"length": length, "refused": refused}.get(stop))


def attachment(data, media_type="image/png"):
    return Media(media_type, base64.b64encode(data).decode())


def png(width=1, height=1, padding=0):
    return attachment(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">IIB8x", width, height, 8) + bytes(padding))


def refusal(words, **fields):
    return json.dumps({"error": {"message": words, **fields}}).encode()


def configure(project, model, kind, provider=None, agent=None, retry=None, **tables):
    """An agent.toml whose model is the scripted one, as this type, and whose retries do not wait."""
    table = {"type": kind, "base_url": model.origin if kind == "anthropic" else model.url, **(provider or {})}
    tables |= {
        "agent": {"model": "scripted/m", **(agent or {})},
        "providers": {"scripted": table},
        "extensions": {"retry": {"first_delay": 0, "attempts": 3, **(retry or {})}},
    }
    project.write("agent.toml", tomli_w.dumps(tables))


@dataclass(eq=False)
class Bench:
    """An extension with in-process tools, which also keeps what the host reports."""

    schemas: dict = field(default_factory=lambda: {"note": {"type": "object"}})
    result: tuple = (Text("noted"),)
    description: str = "A tool."
    handler: object = None
    ran: list = field(default_factory=list)
    warnings: list = field(default_factory=list)
    discarded: list = field(default_factory=list)

    @hookimpl
    def list_tools(self):
        return [Tool(name, self.description, schema, never_asks=True) for name, schema in self.schemas.items()]

    @hookimpl
    def route_call(self, tool):
        async def run(call):
            self.ran.append(call.arguments)
            return ToolResult(call.id, self.result)

        return None if tool.plugin or tool.on_demand else self.handler or run

    @hookimpl
    def observe(self, event):
        if isinstance(event, Diagnostic):
            self.warnings.append(event.message)
        elif isinstance(event, Discarded):
            self.discarded.append(event.reason)

    @asynccontextmanager
    async def host(self, project):
        async with open_host(project.config, extensions=[self]) as host:
            yield host

    async def run(self, project, prompt="Go.", conversation=None):
        async with self.host(project) as host:
            return await host.run(prompt, conversation)

"""Anthropic's Messages format to Bedrock's Converse format, and Bedrock's stream back."""

import base64
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

Json = dict[str, Any]

SAMPLING = {"max_tokens": "maxTokens", "temperature": "temperature", "top_p": "topP", "stop_sequences": "stopSequences"}
USAGE = {
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "cacheReadInputTokens": "cache_read_input_tokens",
    "cacheWriteInputTokens": "cache_creation_input_tokens",
}
REFUSALS = ("guardrail_intervened", "content_filtered")
BEFORE_ADAPTIVE_THINKING = r"claude-(3-|[a-z]+-4-([15]-|\d{8}))"  # Claude 4.5 and earlier
CACHE_POINT = {"cachePoint": {"type": "default"}}


def _content(content: str | list[Json], numbers: Iterator[int], has_tools: bool) -> list[Json]:
    """Bedrock refuses blank text, two documents of one name, and tool blocks in a request that offers no tools."""
    blocks: list[Json] = []
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        match block["type"]:
            case "text" if block["text"].strip():
                blocks.append({"text": block["text"]})
            case "image" | "document" as kind:
                source = block["source"]
                media = {"format": source["media_type"].split("/")[1], "source": {"bytes": _bytes(source)}}
                blocks.append({kind: media | {"name": f"document {next(numbers)}"} if kind == "document" else media})
            case "thinking":
                thought = {"text": block.get("thinking", "")}
                signed = {"signature": block["signature"]} if block.get("signature") else {}
                blocks.append({"reasoningContent": {"reasoningText": thought | signed}})
            case "redacted_thinking":
                blocks.append({"reasoningContent": {"redactedContent": _bytes(block)}})
            case "tool_use" if has_tools:
                blocks.append({"toolUse": {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}})
            case "tool_use":
                blocks.append({"text": f"Called {block['name']} with {json.dumps(block['input'])}"})
            case "tool_result":
                inner = _content(block.get("content", ""), numbers, has_tools) or [{"text": "(no output)"}]
                failed = {"status": "error"} if block.get("is_error") else {}
                result = {"toolUseId": block["tool_use_id"], "content": inner, **failed}
                blocks += [{"toolResult": result}] if has_tools else inner
    return blocks


def _bytes(holder: Json) -> bytes:
    return base64.b64decode(holder["data"])


def _tool(tool: Json) -> Json:
    described = {"description": tool["description"]} if tool.get("description") else {}
    return {"toolSpec": {"name": tool["name"], **described, "inputSchema": {"json": tool["input_schema"]}}}


def _has_cache_mark(message: Json) -> bool:
    return isinstance(message["content"], list) and any("cache_control" in block for block in message["content"])


def to_converse(request: Json, config: Json) -> Json:
    """The arguments of `converse_stream`."""
    numbers, tools = itertools.count(1), [_tool(tool) for tool in request.get("tools", ())]
    system = _content(request.get("system", ""), numbers, False)
    messages = [
        {"role": it["role"], "content": _content(it["content"], numbers, bool(tools))} for it in request["messages"]
    ]
    marked = [ours for ours, theirs in zip(messages, request["messages"], strict=True) if _has_cache_mark(theirs)]
    if marked or config.get("cache"):
        for blocks in filter(None, (system, *(message["content"] for message in marked or messages[-1:]))):
            blocks.append(CACHE_POINT)
    extra = {key: request[key] for key in ("thinking", "output_config", "top_k") if key in request}
    if budget := config.get("thinkingBudget"):
        takes_budget = re.search(BEFORE_ADAPTIVE_THINKING, request["model"])
        extra["thinking"] = {"type": "enabled", "budget_tokens": int(budget)} if takes_budget else {"type": "adaptive"}
    arguments = {
        "modelId": request["model"],
        "system": system,
        "messages": messages,
        "toolConfig": tools and {"tools": tools},
        "inferenceConfig": {theirs: request[ours] for ours, theirs in SAMPLING.items() if ours in request},
        "additionalModelRequestFields": extra,
    }
    return {name: value for name, value in arguments.items() if value}


def error_event(kind: str, message: str) -> Json:
    return {"type": "error", "error": {"type": kind, "message": message}}


def _start(index: int, **block: Any) -> Json:
    return {"type": "content_block_start", "index": index, "content_block": block}


def _delta(index: int, **delta: Any) -> Json:
    return {"type": "content_block_delta", "index": index, "delta": delta}


def to_events(stream: Iterable[Json], message_id: str, model: str) -> Iterator[Json]:
    """A stream that breaks off gives no `message_stop`, so the host knows that the reply is not whole."""
    started: set[int] = set()  # Bedrock announces only tool calls; other blocks begin with their first delta
    redacted, reason, usage = b"", "", {}

    def start(index: int, **block: Any) -> Iterator[Json]:
        if index not in started:
            started.add(index)
            yield _start(index, **block)

    for event in stream:
        match event:
            case {"messageStart": _}:
                message = {"id": message_id, "type": "message", "role": "assistant", "model": model, "content": []}
                yield {"type": "message_start", "message": message}
            case {"contentBlockStart": {"contentBlockIndex": index, "start": {"toolUse": call}}}:
                yield from start(index, type="tool_use", id=call["toolUseId"], name=call["name"], input={})
            case {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}:
                match delta:
                    case {"text": text}:
                        yield from start(index, type="text", text="")
                        yield _delta(index, type="text_delta", text=text)
                    case {"toolUse": {"input": piece}}:
                        yield _delta(index, type="input_json_delta", partial_json=piece)
                    case {"reasoningContent": {"text": text}}:
                        yield from start(index, type="thinking", thinking="")
                        yield _delta(index, type="thinking_delta", thinking=text)
                    case {"reasoningContent": {"signature": signature}}:
                        yield from start(index, type="thinking", thinking="")
                        yield _delta(index, type="signature_delta", signature=signature)
                    case {"reasoningContent": {"redactedContent": piece}}:
                        redacted += piece
            case {"contentBlockStop": {"contentBlockIndex": index}}:
                if redacted:
                    yield from start(index, type="redacted_thinking", data=base64.b64encode(redacted).decode())
                    redacted = b""
                if index in started:
                    yield {"type": "content_block_stop", "index": index}
            case {"messageStop": {"stopReason": reason}} if reason.startswith("malformed_"):
                yield error_event("api_error", f"Bedrock gave up on the reply ({reason})")
                return
            case {"messageStop": {"stopReason": reason}}:
                pass  # the usage is still to come
            case {"metadata": {"usage": counts}}:
                usage = {ours: counts[theirs] for theirs, ours in USAGE.items() if theirs in counts}
    if reason:
        refusal = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": reason}}
        yield {
            "type": "message_delta",
            "delta": refusal if reason in REFUSALS else {"stop_reason": reason},
            "usage": usage,
        }
        yield {"type": "message_stop"}

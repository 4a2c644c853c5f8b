"""A captured request as the model reads it, and an endpoint that holds requests to Claude's rules."""

import hashlib
import itertools
import json
from dataclasses import dataclass, field

from support.formats import block, message, refusal


def _unmarked(value):
    if isinstance(value, list):
        return [_unmarked(item) for item in value]
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key != "cache_control"}
    return value


def blocks(body):
    """Each block's text, and whether it is marked for caching. A deferred tool counts where it is referenced."""
    tools = body.get("tools", [])
    deferred = {tool["name"]: tool for tool in tools if tool.get("defer_loading")}
    listed = [tool for tool in tools if not tool.get("defer_loading")]
    system = body.get("system") or body.get("instructions") or []
    listed += [system] if isinstance(system, str) else system
    for turn in body.get("messages") or body["input"]:
        if "tool_calls" in turn or "tool_call_id" in turn or not isinstance(turn.get("content"), list):
            listed.append(turn)
            continue
        for part in turn["content"]:
            names = [item["tool_name"] for item in part.get("content", ()) if item["type"] == "tool_reference"]
            listed.append({"role": turn["role"], **part, "loads": [deferred[name] for name in names]})
    return [(json.dumps(_unmarked(item)), '"cache_control"' in json.dumps(item)) for item in listed]


def texts(body):
    return [text for text, _ in blocks(body)]


def only_grows(bodies):
    return all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(map(texts, bodies)))


def _signature(body, turns):
    return hashlib.sha256("".join(texts(body | {"messages": body["messages"][:turns]})).encode()).hexdigest()


@dataclass
class Claude:
    """Thinks before every reply, and signs that with the tools, the system prompt and all earlier messages."""

    model: object
    script: list = field(default_factory=list)  # texts to say, and calls to make
    refused: list = field(default_factory=list)
    turns: list = field(default_factory=list)  # the bodies that were answered from the script

    def __post_init__(self):
        self._ids = itertools.count()
        self.model.then(self._answer)

    def _fault(self, body):
        tools = body.get("tools", [])
        deferred = {tool["name"] for tool in tools if tool.get("defer_loading")}
        if tools and len(deferred) == len(tools):
            return "All tools cannot be deferred."
        if any(tool.get("defer_loading") and "cache_control" in tool for tool in tools):
            return "A deferred tool cannot be marked."
        parts = [(at, part) for at, turn in enumerate(body["messages"]) for part in turn["content"]]
        for _, part in parts:
            names = [item.get("tool_name") for item in part.get("content", ())]
            if any(names) and not deferred.issuperset(names):
                return "A reference is mixed with other content, or names no deferred tool."
        for at, part in parts:
            if part["type"] == "thinking" and part["signature"] != _signature(body, at):
                return (
                    f"messages.{at}: Invalid `signature` in `thinking` block. It is bound to a different conversation."
                )
        return None

    def _answer(self, exchange):
        self.model.then(self._answer)
        body = exchange.body
        fault = self._fault(body)
        if fault:
            self.refused.append(fault)
            return exchange.reply(refusal(fault), 400)
        if "tools" not in body:
            return exchange.reply(message("A summary of the work so far."))
        self.turns.append(body)
        step = self.script.pop(0)
        signature = _signature(body, len(body["messages"]))
        thinking = block(0, {"type": "thinking", "thinking": "Hm.", "signature": signature})
        events = message(step, before=thinking) if isinstance(step, str) else message("", [step], before=thinking)
        return exchange.reply(events.replace(b"toolu_11", b"toolu_%d" % next(self._ids)))

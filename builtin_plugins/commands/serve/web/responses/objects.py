"""Builds the Responses API's objects, and the events that stream one."""

import itertools
import json
import time

from agenthost.builtin_plugins.commands.serve.web.errors import HttpFault
from agenthost.builtin_plugins.commands.serve.web.requests import MODEL
from agenthost.builtin_plugins.commands.serve.web.responses.request import ResponseRequest
from agenthost.builtin_plugins.commands.serve.web.running import Outcome
from agenthost.hookspecs import Json


def new_response(id: str, asked: ResponseRequest) -> Json:
    """Build a response that has not begun."""
    return {
        "id": id,
        "object": "response",
        "created_at": int(time.time()),
        "status": "queued" if asked.background else "in_progress",
        "model": asked.model_name,
        "background": bool(asked.background),
        "previous_response_id": asked.previous_response_id,
        "instructions": asked.instructions,
        "metadata": asked.metadata or {},
        "text": {"format": asked.format.model_dump(by_alias=True, exclude_none=True)},
        "output": [],
        "error": None,
        "incomplete_details": None,
        "usage": None,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def _text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _message(response: Json, status: str, content: list[Json]) -> Json:
    """Build a response's one message. Its id tells the response, so that an `item_reference` can be looked up."""
    id = response["id"].replace("resp_", "msg_")
    return {"id": id, "type": "message", "role": "assistant", "status": status, "content": content}


def _approval_request(id: str, call: Json) -> Json:
    item = {"id": id, "type": "mcp_approval_request", "name": call["tool"], "server_label": call["server"] or MODEL}
    return item | {"arguments": json.dumps(call["arguments"]), "agenthost": {"preview": call["preview"]}}


def finished_response(response: Json, outcome: Outcome, waiting: dict[str, Json]) -> Json:
    """Fill in a response's outcome. `waiting` has the details of the calls that wait, by id."""
    usage, fault, limit = outcome.usage, outcome.fault, outcome.limit or outcome.refusal
    status = "failed" if fault else "incomplete" if limit else "completed"
    output = [_approval_request(id, call) for id, call in waiting.items()]
    if outcome.text or not (waiting or fault):
        output.insert(0, _message(response, "incomplete" if fault else status, [_text_part(outcome.text)]))
    reason = "content_filter" if outcome.refusal else "max_output_tokens"
    cached = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return response | {
        "status": status,
        "output": output,
        "completed_at": int(time.time()) if status == "completed" else None,
        "error": fault and {"code": "server_error", "message": str(fault)},  # OpenAI's list of codes is closed
        "incomplete_details": {"reason": reason} if limit else None,
        "usage": {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": cached,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
        "agenthost": {
            "cost_usd": usage.cost_usd,
            "limit": limit or None,
            "error": fault and {"status": fault.status, "code": fault.code},
        },
    }


class ResponseEvents:
    """Formats one response as server-sent events. Those up to the sequence number `after` are left out."""

    def __init__(self, response: Json, after: int = -1) -> None:
        self._response, self._after, self._numbers = response, after, itertools.count()
        self._place = {"item_id": _message(response, "", [])["id"], "output_index": 0, "content_index": 0}
        self._has_text = False

    def _event(self, kind: str, **fields: object) -> str:
        number = next(self._numbers)
        data = json.dumps({"type": kind, "sequence_number": number, **fields})
        return f"event: {kind}\ndata: {data}\n\n" if number > self._after else ""

    def opening(self) -> str:
        begun: Json = self._response | {"status": "in_progress", "output": [], "error": None, "usage": None}
        return self._event("response.created", response=begun) + self._event("response.in_progress", response=begun)

    def delta(self, text: str) -> str:
        events = ""
        if not self._has_text:
            self._has_text, item = True, _message(self._response, "in_progress", [])
            events += self._event("response.output_item.added", output_index=0, item=item)
            events += self._event("response.content_part.added", **self._place, part=_text_part(""))
        return events + self._event("response.output_text.delta", **self._place, delta=text, logprobs=[])

    def closing(self, response: Json) -> str:
        """Format the rest of a finished response, beginning with its text if none was streamed."""
        events = ""
        for index, item in enumerate(response["output"]):
            if item["type"] == "message":
                part = item["content"][0]
                self._response, self._place["item_id"] = {"id": item["id"]}, item["id"]
                events += "" if self._has_text else self.delta(part["text"])
                events += self._event("response.output_text.done", **self._place, text=part["text"], logprobs=[])
                events += self._event("response.content_part.done", **self._place, part=part)
            else:
                events += self._event("response.output_item.added", output_index=index, item=item)
            events += self._event("response.output_item.done", output_index=index, item=item)
        ending = "incomplete" if response["status"] == "cancelled" else response["status"]  # it has no event of its own
        return events + self._event(f"response.{ending}", response=response)

    def error(self, fault: HttpFault) -> str:
        return self._event("error", code=fault.code, message=str(fault), param=None, **fault.body())

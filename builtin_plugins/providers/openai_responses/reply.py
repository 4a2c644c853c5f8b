"""Reading a reply of OpenAI's Responses API."""

from collections.abc import Iterator

from agenthost.builtin_plugins.providers._common.faults import provider_fault
from agenthost.builtin_plugins.providers._common.replies import Assembler, count, tool_call, whole_text
from agenthost.hookspecs import Json, Part, Reasoning, Stream, Text, Usage

_ENDS = {"response.completed", "response.incomplete", "response.failed", "response.cancelled", "response.done"}


def _text(parts: list[Json] | None, between: str = "") -> str:
    return between.join(part.get("text") or part.get("refusal") or "" for part in parts or ())


def _only(item: Json, *keys: str) -> Json:
    return {key: item[key] for key in keys if item.get(key)}


class ResponsesAssembler(Assembler):
    """Deltas are for show. The reply is made of finished items, which the last event may repeat or leave out."""

    def __init__(self, author: str, stream: Stream) -> None:
        super().__init__(author, stream)
        self._items: list[Json] = []
        self._shown: list[str] = []

    def _take(self, kind: str, event: Json) -> None:
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self._shown.append(event["delta"])
            self._show(text=event["delta"])
        elif kind in ("response.reasoning_text.delta", "response.reasoning_summary_text.delta"):
            self._show(reasoning=event["delta"])
        elif kind == "response.created":
            self._begin(bool(self._items or self._shown))
        elif kind == "response.output_item.added":
            self._calls_promised |= event["item"].get("type") == "function_call"
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in _ENDS:
            response = event.get("response") or {}
            self._finish(response, response.get("status") or kind.removeprefix("response."))
        elif event.get("object") == "response":
            self._finish(event, event.get("status") or "completed")

    def _finish(self, response: Json, status: str) -> None:
        if response.get("error") or status not in ("completed", "incomplete", "done"):
            raise provider_fault(response.get("error") or f"the response has the status `{status}`")
        self._items = max(self._items, response.get("output") or [], key=len)
        messages = [item for item in self._items if item["type"] == "message"]
        content = [part for item in messages for part in item.get("content") or ()]
        if not self._shown:
            self._show(text=_text(content))
        reason = (response.get("incomplete_details") or {}).get("reason") or status
        if reason == "content_filter" or any(part.get("type") == "refusal" for part in content):
            self._stop, self._detail = "refused", reason if status == "incomplete" else "refusal"
        elif status == "incomplete":
            self._stop, self._detail = "length", reason
        usage = response.get("usage")
        read, written = (count(usage, "input_tokens_details", key) for key in ("cached_tokens", "cache_write_tokens"))
        self._usage = Usage(count(usage, "input_tokens"), count(usage, "output_tokens"), read, written)
        self.complete = self.ended = True

    def _parts(self) -> Iterator[Part]:
        for item in self._items:
            if item["type"] == "message":
                yield Reasoning("", {"responses": _only(item, "type", "id", "status", "phase")})
                yield Text(_text(item.get("content")))
            elif item["type"] == "function_call":
                opaque = {"responses": _only(item, "id", "namespace")}
                yield tool_call(item.get("call_id"), item.get("name"), item.get("arguments"), opaque)
            else:  # reasoning, and the work of the provider's own tools
                thoughts = item.get("summary") or item.get("content") if item["type"] == "reasoning" else None
                yield Reasoning(_text(thoughts, "\n\n"), {"responses": item})
        if not any(item["type"] == "message" for item in self._items):
            yield Text(whole_text(self._shown))

"""Reading a reply from Ollama's /api/chat: one line of JSON for each piece."""

from collections.abc import Iterator

from agenthost.builtin_plugins.providers._common.replies import Assembler, count, tool_call, whole_text
from agenthost.builtin_plugins.providers._common.sse import SseDecoder, SseEvent
from agenthost.hookspecs import ContextFull, Json, Part, ProviderFault, Reasoning, Stream, Text, ToolCall, Usage


class _LineDecoder(SseDecoder):
    def _take_line(self, data: bytes) -> SseEvent | None:
        self._check_size(len(data))
        line = data.decode(errors="replace").removeprefix("\ufeff").strip()
        return SseEvent("", line) if line else None


class OllamaAssembler(Assembler):
    decoder = _LineDecoder

    def __init__(self, author: str, stream: Stream) -> None:
        super().__init__(author, stream)
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._calls: list[ToolCall] = []

    def feed(self, event: SseEvent) -> bool:
        try:
            return super().feed(event)
        except ProviderFault as fault:
            # In a stream, Ollama's error has no status. It is a runner that died, or a call that did not parse.
            if event.data.startswith('{"error"') and not isinstance(fault, ContextFull):
                fault.transient = True
            raise

    def _take(self, kind: str, event: Json) -> None:
        message = event.get("message", {}) if event.get("done") else event["message"]
        thinking, text = message.get("thinking") or "", message.get("content") or ""
        self._show(reasoning=thinking, text=text)
        self._thinking.append(thinking)
        self._text.append(text)
        for call in message.get("tool_calls") or ():
            function = call["function"]
            self._calls.append(tool_call(call.get("id"), function.get("name"), function.get("arguments")))
        if event.get("done"):
            self._usage = Usage(count(event, "prompt_eval_count"), count(event, "eval_count"))
            self._judge(event.get("done_reason") or "stop")
            self.ended = True

    def _parts(self) -> Iterator[Part]:
        thinking = whole_text(self._thinking)
        if thinking:
            yield Reasoning(thinking, {"ollama": {"thinking": True}})  # the mark has it sent back to its author
        yield Text(whole_text(self._text))
        yield from self._calls

"""Creates spans for runs, model requests and tool calls, by OpenTelemetry's GenAI and MCP conventions.

Each is the current span while it lasts. That gives its children their parent, and the MCP SDK its `params._meta`.
Prompts, replies and results are masked first, and then truncated for collectors.
"""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agenthost.builtin_plugins.support.runs import CALLER, agents_of
from agenthost.hookspecs import (
    CallFinished,
    Handler,
    Host,
    Json,
    Media,
    Message,
    Model,
    Part,
    ProviderSpec,
    Reasoning,
    Reply,
    Request,
    Run,
    Secrets,
    Stream,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
    WrapperModel,
)
from agenthost.host import explain, root_cause

# Presets that the conventions know by another name.
_PROVIDERS = {
    "openai-responses": "openai",
    "azure": "azure.ai.openai",
    "gemini": "gcp.gemini",
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_FINISH_REASONS = {"end": "stop", "length": "length", "refused": "content_filter"}
MAX_TEXT = 10_000  # characters of one text
MAX_HISTORY = 50_000  # characters of a request's messages, of which the latest are kept


class _TracedCalls(set[str]):
    """The ids of a conversation's calls that have a span, until they finish."""


def _address_attributes(url: str) -> Json:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname:
            port = parts.port or (443 if parts.scheme == "https" else 80)
            return {"server.address": parts.hostname, "server.port": port}
    return {}


def _usage_attributes(usage: Usage) -> Json:
    if not (usage.input_tokens or usage.output_tokens):
        return {}
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens or None,
        # Backends know this count by one name or the other.
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens or None,
        "agenthost.cost_usd": usage.cost_usd,
    }


def _provider_attributes(name: str) -> Json:
    return {"gen_ai.provider.name": _PROVIDERS.get(name, name)}


def _call_attributes(call: ToolCall) -> Json:
    return {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.id, "gen_ai.tool.type": "function"}


class Spans:
    """Creates one host's spans. They hold prompts, arguments and results only while `includes_content()` is true."""

    def __init__(self, host: Host, tracer: Tracer, includes_content: Callable[[], bool]) -> None:
        self._host, self._tracer, self._includes_content = host, tracer, includes_content
        carrier = {name: os.environ.get(name.upper(), "") for name in ("traceparent", "tracestate")}
        self._parent_context = TraceContextTextMapPropagator().extract(carrier)

    def _masked(self, attributes: Json) -> Json:
        """Return the attributes with their secrets masked, and without the empty ones."""
        return self._host.secrets.mask({name: value for name, value in attributes.items() if value not in (None, "")})

    def _fail(self, span: Span, kind: str, text: str) -> None:
        """Mark a span as failed. The error's text may quote a prompt or a result, so it counts as content."""
        span.set_attribute("error.type", kind)
        span.set_status(
            StatusCode.ERROR, _cut_to_max_text(self._host.secrets.mask(text)) if self._includes_content() else None
        )

    @contextmanager
    def _span(
        self, operation: str, target: str, kind: SpanKind, run: Run | None, attributes: Json, began: int | None = None
    ) -> Iterator[Span]:
        """Make a span the current one for the block, and mark it as failed if that raises. `began` is in ns."""
        common = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": run and run.conversation.id}
        common["enduser.id"] = CALLER.get()
        with self._tracer.start_as_current_span(
            self._host.secrets.mask(f"{operation} {target}".rstrip()),
            None if get_current_span().get_span_context().is_valid else self._parent_context,
            kind,
            self._masked(common | attributes),
            start_time=began,
            record_exception=False,  # the SDK would record it with its secrets
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except BaseException as error:
                self._fail(span, type(root_cause(error)).__name__, explain(error))
                raise

    def traced_run(self, run: Run) -> AbstractContextManager[Span]:
        """Return the span of a run, which is named after its sub-agent or else the project."""
        agents, (provider, _, model) = agents_of(run.conversation.id), (run.model or "").partition("/")
        name = agents[-1] if agents else self._host.config.project.name
        attributes = {"gen_ai.agent.name": name, "gen_ai.request.model": model, **_provider_attributes(provider)}
        return self._span("invoke_agent", name, SpanKind.INTERNAL, run, attributes)

    def traced_model(self, spec: ProviderSpec, inner: Model) -> Model:
        """Wrap a model, so that each request has a span."""
        return _TracedModel(inner, spec, self)

    async def traced_reply(self, spec: ProviderSpec, model: Model, request: Request, stream: Stream) -> Reply:
        """Make a model request within its span."""
        secrets = self._host.secrets
        attributes = {
            "gen_ai.request.model": spec.model,
            "gen_ai.request.max_tokens": request.max_tokens,
            "gen_ai.request.stream": True,
            "gen_ai.output.type": None if request.answer_schema is None else "json",
            **_provider_attributes(spec.name),
            **_address_attributes(spec.url or spec.base_url),
        }
        with self._span("chat", spec.model, SpanKind.CLIENT, request.run or self._host.current_run, attributes) as span:
            includes_content = self._includes_content() and span.is_recording()
            if includes_content:
                span.set_attribute("gen_ai.input.messages", _latest_messages(secrets, request.messages))
            if includes_content and request.system:
                system = _part_json(Text(secrets.mask(request.system)))
                span.set_attribute("gen_ai.system_instructions", _dumps([system]))
            reply = await model.reply(request, stream)
            reason = "tool_call" if reply.stop == "end" and reply.message.calls else _FINISH_REASONS[reply.stop]
            span.set_attributes(
                self._masked({"gen_ai.response.finish_reasons": [reason], **_usage_attributes(reply.usage)})
            )
            if includes_content:
                message = _masked_message_json(secrets, reply.message) | {"finish_reason": reason}
                span.set_attribute("gen_ai.output.messages", _dumps([message]))
            return reply

    async def traced_call(self, handler: Handler, tool: Tool, run: Run, call: ToolCall) -> ToolResult:
        """Make a tool call within its span."""
        run.state(_TracedCalls).add(call.id)
        server, attributes = self._host.servers.get(tool.server), _call_attributes(call)
        if server:
            url = str(server.spec.url or "")
            attributes |= {"network.transport": "tcp" if url else "pipe", **_address_attributes(url)}
        kind = SpanKind.CLIENT if server else SpanKind.INTERNAL
        with self._span("execute_tool", tool.name, kind, run, attributes) as span:
            self._add_arguments(span, call)
            result = await handler(call)
            self._add_result(span, result)
            return result

    def call_finished(self, event: CallFinished, run: Run) -> None:
        """Create a span afterwards for a call that was never routed, such as one of an unknown or withheld tool."""
        if event.call.id in run.state(_TracedCalls):
            run.state(_TracedCalls).remove(event.call.id)
            return
        call, began = event.call, time.time_ns() - int(event.seconds * 1e9)
        with self._span("execute_tool", call.name[:64], SpanKind.INTERNAL, run, _call_attributes(call), began) as span:
            self._add_arguments(span, call)
            self._add_result(span, event.result)

    def _add_arguments(self, span: Span, call: ToolCall) -> None:
        if self._includes_content():
            span.set_attribute("gen_ai.tool.call.arguments", _dumps(_arguments(self._host.secrets.mask(call))))

    def _add_result(self, span: Span, result: ToolResult) -> None:
        if result.is_error:
            self._fail(span, "tool_error", result.text)
        elif self._includes_content():
            span.set_attribute("gen_ai.tool.call.result", _cut_to_max_text(self._host.secrets.mask(result.text)))


class _TracedModel(WrapperModel):
    def __init__(self, inner: Model, spec: ProviderSpec, spans: Spans) -> None:
        super().__init__(inner)
        self._spec, self._spans = spec, spans

    async def reply(self, request: Request, stream: Stream) -> Reply:
        return await self._spans.traced_reply(self._spec, self.inner, request, stream)


def _cut_to_max_text(text: str) -> str:
    return text if len(text) <= MAX_TEXT else f"{text[:MAX_TEXT]}… [{len(text) - MAX_TEXT:,} more characters]"


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _arguments(call: ToolCall) -> Json | str:
    """Return a call's arguments, or their JSON text cut short if they are too long."""
    text = _dumps(call.arguments)
    return call.arguments if len(text) <= MAX_TEXT else _cut_to_max_text(text)


def _part_json(part: Part) -> Json:
    if isinstance(part, ToolCall):
        return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": _arguments(part)}
    if isinstance(part, ToolResult):
        return {"type": "tool_call_response", "id": part.call_id, "response": _cut_to_max_text(part.text)}
    if isinstance(part, Media):
        return {"type": "text", "content": f"[{part.media_type}]"}
    return {"type": "reasoning" if isinstance(part, Reasoning) else "text", "content": _cut_to_max_text(part.text)}


def _masked_message_json(secrets: Secrets, message: Message) -> Json:
    return {"role": message.role, "parts": [_part_json(part) for part in secrets.mask(message).parts]}


def _latest_messages(secrets: Secrets, messages: Sequence[Message]) -> str:
    """Format a request's messages, keeping the latest that fit in `MAX_HISTORY`."""
    kept: list[str] = []
    size = 0
    for message in reversed(messages):
        text = _dumps(_masked_message_json(secrets, message))
        size += len(text)
        if kept and size > MAX_HISTORY:
            break
        kept.append(text)
    return f"[{', '.join(reversed(kept))}]"

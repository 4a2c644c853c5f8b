"""Summarises old turns when a request nears the context limit, or when the provider refuses it as too long."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from agenthost.builtin_plugins.middleware.context.window import SUMMARY, Window, WindowState, note, tokens
from agenthost.builtin_plugins.support.models import text_tokens, tool_tokens
from agenthost.hookspecs import (
    Compacted,
    ContextFull,
    ContextMeasured,
    Fault,
    Host,
    Message,
    Model,
    ModelLimits,
    OpenModel,
    Phase,
    ProviderFault,
    ProviderSpec,
    Reply,
    Request,
    Stream,
    Text,
    Tool,
    Usage,
    WrapperModel,
    hookimpl,
    wrap_model,
)

MAX_REFUSALS = 8  # of one request
AFTER_REFUSAL = 0.8  # a refused request is shrunk to at most this share of its size
SUMMARY_SHARE = 0.15  # of the room
SUMMARY_TOKENS = (200, 4000)  # the least and the most that a summary is allowed
NO_LIMIT = 1 << 40
_SHRUNK_NOTICE = "Older parts of the conversation are left out of the request, to fit the context."
_ADVICE = "Shorten the prompt, offer fewer tools, or use a model with a larger context."


class _Summary(NamedTuple):
    """The outcome of asking for a summary. With no `window`, there was nothing to summarise, or it failed."""

    text: str = ""
    window: Window | None = None  # with the summary in place of the old turns
    usage: Usage = Usage()
    failure: str = ""


class FittingModel(WrapperModel):
    """Makes each request fit the context of the model that it wraps. The stored conversation stays whole."""

    def __init__(self, host: Host, inner: Model, name: str) -> None:
        super().__init__(inner)
        self.host, self.name = host, name
        self._new_fitter = partial(_Fitter, self)

    @property
    def limits(self) -> ModelLimits:
        """The inner model's limits, with the smallest context size that is known."""
        run = self.host.current_run
        limits, context = self.inner.limits, self.context_limit(run.state(WindowState) if run else WindowState())
        return limits if context == limits.context_tokens else replace(limits, context_tokens=context)

    def context_limit(self, state: WindowState) -> int | None:
        """Return the smallest known context size: from agent.toml, from a refusal, or from the provider."""
        known = (
            self.host.config.agent.context_tokens,
            state.stated_limits.get(self.name),
            self.inner.limits.context_tokens,
        )
        return min(filter(None, known), default=None)

    async def reply(self, request: Request, stream: Stream) -> Reply:
        return await request.state(self._new_fitter).reply(request, stream)


class _Fitter:
    """Fits one conversation's requests to one model."""

    def __init__(self, model: FittingModel) -> None:
        self._model, self._host = model, model.host
        self._state = WindowState()
        self._tools: tuple[Sequence[Tool], int] = ((), 0)  # the latest tools, and their size
        self._window_before_drop: Window | None = None  # the window before this request's failed summary dropped turns
        self._fixed_tokens = 0  # the size of the instructions and the tools
        self._scale = 1.0  # the provider's count of tokens, divided by our estimate

    @property
    def _context_limit(self) -> int | None:
        return self._model.context_limit(self._state)

    @property
    def _request_tokens(self) -> int:
        return round((self._fixed_tokens + self._state.window.size) * self._scale)

    async def reply(self, request: Request, stream: Stream) -> Reply:
        """Send a request that is made to fit. If it asks for compaction, the reply is only the summary."""
        self._follow(request)
        if request.compact is not None:
            summary = await self._compact_now(request, stream)
            self._host.emit(ContextMeasured(self._request_tokens, self._context_limit))
            return Reply(Message("assistant", (Text(summary),)))
        self._window_before_drop = None
        try:
            return await self._fitted_reply(request, stream)
        except ProviderFault as fault:
            # The model is down, so restore the dropped turns: a fallback or a later run may yet summarise them.
            if self._window_before_drop and not isinstance(fault, ContextFull):
                self._state.save(self._window_before_drop, request, self._host.secrets)
            raise

    async def _fitted_reply(self, request: Request, stream: Stream) -> Reply:
        """Send the request, and shrink it and send it again for as long as it is refused as too long."""
        state = self._state
        if state.window.size > self._room(request):
            await self._compact(request, stream, self._room(request))
        unused: list[Usage] = []  # of replies that ran into the end of the context
        for _ in range(MAX_REFUSALS):
            messages = state.window.messages
            fitted = replace(request, messages=messages) if state.is_compacted else request
            try:
                reply = await self._model.inner.reply(fitted, stream)
            except ContextFull as full:
                refusal = full
                if full.limit:
                    state.stated_limits[self._model.name] = full.limit
                if not await self._make_room(request, stream):
                    break
            else:
                self._scale = max(1, reply.usage.input_tokens / (self._fixed_tokens + state.window.size + 1))
                ran_out = reply.stop == "length" and "context" in reply.detail
                if not (ran_out and await self._make_room(request, stream)):
                    used = (reply.usage.input_tokens or self._request_tokens) + reply.usage.output_tokens
                    self._host.emit(ContextMeasured(used, self._context_limit))
                    return replace(reply, usage=sum(unused, reply.usage)) if unused else reply
                refusal = ContextFull("The reply ran into the end of the context.")
                unused.append(reply.usage)
            stream.discard(f"{refusal} {_SHRUNK_NOTICE}")
        raise ContextFull(f"{refusal} {_ADVICE}", state.stated_limits.get(self._model.name))

    def _follow(self, request: Request) -> None:
        """Bring the window up to date with the request, and measure its instructions and tools."""
        self._state = request.state(WindowState)
        self._state.follow(request, self._host.secrets)
        if request.tools is not self._tools[0]:
            self._tools = request.tools, tool_tokens(request.tools)
        self._fixed_tokens = self._tools[1] + text_tokens(request.system)

    def _room(self, request: Request) -> int:
        """Estimate how many tokens the messages may take, leaving space for the reply."""
        limit = self._context_limit or NO_LIMIT
        for_reply = max(limit // 8, min(request.max_tokens or 0, limit // 2))
        return int((limit - for_reply) / self._scale) - self._fixed_tokens

    async def _make_room(self, request: Request, stream: Stream) -> bool:
        """Shrink the conversation after a refusal, and return whether it became smaller."""
        room = min(self._room(request), int(self._state.window.size * AFTER_REFUSAL))
        return await self._compact(request, stream, room)

    async def _compact(self, request: Request, stream: Stream, room: int) -> bool:
        """Summarise old turns, then cut or drop what still does not fit. Return whether anything shrank."""
        from agenthost.builtin_plugins.middleware.context.compaction import shrink_window

        summary, window, usage, failure = await self._try_summary(request, stream, room)
        if failure:
            self._window_before_drop = self._window_before_drop or self._state.window
        window = window or self._state.window
        smaller = shrink_window(window, room) if window.size > room else None
        if smaller or failure:
            self._host.warn(f"{_SHRUNK_NOTICE} They could not be summarised. {failure}" if failure else _SHRUNK_NOTICE)
        if summary or smaller or failure:
            self._use_window(smaller or window, request, summary, usage)
        return bool(summary or smaller)

    async def _compact_now(self, request: Request, stream: Stream) -> str:
        """Summarise the conversation because the user asked for it, and return the summary."""
        summary, window, usage, failure = await self._try_summary(request, stream, self._room(request))
        if window is None:
            if usage != Usage():
                self._host.emit(Compacted(self._request_tokens, self._request_tokens, "", usage))
            cause = failure or "There is nothing new to summarise."
            raise Fault(f"The conversation is left as it was. {cause}")
        self._use_window(window, request, summary, usage)
        return summary

    def _use_window(self, window: Window, request: Request, summary: str, usage: Usage) -> None:
        """Use and store this smaller window, and report the compaction."""
        before = self._request_tokens
        self._state.save(window, request, self._host.secrets)
        self._host.emit(Compacted(before, self._request_tokens, summary, usage))

    async def _try_summary(self, request: Request, stream: Stream, room: int) -> _Summary:
        """Ask the model to summarise the old turns, if that is worth a request."""
        from agenthost.builtin_plugins.middleware.context.compaction import Summariser, split_conversation

        is_asked, (least, most) = request.compact is not None, SUMMARY_TOKENS
        split = split_conversation(
            self._state.window.messages, await self._host.tools(), room, keep_recent=not is_asked
        )
        new = [message for message in split.old if not note(message, SUMMARY) and message not in split.kept_older]
        cannot_fit = tokens(split.prompts[-1:]) > room  # so a summary would be paid for in vain
        if not new or (not is_asked and (tokens(new) < least or cannot_fit)):
            return _Summary()
        size = max(least, min(int(room * SUMMARY_SHARE), most))
        capacity = room + self._fixed_tokens  # its requests have no tools, and other instructions
        capacity -= max(0, size - capacity // 8)
        summariser = Summariser(self._model.inner, request, stream, size, self._host.secrets)
        self._host.emit(Phase("summarising"))
        try:
            summary = await summariser.summarise(split.old, split.prompts, request.compact or "", capacity)
        except ProviderFault as fault:
            return _Summary(usage=summariser.usage, failure=str(fault))
        if not summary:  # the old turns had no text
            return _Summary()
        return _Summary(summary, Window(split.with_summary(summary)), summariser.usage)


@hookimpl(wrapper=True)
def provide_model(spec: ProviderSpec, host: Host) -> Generator[None, OpenModel | None, OpenModel | None]:
    return wrap_model((yield), lambda inner: FittingModel(host, inner, f"{spec.name}/{spec.model}"))

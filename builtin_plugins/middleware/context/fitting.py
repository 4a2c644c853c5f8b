"""Keeping each request inside the context. The stored conversation is never changed."""

import json
from collections.abc import Sequence
from dataclasses import replace

from agenthost.builtin_plugins.middleware._following import Follower
from agenthost.builtin_plugins.middleware.context.compaction import Window
from agenthost.builtin_plugins.support.tokens import text_tokens
from agenthost.hookspecs import ContextFull, Host, Model, ModelLimits, Reply, Request, Stream, Tool, WrapperModel

MAX_REFUSALS = 8  # of one request
AFTER_REFUSAL = 0.8  # the most that is taken to fit, as a share of what did not
_SHRUNK = "Older parts of the conversation are left out of the request, to fit the context."
_ADVICE = "Shorten the prompt, offer fewer tools, or use a model with a larger context."


class FittingModel(WrapperModel):
    def __init__(self, host: Host, inner: Model) -> None:
        super().__init__(inner)
        self._host = host

    def _new_fitter(self) -> "_Fitter":
        return _Fitter(self._host, self.inner)

    @property
    def limits(self) -> ModelLimits:
        run = self._host.current_run
        return (run.state(self._new_fitter) if run else self._new_fitter()).limits

    async def reply(self, request: Request, stream: Stream) -> Reply:
        return await request.state(self._new_fitter).reply(request, stream)


class _Fitter:
    """Fits one conversation's requests to one model."""

    def __init__(self, host: Host, inner: Model) -> None:
        self._host, self._inner = host, inner
        self._stated: int | None = None  # the limit that a refusal gave
        self._follower, self._window = Follower(), Window()
        self._tools: tuple[Sequence[Tool], int] = ((), 0)

    @property
    def limits(self) -> ModelLimits:
        known = (self._host.config.agent.context_tokens, self._stated, self._inner.limits.context_tokens)
        return replace(self._inner.limits, context_tokens=min(filter(None, known), default=None))

    async def reply(self, request: Request, stream: Stream) -> Reply:
        window, fixed = self._follow(request)
        if window.size > (room := self._room(request, window, fixed)) and window.shrink(room):
            self._host.warn(_SHRUNK)
        for _ in range(MAX_REFUSALS):
            try:
                reply = await self._inner.reply(replace(request, messages=window.messages), stream)
            except ContextFull as full:
                self._stated, refusal = full.limit or self._stated, full
                if not self._make_room(request, window, fixed):
                    break
            else:
                window.surplus = max(0, reply.usage.input_tokens - fixed - window.size)
                ran_out = reply.stop == "length" and "context" in reply.detail
                if not (ran_out and self._make_room(request, window, fixed)):
                    return reply
                refusal = ContextFull("The reply ran into the end of the context.")
            stream.discard(f"{refusal} {_SHRUNK}")
        raise ContextFull(f"{refusal} {_ADVICE}", self._stated)

    def _follow(self, request: Request) -> tuple[Window, int]:
        """This conversation's window, and the size of the rest of the request."""
        restarted, unseen = self._follower.advance(request.messages)
        if restarted:
            self._window = Window()
        self._window.extend(unseen)
        if request.tools is not self._tools[0]:
            listed = json.dumps([(tool.name, tool.description, tool.input_schema) for tool in request.tools])
            self._tools = request.tools, text_tokens(listed)
        return self._window, self._tools[1] + text_tokens(request.system)

    def _room(self, request: Request, window: Window, fixed: int) -> float:
        """What the messages may take, as estimated, leaving space for the reply."""
        limit = self.limits.context_tokens
        if limit is None:
            return float("inf")
        for_reply = max(limit // 8, min(request.max_tokens or 0, limit // 2))
        estimate = fixed + window.size + 1
        return (limit - for_reply) * estimate / (estimate + window.surplus) - fixed

    def _make_room(self, request: Request, window: Window, fixed: int) -> bool:
        return window.shrink(min(self._room(request, window, fixed), window.size * AFTER_REFUSAL))

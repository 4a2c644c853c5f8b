"""A Chat Completions model. OpenAI's newer models take tools only through the Responses API, so it can move there."""

import functools
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from agenthost.builtin_plugins.providers._common.presets import bearer
from agenthost.builtin_plugins.providers._common.remote import open_remote
from agenthost.builtin_plugins.providers._common.vendors import known_quirks
from agenthost.builtin_plugins.providers.openai.reply import ChatAssembler
from agenthost.builtin_plugins.providers.openai.request import ChatEncoder
from agenthost.hookspecs import (
    Host,
    Model,
    ModelLimits,
    OpenModel,
    ProviderFault,
    ProviderSpec,
    Reply,
    Request,
    Stream,
    WrapperModel,
)

PATH = "/chat/completions"


def _as_responses(spec: ProviderSpec, host: Host) -> OpenModel:
    from agenthost.builtin_plugins.providers.openai.moving import for_responses
    from agenthost.builtin_plugins.providers.openai_responses.model import open_responses

    return open_responses(for_responses(spec), host)


class _Route:
    needs_responses = False


class _ChatModel(WrapperModel):
    def __init__(self, chat: Model, spec: ProviderSpec, host: Host, stack: AsyncExitStack) -> None:
        super().__init__(chat)
        self._spec, self._host, self._stack = spec, host, stack
        self._responses: Model | None = None
        self._new_route = functools.partial(_Route)  # a key of this model's own

    @property
    def limits(self) -> ModelLimits:
        return (self._responses or self.inner).limits

    async def reply(self, request: Request, stream: Stream) -> Reply:
        route = request.state(self._new_route)
        if not route.needs_responses:
            try:
                return await self.inner.reply(request, stream)
            except ProviderFault as fault:
                if fault.transient or "v1/responses" not in str(fault):
                    raise
            route.needs_responses = True
        if self._responses is None:
            self._responses = await self._stack.enter_async_context(_as_responses(self._spec, self._host))
        return await self._responses.reply(request, stream)


@asynccontextmanager
async def open_chat(spec: ProviderSpec, host: Host) -> AsyncIterator[Model]:
    if "responses-only" in known_quirks(spec, host.config) and spec.options.get("reasoning_effort") != "none":
        async with _as_responses(spec, host) as responses:
            yield responses
        return
    async with (
        open_remote(spec, host, PATH, bearer(spec), ChatEncoder, ChatAssembler) as chat,
        AsyncExitStack() as stack,
    ):
        yield _ChatModel(chat, spec, host, stack)

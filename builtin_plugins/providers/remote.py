"""A model behind an HTTP endpoint, in any of the wire formats."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import anyio

from agenthost.builtin_plugins.providers.endpoint import Endpoint, httpx
from agenthost.builtin_plugins.providers.wire.faults import provider_fault
from agenthost.builtin_plugins.providers.wire.replies import Assembler
from agenthost.builtin_plugins.providers.wire.requests import Encoder
from agenthost.builtin_plugins.providers.wire.sse import SseDecoder
from agenthost.hookspecs import Host, Model, ModelLimits, ProviderFault, ProviderSpec, Reply, Request, Stream

STALL_SECONDS = 300


class RemoteModel:
    def __init__(self, spec: ProviderSpec, endpoint: Endpoint, encoder: Encoder, assembler: type[Assembler]) -> None:
        self._endpoint, self._encoder, self._assembler = endpoint, encoder, assembler
        self.limits = ModelLimits(spec.max_tools or 128)

    async def reply(self, request: Request, stream: Stream) -> Reply:
        assembler, decoder = self._assembler(self._encoder.author, stream), SseDecoder()
        try:
            response = await self._endpoint.post(self._encoder.body(request), stream.sent)
            try:
                if not response.is_success:
                    error = (await response.aread()).decode(errors="replace")
                    with suppress(ValueError):
                        error = json.loads(error)
                    raise provider_fault(error, response.status_code)
                async for chunk in response.aiter_bytes():
                    for event in decoder.feed(chunk):
                        assembler.feed(event)
            finally:
                await response.aclose()
        except httpx.RequestError as error:
            raise ProviderFault(f"The request to {self._endpoint.shown} failed: {error}", transient=True) from None
        for event in decoder.close():
            assembler.feed(event)
        return assembler.reply()


@asynccontextmanager
async def open_remote(
    spec: ProviderSpec,
    host: Host,
    path: str,
    headers: Mapping[str, str],
    encoder: type[Encoder],
    assembler: type[Assembler],
) -> AsyncIterator[Model]:
    headers = {**headers, **{name: str(value) for name, value in spec.headers.items()}}
    endpoint = Endpoint(
        spec.name, spec.url or spec.base_url.rstrip("/") + path, headers, spec.stall_timeout or STALL_SECONDS
    )
    try:
        yield RemoteModel(spec, endpoint, encoder(spec, host.warn), assembler)
    finally:
        with anyio.CancelScope(shield=True):
            await endpoint.aclose()

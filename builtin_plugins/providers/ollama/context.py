"""Ollama cuts a prompt that is too long, and answers as if it had read it all. So its context size is looked up."""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import httpx

from agenthost.builtin_plugins.providers._common.endpoint import Endpoint
from agenthost.builtin_plugins.providers._common.presets import bearer
from agenthost.builtin_plugins.providers._common.remote import STALL_SECONDS, short_body
from agenthost.hookspecs import ContextFull, Fault, Json, Model, OpenModel, ProviderSpec, Reply, Request, Stream

LIST_SECONDS = 5


async def _ask(spec: ProviderSpec, path: str, seconds: float, body: Json | None = None) -> Any:
    url = spec.base_url.rstrip("/").removesuffix("/v1") + path
    async with aclosing(Endpoint(spec, url, bearer(spec), seconds)) as endpoint:
        response = await endpoint.send(json.dumps(body).encode() if body else None)
        async with aclosing(response):
            return json.loads(await short_body(response))


async def _loaded_size(spec: ProviderSpec) -> int | None:
    names = spec.model.lower(), f"{spec.model.lower()}:latest"
    loaded = (await _ask(spec, "/api/ps", LIST_SECONDS))["models"]
    return next((int(model["context_length"]) for model in loaded if str(model["name"]).lower() in names), None)


async def _context_size(spec: ProviderSpec) -> int | None:
    """Known only once the model is loaded. Any failure is left for the first request to report."""
    with suppress(Fault, httpx.HTTPError, OSError, ValueError, LookupError, TypeError):
        size = await _loaded_size(spec)
        if size:
            return size
        await _ask(spec, "/api/generate", spec.stall_timeout or STALL_SECONDS, {"model": spec.model})
        return await _loaded_size(spec)
    return None


class _SizedModel:
    def __init__(self, inner: Model, size: int) -> None:
        self._inner, self._size = inner, size
        self.limits = replace(inner.limits, context_tokens=size)

    async def reply(self, request: Request, stream: Stream) -> Reply:
        reply = await self._inner.reply(request, stream)
        if reply.usage.input_tokens >= self._size:
            message = f"Ollama cut the prompt to {self._size} tokens, a size that OLLAMA_CONTEXT_LENGTH raises."
            raise ContextFull(message, self._size)
        return reply


@asynccontextmanager
async def with_context_size(opened: OpenModel, spec: ProviderSpec) -> AsyncIterator[Model]:
    async with opened as model:
        size = await _context_size(spec)
        yield _SizedModel(model, size) if size else model

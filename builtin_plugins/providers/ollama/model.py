"""A model behind Ollama's native API, the only one in which it refuses a long prompt instead of cutting it."""

import json
import re
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from agenthost.builtin_plugins.providers._common.remote import NETWORK_ERRORS, STALL_SECONDS, Endpoint, open_remote
from agenthost.builtin_plugins.providers._common.replies import WRONG_SHAPE
from agenthost.builtin_plugins.providers._common.vendors import bearer_header
from agenthost.builtin_plugins.providers.ollama.api import (
    OllamaAssembler,
    OllamaEncoder,
    TextOnlyEncoder,
    request_fields,
)
from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.hookspecs import (
    ContextFull,
    Fault,
    Host,
    Json,
    Model,
    ModelLimits,
    ProviderFault,
    ProviderSpec,
    Reply,
    Request,
    Stream,
    WrapperModel,
)

DEFAULT_CONTEXT = 16384  # Ollama's own 4,096 is filled by a few tools. For an 8B model, this takes about 2 GiB
ASK_SECONDS = 10
MAX_ANSWER_BYTES = 8 << 20
FIRST_VERSION_WITH_TRUNCATE = (0, 12, 6)
PATH = "/api/chat"
_BAD_FORMAT = re.compile("schema in format|grammar|schema conversion|required for format", re.I)
# Errors that waiting does not fix, and the next step for each.
_ADVICE = {
    r"\bmodel \S+ not found": "Download it with `ollama pull {model}`.",
    r"does not support tools": "Choose a model for which `ollama show` lists `tools`.",
    r"does not support thinking": "Remove `think` or `reasoning_effort` from {options}.",
    r"requires more system memory|out of memory": "Choose a smaller model, or lower `num_ctx` in {options}.",
}


@dataclass(frozen=True)
class ModelFacts:
    """What Ollama's /api/show says about a model."""

    trained_context: int | None = None
    modelfile_context: int | None = None
    sees_images: bool = True
    is_hosted: bool = False  # it runs in Ollama's cloud, at its full context


def cuts_silently(version: str) -> bool:
    """Return whether this Ollama version silently cuts long prompts. A build from source reports 0.0.0."""
    numbers = tuple(map(int, re.findall(r"\d{1,9}", version)[:3]))
    return any(numbers) and numbers < FIRST_VERSION_WITH_TRUNCATE


class Server:
    """An Ollama server. Queries never raise on a bad answer: the first model request reports what is wrong."""

    def __init__(self, spec: ProviderSpec) -> None:
        self._spec = spec
        address, mark, query = (spec.url or spec.base_url).partition("?")
        self._root = re.sub(r"(/v1(/chat/completions)?|/api(/chat)?)?/*$", "", address, count=1)
        self._query = mark + query

    def url(self, path: str) -> str:
        return f"{self._root}{path}{self._query}"

    async def _ask(self, path: str, body: Json | None = None, seconds: float = ASK_SECONDS) -> Json | None:
        """Return the server's JSON answer, {} if it gives none that is usable, or None if it cannot be reached."""
        async with aclosing(Endpoint(self._spec, self.url(path), bearer_header(self._spec), seconds)) as endpoint:
            answer = bytearray()
            try:
                async with endpoint.send(json.dumps(body).encode() if body else None) as response:
                    async for chunk in response.aiter_bytes():
                        answer += chunk
                        if len(answer) > MAX_ANSWER_BYTES:
                            return {}
                return dict(load_json(bytes(answer))) if response.is_success else {}
            except NETWORK_ERRORS:
                return None
            except (Fault, *WRONG_SHAPE):
                return {}

    async def version(self) -> str | None:
        """Return Ollama's version, an empty string if something else answers, or None if nothing does."""
        answer = await self._ask("/api/version")
        return None if answer is None else str(answer.get("version") or "")

    async def model_facts(self) -> ModelFacts:
        """Ask /api/show about the model. What it does not say keeps its default."""
        shown = await self._ask("/api/show", {"model": self._spec.model}) or {}
        is_hosted = bool(
            shown.get("remote_host")
            or self._spec.model.endswith((":cloud", "-cloud"))
            or urlsplit(self._root).hostname == "ollama.com"
        )
        try:
            details = shown.get("model_info") or {}
            trained = details.get(f"{details.get('general.architecture')}.context_length")
            chosen = re.search(r"^num_ctx\s+(\d+)", shown.get("parameters") or "", re.MULTILINE)
            sees_images = "vision" in (shown.get("capabilities") or ["vision"])
            return ModelFacts(int(trained or 0) or None, int(chosen[1]) if chosen else None, sees_images, is_hosted)
        except WRONG_SHAPE:
            return ModelFacts(is_hosted=is_hosted)

    async def _loaded_context(self) -> int | None:
        """Return the context size with which the model is now in memory, or None if it is not loaded."""
        names = self._spec.model.lower(), f"{self._spec.model.lower()}:latest"
        with suppress(*WRONG_SHAPE):
            for model in (await self._ask("/api/ps") or {})["models"]:
                if model["name"].lower() in names:
                    return int(model.get("context_length", 0))
        return None

    async def context_size(self, facts: ModelFacts, chosen: int | None) -> int | None:
        """Return the context size to request. Ollama never gives more than the model was trained on."""
        if facts.is_hosted:
            return facts.trained_context
        size = chosen or facts.modelfile_context
        if not size:
            may_be_larger = (facts.trained_context or 0) > DEFAULT_CONTEXT
            size = max(DEFAULT_CONTEXT, await self._default_context() if may_be_larger else 0)
        return min(size, facts.trained_context or size)

    async def _default_context(self) -> int:
        """Return the context size that the server picks by itself, which shows only once the model is loaded."""
        size = await self._loaded_context()
        if size is None:
            await self._ask("/api/generate", {"model": self._spec.model}, self._spec.stall_timeout or STALL_SECONDS)
            size = await self._loaded_context()
        return size or 0


def _is_json(text: str) -> bool:
    try:
        load_json(text)
    except ValueError:
        return False
    return True


class OllamaModel(WrapperModel):
    """Adds Ollama's context size, its handling of answer schemas, and advice on its errors to a model."""

    def __init__(self, inner: Model, spec: ProviderSpec, host: Host, size: int | None, facts: ModelFacts) -> None:
        super().__init__(inner)
        self._spec, self._host, self._context_size = spec, host, size
        self._can_grow = not facts.is_hosted and size != facts.trained_context
        self._options = f"`providers.{spec.name}.options`"

    @property
    def limits(self) -> ModelLimits:
        return replace(self.inner.limits, context_tokens=self._context_size)

    async def reply(self, request: Request, stream: Stream) -> Reply:
        """Get a reply, with the answer's schema enforced only where that cannot keep the model from its tools."""
        if request.answer_schema is None:
            return await self._checked_reply(request, stream)
        if not request.tools:
            return await self._reply_with_schema(request, stream)
        # Under `format` a model cannot call a tool, so it is applied only once the model turns to answering.
        free = await self._checked_reply(replace(request, answer_schema=None), stream)
        if free.stop != "end" or free.message.calls or _is_json(free.message.text):
            return free
        stream.discard("The answer is not JSON, so the model is now held to the schema.")
        formatted = await self._reply_with_schema(request, stream)
        return replace(formatted, usage=free.usage + formatted.usage)

    async def _reply_with_schema(self, request: Request, stream: Stream) -> Reply:
        """Get a reply that is held to the answer's schema, or a free one if Ollama refuses the schema."""
        try:
            return await self._checked_reply(request, stream)
        except ProviderFault as fault:
            if not _BAD_FORMAT.search(str(fault)):
                raise
            self._host.warn(f"Ollama cannot hold the answer to its schema, so it is only checked afterwards. {fault}")
        return await self._checked_reply(replace(request, answer_schema=None), stream)

    async def _checked_reply(self, request: Request, stream: Stream) -> Reply:
        """Get one reply, add advice to its errors, and detect from its token counts that the context ran out."""
        try:
            reply = await self.inner.reply(request, stream)
        except ContextFull as full:
            raise self._context_full_fault(str(full), full.limit or self._context_size) from None
        except ProviderFault as fault:
            raise self._with_advice(fault) from None
        if not self._context_size:
            return reply
        read, written = reply.usage.input_tokens, reply.usage.output_tokens
        if read >= self._context_size:  # an old Ollama's sign of a message that it cut
            raise self._context_full_fault("The prompt filled all of Ollama's context.", self._context_size)
        # A shorter history helps a reply that reached the context's end, unless the reply itself took most of it.
        if reply.stop == "length" and read + written >= self._context_size - 1 and read > written:
            return replace(reply, detail="context length")
        return reply

    def _context_full_fault(self, cause: str, size: int | None) -> ContextFull:
        if size:
            advice = f", which `num_ctx` in {self._options} raises" if self._can_grow else ""
            cause = f"{cause} The context is {size} tokens{advice}."
        return ContextFull(cause, size)

    def _with_advice(self, fault: ProviderFault) -> ProviderFault:
        """Add the next step to a known error, which is then not retried. Return any other unchanged."""
        for phrase, advice in _ADVICE.items():
            if re.search(phrase, str(fault)):
                message = f"{fault} {advice.format(model=self._spec.model, options=self._options)}"
                return ProviderFault(message, unusable=fault.unusable)
        return fault


@asynccontextmanager
async def open_ollama(spec: ProviderSpec, host: Host) -> AsyncIterator[Model]:
    """Open a model with a context size chosen for it. A server without Ollama's API may get Chat Completions."""
    server = Server(spec)
    version = await server.version()
    if version == "" and (spec.type == "openai" or urlsplit(spec.base_url).path.strip("/")):
        from agenthost.builtin_plugins.providers._common.chat_api import open_chat

        if not host.config.agent.context_tokens:
            host.warn(
                f"The provider `{spec.name}` does not offer Ollama's own API, so Chat Completions is used, in which "
                "Ollama cuts a long prompt with no error. Set `agent.context_tokens` to the size of its context."
            )
        async with open_chat(spec, host) as model:
            yield model
        return

    if version and cuts_silently(version):
        host.warn(
            f"Ollama {version} drops the start of a long conversation with no error, and the host can only estimate "
            f"what fits. Upgrade Ollama to {'.'.join(map(str, FIRST_VERSION_WITH_TRUNCATE))} or later."
        )
    fields = request_fields(spec, host)
    facts = await server.model_facts() if version else ModelFacts()
    size = await server.context_size(facts, fields["options"].get("num_ctx"))
    if not facts.is_hosted:
        fields["options"]["num_ctx"] = size
    spec = replace(spec, url=server.url(PATH), options=fields)
    encoder = OllamaEncoder if facts.sees_images else TextOnlyEncoder
    async with open_remote(spec, host, PATH, bearer_header(spec), encoder, OllamaAssembler) as model:
        yield OllamaModel(model, spec, host, size, facts)

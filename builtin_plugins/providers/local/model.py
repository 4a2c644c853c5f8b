"""A model on this machine, in a worker process. A grammar makes each of its tool calls fit the tool's schema."""

import importlib.util
import json
import os
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from agenthost.builtin_plugins.providers._common.child_log import ChildLog
from agenthost.builtin_plugins.providers._common.replies import tool_call
from agenthost.builtin_plugins.providers.local import worker
from agenthost.builtin_plugins.providers.local.prompt import (
    EXAMPLE_CALLS,
    HERMES,
    PLAIN,
    CallFormat,
    chat,
    grammar,
    text_before_call,
)
from agenthost.builtin_plugins.support.platforms import describe_exit
from agenthost.builtin_plugins.support.processes import spawn
from agenthost.builtin_plugins.support.tasks import in_background
from agenthost.hookspecs import (
    ContextFull,
    Fault,
    Host,
    Json,
    Log,
    Message,
    Model,
    ModelLimits,
    Part,
    ProviderFault,
    ProviderSpec,
    Reply,
    Request,
    Stream,
    Table,
    Text,
    Tool,
    Usage,
    UsageFault,
)
from agenthost.host import validate_table

DEFAULT_CONTEXT = 16384  # the default model claims 262,144 tokens, which would take 36 GiB
_INHERITED_PREFIXES = ("HF_", "XDG_CACHE_HOME", "MISTRALRS_", "RAYON_", "CANDLE_", "CUDA_", "RUST_LOG", "PYTHONPATH")
_HOW_TO_NAME = "Name a chat model with safetensors weights, as local/OWNER/NAME on Hugging Face or as local/./FOLDER."
_NOT_INSTALLED = (
    'The local provider needs the extra `local`. In a checkout of agenthost, run: pip install ".[local]"\n'
    'From its git repository: pip install "agenthost[local] @ git+URL"'
)
_BAD_GRAMMAR = "Invalid grammar"
_PROBE = Request("", [Message("user", (Text("."),))], [])


@dataclass(frozen=True)
class _Options(Table):
    """The keys of the provider's `options`."""

    quantize: str | Literal[False] | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None


class Refusal(ProviderFault):
    """The engine refused a request, but is still running. The message is the engine's own."""


class WorkerClient:
    """The connection to the worker process. It generates one reply at a time."""

    context_tokens: int | None
    knows_tools: bool  # whether the chat template has a place for tools, as that of a model trained on them has
    call_token: str
    call_format: CallFormat

    def __init__(self, process: Process, log: ChildLog, host: Host) -> None:
        assert process.stdin and process.stdout
        self._process, self._log, self._host = process, log, host
        self._requests, self._replies = process.stdin, BufferedByteReceiveStream(process.stdout)
        self._id = 0
        self._lock = anyio.Lock()

    async def _send(self, **request: object) -> None:
        """Send the worker a request under a new id. Any request, even an empty one, ends the one before it."""
        self._id += 1
        with anyio.CancelScope(shield=True), suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
            await self._requests.send(json.dumps({"id": self._id, **request}).encode() + b"\n")

    async def _receive(self) -> Json:
        """Return the worker's next line about the latest request. Shows progress, and raises for an error or exit."""
        while True:
            try:
                reply: Json = json.loads(await self._replies.receive_until(b"\n", sys.maxsize))
            except anyio.IncompleteRead:
                raise ProviderFault(
                    f"The local model's process {describe_exit(await self._process.wait())}. If it ran out of "
                    f"memory, choose a smaller model, lower `agent.context_tokens`, or set `options.quantize`.\n"
                    f"{self._log.tail[-500:]}".strip()
                ) from None
            if "progress" in reply:
                self._host.emit(Log("local", reply["progress"], urgent=True))
            elif reply["id"] == self._id:
                if "error" in reply:
                    raise Refusal(reply["error"])
                return reply

    async def wait_until_loaded(self, model: str) -> None:
        """Wait for the worker to load the model, and record what it reports. `model` names it in an error."""
        try:
            loaded = await self._receive()
        except Refusal as refusal:
            raise Fault(
                f"Cannot load the model `{model}`: {str(refusal).strip().rstrip('.')}.\n{_HOW_TO_NAME}"
            ) from None
        self.context_tokens, self.knows_tools = loaded["context_tokens"], loaded["knows_tools"]
        self.call_token, self.call_format = loaded["call_token"], HERMES if loaded["knows_hermes"] else PLAIN

    async def generate(
        self, chat: Json, grammar: str, max_tokens: int | None, on_text: Callable[[str], object]
    ) -> Json:
        """Generate a reply, and return its last chunk, which has `finish` and `usage`."""
        async with self._lock:
            await self._send(**chat, grammar=grammar, max_tokens=max_tokens)
            try:
                while True:
                    chunk = await self._receive()
                    on_text(chunk["text"])
                    if chunk["finish"]:
                        return chunk
            finally:
                await self._send()  # stops a reply that nobody waits for


class LocalModel:
    """A model in the worker process, held to a grammar that is built from each request's tools and schema."""

    def __init__(self, spec: ProviderSpec, engine: WorkerClient, host: Host) -> None:
        self._author, self._engine, self._host = f"{spec.name}/{spec.model}", engine, host
        self._unusable: set[str] = set()  # grammars that the engine refused
        self.limits = ModelLimits(spec.max_tools, engine.context_tokens)

    async def reply(self, request: Request, stream: Stream) -> Reply:
        """Generate a reply. If the engine refuses the grammar, try again without the schemas that are to blame."""
        stream.sent()
        try:
            try:
                return await self._generate(self._usable(request), stream)
            except Refusal as refusal:
                if not str(refusal).startswith(_BAD_GRAMMAR):
                    raise
            await self._find_unusable(self._usable(request))
            return await self._generate(self._usable(request), stream)
        except Refusal as refusal:
            if str(refusal).startswith(worker.TOO_LONG):
                limit = self.limits.context_tokens
                message = f"The prompt is over {limit} tokens. `agent.context_tokens` sets that, up to the model's own."
                raise ContextFull(message, limit) from None
            raise ProviderFault(f"The local model failed: {refusal}") from None

    def _usable(self, request: Request) -> Request:
        """Return the request without the tools or the answer schema whose grammar the engine refused."""
        tools = [tool for tool in request.tools if grammar([tool]) not in self._unusable]
        schema = None if grammar((), request.answer_schema) in self._unusable else request.answer_schema
        return replace(request, tools=tools, answer_schema=schema)

    async def _grammar_error(self, rules: str) -> str:
        """Return why the engine refuses this grammar, if it does. The only way to ask is to generate a token."""
        try:
            await self._engine.generate(chat(_PROBE, PLAIN), rules, 1, lambda text: None)
        except Refusal as refusal:
            if not str(refusal).startswith(_BAD_GRAMMAR):
                raise
            return str(refusal).splitlines()[0].partition("JSON schema: ")[2] or "it is too complex"
        return ""

    async def _find_unusable(self, request: Request) -> None:
        """Find which schemas the engine refuses, by halving the list of tools, and warn of each."""

        async def search(tools: Sequence[Tool]) -> None:
            if not tools or not (why := await self._grammar_error(grammar(tools))):
                return
            if len(tools) > 1:
                await search(tools[: len(tools) // 2])
                await search(tools[len(tools) // 2 :])
                return
            self._unusable.add(grammar(tools))
            message = f"the local model is not offered `{tools[0].name}`, whose schema it cannot be held to: {why}"
            self._host.warn(message, tools[0].plugin)

        await search(request.tools)
        if request.answer_schema and (why := await self._grammar_error(rules := grammar((), request.answer_schema))):
            self._unusable.add(rules)
            self._host.warn(f"the local model cannot be held to the answer's schema while it writes: {why}")

    async def _generate(self, request: Request, stream: Stream) -> Reply:
        """Generate one reply, stream its text, and parse the tool call that it may end with."""
        if request.tools and not self._engine.knows_tools:
            request = replace(request, messages=(*EXAMPLE_CALLS, *request.messages))
        form, written, shown = self._engine.call_format, "", ""

        def text_so_far(whole: bool = False) -> str:
            if not request.tools or (request.answer_schema is not None and not written.startswith(form.opening[0])):
                return written
            return written.partition(form.opening)[0] if whole else text_before_call(written, form.opening)

        def show(text: str) -> None:
            nonlocal shown
            delta = text[len(shown) :]
            if delta:
                shown = text
                stream.text(delta)

        def take(piece: str) -> None:
            nonlocal written
            written += piece
            show(text_so_far())

        rules = grammar(request.tools, request.answer_schema, self._engine.call_token, form)
        last = await self._engine.generate(chat(request, form), rules, request.max_tokens, take)
        show(text := text_so_far(whole=True))
        parts: list[Part] = [Text(text)] if text else []
        is_whole = last["finish"] == "stop"
        if is_whole and written != text:
            name, arguments = form.parse(written[len(text) + len(form.opening) :])
            parts.append(tool_call(f"call_{os.urandom(8).hex()}", name, arguments))
        message, usage = Message("assistant", tuple(parts), self._author), Usage(*last["usage"] or ())
        return Reply(message, "end", usage) if is_whole else Reply(message, "length", usage, last["finish"])


def _settings(spec: ProviderSpec, host: Host) -> Json:
    """Check the provider's options, and return the settings for the worker."""
    keys = "providers", spec.name, "options"
    validate_table(spec.options, _Options, host.config.file_of(*keys), keys)
    # Only a name that is spelled as a path is one, so that no folder can pass itself off as a model on the hub.
    is_path = spec.model.startswith((".", "~")) or os.path.isabs(spec.model)
    folder = host.config.resolve(spec.model) if is_path else None
    if folder and not folder.is_dir():
        raise UsageFault(f"{folder}: no such folder. Correct the model's path, which is relative to agent.toml.")
    return {
        "model": spec.model,
        "folder": folder,
        "options": spec.options,
        "context_tokens": host.config.agent.context_tokens or DEFAULT_CONTEXT,
        "cache": host.folders.cache.parent / "models",  # beside the projects' caches, since they share the copies
    }


@asynccontextmanager
async def open_local(spec: ProviderSpec, host: Host) -> AsyncIterator[Model]:
    """Start the worker process, and yield the model once it is loaded."""
    if not all(map(importlib.util.find_spec, ("mistralrs", "huggingface_hub"))):
        raise Fault(_NOT_INSTALLED)
    command = [sys.executable, "-P", "-m", worker.__name__, json.dumps(_settings(spec, host), default=str)]
    env = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED_PREFIXES)}
    env |= {"NO_COLOR": "1", "HF_HUB_DISABLE_TELEMETRY": "1"} | {name: str(value) for name, value in spec.env.items()}
    async with spawn(command, env=env, cwd="") as process:
        assert process.stderr
        log = ChildLog(host, "local", urgent=False)
        async with in_background(partial(log.follow, process.stderr)):
            engine = WorkerClient(process, log, host)
            await engine.wait_until_loaded(spec.model)
            yield LocalModel(spec, engine, host)

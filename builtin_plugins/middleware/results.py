"""Gives the model the start of a large result, and results__read for the rest."""

import hashlib
from collections.abc import Generator, Sequence
from dataclasses import replace

from agenthost.builtin_plugins.middleware._following import Follower
from agenthost.hookspecs import (
    Fault,
    Handler,
    Host,
    Message,
    Model,
    OpenModel,
    Part,
    Reply,
    Request,
    Run,
    Stream,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    WrapperModel,
    hookimpl,
    wrap_model,
)

MAX_CHARACTERS = 40_000
_NOTE_ROOM = 400  # so that a page with its note is never cut again
READ = Tool(
    "results__read",
    "Read more of a tool result that was cut. Give its id, and the character offset to go on from.",
    {
        "type": "object",
        "properties": {
            "id": {"type": "string"},
            "offset": {"type": "integer", "minimum": 0},
            "find": {"type": "string", "description": "Skip ahead to this exact text."},
        },
        "required": ["id"],
    },
    annotations={"readOnlyHint": True},
    never_asks=True,
    on_demand=True,
)


class _Results:
    """The conversation stores each result whole. Only requests are cut, so a resumed one can still read on."""

    def __init__(self) -> None:
        self.limit = MAX_CHARACTERS
        self._whole: dict[str, ToolResult] = {}

    def _page(self, name: str, text: str, start: int) -> str:
        end = start + self.limit - _NOTE_ROOM
        if end >= len(text):
            return text[start:]
        return (
            f"{text[start:end]}\n[Cut: this is characters {start} to {end} of {len(text)}. "
            f'To read on, call results__read with {{"id": "{name}", "offset": {end}}}.]'
        )

    def cut(self, part: Part) -> Part:
        if not isinstance(part, ToolResult) or len(text := part.text) <= self.limit:
            return part
        name = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
        self._whole[name] = part
        media = (item for item in part.parts if not isinstance(item, Text))
        return replace(part, parts=(Text(self._page(name, text, 0)), *media), structured=None)

    async def read(self, call: ToolCall) -> ToolResult:
        name, offset, wanted = (
            str(call.arguments.get("id")),
            call.arguments.get("offset") or 0,
            call.arguments.get("find"),
        )
        if name not in self._whole:
            raise Fault(f"No result has the id `{name}`. Use the id from the note at the end of a cut result.")
        text = self._whole[name].text
        if not isinstance(offset, int) or not 0 <= offset < len(text):
            raise Fault(f"`offset` should be a whole number from 0 to {len(text) - 1}.")
        if wanted:
            found = text.find(str(wanted), offset)
            if found < 0:
                raise Fault(f"That text does not occur from offset {offset} on.")
            offset = max(offset, found - _NOTE_ROOM)
        return ToolResult.of(call, self._page(name, text, offset))


class _CuttingModel(WrapperModel):
    def __init__(self, host: Host, inner: Model) -> None:
        super().__init__(inner)
        self._host = host

    def _new_cutter(self) -> "_Cutter":
        return _Cutter(self._host, self.inner)

    async def reply(self, request: Request, stream: Stream) -> Reply:
        return await request.state(self._new_cutter).reply(request, stream)


class _Cutter:
    """Cuts one conversation's results for one model."""

    def __init__(self, host: Host, inner: Model) -> None:
        self._host, self._inner = host, inner
        self._follower = Follower()
        self._messages: list[Message] = []
        self._any_cut = False
        self._tools: tuple[Sequence[Tool], Sequence[Tool]] = ((), (READ,))  # as given, and with READ

    async def reply(self, request: Request, stream: Stream) -> Reply:
        results = request.state(_Results)
        # A character for each token is about a quarter of the context.
        context = self._host.config.agent.context_tokens or self._inner.limits.context_tokens or MAX_CHARACTERS
        results.limit = max(min(MAX_CHARACTERS, context), 4 * _NOTE_ROOM)
        restarted, unseen = self._follower.advance(request.messages)
        if restarted:
            self._messages, self._any_cut = [], False
        for message in unseen:
            parts = tuple(map(results.cut, message.parts))
            self._any_cut |= parts != message.parts
            self._messages.append(message if parts == message.parts else replace(message, parts=parts))
        if self._any_cut:
            request = replace(request, messages=tuple(self._messages))
            if not (await self._host.tools())[READ.name].withheld:
                if self._tools[0] is not request.tools:
                    self._tools = request.tools, (*request.tools, READ)
                request = replace(request, tools=self._tools[1])
        return await self._inner.reply(request, stream)


@hookimpl
def list_tools() -> list[Tool]:
    return [READ]


@hookimpl
def route_call(tool: Tool, run: Run) -> Handler | None:
    return run.state(_Results).read if tool.name == READ.name and not tool.plugin else None


@hookimpl(wrapper=True)
def provide_model(host: Host) -> Generator[None, OpenModel | None, OpenModel | None]:
    return wrap_model((yield), lambda inner: _CuttingModel(host, inner))

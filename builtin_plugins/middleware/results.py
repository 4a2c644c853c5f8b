"""Gives the model a part of a large result, and results__read for the rest."""

import hashlib
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial

from agenthost.builtin_plugins.middleware._cursor import MessageCursor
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
_NOTE = "results"  # the key in a message's `notes` of the limit that applies from that message on
_NOTE_CHARACTERS = 400  # so that a page with its note is never cut again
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
    strict=True,
)


def _result_id(text: str) -> str:
    """Return the id by which results__read finds a result: a hash of its text, so it survives a resume."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


class _ResultPages:
    """Splits one conversation's long results into pages. The stored conversation keeps each result whole.

    Each change of the limit is stored, so that a result is cut the same way in every request.
    """

    def __init__(self) -> None:
        self._limit = MAX_CHARACTERS
        self._whole: dict[str, str] = {}  # the text of each result that was cut, by its id
        self._cursor = MessageCursor()
        self.messages: list[Message] = []  # with their results cut
        self.any_cut = False
        self._tools: tuple[Sequence[Tool], Sequence[Tool]] = ((), (READ,))  # as given, and with READ

    def follow(self, request: Request, limit: int) -> None:
        """Cut the results in the request's new messages. `limit` applies only to those not sent before."""
        restarted, unseen = self._cursor.advance(request.messages)
        if restarted:
            self.messages, self.any_cut, self._limit = [], False, MAX_CHARACTERS
        for message in unseen:
            stored = (message.notes or {}).get(_NOTE)
            if isinstance(stored, int):
                self._limit = stored
            elif limit != self._limit and message.role == "tool" and message is request.messages[-1]:
                self._limit = limit
                if request.run:
                    request.run.annotate(_NOTE, limit)
            parts = tuple(map(self._cut, message.parts)) if message.role == "tool" else message.parts
            self.any_cut |= parts != message.parts
            self.messages.append(message if parts == message.parts else replace(message, parts=parts))

    def with_reader(self, tools: Sequence[Tool]) -> Sequence[Tool]:
        """Return the tools with results__read added, as the same object for as long as they are the same."""
        if self._tools[0] is not tools:
            self._tools = tools, (*tools, READ)
        return self._tools[1]

    def _page(self, id: str, text: str, start: int, reserved: int = 0) -> str:
        """Return the page of a result from offset `start`, with a note on how to read on if there is more."""
        end = start + self._limit - reserved - _NOTE_CHARACTERS
        if end >= len(text):
            return text[start:]
        return (
            f"{text[start:end]}\n[Cut: this is characters {start} to {end} of {len(text)}. "
            f'To read on, call results__read with {{"id": "{id}", "offset": {end}}}.]'
        )

    def _cut(self, part: Part) -> Part:
        """Cut a long result to its first page, or to its start and its end. Return any other part unchanged."""
        if not isinstance(part, ToolResult) or len(text := part.text) <= self._limit:
            return part
        id = _result_id(text)
        self._whole[id] = text
        media = (item for item in part.parts if not isinstance(item, Text))
        # A failure's cause usually comes last, and so do an exit status and the notes that hooks add.
        shows_end = part.is_error or sum(isinstance(item, Text) for item in part.parts) > 1
        ending = f"\n[It ends with:]\n{text[-self._limit // 3 :]}" if shows_end else ""
        return replace(part, parts=(Text(self._page(id, text, 0, len(ending)) + ending), *media), structured=None)

    async def read(self, run: Run, call: ToolCall) -> ToolResult:
        """Run results__read, which returns a further page of a result."""
        id, offset, wanted = call.arguments["id"], int(call.arguments.get("offset", 0)), call.arguments.get("find")
        # A resumed run may begin with this call, before any request.
        stored = (part.text for it in run.conversation.messages for part in it.parts if isinstance(part, ToolResult))
        text = self._whole.get(id) or next((text for text in stored if _result_id(text) == id), None)
        if text is None:
            raise Fault(f"No result has the id `{id}`. Use the id from the note at the end of a cut result.")
        if not 0 <= offset < len(text):
            raise Fault(f"`offset` should be a whole number from 0 to {len(text) - 1}.")
        if wanted:
            found = text.find(wanted, offset)
            if found < 0:
                raise Fault(f"That text does not occur from offset {offset} on.")
            offset = max(offset, found - _NOTE_CHARACTERS)
        return ToolResult.of(call, self._page(id, text, offset))


class _CuttingModel(WrapperModel):
    """Cuts the long results in each request, and then offers results__read."""

    def __init__(self, host: Host, inner: Model) -> None:
        super().__init__(inner)
        self._host = host

    async def reply(self, request: Request, stream: Stream) -> Reply:
        # Allowing one character for each token of the context limits a result to about a quarter of it.
        known = (MAX_CHARACTERS, self._host.config.agent.context_tokens, self.limits.context_tokens)
        pages = request.state(_ResultPages)
        pages.follow(request, max(min(filter(None, known)), 4 * _NOTE_CHARACTERS))
        if pages.any_cut:
            request = replace(request, messages=tuple(pages.messages))
            if not (await self._host.tools())[READ.name].withheld:
                request = replace(request, tools=pages.with_reader(request.tools))
        return await self.inner.reply(request, stream)


@hookimpl
def list_tools() -> list[Tool]:
    return [READ]


@hookimpl
def route_call(tool: Tool, run: Run) -> Handler | None:
    return partial(run.state(_ResultPages).read, run) if tool.name == READ.name and not tool.plugin else None


@hookimpl(wrapper=True)
def provide_model(host: Host) -> Generator[None, OpenModel | None, OpenModel | None]:
    return wrap_model((yield), lambda inner: _CuttingModel(host, inner))

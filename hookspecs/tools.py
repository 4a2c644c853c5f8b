"""Tools, and the connection to a server that has them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from agenthost.hookspecs.messages import Json, Media, Message, Text, ToolCall, ToolResult
from agenthost.hookspecs.records import frozen


@frozen
class Tool:
    name: str
    description: str
    input_schema: Json
    annotations: Json = field(default_factory=dict)  # MCP's, with its key names, such as readOnlyHint
    output_schema: Json | None = None
    plugin: str = ""  # empty for an extension's own tool
    server: str = ""  # a key of `Host.servers`
    own_name: str = ""  # what its server calls it
    other_names: tuple[str, ...] = ()  # further names that a rule or a person may use, the full name first
    instructions: str = ""  # joins the system prompt while the tool is offered, once if several tools share it
    never_asks: bool = False  # for an extension's harmless tool; a server cannot set it
    on_demand: bool = False  # callable, but in a request only where a `provide_model` wrapper adds it
    withheld: str = ""  # why it is neither offered nor run
    parallel: bool = False  # for an extension's tool: calls of it that follow each other may overlap

    @property
    def read_only(self) -> bool:
        """By its server's or its extension's own claim."""
        return self.annotations.get("readOnlyHint") is True

    @property
    def offered(self) -> bool:
        return not (self.withheld or self.on_demand)


@frozen
class Prompt:
    """A server's prompt template. `arguments` maps each name to whether it is required."""

    name: str
    description: str
    arguments: Mapping[str, bool]


@frozen
class ServerDetails:
    """What a server offers besides its tools."""

    instructions: str = ""
    has_resources: bool = False  # if so, its connection is a `ResourceConnection`


@frozen
class Resource:
    uri: str  # or a URI template, with `{placeholders}`
    name: str = ""
    description: str = ""
    media_type: str = ""


class Preview(NamedTuple):
    """What a call would do, for the person who is asked about it. Whoever shows it masks its secrets."""

    kind: Literal["command", "diff"]
    text: str  # the command as it would run, or a unified diff
    path: Path | None = None  # for a diff of a text file: the file,
    before: str | None = None  # its whole text now, or None if it is new,
    after: str = ""  # and its whole text afterwards


Handler = Callable[[ToolCall], Awaitable[ToolResult]]
OnProgress = Callable[[float, float | None, str], None]  # done, total, message


class Connection(Protocol):
    """An open connection to one server. The host sets the deadlines, by cancelling."""

    async def list_tools(self) -> Sequence[Tool]:
        """Every tool, under the server's own names."""

    async def call_tool(self, call: ToolCall, on_progress: OnProgress) -> ToolResult:
        """Raises `ConnectionLost` or `NotDelivered` if the connection is dead, and any other `Fault` if it lives."""

    async def list_prompts(self) -> Sequence[Prompt]: ...

    async def get_prompt(self, name: str, arguments: Mapping[str, str]) -> Sequence[Message]: ...


class ResourceConnection(Connection, Protocol):
    async def list_resources(self) -> Sequence[Resource]:
        """Every template, and then every resource."""

    async def read_resource(self, uri: str) -> Sequence[Text | Media]: ...


class Link(Protocol):
    """How a transport reports to the host about the one connection that it opened."""

    @property
    def hints(self) -> dict[str, str]:
        """What the transport has learned about this server. It may be cached between runs."""

    def log(self, line: str) -> None: ...

    def tools_changed(self) -> None: ...

    def describe(self, details: ServerDetails) -> None:
        """Call this before yielding the connection, and again if the details change."""

    def lost(self, reason: str) -> None:
        """The server is gone. Calls in flight fail, and the host leaves the connection's context."""

    def waiting_for_person(self) -> AbstractContextManager[None]:
        """Stops the server's deadlines while a person is answering it, or the host itself is the cause of a wait."""

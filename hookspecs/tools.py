"""Tools, and the connection to a server that has them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from agenthost.hookspecs._records import frozen
from agenthost.hookspecs.messages import Json, Media, Message, Text, ToolCall, ToolResult

# What an extension's tool does. Rules, guards, hooks and front ends treat all tools of one kind alike.
ToolKind = Literal[
    "",  # none of those below, as for every server's tool
    "shell",  # runs the command line that is its subject
    "read",  # these five act on the path in the workspace that is their subject
    "write",
    "edit",
    "glob",
    "grep",
    "ask",  # asks the person a question
    "agent",  # hands a task to the sub-agent that its subject names
    "load_skill",  # these two read from the skill that their subject names
    "read_skill",
    "search_skills",  # these two search for the words that are their subject
    "search_tools",
]


@frozen
class Tool:
    """A tool that the model can call: its definition, where it comes from, and how the host treats it."""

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
    never_asks: bool = False  # it runs with no question to the person. Only an extension's tool can have this
    on_demand: bool = False  # callable, but in a request only where a `provide_model` wrapper adds it
    withheld: str = ""  # why it is neither offered nor run
    parallel: bool = False  # for an extension's tool: calls of it that follow each other may overlap
    strict: bool = False  # a call runs only if its arguments fit `input_schema`, and it lists every key in them
    kind: ToolKind = ""  # what it does, such as "shell" or "read". Rules and guards go by this, and not by its name
    subject: str = ""  # the argument that says what a call acts on, which a rule such as TOOL(PATTERN) is matched with
    # Other hosts' names for the tool and for its arguments, which published skills use. By default, those of its kind.
    aliases: tuple[str, ...] = ()
    argument_aliases: Mapping[str, str] = field(default_factory=dict)  # by the tool's own names
    # For an extension's tool that acts only through `Host.call` and `Host.run`, with the same call ids each time. After
    # a wait for approval, a stop or a kill its call is made again, and its earlier calls are answered by the journal.
    resumable: bool = False

    @property
    def read_only(self) -> bool:
        """Whether its server or its extension claims that the tool changes nothing."""
        return self.annotations.get("readOnlyHint") is True

    @property
    def is_resumable(self) -> bool:
        """Whether the tool is `resumable`, as every tool of the kind `agent` is."""
        return self.resumable or self.kind == "agent"

    @property
    def offered(self) -> bool:
        """Whether the tool goes into requests to the model."""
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
    """A document that a server offers for reading."""

    uri: str  # or a URI template, with `{placeholders}`
    name: str = ""
    description: str = ""
    media_type: str = ""


class Preview(NamedTuple):
    """What a call would do, for the person who is asked about it. Whoever shows it masks its secrets."""

    kind: Literal["command", "diff"]
    text: str  # the command as it would run, or a unified diff, to be shown as it is
    path: Path | None = None  # the text file that a diff changes; an editor needs it to show its own diff
    before: str | None = None  # the file's whole text now, or None if the file is new
    after: str = ""  # the file's whole text after the call


Handler = Callable[[ToolCall], Awaitable[ToolResult]]  # the function that runs a tool call
OnProgress = Callable[[float, float | None, str], None]  # takes a call's progress: done, total and a message


class Connection(Protocol):
    """An open connection to one server. The host sets the deadlines, by cancelling."""

    async def list_tools(self) -> Sequence[Tool]:
        """List every tool, under the server's own names."""

    async def call_tool(self, call: ToolCall, on_progress: OnProgress) -> ToolResult:
        """Call a tool. Raise `ConnectionLost` or `NotDelivered` only if the connection is dead."""

    async def list_prompts(self) -> Sequence[Prompt]:
        """List the server's prompt templates."""

    async def get_prompt(self, name: str, arguments: Mapping[str, str]) -> Sequence[Message]:
        """Have the server fill in a prompt template."""


class ResourceConnection(Connection, Protocol):
    """A connection to a server that also has resources."""

    async def list_resources(self) -> Sequence[Resource]:
        """List every template, and then every resource."""

    async def read_resource(self, uri: str) -> Sequence[Text | Media]:
        """Fetch the content of one resource."""


class Link(Protocol):
    """How a transport reports to the host about the one connection that it opened."""

    @property
    def hints(self) -> dict[str, str]:
        """What the transport has learned about this server. It may be cached between runs."""

    def log(self, line: str) -> None:
        """Pass on a line of the server's log."""

    def tools_changed(self) -> None:
        """Report that the server has announced a change to its tools."""

    def describe(self, details: ServerDetails) -> None:
        """Report the server's instructions and features, before yielding the connection and whenever they change."""

    def lost(self, reason: str) -> None:
        """Report that the server is gone. Calls in flight fail, and the host leaves the connection's context."""

    def pause_timeouts(self) -> AbstractContextManager[None]:
        """Stop the server's deadlines during a wait that is not its fault, such as for a person's answer."""

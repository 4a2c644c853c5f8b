"""What the host reports while it works. Known secrets are masked before any observer sees an event.

Each event's `conversation` is the id of the conversation whose run caused it, and is empty outside a run.
"""

from dataclasses import field
from typing import Literal

from agenthost.hookspecs._records import frozen
from agenthost.hookspecs.messages import Message, ToolCall, ToolResult, Usage
from agenthost.hookspecs.plugins import Diagnostic


@frozen
class Phase:
    """The host has reached a stage of its start or of a run.

    - `starting`: `Host.servers` exist, and none runs yet.
    - `started`: the tools are known.
    - `waiting`: a request has been sent to the model.
    - `summarising`: the model is asked for a summary, and `Compacted` follows unless the run ends first.
    """

    name: Literal["starting", "started", "waiting", "summarising"]
    conversation: str = field(default="", compare=False)


@frozen
class Log:
    """A line from a plugin's process or a library. It is shown under -v, or always if `urgent`."""

    source: str  # such as plugin:jira
    line: str
    urgent: bool = False
    conversation: str = field(default="", compare=False)


@frozen
class ServerChanged:
    """The state or the tools of this entry of `Host.servers` changed."""

    server: str
    conversation: str = field(default="", compare=False)


@frozen
class Delta:
    """A piece of the model's reply, as it is streamed."""

    kind: Literal["text", "reasoning"]
    text: str
    conversation: str = field(default="", compare=False)


@frozen
class Discarded:
    """The deltas since the last message do not count, because the request is being made again."""

    reason: str
    conversation: str = field(default="", compare=False)


@frozen
class MessageAdded:
    """A whole message has joined a conversation."""

    conversation: str
    message: Message
    usage: Usage = Usage()


@frozen
class RequestFinished:
    """A request to a provider has ended. Summaries, failed attempts and unused replies are reported too."""

    model: str  # PROVIDER/MODEL
    usage: Usage  # zero where the request failed
    seconds: float
    error: str = ""  # why it failed, if it did
    conversation: str = field(default="", compare=False)


@frozen
class ContextMeasured:
    """How much of the context the conversation takes, after a reply or a compaction."""

    tokens: int
    limit: int | None  # the model's context size in tokens, if it is known
    conversation: str = field(default="", compare=False)


@frozen
class Compacted:
    """The conversation was shortened for later requests. `before` and `after` are estimates, in tokens."""

    before: int
    after: int
    summary: str  # empty if none was made
    usage: Usage  # what summarising took
    conversation: str = field(default="", compare=False)


@frozen
class CallStarted:
    """The host has taken up a call, which is not yet approved."""

    call: ToolCall
    conversation: str = ""


@frozen
class CallDecided:
    """The gate has allowed or refused a call. `call` is what runs, after any wrapper's changes."""

    call: ToolCall
    allowed: bool
    reason: str
    conversation: str = field(default="", compare=False)


@frozen
class CallProgress:
    """A server has reported how far a running call has got."""

    call_id: str
    done: float
    total: float | None
    message: str
    conversation: str = field(default="", compare=False)


@frozen
class CallOutput:
    """The end of what a running call has printed so far. It replaces that call's earlier `CallOutput`."""

    call_id: str
    text: str
    conversation: str = field(default="", compare=False)


@frozen
class CallFinished:
    """A call has its result. Exactly one follows each `CallStarted`, on cancellation too."""

    call: ToolCall
    result: ToolResult
    seconds: float
    conversation: str = ""


@frozen
class AccessRefused:
    """A sandbox has kept a process from a host or a path. `plugin` is empty for the shell."""

    plugin: str
    access: Literal["network", "read", "write"]
    target: str  # HOST, HOST:PORT or a path
    conversation: str = field(default="", compare=False)


# Anything that the host reports to listeners and to the `observe` hook.
Event = (
    Diagnostic
    | Phase
    | Log
    | ServerChanged
    | Delta
    | Discarded
    | MessageAdded
    | RequestFinished
    | ContextMeasured
    | Compacted
    | CallStarted
    | CallDecided
    | CallProgress
    | CallOutput
    | CallFinished
    | AccessRefused
)

"""Runs the agent for an HTTP request, and logs the outcome."""

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from agenthost.builtin_plugins.commands.serve.web.errors import HttpFault, explain_to_caller, run_failure
from agenthost.builtin_plugins.commands.serve.web.logs import ServerLog
from agenthost.builtin_plugins.commands.serve.web.requests import MODEL_WITHOUT_TOOLS
from agenthost.builtin_plugins.commands.serve.web.streaming import TextStream, Write
from agenthost.builtin_plugins.support.runs import CALLER, end_conversation
from agenthost.hookspecs import (
    ApprovalNeeded,
    CallDecided,
    Conversation,
    Event,
    Host,
    Incomplete,
    Json,
    Message,
    Refused,
    RequestFinished,
    Usage,
)
from agenthost.host import explain

if TYPE_CHECKING:
    from agenthost.builtin_plugins.support.answer_schema import AnswerSchema


@dataclass
class Outcome:
    """What has come of one run so far."""

    text: str = ""
    limit: str = ""  # why the run ended before its answer
    refusal: str = ""  # why the model or its provider refused
    fault: HttpFault | None = None  # why it failed
    usage: Usage = field(default_factory=Usage)
    made_calls: bool = False
    is_waiting: bool = False  # whether it ended because a call waits for approval


async def run_prompt(
    host: Host,
    log: ServerLog,
    model: str,
    prompt: list[Message],
    conversation: Conversation,
    schema: "AnswerSchema | None",
    outcome: Outcome,
    write: Write | None,
) -> None:
    """Run a prompt within a slot, fill in `outcome`, and log it. With an empty prompt, the conversation goes on."""
    # JSON is sent whole once it fits, because neither a wrong attempt nor words between calls could be taken back.
    stream = TextStream(conversation.id, write) if write and not schema else None

    def listener(event: Event) -> None:
        if isinstance(event, RequestFinished):
            outcome.usage += event.usage
        elif isinstance(event, CallDecided) and event.allowed:
            outcome.made_calls = True
        if stream:
            stream.follow(event)

    options: Json = {"person": None, "listener": listener, "tools": () if model == MODEL_WITHOUT_TOOLS else None}
    began, ending, cause = time.monotonic(), "cancelled", ""
    try:
        if schema:
            answer = await schema.run(host, prompt, conversation, **options)
        else:
            answer = await host.run(prompt or None, conversation, **options)
        outcome.text, ending = answer.text, "answered"
        if write and schema:
            write(outcome.text)
    except Exception as error:
        cause = host.secrets.mask(explain(error))
        if isinstance(error, Incomplete) and not schema:
            outcome.text = host.secrets.mask(error.text)
            outcome.limit, ending = explain_to_caller(host, error), "stopped"
        elif isinstance(error, Refused):
            outcome.refusal, ending = explain_to_caller(host, error), "refused"
        elif isinstance(error, ApprovalNeeded) and error.is_waiting:
            outcome.is_waiting, ending = True, "waiting"
        else:
            outcome.fault, ending = run_failure(host, error, made_calls=outcome.made_calls), "failed"
    finally:
        end_conversation(host, conversation)
        log.run_ended(CALLER.get() or "", conversation.id, ending, cause, time.monotonic() - began, outcome.usage)

"""Runs an MCP client's tool calls, and sends their progress and approval questions back to it."""

import functools
import hashlib
import math
import os
from collections.abc import Awaitable, Callable, Generator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

import anyio
import mcp_types as types
from anyio.streams.memory import MemoryObjectSendStream
from mcp.server import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import TypeAdapter

from agenthost.builtin_plugins.commands.serve.shapes import result_for_client
from agenthost.builtin_plugins.support.tasks import set_context
from agenthost.hookspecs import (
    ApprovalNeeded,
    CallProgress,
    Conversation,
    Event,
    Host,
    StopRun,
    ToolCall,
    ToolResult,
    hookimpl,
)

_ANSWERS = TypeAdapter(dict[str, types.ElicitResult])
Check = Callable[[], Awaitable[object]]


class _InputRequired(StopRun):
    """Ends a call with a question as its result. Newer clients take no requests, and call again with the answer."""

    def __init__(self, result: types.InputRequiredResult) -> None:
        super().__init__("The call did not run: the client was asked for approval, and may send it again.")
        self.result = result


@dataclass(frozen=True)
class _Request:
    """One `tools/call` request that is being served."""

    context: ServerRequestContext
    params: types.CallToolRequestParams
    progress: MemoryObjectSendStream[CallProgress]

    def nobody_to_ask(self) -> ApprovalNeeded:
        return ApprovalNeeded(f"`{self.params.name}` needs approval, and nobody can be asked. It did not run.")

    async def elicit(self, form: types.ElicitRequestFormParams) -> types.ElicitResult:
        """Ask the client to fill in a form. Raises `ApprovalNeeded` if it cannot."""
        session, capabilities = self.context.session, self.context.session.client_capabilities
        modes = capabilities.elicitation if capabilities else None
        if modes is None or (modes.form is None and modes.url is not None):
            raise self.nobody_to_ask()
        if self.context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            try:
                return await session.elicit_form(form.message, form.requested_schema, self.context.request_id)
            except (MCPError, ValueError):
                raise self.nobody_to_ask() from None
        key = hashlib.sha256(form.message.encode()).hexdigest()[:32]  # so an answer fits its own question only
        answers = _ANSWERS.validate_json(self.params.request_state or "{}")  # to other checks, in earlier rounds
        answers |= {
            at: answer
            for at, answer in (self.params.input_responses or {}).items()
            if type(answer) is types.ElicitResult
        }
        if key in answers:
            return answers[key]
        state = _ANSWERS.dump_json(answers).decode() if answers else None
        raise _InputRequired(
            types.InputRequiredResult(input_requests={key: types.ElicitRequest(params=form)}, request_state=state)
        )


_APPROVING: ContextVar[_Request | None] = ContextVar("approving", default=None)


@dataclass(eq=False)
class Client:
    """The `Person` behind one client, who approves its calls. Lasting approvals are kept on its conversation."""

    conversation: Conversation = field(default_factory=lambda: Conversation(""))
    has_session: bool = True  # without one it may be several clients that look alike, so no approval lasts

    async def choose(self, question: str, choices: Sequence[str]) -> str:
        """Pass an approval question to the client. Others are declined, so a server cannot pose as the host."""
        request = _APPROVING.get()
        if request is None:
            return choices[-1]
        answer_field = {"type": "string", "title": "Answer", "enum": list(choices), "default": choices[0]}
        schema = {"type": "object", "properties": {"answer": answer_field}}
        reply = await request.elicit(types.ElicitRequestFormParams(message=question, requested_schema=schema))
        if reply.action == "cancel":  # nobody chose, as when the client runs headless
            raise request.nobody_to_ask()
        answer = (reply.content or {}).get("answer", choices[0])
        if reply.action != "accept" or answer not in choices:
            return choices[-1]
        return "once" if answer == "run" and not self.has_session else str(answer)

    async def enter(self, question: str, *, secret: bool = False) -> str:
        return ""


class Calls:
    """Relays progress and approval between the host and its MCP clients."""

    def __init__(self) -> None:
        self._requests: dict[str, _Request] = {}

    async def run(
        self,
        host: Host,
        client: Client,
        context: ServerRequestContext,
        params: types.CallToolRequestParams,
        explain_stop: Callable[[StopRun], str] = str,
    ) -> types.CallToolResult | types.InputRequiredResult:
        """Run a call. `explain_stop` words the result of one that raises `StopRun`."""
        id = f"call_{os.urandom(8).hex()}"  # random, so that it differs from the ids that a model gives its calls
        call = ToolCall(id, params.name, params.arguments or {})
        progress, updates = anyio.create_memory_object_stream[CallProgress](math.inf)

        async def relay() -> None:
            with updates:
                async for update in updates:
                    await context.session.report_progress(update.done, update.total, update.message or None)

        self._requests[call.id] = _Request(context, params, progress)
        async with anyio.create_task_group() as group:
            group.start_soon(relay)
            try:
                result = await host.call(call, conversation=client.conversation, person=client)
            except _InputRequired as asking:
                return asking.result
            except StopRun as stop:
                result = ToolResult.of(call, host.secrets.mask(explain_stop(stop)), is_error=True)
            finally:
                self._requests.pop(call.id).progress.close()
        return result_for_client(result)

    @hookimpl
    def observe(self, event: Event) -> None:
        if isinstance(event, CallProgress) and (request := self._requests.get(event.call_id)):
            request.progress.send_nowait(event)

    @hookimpl(wrapper=True)
    def approve(self, call: ToolCall) -> Generator[None, list[Check], list[Check]]:
        """Wrap each approval check, so that `Client.choose` knows which request its question belongs to."""

        async def with_client(check: Check) -> object:
            with set_context(_APPROVING, self._requests.get(call.id)):
                return await check()

        checks = yield
        return [functools.partial(with_client, check) for check in checks]

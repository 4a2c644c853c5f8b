"""Answers the requests under /v1/responses. A caller finds only its own responses, and an approver those that wait."""

import hashlib
import os
from contextlib import nullcontext, suppress

import anyio
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from agenthost.builtin_plugins.commands._common.tables import Unreachable
from agenthost.builtin_plugins.commands.serve import APPROVERS
from agenthost.builtin_plugins.commands.serve.web.callers import caller_of
from agenthost.builtin_plugins.commands.serve.web.errors import (
    FAILED_AFTER_CALLS,
    NO_RETRY,
    HttpFault,
    explain_to_caller,
    invalid,
)
from agenthost.builtin_plugins.commands.serve.web.requests import InputMessage, prompt_of, read_body
from agenthost.builtin_plugins.commands.serve.web.responses.objects import ResponseEvents, new_response
from agenthost.builtin_plugins.commands.serve.web.responses.request import (
    ApprovalResponse,
    ItemReference,
    ResponseRequest,
)
from agenthost.builtin_plugins.commands.serve.web.responses.service import Service, derived_id
from agenthost.builtin_plugins.commands.serve.web.responses.store import Record
from agenthost.builtin_plugins.commands.serve.web.streaming import EventStream, Write, while_connected
from agenthost.hookspecs import Fault, Json, UsageFault, encode_message

SMALL_BODY = 64 << 10  # a larger one is read only within a slot, which bounds the memory that bodies take
FIRST_POLL, LAST_POLL = 0.02, 0.5  # seconds between the looks at a queued response that a request waits for


def _not_found(what: str, param: str | None = None) -> HttpFault:
    return HttpFault(404, "not_found", f"You have no such {what}. It may have expired, or not have been stored.", param)


class _Exchange:
    """One request of one caller."""

    def __init__(self, service: Service, request: Request, send: Send) -> None:
        self._host, self._traffic, self._log = service.host, service.traffic, service.log
        self._service, self._store = service, service.store
        self._request, self._send, self._caller = request, send, caller_of(request)
        self._approvers = APPROVERS.get(self._host.config)

    async def _reply(self, response: Json) -> None:
        await JSONResponse(response)(self._request.scope, self._request.receive, self._send)

    async def _find(self, id: str, param: str | None = None, *, as_approver: bool = False) -> Record:
        """Load one of the caller's responses. `as_approver` adds those that an approver may see."""
        record = await self._store.get(id)
        is_approver = as_approver and self._caller in (self._approvers or ())
        if record and (
            record.owner == self._caller or (is_approver and (record.state == "waiting" or record.by == self._caller))
        ):
            return record
        raise _not_found("response", param)

    async def _latest(self, record: Record) -> Record:
        """Follow a run for as long as others decided its calls, since its owner has no later id to ask for."""
        while (successor := await self._service.successor(record)) and successor.by != record.owner:
            record = successor
        return record

    async def _as_seen(self, record: Record) -> Json:
        """Return a response with its latest outcome."""
        own = {key: record.response[key] for key in ("id", "created_at", "background", "previous_response_id")}
        return (await self._latest(record)).response | own

    async def _messages(self, asked: ResponseRequest) -> list[InputMessage]:
        """Return a request's messages, with the text of those that it refers to."""
        messages = [InputMessage.of("system", asked.instructions)] if asked.instructions else []
        for item in asked.input:
            if isinstance(item, ItemReference) and item.id.startswith("msg_"):
                output = (await self._find(item.id.replace("msg_", "resp_"), "input")).response["output"]
                messages += [InputMessage.of("assistant", each["content"]) for each in output if "content" in each]
            elif isinstance(item, InputMessage):
                messages.append(item)
        if not (asked.input and isinstance(asked.input[-1], InputMessage)):
            raise invalid("input", "the last item should be the user's message, or an `mcp_approval_response`")
        return messages

    async def _new_record(self, id: str, asked: ResponseRequest) -> Record:
        """Make the record of a response to a prompt."""
        mask, param = self._host.secrets.mask, "previous_response_id"
        asked.format.answer_schema(asked.format_field)  # so that a wrong one is refused now
        record = Record(id, self._caller, mask(new_response(id, asked)), by=self._caller, first=id)
        if asked.previous_response_id:
            previous = await self._latest(await self._find(asked.previous_response_id, param))
            if previous.state == "waiting":
                raise invalid(param, "it has an approval request. Answer that, or go on from the response that did")
            if previous.state != "ended" or previous.response["status"] == "cancelled":
                raise invalid(param, f"it is {previous.response['status']}, and only a finished one can be continued")
            record.messages = (await self._store.get(previous.id, whole=True) or previous).messages
        record.prompt = [encode_message(mask(each)) for each in prompt_of(await self._messages(asked), "input")]
        return record

    async def _decide(self, answers: list[ApprovalResponse], asked: ResponseRequest) -> Record:
        """Record the caller's decisions, and return the response that goes on from them."""
        calls, runs = self._service.calls, set[str]()
        for answer in answers:
            call = await calls.get(answer.approval_request_id)
            try:
                record = await self._find(call.conversation if call else "", as_approver=True)
            except HttpFault:
                raise _not_found("approval request", "input") from None
            runs.add(record.first)
        if asked.previous_response_id:
            runs.add((await self._find(asked.previous_response_id, "previous_response_id", as_approver=True)).first)
        if len(runs) > 1:
            raise invalid("input", "it answers a request of another response. Send each run's answers by themselves")
        if self._approvers is not None and self._caller not in self._approvers:
            raise HttpFault(403, "not_an_approver", "Only an approver may decide a call. Ask one to.", headers=NO_RETRY)
        await self._service.join_queue()
        for answer in answers:
            id, reason = answer.approval_request_id, self._host.secrets.mask(answer.reason or "")
            if await calls.decide(id, answer.approve, self._caller, reason):
                message = f"{id} · {'allowed' if answer.approve else 'denied'}"
                self._log.write("decision", message, caller=self._caller, approval=id, allowed=answer.approve)
            elif not (call := await calls.get(id)) or call.decision["allowed"] != answer.approve:
                message = f"{id} already has the opposite answer, and a decision cannot be changed."
                raise HttpFault(409, "already_decided", message, "input", NO_RETRY)
        successor = await self._service.go_on(record.id, self._caller, asked)
        if successor is None:
            raise HttpFault(409, "not_waiting", "The response was cancelled, or is still running.", "input")
        return successor

    async def create(self) -> None:
        request, key = self._request, self._request.headers.get("idempotency-key")
        self._traffic.refuse_if_draining()
        is_small = int(request.headers.get("content-length", SMALL_BODY)) < SMALL_BODY
        async with self._traffic.attend(request):
            with nullcontext() if is_small else self._traffic.slot(self._caller):
                body = await read_body(request)
            asked = ResponseRequest.parse(body)
            if answers := asked.answers():
                record = await self._decide(answers, asked)
            else:
                id = derived_id(self._store.scope, self._caller, key) if key else f"resp_{os.urandom(16).hex()}"
                record = (key and await self._store.get(id)) or await self._new_record(id, asked)
                if key or asked.background:
                    record.digest = digest = hashlib.sha256(body).hexdigest()
                    record = await self._service.enqueue(record)
                    if record.digest != digest:
                        message = "This Idempotency-Key was used with another body. Give each request its own."
                        raise HttpFault(422, "idempotency_key_reused", message)
        if asked.background and not asked.stream:
            return await self._reply(await self._as_seen(record))
        await self._answer(record, is_streamed=bool(asked.stream), store=asked.store is not False)

    async def _outcome(self, record: Record, write: Write | None, store: bool) -> Json:
        """Run a response, or wait for the queue to, and return it."""
        if not (record.workflow or record.is_finished):
            with self._traffic.slot(self._caller):
                await self._service.run_now(record, write, store=store)
            return record.response
        pause = FIRST_POLL
        while True:
            with suppress(Unreachable):  # the run waits for the database too
                response = await self._as_seen(await self._store.get(record.id) or await self._find(record.id))
                if response["status"] not in ("queued", "in_progress"):
                    return response
            await anyio.sleep(pause := min(pause * 1.2, LAST_POLL))

    async def _answer(self, record: Record, *, is_streamed: bool, store: bool = True, after: int = -1) -> None:
        """Send a response once it has finished, or stream it."""
        events, response = ResponseEvents(record.response, after), None
        stream = EventStream(self._send, events.opening() if is_streamed else "", events.delta)
        try:
            async with self._traffic.attend(self._request), while_connected(self._request):
                if is_streamed and (record.workflow or record.is_finished):  # its caller needs the id to come back
                    await stream.write("")
                async with stream.relaying(is_streamed) as write:
                    response = await self._outcome(record, write, store)
        except HttpFault as fault:
            if fault.code == "interrupted" and not record.workflow:  # it may have made calls
                fault.status = FAILED_AFTER_CALLS
            if not stream.has_begun:
                raise
            return await stream.write(events.error(fault), more=False)
        if response is None:  # the caller has left
            return
        if response["error"] and not stream.has_begun:
            error = response["agenthost"]["error"]
            raise HttpFault(error["status"], error["code"], response["error"]["message"], headers=NO_RETRY)
        await (stream.write(events.closing(response), more=False) if is_streamed else self._reply(response))

    async def retrieve(self, id: str) -> None:
        record, query = await self._find(id, as_approver=True), self._request.query_params
        after = query.get("starting_after")
        if query.get("stream") != "true":
            return await self._reply(await self._as_seen(record))
        if after is not None and not (after.isdecimal() and len(after) < 10 and record.workflow):
            raise invalid("starting_after", "it should be the sequence number of an event of a background response")
        await self._answer(record, is_streamed=True, after=int(after or -1))

    async def cancel(self, id: str) -> None:
        latest = await self._find(id)
        while successor := await self._service.successor(latest):
            latest = successor
        await self._service.cancel(latest.id)
        await self._reply(await self._as_seen(await self._find(id)))


async def responses_endpoint(service: Service, scope: Scope, receive: Receive, send: Send) -> None:
    """Serve /v1/responses, /v1/responses/ID and /v1/responses/ID/cancel."""
    exchange = _Exchange(service, Request(scope, receive), send)
    try:
        match scope["path"].strip("/").split("/")[2:]:
            case []:
                await exchange.create()
            case [id]:
                await exchange.retrieve(id)
            case [id, _]:
                await exchange.cancel(id)
    except HttpFault:
        raise
    except UsageFault as fault:  # the operator has left out what this needs
        raise HttpFault(400, "not_available", explain_to_caller(service.host, fault)) from None
    except Fault as fault:
        service.host.warn(str(fault))
        raise HttpFault(503, "store_unavailable", "The server's database cannot be used. Try again.") from None

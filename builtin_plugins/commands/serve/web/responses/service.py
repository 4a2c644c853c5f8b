"""Runs responses, at once or through the queue, and goes on with those whose calls have been decided."""

import hashlib
import importlib
import itertools
import os
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from agenthost.builtin_plugins.commands._common.journal import Journal, Scope, recording, require_journal
from agenthost.builtin_plugins.commands._common.queue import require_extra
from agenthost.builtin_plugins.commands._common.tables import LocalTables, Tables, Unreachable, project_scope
from agenthost.builtin_plugins.commands._common.waiting import Place, WaitingCalls, waiting_in
from agenthost.builtin_plugins.commands.serve import EXPIRE_DAYS
from agenthost.builtin_plugins.commands.serve.web.errors import FAILED_AFTER_CALLS, HttpFault
from agenthost.builtin_plugins.commands.serve.web.logs import ServerLog
from agenthost.builtin_plugins.commands.serve.web.requests import OutputFormat
from agenthost.builtin_plugins.commands.serve.web.responses.objects import finished_response, new_response
from agenthost.builtin_plugins.commands.serve.web.responses.request import ResponseRequest
from agenthost.builtin_plugins.commands.serve.web.responses.store import Record, ResponseStore
from agenthost.builtin_plugins.commands.serve.web.running import Outcome, run_prompt
from agenthost.builtin_plugins.commands.serve.web.streaming import Write
from agenthost.builtin_plugins.commands.serve.web.traffic import Traffic
from agenthost.builtin_plugins.support.tasks import in_background
from agenthost.hookspecs import Conversation, Host, Json, Usage, UsageFault, decode_message, encode_message
from agenthost.host import explain, private_folder

if TYPE_CHECKING:
    from agenthost.builtin_plugins.commands._common.queue.database import Database
    from agenthost.builtin_plugins.commands.serve.web.responses.replica import Replica

TICK_SECONDS = 1
TICKS_BETWEEN_SWEEPS = 60
SLOT_SECONDS = 0.1  # between a queued run's tries at a slot


def derived_id(*parts: str) -> str:
    """Make a response's id from what it answers, so that whoever asks for it again finds the same one."""
    return f"resp_{hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}"


class Service:
    """The responses of one agent. Its replicas share them through `database`, or else through this machine's state."""

    def __init__(
        self, host: Host, traffic: Traffic, log: ServerLog, tasks: TaskGroup, database: "Database | None"
    ) -> None:
        self.host, self.traffic, self.log, self._tasks, self._database = host, traffic, log, tasks, database
        self._folder = host.folders.project / "queues" / host.config.path.name
        self._keep_seconds = EXPIRE_DAYS.get(host.config) * 24 * 3600
        if not self._keep_seconds > 0:
            raise UsageFault(f"{host.config.file_of('serve', 'expire_days')}: `serve.expire_days` should be above 0.")
        self._replica: Replica | None = None
        self._joining = anyio.Lock()
        self._running: dict[str, anyio.CancelScope] = {}  # the queued responses that this process has taken
        tables: Tables = host.shared(LocalTables)
        patient_tables, scope = tables, project_scope(host)
        if database:
            tables, patient_tables, scope = database.tables(), database.tables(is_patient=True), "serve"
        self.store, self.calls = ResponseStore(tables, scope), WaitingCalls(tables, scope)
        # A request fails while the database is down, but a queued run waits for it.
        self._patient = ResponseStore(patient_tables, scope), WaitingCalls(patient_tables, scope)

    async def _run(self, record: Record, calls: WaitingCalls, write: Write | None, spent: Usage) -> None:
        """Run a response. Give the record its outcome and its conversation. `spent` is by earlier attempts."""
        host, response, waiting = self.host, record.response, dict[str, Json]()
        conversation = Conversation(record.id, [decode_message(each) for each in record.messages])
        prompt = [decode_message(each) for each in record.prompt]
        schema = OutputFormat.model_validate(response["text"]["format"]).answer_schema(ResponseRequest.format_field)
        outcome = Outcome(usage=spent)
        streamed: list[str] = []

        def write_and_keep(text: str) -> None:
            if write:
                streamed.append(text)
                write(text)

        with waiting_in(Place(calls, "the service goes on", bool(self._database), self._keep_seconds, waiting)):
            await run_prompt(
                host, self.log, response["model"], prompt, conversation, schema, outcome, write and write_and_keep
            )
        outcome.text = "".join(streamed) or outcome.text  # a stream's message is all that it has sent
        if waiting and not outcome.is_waiting:
            await calls.withdraw(record.id)
        record.state = "waiting" if outcome.is_waiting else "ended"
        record.response = finished_response(response, outcome, waiting if outcome.is_waiting else {})
        record.prompt, record.messages = [], [encode_message(host.secrets.mask(each)) for each in conversation.messages]

    async def run_now(self, record: Record, write: Write | None, *, store: bool) -> None:
        """Run a response within its request. It is stored only at its end, so it costs the database one write."""
        try:
            await self._run(record, self.calls, write, Usage())
            if store or record.state == "waiting":
                await self.store.add(record, self._keep_seconds)
        except Unreachable as fault:
            self.host.warn(f"responses are not being stored. {fault}")
            if record.state != "ended":
                message = "A call needs approval, and the run could not be stored to wait for it."
                raise HttpFault(FAILED_AFTER_CALLS, "store_unavailable", message) from None
        finally:
            if not record.is_finished:  # its caller left, perhaps while one of its sub-agents waited
                with anyio.move_on_after(1, shield=True), suppress(Unreachable):
                    await self.calls.withdraw(record.id)

    async def _run_queued(self, journal: Journal, _: str, id: str) -> Json:
        """Run a response from the queue, going on from its journal. Its outcome goes to the store."""
        store, calls = self._patient
        record = await store.get(id, whole=True)
        with ExitStack() as stack, anyio.CancelScope() as self._running[id]:
            stack.callback(self._running.pop, id, None)
            while record and not record.is_finished:
                try:
                    stack.enter_context(self.traffic.slot(record.owner))
                except HttpFault:  # there is no room, or this replica is stopping and another will take the run
                    await anyio.sleep(SLOT_SECONDS)
                    continue
                record.state, record.response["status"] = "running", "in_progress"
                if await store.update(record, self._keep_seconds):
                    with recording(Scope(journal)):
                        await self._run(record, calls, None, journal.usage)
                    journal.save("ended", True)  # a replica that has lost the run gets no further than this
                    await journal.wait_until_saved()
                    if not await store.update(record, self._keep_seconds):
                        await calls.withdraw(id)
                    await self._withdraw_answered(record, calls)
                break
        return {"status": "ok"}

    async def _withdraw_answered(self, record: Record, calls: WaitingCalls) -> None:
        """Withdraw the calls that this response was to go on with, and did not."""
        if record.first != record.id:
            await calls.withdraw(record.response["previous_response_id"])

    async def join_queue(self) -> "Replica":
        """Start to take queued responses, unless that is done."""
        async with self._joining:
            if self._replica is None:
                require_extra("A background run, an Idempotency-Key or going on after an approval")
                require_journal(self.host)
                await anyio.to_thread.run_sync(importlib.import_module, "dbos")  # which takes a second
                from agenthost.builtin_plugins.commands._common.queue.database import Database
                from agenthost.builtin_plugins.commands.serve.web.responses.replica import Replica

                database = self._database or await anyio.to_thread.run_sync(
                    Database.local, private_folder(self._folder)
                )
                self.host.resources.callback(database.close)
                replica = Replica(database, approves_all=self.host.options.yes)
                await self._tasks.start(replica.serve, self._run_queued, self.traffic)
                self._replica = replica
                stored = await self.store.queued()  # a kill may have come between storing and queueing them
                await anyio.to_thread.run_sync(replica.enqueue, stored)
            return self._replica

    async def enqueue(self, record: Record) -> Record:
        """Store and queue a response. If one with its id is there already, return that."""
        replica = await self.join_queue()
        await self.store.add(replace(record, workflow=f"{record.id}-{os.urandom(4).hex()}"), self._keep_seconds)
        record = await self.store.get(record.id) or record
        if record.state == "queued":
            await anyio.to_thread.run_sync(replica.enqueue, [record])
        return record

    async def successor(self, record: Record) -> Record | None:
        """Return the response that went on after the calls of this one were decided."""
        return await self.store.get(derived_id(record.id)) if record.state == "waiting" else None

    async def go_on(self, id: str, by: str, asked: ResponseRequest) -> Record | None:
        """Queue the one successor of a response that waits. Return None if it does not wait."""
        record = await self.store.get(id, whole=True)
        if record is None or record.state != "waiting":
            return None
        kept = {key: record.response[key] for key in ("model", "text", "instructions")}
        response = self.host.secrets.mask(new_response(derived_id(id), asked)) | kept | {"previous_response_id": id}
        response["metadata"] = response["metadata"] or record.response["metadata"]
        return await self.enqueue(replace(record, id=response["id"], response=response, by=by, state="queued"))

    async def cancel(self, id: str) -> None:
        """Cancel a response that is queued, runs or waits."""
        record = await self.store.get(id)
        if record is None:
            return
        if not record.is_finished:
            await anyio.to_thread.run_sync((await self.join_queue()).cancel, record)
        record.state, record.response = "ended", record.response | {"status": "cancelled", "output": []}
        if await self.store.update(record, self._keep_seconds, unless_waiting=False):
            self._running.get(id, anyio.CancelScope()).cancel()
            await self.calls.withdraw(id)
            await self._withdraw_answered(record, self.calls)

    async def _tick(self, sweeps: bool) -> None:
        """Act on what other processes have done: decisions and cancellations. Now and then, delete what has expired."""
        if not (self._database or self.host.shared(LocalTables).path.exists()):
            return
        self.host.hook.report_waiting_calls(count=await self.calls.count(), host=self.host)
        if sweeps:
            await self.store.delete_expired()
            await self.calls.delete_expired()
        if self._database or self._folder.exists():
            replica = await self.join_queue()
            if sweeps:
                await anyio.to_thread.run_sync(replica.delete_journals)
        for id, scope in list(self._running.items()):
            record = await self.store.get(id)
            if record is None or record.response["status"] == "cancelled":
                scope.cancel()
        if self.host.options.yes:  # a run that waits was begun without it
            return
        for call in await self.calls.decided(before=time.time() - TICK_SECONDS):  # a request goes on with its own
            await self.go_on(call.conversation, "", ResponseRequest(background=True))

    async def keep_ticking(self) -> None:
        for tick in itertools.count():
            try:
                await self._tick(sweeps=tick % TICKS_BETWEEN_SWEEPS == 0)
            except Exception as error:  # requests that need no database must go on being served
                self.host.warn(explain(error))
            await anyio.sleep(TICK_SECONDS)


@asynccontextmanager
async def open_service(host: Host, traffic: Traffic, log: ServerLog, queue: str | None) -> AsyncIterator[Service]:
    """Keep the service working during the block. With a queue, it fails at once if that cannot be used."""
    database = None
    if queue:
        require_extra("--queue")
        from agenthost.builtin_plugins.commands._common.queue.database import Database

        database = Database.shared(host, queue)
    async with in_background() as tasks:
        service = Service(host, traffic, log, tasks, database)
        if database:
            await service.join_queue()
        tasks.start_soon(service.keep_ticking)
        yield service

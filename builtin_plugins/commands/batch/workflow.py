"""A row as a DBOS workflow, whose steps are the checkpoints of its journal.

DBOS runs an interrupted step again, so a step never makes a request or a call. It only waits for the row's task to hand
over a checkpoint. The database refuses one from a worker that has lost the row, and then that task is cancelled.
"""

import json
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

import anyio
from anyio.from_thread import BlockingPortal
from dbos import DBOS, Serializer

from agenthost.builtin_plugins.commands.batch.database import Database
from agenthost.builtin_plugins.commands.batch.durability import recording
from agenthost.builtin_plugins.commands.batch.journal import RESULT, Checkpoint, Journal, for_retry
from agenthost.builtin_plugins.commands.batch.peers import Peers
from agenthost.builtin_plugins.commands.batch.plan import Plan
from agenthost.builtin_plugins.commands.batch.throttle import Throttle
from agenthost.builtin_plugins.commands.run.result import answer_fields, failure_fields, result_event
from agenthost.hookspecs import Conversation, Host, Json, Text
from agenthost.host import ungrouped

WORKFLOW = "row"
VERSION = "agenthost-1"  # of the journal's format


class _JsonSerializer(Serializer):
    """DBOS's own stores pickles. Of an exception, whose message may hold a secret, this stores the type."""

    def serialize(self, data: Any) -> str:
        return json.dumps(data, default=lambda value: type(value).__name__)

    def deserialize(self, serialized_data: str) -> Any:
        return json.loads(serialized_data)

    def name(self) -> str:
        return "json"


class _Stopped(BaseException):
    """DBOS would record an `Exception` as the row's outcome. With this one, the row stays pending."""


class _Attempt:
    """One row in this process, as its thread sees it. Its task starts at the first step that is not replayed."""

    def __init__(self, start: Callable[[Json, SimpleQueue[Checkpoint | None]], Future[None]]) -> None:
        self._start = start
        self._entries: Json = {}
        self._outbox = SimpleQueue[Checkpoint | None]()
        self._task: Future[None] | None = None
        self._confirm: Callable[[], object] = lambda: None

    def _next_checkpoint(self) -> Json:
        if self._task is None:
            try:
                self._task = self._start(self._entries, self._outbox)
            except RuntimeError:  # the portal has closed
                raise _Stopped from None
            self._task.add_done_callback(lambda _: self._outbox.put(None))
        checkpoint = self._outbox.get()
        if checkpoint is None:
            raise _Stopped
        entries, self._confirm = checkpoint
        return entries

    def run(self) -> Json:
        try:
            while True:
                entries = DBOS.run_step({"name": "checkpoint"}, self._next_checkpoint)
                self._confirm()
                result: Json | None = entries.pop(RESULT, None)
                if result and (self._task or result["status"] == "ok"):
                    return result
                if not self._task:
                    self._entries |= entries
                if result:  # a failure that is replayed: --retry-failed has queued the row again
                    self._entries = for_retry(self._entries)
        finally:
            if self._task:
                self._task.cancel()


class _Rows:
    def __init__(self, host: Host, plan: Plan, throttle: Throttle, portal: BlockingPortal) -> None:
        self._host, self._throttle, self._portal = host, throttle, portal
        self._schema = plan.answer_schema()

    def workflow(self, id: str, prompt: str) -> Json:
        return _Attempt(partial(self._portal.start_task_soon, self._answer, id, prompt)).run()

    async def _answer(self, id: str, prompt: str, entries: Json, outbox: SimpleQueue[Checkpoint | None]) -> None:
        journal = Journal(entries, outbox)
        try:
            with recording(journal):
                code, outcome = 0, await answer_fields(self._host, [Text(prompt)], Conversation(id), self._schema)
        except Exception as error:
            code, outcome = failure_fields(error)
            outcome = self._host.secrets.mask(outcome)
        with self._throttle.busy():
            await journal.save(RESULT, result_event(code, id, journal.model, journal.usage, **outcome))


def _launch(database: Database, plan: Plan, id: str, rows: _Rows) -> None:
    logging.getLogger("dbos").handlers = [logging.NullHandler()]  # so that it adds none, and its logs reach the host
    DBOS(
        config={
            "name": "agenthost",
            "system_database_url": database.url,
            "application_version": VERSION,
            "executor_id": id,
            "serializer": _JsonSerializer(),
            "sys_db_pool_size": 8,
            "use_listen_notify": False,
            "enable_otlp": False,
        }
    )

    @DBOS.workflow(name=WORKFLOW)
    def row(id: str, prompt: str) -> Json:
        return rows.workflow(id, prompt)

    DBOS.listen_queues([plan.id])
    with database.explaining():
        DBOS.launch()
        if id == plan.id:
            DBOS.register_queue(
                plan.id, worker_concurrency=plan.concurrency, polling_interval_sec=0.1, on_conflict="always_update"
            )


@asynccontextmanager
async def working(host: Host, database: Database, plan: Plan, id: str, throttle: Throttle) -> AsyncIterator[Peers]:
    """Take the batch's rows while the block lasts. Those that are unfinished at its end go to another worker."""
    peers = Peers(database, plan, id, throttle)
    await peers.exchange()
    with ungrouped():
        async with BlockingPortal() as portal, anyio.create_task_group() as tasks:
            tasks.start_soon(peers.keep_beating)
            try:
                await anyio.to_thread.run_sync(_launch, database, plan, id, _Rows(host, plan, throttle, portal))
                yield peers
            finally:
                throttle.is_stopping = True
                tasks.cancel_scope.cancel()
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(partial(DBOS.destroy, destroy_registry=True))
                    await portal.stop(cancel_remaining=True)
                    await anyio.to_thread.run_sync(peers.leave)

"""Take a batch's rows from the queue and run them, as both the `batch` and the `worker` command do."""

import os
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import anyio
from dbos import DBOS

from agenthost.builtin_plugins.commands._common.journal import Journal, Scope, recording
from agenthost.builtin_plugins.commands._common.queue.peers import BEAT_SECONDS
from agenthost.builtin_plugins.commands._common.queue.workflow import working
from agenthost.builtin_plugins.commands._common.results import answer_fields, failure_fields, result_event
from agenthost.builtin_plugins.commands._common.tables import LocalTables, Unreachable
from agenthost.builtin_plugins.commands._common.waiting import Place, WaitingCalls, waiting_in
from agenthost.builtin_plugins.commands.batch.database import WORKFLOW, BatchDatabase
from agenthost.builtin_plugins.commands.batch.peers import BatchPeers
from agenthost.builtin_plugins.commands.batch.plan import Plan, describe_agent
from agenthost.builtin_plugins.commands.batch.throttle import TICK_SECONDS, Throttle
from agenthost.hookspecs import (
    Conversation,
    Fault,
    Host,
    Interrupted,
    Json,
    ProviderFault,
    Text,
    UsageFault,
    name_old_masks,
)
from agenthost.host import CommandLine, notice


class Worker:
    """Runs one batch's rows from the queue, on this process's host."""

    def __init__(self, host: Host, database: BatchDatabase, plan: Plan, id: str, throttle: Throttle) -> None:
        self._host, self._database, self._plan, self._id, self._throttle = host, database, plan, id, throttle
        self._schema = plan.answer_schema()
        self._journals: set[Journal] = set()  # of the rows that are running
        self._last_ended = deque[str](maxlen=plan.concurrency)  # their results may not be in the database yet
        self.peers = BatchPeers(database, plan, id, throttle)
        tables = host.shared(LocalTables) if database.is_local else database.tables(is_patient=True)
        next_step = "run the batch again with --retry-failed"
        self._place = Place(WaitingCalls(tables, plan.id), next_step, in_queue=not database.is_local)

    @asynccontextmanager
    async def taking_rows(self) -> AsyncIterator[None]:
        """Run rows from the queue during the block. Those that are unfinished at its end go to another worker."""
        async with working(self.peers, WORKFLOW, self._answer):
            try:
                yield
            finally:
                self._throttle.is_stopping = True

    async def _answer(self, journal: Journal, id: str, prompt: str, version: int = 1) -> Json:
        """Run the agent on one row, going on from its journal, and return the result."""
        if version == 1:
            prompt, journal.earlier = name_old_masks(prompt), name_old_masks(journal.earlier)
        self._journals.add(journal)
        try:
            with recording(Scope(journal)), waiting_in(self._place):
                code, outcome = 0, await answer_fields(self._host, [Text(prompt)], Conversation(id), self._schema)
        except Exception as error:
            code, outcome = failure_fields(error)
            outcome = self._host.secrets.mask(outcome)
            # A prompt is plain text, so a `UsageFault` is about the agent's settings, which all rows share.
            if isinstance(error, UsageFault) or (isinstance(error, ProviderFault) and error.unusable):
                self._throttle.give_up(outcome["error"])
                await anyio.sleep_forever()
        finally:
            self._journals.remove(journal)
        self._last_ended.append(id)
        if not self._journals and not self._throttle.is_stopping:
            DBOS.wake_queue(self._plan.id)
        return result_event(code, id, journal.model, journal.usage, **outcome)

    async def drain(self, say: Callable[[str], None]) -> None:
        """Begin no further request or call, and wait until those under way have ended and are saved."""
        self._throttle.is_stopping = True
        with anyio.move_on_after(1):
            return await self._wait_until_idle()
        say("Waiting for the requests and calls that are under way. Ctrl-C stops at once.")
        await self._wait_until_idle()

    async def _wait_until_idle(self) -> None:
        idle_ticks = 0
        while idle_ticks < 3:  # one idle tick may fall between a row's last request and its result
            await anyio.sleep(TICK_SECONDS)
            is_busy = self._throttle.is_busy or any(journal.is_saving for journal in self._journals)
            idle_ticks = 0 if is_busy else idle_ticks + 1
        if self._last_ended:
            while await self._database.retrying(self._database.pending, [self._id], list(self._last_ended)):
                await anyio.sleep(TICK_SECONDS)


async def _next_batch(host: Host, database: BatchDatabase, agent: Json) -> Plan:
    """Wait for a batch with this agent and a live coordinator. --yes must match, and is never taken from the plan."""
    beats: dict[str, int] = {}
    while True:
        with suppress(Unreachable):
            for plan, beat in await anyio.to_thread.run_sync(database.running):
                if beats.setdefault(plan.id, beat) == beat:
                    continue
                differing = plan.differences_from(agent, host.options.yes)
                if not differing:
                    return plan
                host.warn(
                    f"taking no rows of the batch {plan.id}, which differs from this worker in: {differing}. "
                    "Start the worker with the same files and options."
                )
        await anyio.sleep(BEAT_SECONDS)


async def serve_batches(cli: CommandLine, host: Host, database: BatchDatabase, throttle: Throttle) -> None:
    """Work on one batch after another, until the worker is interrupted or cannot go on."""
    agent = await describe_agent(host)
    while True:
        notice("Waiting for a batch.")
        plan = await _next_batch(host, database, agent)
        with suppress(Unreachable):
            worker = Worker(host, database, plan, f"{plan.id}-{os.urandom(6).hex()}", throttle)
            async with worker.taking_rows():
                notice(f"Working on the batch {plan.id}.")
                with cli.interruptible() as interrupt:
                    while worker.peers.has_coordinator and not throttle.stop_reason:
                        await anyio.sleep(BEAT_SECONDS)
                await worker.drain(notice)
            if interrupt.cancelled_caught:
                raise Interrupted("Interrupted. Other workers take this one's rows.")
            if throttle.stop_reason:
                raise Fault(f"{throttle.stop_reason} Other workers take this one's rows. Start it again later.")

"""Coordinate a batch: queue its rows, write their results, and take rows back from workers that have died."""

import itertools
import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio
from dbos import DBOS

from agenthost.builtin_plugins.commands._common.results import result_event
from agenthost.builtin_plugins.commands.batch.database import ROW_VERSION, WORKFLOW, BatchDatabase
from agenthost.builtin_plugins.commands.batch.index import RowIndex
from agenthost.builtin_plugins.commands.batch.output import Output
from agenthost.builtin_plugins.commands.batch.peers import BatchPeers
from agenthost.builtin_plugins.commands.batch.plan import Plan
from agenthost.builtin_plugins.commands.batch.progress import Progress
from agenthost.builtin_plugins.commands.batch.rows import Row
from agenthost.builtin_plugins.commands.batch.state import BatchState
from agenthost.builtin_plugins.commands.batch.throttle import Throttle
from agenthost.builtin_plugins.commands.batch.worker import Worker
from agenthost.builtin_plugins.support.wording import cost_text
from agenthost.hookspecs import Fault, Host, Incomplete, Interrupted, Json, UsageFault
from agenthost.host import CommandLine

POLL_SECONDS = 0.2
RECLAIM_SECONDS = 1
QUEUED_AHEAD = 40  # spare rows in the queue for each worker, so that no worker waits for the next poll
SAME_ERRORS = 10  # this many rows in a row with the same error stop the batch
_VARIES = re.compile(r"\d|[a-z][A-Z]")  # in a word, the sign of a time, a count or a request's id
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


def _result(workflow: Any) -> Json:
    if workflow.status == "SUCCESS" and isinstance(workflow.output, dict):
        return workflow.output
    return result_event(1, error=f"The queue gave up on this row ({workflow.status}). Try --retry-failed.")


def _error_words(result: Json) -> list[str]:
    """List the words of a result's error that would be the same in another request."""
    return [word for word in re.findall(r"[\w+/=-]+", result["error"]) if not _VARIES.search(word)]


@dataclass
class Coordinator:
    """Runs a batch to its end: keeps the queue filled, works on rows itself, and writes every result."""

    host: Host
    database: BatchDatabase
    plan: Plan
    throttle: Throttle
    index: RowIndex
    state: BatchState
    output: Output
    progress: Progress
    retry_failed: bool
    _queued: dict[str, Row] = field(default_factory=dict)  # the rows in the queue, by the id of their workflow
    # The latest rows, if all ended with the same error. They are written once that is seen to be their own.
    _withheld: list[tuple[Row, Json]] = field(default_factory=list)

    async def run(self, cli: CommandLine) -> int:
        """Run the batch and return 0, or raise the `Fault` that says why it is not complete."""
        index, output, throttle = self.index, self.output, self.throttle
        self.progress.begin(index, self.state, output, throttle)
        worker = Worker(self.host, self.database, self.plan, self.plan.id, throttle)
        async with worker.taking_rows():
            try:
                with cli.interruptible() as interrupt:
                    async with anyio.create_task_group() as tasks:
                        tasks.start_soon(self._keep_showing_progress, worker.peers)
                        tasks.start_soon(self._keep_reclaiming_rows, worker.peers)
                        await self._run_rows()
                        tasks.cancel_scope.cancel()
                if self._unfinished or self._has_repeated_error:
                    await worker.drain(self.progress.say)
                    with anyio.move_on_after(5):
                        await self._collect_results()
                await self._settle_withheld()
            finally:
                self.progress.end()
        if output.done == index.count:
            output.finish()
            if output.waiting:
                where = f"--batch {output.path}{'' if self.database.is_local else ' --queue URL'}"
                self.progress.say(
                    f"Rows that stopped for approval: {output.waiting:,}. `agenthost approvals {where}` lists the "
                    "calls that are not decided yet."
                )
            if output.failed:
                raise Fault(
                    f"Not every row succeeded: see `error` in {output.path}. Pass --retry-failed to run those again."
                )
            return 0
        if interrupt.cancelled_caught:
            raise Interrupted("Interrupted. Run the same command to resume.")
        if throttle.stop_reason:
            if self.state.is_unanswered and not throttle.has_succeeded and throttle.workers == 1:
                self.state.save(unanswered=True)
            raise Fault(
                f"{throttle.stop_reason}\nThe batch stopped, and no row has failed for it: run the same command later."
            )
        if throttle.has_unpriced and self.plan.max_usd:
            raise UsageFault("The model reports no token counts, so --max-usd cannot hold. Go on without it.")
        raise Incomplete(f"The batch reached --max-usd, at {cost_text(throttle.total)}. Raise it to go on.")

    @property
    def _unfinished(self) -> int:
        return self.index.count - self.output.done - len(self._withheld)

    @property
    def _has_repeated_error(self) -> bool:
        return len(self._withheld) >= SAME_ERRORS

    def _workflow_id(self, row: Row) -> str:
        return f"batch-{self.plan.id}-{row.number}"

    async def _keep_showing_progress(self, peers: BatchPeers) -> None:
        while True:
            await anyio.sleep(POLL_SECONDS)
            self.progress.update(peers.outage)

    async def _keep_reclaiming_rows(self, peers: BatchPeers) -> None:
        while True:
            await anyio.sleep(RECLAIM_SECONDS)
            if peers.dead:
                await self.database.retrying(self.database.reclaim, peers.dead)

    async def _run_rows(self) -> None:
        waiting, throttle = self.index.waiting(), self.throttle
        while self._unfinished and not (throttle.is_exhausted or throttle.stop_reason):
            room = (self.plan.concurrency + QUEUED_AHEAD) * throttle.workers - len(self._queued)
            await self._queue_rows(list(itertools.islice(waiting, max(0, room))))
            if not await self._collect_results() and self._queued:
                await anyio.sleep(POLL_SECONDS)

    async def _queue_rows(self, rows: list[Row]) -> None:
        prompts = {}
        for row in rows:
            if row.problem:
                self._write(row, result_event(2, error=f"{self.index.path}, line {row.line}: {row.problem}."))
                continue
            id, masked = self._workflow_id(row), set[str]()
            prompts[id] = self.host.secrets.mask(row.prompt, masked)
            self._queued[id] = row._replace(prompt="")
            for name in masked:
                self.host.warn(f"a row held the value of {name}, which was masked.")
        if prompts:
            await self.database.retrying(self._enqueue, prompts)
            DBOS.wake_queue(self.plan.id)

    def _enqueue(self, prompts: dict[str, str]) -> None:
        """Queue the rows that the queue does not have yet. This is safe to repeat after a lost connection."""
        client = self.database.client
        known = [] if self.state.is_new else client.list_workflows(workflow_ids=list(prompts), load_input=False)
        for workflow in known:
            if self.retry_failed and workflow.status in _ENDED and _result(workflow)["status"] != "ok":
                self._requeue(workflow.workflow_id)
        known_ids = {workflow.workflow_id for workflow in known}
        new = {id: (prompt, ROW_VERSION) for id, prompt in prompts.items() if id not in known_ids}
        self.database.enqueue(self.plan.id, WORKFLOW, new)

    def _requeue(self, id: str) -> None:
        """Queue a row that has failed again, with its journal."""
        steps = self.database.client.list_workflow_steps(id, load_output=False)
        self.database.client.rewind_workflow(id, start_step=len(steps) + 1, queue_name=self.plan.id)

    async def _collect_results(self) -> bool:
        """Take the results of the rows that have ended. Return whether so many had that the workers may run out."""
        ids = list(self._queued)
        if not ids:
            return False
        query = partial(self.database.client.list_workflows, workflow_ids=ids, status=_ENDED, load_input=False)
        ended = await self.database.retrying(query)
        for workflow in sorted(ended, key=lambda each: self._queued[each.workflow_id].number):
            self._take_result(self._queued.pop(workflow.workflow_id), _result(workflow))
        return len(ended) > len(ids) / 2

    def _take_result(self, row: Row, result: Json) -> None:
        """Write a result, unless it is an error that may turn out to be every row's."""
        is_error = result["status"] == "error" and not self.retry_failed
        is_same = is_error and self._withheld and _error_words(result) == _error_words(self._withheld[0][1])
        if not (is_same or self._has_repeated_error):
            self._write_withheld()
        if not is_error:
            return self._write(row, result)
        self._withheld.append((row, result))
        if self._has_repeated_error:
            self.throttle.give_up(
                f"{SAME_ERRORS} rows in a row ended with this error: {self._withheld[0][1]['error']}\n"
                "If it is those rows' own error, --retry-failed goes on past it."
            )

    def _write_withheld(self) -> None:
        while self._withheld:
            self._write(*self._withheld.pop(0))

    async def _settle_withheld(self) -> None:
        """Queue the withheld rows again if their error stopped the batch, and otherwise let them fail."""
        if not self._has_repeated_error:
            return self._write_withheld()
        for row, _ in self._withheld:
            await self.database.retrying(self._requeue, self._workflow_id(row))

    def _write(self, row: Row, result: Json) -> None:
        self.output.write(row, result)
        if result["status"] != "ok":
            self.progress.show_failure(row, result["error"])

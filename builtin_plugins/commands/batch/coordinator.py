"""What `batch` does besides working on rows: queue them, write their results, and take them from dead workers."""

import itertools
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import anyio
from dbos import DBOS

from agenthost.builtin_plugins.commands.batch.database import Database
from agenthost.builtin_plugins.commands.batch.index import RowIndex
from agenthost.builtin_plugins.commands.batch.output import Output
from agenthost.builtin_plugins.commands.batch.peers import Peers
from agenthost.builtin_plugins.commands.batch.plan import Plan
from agenthost.builtin_plugins.commands.batch.progress import Progress
from agenthost.builtin_plugins.commands.batch.rows import Row
from agenthost.builtin_plugins.commands.batch.throttle import Throttle
from agenthost.builtin_plugins.commands.batch.worker import Worker
from agenthost.builtin_plugins.commands.run.result import result_event
from agenthost.builtin_plugins.support.wording import cost_text
from agenthost.hookspecs import Fault, Host, Incomplete, Interrupted, Json, UsageFault
from agenthost.host import CommandLine

POLL_SECONDS = 0.2
RESCUE_SECONDS = 1
QUEUED_AHEAD = 40  # rows for each worker, so that none waits for the next poll
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


def _result(workflow: Any) -> Json:
    if workflow.status == "SUCCESS" and isinstance(workflow.output, dict):
        return workflow.output
    return result_event(1, error=f"The queue gave this row up, as {workflow.status}. Try --retry-failed.")


@dataclass
class Coordinator:
    host: Host
    database: Database
    plan: Plan
    throttle: Throttle
    index: RowIndex
    output: Output
    progress: Progress
    retry_failed: bool
    _queued: dict[str, Row] = field(default_factory=dict)  # by the id of its workflow

    async def run(self, cli: CommandLine) -> int:
        index, output, throttle = self.index, self.output, self.throttle
        self.progress.begin(index, output, throttle)
        worker = Worker(self.host, self.database, self.plan, self.plan.id, throttle)
        async with worker.taking_rows():
            try:
                with cli.interruptible() as interrupt:
                    async with anyio.create_task_group() as tasks:
                        tasks.start_soon(self._keep_showing_progress, worker.peers)
                        tasks.start_soon(self._keep_rescuing, worker.peers)
                        await self._run_rows()
                        tasks.cancel_scope.cancel()
                if output.done < index.count:
                    await worker.drain(self.progress)
                    with anyio.move_on_after(5):
                        await self._collect()
            finally:
                self.progress.end()
        if output.done == index.count:
            if output.failed:
                raise Fault(f"Not every row succeeded: see `error` in {output.path}. --retry-failed runs those again.")
            return 0
        if interrupt.cancelled_caught:
            raise Interrupted("Interrupted. The same command goes on.")
        if throttle.refusal:
            raise Fault(f"{throttle.refusal} No row has failed for it: run the same command later.")
        if throttle.has_unpriced and self.plan.max_usd:
            raise UsageFault("The model reports no token counts, so --max-usd cannot hold. Go on without it.")
        raise Incomplete(f"The batch reached --max-usd, at {cost_text(throttle.total)}. Raise it to go on.")

    async def _keep_showing_progress(self, peers: Peers) -> None:
        while True:
            await anyio.sleep(POLL_SECONDS)
            self.progress.update(peers.outage)

    async def _keep_rescuing(self, peers: Peers) -> None:
        while True:
            await anyio.sleep(RESCUE_SECONDS)
            if peers.dead:
                await self.database.retrying(self._rescue, peers.dead)

    async def _run_rows(self) -> None:
        waiting, throttle = self.index.waiting(), self.throttle
        while self.output.done < self.index.count and not (throttle.is_exhausted or throttle.refusal):
            room = (self.plan.concurrency + QUEUED_AHEAD) * throttle.workers - len(self._queued)
            await self._feed(list(itertools.islice(waiting, max(0, room))))
            if not await self._collect() and self._queued:
                await anyio.sleep(POLL_SECONDS)

    async def _feed(self, rows: list[Row]) -> None:
        prompts = {}
        for row in rows:
            if row.problem:
                self._write(row, result_event(2, error=f"{self.index.path}, line {row.line}: {row.problem}."))
                continue
            id, masked = f"batch-{self.plan.id}-{row.number}", set[str]()
            prompts[id] = self.host.secrets.mask(row.prompt, masked)
            self._queued[id] = replace(row, prompt="")
            for name in masked:
                self.host.warn(f"a row held the value of {name}, which was masked.")
        if prompts:
            await self.database.retrying(self._enqueue, prompts)
            DBOS.wake_queue(self.plan.id)

    def _enqueue(self, prompts: dict[str, str]) -> None:
        """Safe to repeat."""
        client = self.database.client
        known = [] if self.output.is_new else client.list_workflows(workflow_ids=list(prompts), load_input=False)
        for workflow in known:
            if self.retry_failed and workflow.status in _ENDED and _result(workflow)["status"] != "ok":
                steps = client.list_workflow_steps(workflow.workflow_id, load_output=False)
                client.rewind_workflow(workflow.workflow_id, start_step=len(steps) + 1, queue_name=self.plan.id)
        known_ids = {workflow.workflow_id for workflow in known}
        self.database.enqueue(self.plan.id, {id: prompt for id, prompt in prompts.items() if id not in known_ids})

    async def _collect(self) -> bool:
        """Whether so many rows had ended that the workers may run out."""
        ids = list(self._queued)
        if not ids:
            return False
        query = partial(self.database.client.list_workflows, workflow_ids=ids, status=_ENDED, load_input=False)
        ended = await self.database.retrying(query)
        for workflow in sorted(ended, key=lambda each: self._queued[each.workflow_id].number):
            self._write(self._queued.pop(workflow.workflow_id), _result(workflow))
        return len(ended) > len(ids) / 2

    def _write(self, row: Row, result: Json) -> None:
        self.output.write(row, result)
        if result["status"] != "ok":
            self.progress.show_failure(row, result["error"])

    def _rescue(self, dead: list[str]) -> None:
        DBOS.recover_workflows(sorted({workflow.executor_id for workflow in self.database.pending(dead)}))

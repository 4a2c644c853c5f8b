"""What `batch` does besides working on rows: queue them, write their results, and take them from dead workers."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import anyio
from dbos import DBOS
from sqlalchemy.exc import DBAPIError

from agenthost.builtin_plugins.commands.batch.database import Database
from agenthost.builtin_plugins.commands.batch.index import RowIndex
from agenthost.builtin_plugins.commands.batch.output import Output
from agenthost.builtin_plugins.commands.batch.peers import Peers
from agenthost.builtin_plugins.commands.batch.plan import Plan
from agenthost.builtin_plugins.commands.batch.progress import Progress, drain
from agenthost.builtin_plugins.commands.batch.rows import Row
from agenthost.builtin_plugins.commands.batch.throttle import Throttle
from agenthost.builtin_plugins.commands.batch.workflow import WORKFLOW, working
from agenthost.builtin_plugins.commands.run.result import result_event
from agenthost.builtin_plugins.support.wording import cost_text
from agenthost.hookspecs import Fault, Host, Incomplete, Interrupted, Json, UsageFault
from agenthost.host import CommandLine

T = TypeVar("T")
POLL_SECONDS = 0.2
RESCUE_SECONDS = 1
QUEUED_FOR_EACH_SLOT = 6  # rows that are queued ahead, so that no worker waits for the next poll
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


def _result(workflow: Any) -> Json:
    if workflow.status == "SUCCESS":
        return dict(workflow.output)
    return result_event(1, error=f"The queue gave this row up, as {workflow.status}. Try --retry-failed.")


async def _in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Waits for a database that is down. `function` must be safe to repeat."""
    while True:
        with suppress(DBAPIError):
            return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True)
        await anyio.sleep(1)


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
        async with working(self.host, self.database, self.plan, self.plan.id, throttle) as peers:
            try:
                with cli.interruptible() as interrupt:
                    await self._run_rows(peers)
                if output.done < index.count:
                    await drain(self.progress, throttle)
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
        if throttle.has_unpriced:
            raise UsageFault("The model reports no token counts, so --max-usd cannot hold. Go on without it.")
        raise Incomplete(f"The batch reached --max-usd, at {cost_text(throttle.total)}. Raise it to go on.")

    async def _run_rows(self, peers: Peers) -> None:
        waiting, rescued_at = self.index.waiting(), 0.0
        while self.output.done < self.index.count and not self.throttle.is_exhausted:
            room = QUEUED_FOR_EACH_SLOT * self.plan.concurrency * peers.alive - len(self._queued)
            rows = list(itertools.islice(waiting, max(0, room)))
            await self._feed(rows)
            if not await self._collect() and self._queued:
                await anyio.sleep(POLL_SECONDS)
            if anyio.current_time() > rescued_at + RESCUE_SECONDS:
                await _in_thread(self._rescue, peers.is_dead)
                rescued_at = anyio.current_time()
            self.progress.update(peers.is_cut_off)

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
            await _in_thread(self._enqueue, prompts)

    def _enqueue(self, prompts: dict[str, str]) -> None:
        known = {each.workflow_id: each for each in DBOS.list_workflows(workflow_ids=list(prompts), load_input=False)}
        for id, prompt in prompts.items():
            if id not in known:
                options: Any = {"workflow_name": WORKFLOW, "queue_name": self.plan.id, "workflow_id": id}
                DBOS.enqueue_workflow_with_options(options | {"app_version": DBOS.application_version}, id, prompt)
            elif self.retry_failed and known[id].status in _ENDED and _result(known[id])["status"] != "ok":
                steps = DBOS.list_workflow_steps(id, load_output=False)
                DBOS.rewind_workflow(id, start_step=len(steps) + 1, queue_name=self.plan.id)

    async def _collect(self) -> bool:
        """Whether so many rows had ended that the workers may run out."""
        ids = list(self._queued)
        if not ids:
            return False
        ended = await _in_thread(lambda: DBOS.list_workflows(workflow_ids=ids, status=_ENDED, load_input=False))
        for workflow in sorted(ended, key=lambda each: self._queued[each.workflow_id].number):
            self._write(self._queued.pop(workflow.workflow_id), _result(workflow))
        return len(ended) > len(ids) / 2

    def _write(self, row: Row, result: Json) -> None:
        self.output.write(row, result)
        if result["status"] != "ok":
            self.progress.show_failure(row, result["error"])

    def _rescue(self, is_dead: Callable[[str], bool]) -> None:
        pending = DBOS.list_workflows(queue_name=self.plan.id, status="PENDING", load_input=False, load_output=False)
        dead = {each.executor_id for each in pending if each.executor_id and is_dead(each.executor_id)}
        if dead:
            DBOS.recover_workflows(sorted(dead))

"""A row as a DBOS workflow, whose steps are the checkpoints of its journal.

DBOS runs an interrupted step again, so a step never makes a request or a call. It only stores what the row's task hands
over. The database refuses a step from a worker that has lost the row, and then that task is cancelled.
"""

from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue

from dbos import DBOS, StepOptions, error

from agenthost.builtin_plugins.commands.batch.database import Unreachable
from agenthost.builtin_plugins.commands.batch.journal import RESULT, Checkpoint, for_retry
from agenthost.hookspecs import Json

_STEP: StepOptions = {"name": "checkpoint"}


class _Stopped(BaseException):
    """DBOS would record an `Exception` as the row's outcome. With this one, the row stays pending."""


class _Succeeded(BaseException):
    """Leaves a step unrecorded. The result is saved as the workflow's outcome, and such a row is never replayed."""

    def __init__(self, result: Json) -> None:
        self.result = result


class Attempt:
    """One row in this process, as its thread sees it. Its task starts at the first step that is not replayed."""

    def __init__(self, start_task: Callable[[Json, SimpleQueue[Checkpoint | None]], Future[None]]) -> None:
        self._start_task = start_task
        self._replayed: Json = {}
        self._outbox = SimpleQueue[Checkpoint | None]()
        self._task: Future[None] | None = None
        self._confirm: Callable[[], object] = lambda: None

    def run(self) -> Json:
        try:
            entries = self._replay()
            while RESULT not in entries:
                self._confirm()
                entries = DBOS.run_step(_STEP, dict, self._next_checkpoint())
            return dict(entries[RESULT])
        except _Succeeded as succeeded:
            return succeeded.result
        except (error.DBOSWorkflowConflictIDError, Unreachable):  # the row has another worker, or this one is leaving
            raise _Stopped from None
        finally:
            if self._task:
                self._task.cancel()

    def _replay(self) -> Json:
        """Reads the steps of earlier attempts, and returns the first of this one."""
        while True:
            entries = DBOS.run_step(_STEP, self._first_checkpoint)
            if self._task:
                return entries
            self._replayed |= entries
            if self._replayed.pop(RESULT, None):  # a failure, and --retry-failed has queued the row again
                self._replayed = for_retry(self._replayed)

    def _first_checkpoint(self) -> Json:
        try:
            self._task = self._start_task(self._replayed, self._outbox)
        except RuntimeError:  # the portal has closed
            raise _Stopped from None
        self._task.add_done_callback(lambda _: self._outbox.put(None))
        return self._next_checkpoint()

    def _next_checkpoint(self) -> Json:
        checkpoint = self._outbox.get()
        if checkpoint is None:
            raise _Stopped
        entries, self._confirm = checkpoint
        if RESULT in entries and entries[RESULT]["status"] == "ok":
            raise _Succeeded(entries[RESULT])
        return entries

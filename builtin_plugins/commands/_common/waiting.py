"""Stores the calls that wait for approval, and the decisions on them.

A call is `waiting`, then `decided`, and then `used` by the run that goes on. Each step is one conditional update, so
of two people or two runs that race, one wins.
"""

import json
import time
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import NamedTuple

from agenthost.builtin_plugins.commands._common.tables import Store
from agenthost.builtin_plugins.support.tasks import set_context
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.hookspecs import Json

KEEP_SECONDS = 30 * 24 * 3600
_TABLE = "agenthost_approvals_v1"


class WaitingCall(NamedTuple):
    """A stored call. Its secrets are masked."""

    id: str
    conversation: str  # the one to go on with, also for a sub-agent's call
    state: str
    created: float
    details: Json  # tool, server, arguments, preview, reason, and a `digest` of all that a decision covers
    decision: Json  # allowed, by and reason. It is empty while the call waits


def _decode(row: Json) -> WaitingCall:
    details, decision = json.loads(row["details"]), json.loads(row["decision"])
    return WaitingCall(row["id"], row["conversation"], row["state"], row["created"], details, decision)


class WaitingCalls(Store):
    """The waiting calls of a project, a batch or a service. An id finds its call in any scope."""

    schema = f"""
        CREATE TABLE IF NOT EXISTS {_TABLE} (
            id TEXT PRIMARY KEY, scope TEXT, conversation TEXT, state TEXT, details TEXT, decision TEXT,
            created DOUBLE PRECISION, decided DOUBLE PRECISION, expires DOUBLE PRECISION
        );
        CREATE INDEX IF NOT EXISTS {_TABLE}_state ON {_TABLE} (scope, state);
        CREATE INDEX IF NOT EXISTS {_TABLE}_conversation ON {_TABLE} (conversation);
        CREATE INDEX IF NOT EXISTS {_TABLE}_expires ON {_TABLE} (expires)
    """

    async def _find(self, condition: str, **values: object) -> list[WaitingCall]:
        query = f"SELECT * FROM {_TABLE} WHERE {condition} AND expires > :now ORDER BY created"
        return [_decode(row) for row in await self._select(query, now=time.time(), **values)]

    async def get(self, id: str) -> WaitingCall | None:
        return next(iter(await self._find("id = :id", id=id) if id.isprintable() else ()), None)

    async def waiting(self) -> list[WaitingCall]:
        """List the calls that nobody has decided. An empty scope stands for all."""
        return await self._find("state = 'waiting' AND (scope = :scope OR :scope = '')")

    async def count(self) -> int:
        query = f"SELECT count(*) AS count FROM {_TABLE} WHERE scope = :scope AND state = 'waiting'"
        return int((await self._select(query))[0]["count"])

    async def decided(self, before: float) -> list[WaitingCall]:
        """List the calls that were decided before this time, and whose runs have not gone on."""
        return await self._find("scope = :scope AND state = 'decided' AND decided < :before", before=before)

    async def put(self, id: str, conversation: str, details: Json, keep_seconds: float) -> None:
        """Store a call. One that is stored already keeps its decision, and now belongs to this conversation."""
        now = time.time()
        await self._change(
            f"INSERT INTO {_TABLE} VALUES (:id, :scope, :conversation, 'waiting', :details, '{{}}', :now, 0, :expires) "
            "ON CONFLICT (id) DO UPDATE SET conversation = :conversation, expires = :expires",
            id=id,
            conversation=conversation,
            details=json.dumps(details),
            now=now,
            expires=now + keep_seconds,
        )
        await self.delete_expired()

    async def decide(self, id: str, allowed: bool, by: str, reason: str = "") -> bool:
        """Record a decision, and return False if the call does not wait for one."""
        decision = json.dumps({"allowed": allowed, "by": one_line(by, 200), "reason": one_line(reason, 2000)})
        statement = f"UPDATE {_TABLE} SET state = 'decided', decision = :decision, decided = :now"
        condition = "id = :id AND state = 'waiting' AND expires > :now"
        return await self._change(f"{statement} WHERE {condition}", id=id, decision=decision, now=time.time())

    async def use(self, id: str) -> bool:
        """Take a call's decision, and return False if another run has taken it."""
        return await self._change(f"UPDATE {_TABLE} SET state = 'used' WHERE id = :id AND state = 'decided'", id=id)

    async def withdraw(self, id: str) -> None:
        """Delete a call that no run will come back to, or all those of the conversation with this id."""
        await self._change(f"DELETE FROM {_TABLE} WHERE (id = :id OR conversation = :id) AND state != 'used'", id=id)

    async def forget(self, conversation: str) -> None:
        """Delete all that is stored about a conversation."""
        await self._change(f"DELETE FROM {_TABLE} WHERE conversation = :conversation", conversation=conversation)

    async def delete_expired(self) -> None:
        await self._change(f"DELETE FROM {_TABLE} WHERE expires < :now", now=time.time())


class Place(NamedTuple):
    """Where a run's calls wait, and what its error says about going on."""

    calls: WaitingCalls
    next_step: str
    in_queue: bool = False
    keep_seconds: float = KEEP_SECONDS
    stored: dict[str, Json] | None = None  # gains the details of each call that the run leaves waiting, by id


PLACE: ContextVar[Place | None] = ContextVar("waiting", default=None)


def waiting_in(place: Place) -> AbstractContextManager[None]:
    """Have the calls of the block wait in this place, and not among the project's conversations."""
    return set_context(PLACE, place)

"""Putting questions to a person, who may serve several conversations."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

from agenthost.hookspecs import Host, Person, Question


def _locks(host: Host) -> WeakValueDictionary[int, asyncio.Lock]:
    return WeakValueDictionary()


def turn_of(host: Host, person: Person) -> asyncio.Lock:
    """Hold it while asking: a person gets one question at a time, and does not wait for other people."""
    return host.shared(_locks).setdefault(id(person), asyncio.Lock())


@dataclass
class ForConversation:
    """A `Person` whose questions say which conversation they are from."""

    person: Person
    conversation: str

    async def choose(self, question: str, choices: Sequence[str]) -> str:
        return await self.person.choose(Question(question, self.conversation), choices)

    async def enter(self, question: str, *, secret: bool = False) -> str:
        return await self.person.enter(Question(question, self.conversation), secret=secret)

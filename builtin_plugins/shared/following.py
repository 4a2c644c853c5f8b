"""Reading a conversation as it grows, so that a turn costs only its new messages."""

from collections.abc import Sequence

from agenthost.hookspecs import Message


class Follower:
    def __init__(self) -> None:
        self._count = 0
        self._last: Message | None = None

    def advance(self, messages: Sequence[Message]) -> tuple[bool, Sequence[Message]]:
        """Whether this is another conversation than last time, and its messages that were not seen yet."""
        same = 0 < self._count <= len(messages) and messages[self._count - 1] is self._last
        unseen = messages[self._count if same else 0 :]
        self._count, self._last = len(messages), messages[-1] if messages else None
        return not same, unseen

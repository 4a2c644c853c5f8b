"""Reading a conversation as it grows, so that a turn costs only its new messages."""

from collections.abc import Sequence

from agenthost.hookspecs import Message


class Follower:
    def __init__(self) -> None:
        self._seen: tuple[Message, ...] = ()

    def advance(self, messages: Sequence[Message]) -> tuple[bool, Sequence[Message]]:
        """Whether what was seen no longer counts, as an earlier message has changed, and the messages to take in."""
        before, self._seen = self._seen, tuple(messages)
        if before and self._seen[: len(before)] == before:  # quick, since unchanged messages are the same objects
            return False, self._seen[len(before) :]
        return True, self._seen

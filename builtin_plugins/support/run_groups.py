"""Several runs that count as one, such as the attempts at an answer that fits a schema."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agenthost.hookspecs import Conversation, Host


def _groups(host: Host) -> dict[str, dict[object, Any]]:
    return {}


@contextmanager
def as_one_run(host: Host, conversation: Conversation) -> Iterator[None]:
    """The runs of this conversation within the block share one budget."""
    host.shared(_groups)[conversation.id] = {}
    try:
        yield
    finally:
        del host.shared(_groups)[conversation.id]


def group_state(host: Host, conversation: Conversation) -> dict[object, Any]:
    """What the runs of a group share. Outside a group, a new one each time."""
    return host.shared(_groups).get(conversation.id, {})

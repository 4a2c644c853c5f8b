"""An extension for a host whose conversations nobody will resume, and which would crowd `history`."""

from collections.abc import Generator

from agenthost.hookspecs import ConversationStore, hookimpl


@hookimpl(wrapper=True)
def provide_store() -> Generator[None, ConversationStore | None, None]:
    yield

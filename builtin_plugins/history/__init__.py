"""Stores conversations as they happen, and adds the `history` command."""

from agenthost.hookspecs import CallFinished, Command, Event, Host, MessageAdded, hookimpl


@hookimpl
def add_commands() -> list[Command]:
    return [Command("history", "List, show and delete conversations.", f"{__name__}.command:history")]


@hookimpl
def observe(event: Event, host: Host) -> None:
    if isinstance(event, MessageAdded | CallFinished) and event.conversation:
        from agenthost.builtin_plugins.history.store import Store

        host.shared(Store).record(event)

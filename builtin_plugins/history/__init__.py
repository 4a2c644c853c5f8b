"""Stores conversations as they happen, and adds the `history` command."""

from agenthost.hookspecs import Command, ConversationStore, Host, hookimpl


@hookimpl
def add_commands() -> list[Command]:
    return [Command("history", "List, show and delete conversations.", f"{__name__}.command:history")]


@hookimpl
def provide_store(host: Host) -> ConversationStore:
    from agenthost.builtin_plugins.history.store import FileStore

    return FileStore(host)

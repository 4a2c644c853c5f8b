"""Adds the `run` command, which answers one prompt or opens a chat."""

from collections.abc import Mapping, Sequence

from agenthost.hookspecs import Command, Conversation, Host, hookimpl, hookspec


class _Hookspecs:
    @hookspec
    def save_chat_input(self, line: str, conversation: Conversation, host: Host) -> None:
        """Keep a line that was typed in the chat. Its secrets are already masked."""

    @hookspec(firstresult=True)
    def load_chat_input(self, host: Host) -> Sequence[str] | None:
        """Return the lines that were typed in this project's earlier chats, oldest first."""

    @hookspec(firstresult=True)
    def undo_edits(self, conversation: Conversation, host: Host) -> Mapping[str, bool] | None:
        """Take back the file edits of the last prompt that made any. Return, by name, whether each file still exists.

        Raise `Fault`, and change nothing, if one of the files has been changed in another way since.
        """


@hookimpl
def add_hookspecs() -> object:
    return _Hookspecs


@hookimpl
def add_commands() -> list[Command]:
    return [Command("run", "Run the agent on a prompt, or open a chat.", f"{__name__}.command:run", Command.RUN)]

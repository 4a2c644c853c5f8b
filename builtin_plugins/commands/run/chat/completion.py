"""Completing slash commands. It starts no server."""

from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import suppress

import anyio
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from agenthost.builtin_plugins.commands.run.chat.slash import COMMANDS, model_names
from agenthost.builtin_plugins.commands.run.chat.state import Chat
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.hookspecs import Fault
from agenthost.host import printable

PATIENCE = 2.0  # seconds, for a running server's list of prompts


class SlashCompleter(Completer):
    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    def _choices(self, before: list[str]) -> Mapping[str, str]:
        """What may follow these words, each with a description."""
        host = self._chat.host
        skills = {name: skill.description for name, skill in host.skills.items()}
        match before:
            case []:
                shortcuts = {name: about for name, about in skills.items() if name not in COMMANDS}
                known = {name: command.summary for name, command in COMMANDS.items()} | shortcuts
                return {f"/{name}": about for name, about in known.items()}
            case ["/enable" | "/disable" | "/restart" as command]:
                wanted = command != "/enable"
                return {id: entry.plugin.description for id, entry in host.plugins.items() if entry.enabled == wanted}
            case ["/model"]:
                return dict.fromkeys(model_names(self._chat), "")
            case ["/skill"]:
                return skills
            case ["/prompt"]:
                return dict.fromkeys(host.servers, "")
            case ["/prompt", server]:
                return {prompt.name: prompt.description for prompt in self._chat.prompts_seen.get(server, ())}
            case ["/prompt", server, name, *_]:
                prompts = self._chat.prompts_seen.get(server, ())
                return {
                    f"{argument}=": "" for prompt in prompts if prompt.name == name for argument in prompt.arguments
                }
        return {}

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        text = document.text_before_cursor
        if text.startswith("/attach "):
            path = Document(text.removeprefix("/attach "))
            yield from PathCompleter(expanduser=True).get_completions(path, complete_event)
        elif text.startswith("/"):
            *before, word = text.split(" ")
            for choice, about in self._choices(before).items():
                if choice.startswith(word):
                    yield Completion(printable(choice), -len(word), display_meta=printable(one_line(about, 60)))

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        match document.text_before_cursor.split(" "):
            case ["/prompt", key, _, *_] if key not in self._chat.prompts_seen:
                server = self._chat.host.servers.get(key)
                if server and server.state == "ready":
                    with anyio.move_on_after(PATIENCE), suppress(Fault):
                        await self._chat.prompts(key)
        for completion in self.get_completions(document, complete_event):
            yield completion

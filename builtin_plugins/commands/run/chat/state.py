"""One chat: its conversation, its model, and a turn."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agenthost.builtin_plugins.commands.run.chat.screen import Screen
from agenthost.builtin_plugins.commands.run.inputs import user_message
from agenthost.hookspecs import Conversation, Host, Media, Prompt, Text


@dataclass
class Chat:
    host: Host
    screen: Screen
    conversation: Conversation
    attached: list[Text | Media]  # goes with the next message
    model: str = ""
    _chosen: str | None = None
    _opened_from: object = None
    prompts_seen: dict[str, Sequence[Prompt]] = field(default_factory=dict)  # by server

    async def use_model(self, chosen: str | None = None) -> None:
        """Opens the model anew only if another is wanted, or a rescan has changed or removed its provider."""
        host = self.host
        name = chosen or self._chosen or host.options.model or host.config.agent.model
        declared = host.providers.get((name or "").partition("/")[0])
        source = name, declared, declared and host.plugins.get(declared.plugin)
        if source != self._opened_from:
            spec = await host.use_model(name)
            self.model, self._opened_from = f"{spec.name}/{spec.model}", source
            self.screen.model_uses_terminal = bool(spec.command)
        self._chosen = chosen or self._chosen

    async def send(self, *pieces: Text | Media) -> None:
        await self.use_model()
        await self.host.start()
        message, self.attached = user_message([*pieces, *self.attached]), []
        if not (await self.host.run(message, self.conversation)).text.strip():
            self.screen.note("The model's answer was empty.")

    async def rescan(self) -> None:
        self.prompts_seen.clear()
        await self.host.reload()
        await self.host.start()

    async def prompts(self, server: str) -> Sequence[Prompt]:
        async with self.host.servers[server].connection() as connection:
            self.prompts_seen[server] = self.host.secrets.mask(await connection.list_prompts())
        return self.prompts_seen[server]

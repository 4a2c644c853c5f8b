"""One chat: its conversation, its model, and a turn."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agenthost.builtin_plugins.commands.run.chat.screen import Screen
from agenthost.builtin_plugins.support.prompts import user_message
from agenthost.hookspecs import Conversation, Host, Media, Message, Prompt, Text


@dataclass
class Chat:
    host: Host
    screen: Screen
    conversation: Conversation
    attached: list[Text | Media]  # goes with the next message
    model: str = ""
    prompts_seen: dict[str, Sequence[Prompt]] = field(default_factory=dict)  # by server

    async def use_model(self, chosen: str | None = None) -> None:
        spec = await self.host.use_model(chosen)
        self.model, self.screen.model_uses_terminal = f"{spec.name}/{spec.model}", bool(spec.command)

    async def send(self, *pieces: Text | Media, earlier: Sequence[Message] = ()) -> None:
        await self.use_model()
        await self.host.start()
        messages, self.attached = [*earlier, user_message([*pieces, *self.attached])], []
        if not (await self.host.run(messages, self.conversation)).text.strip():
            self.screen.note("The model's answer was empty.")

    async def rescan(self) -> None:
        self.prompts_seen.clear()
        await self.host.reload()
        await self.host.start()

    async def prompts(self, server: str) -> Sequence[Prompt]:
        async with self.host.servers[server].connection() as connection:
            self.prompts_seen[server] = self.host.secrets.mask(await connection.list_prompts())
        return self.prompts_seen[server]

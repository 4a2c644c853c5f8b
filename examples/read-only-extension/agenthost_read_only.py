"""Runs read-only tools and refuses the rest, without asking. It replaces the built-in `approval`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from agenthost.hookspecs import Fault, Host, Table, Tool, ToolCall, hookimpl


@dataclass(frozen=True)
class Settings(Table):
    """[extensions.read-only]"""

    also: tuple[str, ...] = ()  # tools to run although their server does not mark them read-only


def load_settings(host: Host) -> Settings:
    return host.settings("read-only", Settings)


@hookimpl
def approve(call: ToolCall, tool: Tool, host: Host) -> Callable[[], Awaitable[str]]:
    async def check() -> str:
        if not (tool.read_only or tool.name in host.shared(load_settings).also):
            raise Fault(f"This agent only reads, so it may not run {tool.name}.")
        return "the read-only policy allows it"

    return check

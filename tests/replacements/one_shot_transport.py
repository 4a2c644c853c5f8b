"""A transport with a key of its own: each call runs the server's command, and its output is the result."""

from contextlib import nullcontext
from dataclasses import dataclass, field

from agenthost.builtin_plugins.support import spawn
from agenthost.hookspecs import Diagnostic, Setting, Table, Tool, ToolResult, Value, hookimpl

replaces = "stdio"


@dataclass(frozen=True)
class OneShot(Table):
    tool: str
    login: Value = ""
    history: str = field(default="", metadata={"path": True})
    retries: int = field(default=0, metadata={"ge": 0, "trust": False})


ONE_SHOT = Setting("one_shot", OneShot | None, None, on=("servers", "plugins"))


class Connection:
    def __init__(self, spec, host):
        self.spec, self.host, self.table = spec, host, ONE_SHOT.get(spec.settings)

    async def list_tools(self):
        return [Tool(self.table.tool, "Runs it.", {"type": "object"})]

    async def call_tool(self, call, on_progress):
        env = {"LOGIN": self.host.secrets.resolve(self.table.login, "login", "`one_shot.login`")}
        async with spawn([self.spec.command, *self.spec.args], env=env, cwd=self.spec.cwd) as process:
            return ToolResult.of(call, b"".join([piece async for piece in process.stdout]).decode())


@hookimpl
def add_settings():
    return [ONE_SHOT]


@hookimpl
def launch(spec, host):
    return nullcontext(Connection(spec, host)) if spec.transport == "stdio" else None


@hookimpl
def check(host):
    return [Diagnostic("warning", "it keeps no session.", plugin=key) for key in host.servers]

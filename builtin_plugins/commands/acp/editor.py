"""The editor's end of the connection."""

from dataclasses import dataclass, field

from acp.connection import Connection
from acp.schema import ClientCapabilities

from agenthost.builtin_plugins.commands.acp.stdio import Stdio
from agenthost.hookspecs import Json


@dataclass
class Editor:
    stdio: Stdio
    connection: Connection
    capabilities: ClientCapabilities = field(default_factory=ClientCapabilities)

    @property
    def shows_notices(self) -> bool:
        return self.capabilities.session is not None and self.capabilities.session.notices is not None

    @property
    def shows_forms(self) -> bool:
        return self.capabilities.elicitation is not None and self.capabilities.elicitation.form is not None

    def update(self, session: str, kind: str, fields: Json) -> None:
        params = {"sessionId": session, "update": {"sessionUpdate": kind, **fields}}
        self.stdio.write({"method": "session/update", "params": params})

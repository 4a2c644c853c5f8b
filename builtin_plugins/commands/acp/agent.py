"""Handles the Agent Client Protocol's methods that an editor calls."""

from collections.abc import Awaitable, Callable, Sequence
from importlib.metadata import version
from typing import Any

import anyio
from acp import WIRE_VALIDATION_CONTEXT, RequestError, schema
from acp.connection import Connection
from anyio.abc import TaskGroup
from pydantic import BaseModel

from agenthost.builtin_plugins.commands.acp.editor import Editor, ResultWithCallback, Stdio
from agenthost.builtin_plugins.commands.acp.projects import Projects, folder_of
from agenthost.builtin_plugins.commands.acp.session import Session
from agenthost.builtin_plugins.support.tasks import in_background
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.hookspecs import Conversation, Fault, Json, UsageFault
from agenthost.host import explain, root_cause

PROTOCOL_VERSION = 1
INVALID_PARAMS, INTERNAL_ERROR, NOT_FOUND = -32602, -32603, -32002
CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "audio": False, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
}


class Agent:
    """The agent's side of the connection, with its open sessions."""

    def __init__(self, projects: Projects, tasks: TaskGroup) -> None:
        self._projects, self._tasks = projects, tasks
        stdio = Stdio()
        self.editor = Editor(stdio, Connection(self._handle, stdio, listening=False))
        self.sessions: dict[str, Session] = {}
        self._methods: dict[str, tuple[type[BaseModel], Callable[[Any], Awaitable[Json]]]] = {
            "initialize": (schema.InitializeRequest, self._initialize),
            "session/new": (schema.NewSessionRequest, self._new),
            "session/load": (schema.LoadSessionRequest, self._load),
            "session/resume": (schema.ResumeSessionRequest, self._load),
            "session/list": (schema.ListSessionsRequest, self._list),
            "session/prompt": (schema.PromptRequest, self._prompt),
            "session/cancel": (schema.CancelNotification, self._cancel),
            "session/close": (schema.CloseSessionRequest, self._close),
        }

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        if method not in self._methods:
            if is_notification:
                return None
            raise RequestError.method_not_found(method)
        shape, handler = self._methods[method]
        request = shape.model_validate(params or {}, context=WIRE_VALIDATION_CONTEXT)
        try:
            return await handler(request)
        except RequestError:
            raise
        except Exception as error:
            code = INVALID_PARAMS if isinstance(root_cause(error), UsageFault) else INTERNAL_ERROR
            raise RequestError(code, explain(error)) from None

    def _session(self, id: str) -> Session:
        if id not in self.sessions:
            raise RequestError(NOT_FOUND, f"The session `{one_line(id)}` is not open. Load it, or start a new one.")
        return self.sessions[id]

    async def _initialize(self, request: schema.InitializeRequest) -> Json:
        self.editor.capabilities = request.client_capabilities or schema.ClientCapabilities()
        self.editor.name = request.client_info.name if request.client_info else ""
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "agentCapabilities": CAPABILITIES,
            "agentInfo": {"name": "agenthost", "version": version("agenthost")},
            "authMethods": [],
        }

    async def _open(
        self, id: str, cwd: str, servers: Sequence[BaseModel], prepare: Callable[[Session], Awaitable[None]]
    ) -> Session:
        """Open a session. One that has the same id is closed first, since the editor may now bring other servers."""
        folder = folder_of(cwd)
        schema.PromptRequest.model_rebuild()  # now, so that the first prompt does not wait for its validator
        session = Session(id, folder, self.editor, self._projects.cli)
        await self._tasks.start(
            session.hold, self._projects.open(folder, servers, session.on_event, session.updates.tools)
        )
        try:
            while id in self.sessions:
                await self.sessions.pop(id).close()
            self.sessions[id] = session
            await prepare(session)
        except BaseException:
            if self.sessions.get(id) is session:
                del self.sessions[id]
            await session.close()
            raise
        return session

    async def _new(self, request: schema.NewSessionRequest) -> Json:
        session = await self._open(Conversation().id, request.cwd, request.mcp_servers, Session.begin)
        return ResultWithCallback({"sessionId": session.conversation.id}, session.announce)

    async def _load(self, request: schema.LoadSessionRequest | schema.ResumeSessionRequest) -> Json:
        current = self.sessions.get(request.session_id)
        is_new = current and not current.conversation.messages  # nothing is stored before its first prompt
        prepare = Session.begin if is_new else Session.resume
        session = await self._open(request.session_id, request.cwd, request.mcp_servers or (), prepare)
        if isinstance(request, schema.LoadSessionRequest):
            session.updates.replay(session.host.secrets.mask(session.conversation.messages))
        return ResultWithCallback({}, session.announce)

    async def _list(self, request: schema.ListSessionsRequest) -> Json:
        """List the folder's stored conversations as ACP sessions. An untrusted project has none."""
        folder = folder_of(request.cwd)
        async with self._projects.open(folder, (), self._projects.cli.show_problems) as host:
            try:
                await host.require_trust()  # a store may be a service that agent.toml names
            except Fault:
                return {"sessions": []}
            stored = host.store.recent() if host.store else ()
        cwd = request.cwd or str(folder)
        return {
            "sessions": [
                {"sessionId": each.id, "cwd": cwd, "title": each.title, "updatedAt": each.updated.isoformat()}
                for each in stored
            ]
        }

    async def _prompt(self, request: schema.PromptRequest) -> Json:
        session = self._session(request.session_id)
        reason = await session.prompt(request.prompt)
        return {"stopReason": reason, "_meta": {"agenthost": {"cost_usd": session.updates.usage.cost_usd}}}

    async def _cancel(self, request: schema.CancelNotification) -> Json:
        if request.session_id in self.sessions:
            self.sessions[request.session_id].cancel()
        return {}

    async def _close(self, request: schema.CloseSessionRequest) -> Json:
        session = self._session(request.session_id)
        del self.sessions[request.session_id]
        await session.close()
        return {}


async def serve(projects: Projects) -> None:
    """Answer the editor's requests until it closes the connection."""
    async with in_background() as tasks:
        agent = Agent(projects, tasks)
        try:
            await agent.editor.connection.main_loop()
        finally:
            for session in agent.sessions.values():
                session.cancel()
            with anyio.CancelScope(shield=True):
                await agent.editor.connection.close()

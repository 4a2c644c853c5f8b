"""Routes HTTP requests, after checking their host, origin and token."""

import functools
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import mcp_types as types
from mcp.server import ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from agenthost.builtin_plugins.commands.serve.calls import Calls, Client
from agenthost.builtin_plugins.commands.serve.server import AgentServer, CallResult, connection_of
from agenthost.builtin_plugins.commands.serve.web.access import RequestGuard
from agenthost.builtin_plugins.commands.serve.web.callers import Callers, caller_of
from agenthost.builtin_plugins.commands.serve.web.chat import chat_endpoint
from agenthost.builtin_plugins.commands.serve.web.errors import HttpFault, explain_to_caller, without_folders
from agenthost.builtin_plugins.commands.serve.web.logs import ServerLog
from agenthost.builtin_plugins.commands.serve.web.requests import MAX_BODY, MODEL, MODEL_WITHOUT_TOOLS
from agenthost.builtin_plugins.commands.serve.web.responses.endpoint import responses_endpoint
from agenthost.builtin_plugins.commands.serve.web.responses.service import Service, open_service
from agenthost.builtin_plugins.commands.serve.web.traffic import Traffic
from agenthost.builtin_plugins.support.runs import end_conversation
from agenthost.builtin_plugins.support.tasks import in_background
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.hookspecs import Host, StopRun

MAX_SESSIONS = 10_000
MAX_CLIENTS_WITHOUT_SESSION = 256
SESSION_IDLE_SECONDS = 30 * 60
_NOT_RUN = "The call did not run"
_MCP_METHODS = ("GET", "POST", "DELETE")


class App:
    """The server's ASGI application."""

    def __init__(self, service: Service, guard: RequestGuard, callers: Callers, mcp: ASGIApp) -> None:
        self._guard, self._callers, self._traffic, self._log = guard, callers, service.traffic, service.log
        responses = functools.partial(responses_endpoint, service)
        common = {"object": "model", "created": int(time.time()), "owned_by": MODEL}
        models = [{"id": id, **common} for id in (MODEL, MODEL_WITHOUT_TOOLS)]
        self._routes: dict[str, tuple[tuple[str, ...], ASGIApp]] = {
            "/mcp": (_MCP_METHODS, mcp),
            "/v1/chat/completions": (
                ("POST",),
                functools.partial(chat_endpoint, service.host, service.traffic, service.log),
            ),
            "/v1/responses": (("POST",), responses),
            "/v1/responses/ID": (("GET",), responses),
            "/v1/responses/ID/cancel": (("POST",), responses),
            "/v1/models": (("GET",), JSONResponse({"object": "list", "data": models})),
            **{f"/v1/models/{model['id']}": (("GET",), JSONResponse(model)) for model in models},
        }
        # A browser's preflight has no token, so it is answered before that is checked.
        self._with_cors = CORSMiddleware(
            self._route,
            allow_origins=guard.origins,
            allow_methods=_MCP_METHODS,
            allow_headers=["*"],
            expose_headers=["Mcp-Session-Id", "Retry-After", "X-Should-Retry"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == "/health":  # a load balancer's probe has neither the token nor the name
            status, code = ("draining", 503) if self._traffic.is_draining else ("ok", 200)
            return await JSONResponse({"status": status}, code)(scope, receive, send)
        try:
            self._guard.check_site(Request(scope))
        except HttpFault as fault:
            return await fault.response()(scope, receive, send)
        with self._traffic.track(scope), suppress(ClientDisconnect):
            await self._with_cors(scope, receive, send)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        try:
            await self._callers.authenticate(request)
            await self._endpoint(scope["method"], scope["path"].removesuffix("/"))(scope, receive, send)
        except HttpFault as fault:
            if fault.status in (401, 429):
                caller = {"caller": caller_of(request)} if "user" in scope else {}
                self._log.write(
                    "refused", one_line(f"{fault.status}: {fault}"), level="warning", status=fault.status, **caller
                )
            await fault.response()(scope, receive, send)

    def _endpoint(self, method: str, path: str) -> ASGIApp:
        path = re.sub("^/v1/responses/[^/]+", "/v1/responses/ID", path)
        if path not in self._routes:
            raise HttpFault(404, "not_found", f"There is no such path. These exist: {', '.join(self._routes)}.")
        methods, endpoint = self._routes[path]
        if method not in methods:
            allowed = ", ".join(methods)
            raise HttpFault(405, "method_not_allowed", f"{path} takes only {allowed}.", headers={"Allow": allowed})
        return endpoint


def _client_of_session(host: Host, context: ServerRequestContext) -> Client:
    """Return the client of a request's MCP session. Its background commands end with the session."""
    connection = connection_of(context)
    if "client" not in connection.state:
        connection.state["client"] = Client()
        connection.exit_stack.callback(end_conversation, host, connection.state["client"].conversation)
    client: Client = connection.state["client"]
    return client


@asynccontextmanager
async def open_app(
    host: Host, calls: Calls, guard: RequestGuard, callers: Callers, traffic: Traffic, log: ServerLog, queue: str | None
) -> AsyncIterator[App]:
    """Build the application, and keep its MCP sessions running for the length of the block."""

    @functools.lru_cache(MAX_CLIENTS_WITHOUT_SESSION)
    def client_known_by(*traits: str | None) -> Client:
        return Client(has_session=False)

    async def call_tool(context: ServerRequestContext, params: types.CallToolRequestParams) -> CallResult:
        assert context.request is not None
        caller, tool, began = caller_of(context.request), one_line(host.secrets.mask(params.name)), time.monotonic()
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:  # no session says who has read which files
            given, headers = context.session.client_params, context.request.headers
            address = headers.get("x-forwarded-for"), context.request.client.host
            client = client_known_by(caller, *address, headers.get("user-agent"), str(given and given.client_info))
        else:
            client = _client_of_session(host, context)
        outcome, cause = "cancelled", ""

        def explain_stop(stop: StopRun) -> str:
            nonlocal cause
            cause = f": {one_line(host.secrets.mask(str(stop)), 2000)}"
            return explain_to_caller(host, stop)

        try:
            async with traffic.work(context.request):
                result = await calls.run(host, client, context, params, explain_stop)
            if isinstance(result, types.InputRequiredResult):
                outcome = "asked"
                return result
            outcome = "failed" if result.is_error else "answered"
            match result.content:  # the host's own refusals may name the file that holds a rule or a pin
                case [types.TextContent(text=text) as refusal] if result.is_error and text.startswith(_NOT_RUN):
                    refusal.text = without_folders(host, text)
            return result
        except HttpFault as fault:
            outcome, cause = "failed", f": {fault}"
            return types.CallToolResult(content=[types.TextContent(text=str(fault))], is_error=True)
        finally:
            seconds = round(time.monotonic() - began, 3)
            log.write("call", f"{tool} · {outcome}{cause}", caller=caller, tool=tool, outcome=outcome, seconds=seconds)

    agent = AgentServer(host, await host.tools(), call_tool)
    sessions = StreamableHTTPSessionManager(
        agent.server,
        max_request_body_size=MAX_BODY,
        max_sessions=MAX_SESSIONS,
        session_idle_timeout=SESSION_IDLE_SECONDS,
    )
    async with open_service(host, traffic, log, queue) as service, sessions.run(), in_background(agent.watch) as tasks:
        if callers.issuer:
            tasks.start_soon(callers.issuer.watch)
        yield App(service, guard, callers, sessions.handle_request)

"""The HTTP clients under the SDK's transports. They bound what is read, and name the cause of a failure.

The SDK follows a redirect only within the server's origin, so headers and tokens go nowhere else.
"""

import re
import ssl
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import urljoin

import anyio
import httpx2
from anyio.abc import ObjectReceiveStream
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCRequest

from agenthost.builtin_plugins.support.http import client_options, first_cause, may_redirect, origin, proxy_for
from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.urls import is_valid_header
from agenthost.builtin_plugins.transports._mcp.channel import (
    MAX_MESSAGE_BYTES,
    Channel,
    make_parsable,
    too_large_fault,
    too_many_requests_fault,
)
from agenthost.hookspecs import ConnectionLost, Fault, NotDelivered
from agenthost.host import explain

PROBE_SECONDS = 2.0
GOODBYE_SECONDS = 1.0
MAX_ERROR_BYTES = 1 << 16
MAX_UNANSWERED = 1000
# How the error for a lost session begins. A tool's error may mention a session of its own further on.
_LOST_SESSION = re.compile(
    r"(bad request: )?(server not initialized|session (not found|expired)|no transport found"
    r"|(no valid|invalid|unknown)( or \w+)? (mcp[ -])?session( ?id|-id)?\b)",
    re.IGNORECASE,
)
_RESERVED_HEADERS = re.compile(
    "accept|content-(type|length)|host|transfer-encoding|last-event-id|mcp-(session-id|protocol-version|method|name)",
    re.IGNORECASE,
)
_ENDPOINT = re.compile(rb"^event: ?endpoint\r?\ndata: ?(\S+)", re.MULTILINE)


def _network_fault(error: Exception, request: httpx2.Request) -> Fault:
    """Convert a network error to a fault whose type says whether the request may have arrived."""
    url, unsent = str(request.url), httpx2.ConnectError | httpx2.ProxyError | httpx2.UnsupportedProtocol
    # A request that resumes a reply's stream comes after the call itself was delivered.
    if isinstance(error, unsent) and "last-event-id" not in request.headers:
        innermost = first_cause(error)
        distrusted = isinstance(innermost, ssl.SSLCertVerificationError)
        advice = "To trust a private CA, set SSL_CERT_FILE." if distrusted else "Check the `url`, and that it is up."
        way = " through the proxy" if proxy_for(url) else ""
        return NotDelivered(f"{origin(url)} cannot be reached{way} ({explain(innermost)}). {advice}")
    return ConnectionLost(f"the connection to {origin(url)} broke ({type(error).__name__}).")


class _Body(httpx2.AsyncByteStream):
    """A response's body, decompressed and repaired in whole lines. An oversized message ends the connection."""

    def __init__(self, response: httpx2.Response, channel: Channel) -> None:
        self._response, self._channel = response, channel

    async def __aiter__(self) -> AsyncIterator[bytes]:
        events = self._response.headers.get("content-type", "").lower().startswith("text/event-stream")
        pending = bytearray()
        async for chunk in self._response.aiter_bytes():
            if len(pending) + len(chunk) > MAX_MESSAGE_BYTES:
                self._channel.end(too_large_fault())
                raise httpx2.ReadError("too large")
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1 if events else 0
            if end:
                yield make_parsable(pending + chunk[:end]).encode()
                pending.clear()
            pending += chunk[end:]
        yield make_parsable(pending).encode()

    async def aclose(self) -> None:
        await self._response.aclose()


class _Events(_Body):
    """An SSE server's event stream. An endpoint at another origin is refused here, as the SDK would hang on it."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        channel, start = self._channel, b""
        with suppress(httpx2.RequestError):
            async for lines in super().__aiter__():
                if not channel.opened and (found := _ENDPOINT.search(start := start[-1000:] + lines)):
                    endpoint = origin(urljoin(channel.spec.url, found[1].decode()))
                    if endpoint != origin(channel.spec.url):
                        message = f"it wants its messages at another origin, {endpoint}. Use that in its `url`."
                        channel.end(Fault(message))
                yield lines
        channel.end(ConnectionLost("it closed its event stream."))


class _Client(httpx2.AsyncClient):
    """The base of both transports' clients. It sends the server's configured headers and credentials."""

    def __init__(self, channel: Channel) -> None:
        self._channel, spec = channel, channel.spec
        headers = httpx2.Headers({"User-Agent": "agenthost"}, encoding="latin-1")
        for name, value in spec.headers.items():
            if not is_valid_header(name, value.strip()):
                raise Fault(f"the header {name!r} has a character that HTTP does not allow. Correct it.")
            if not _RESERVED_HEADERS.fullmatch(name):
                headers[name] = value.strip()
        # The host sets the deadlines.
        super().__init__(headers=headers, auth=spec.auth, timeout=None, **client_options(httpx2))
        self.unanswered = 0

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """Send a request. A fault while logging in fails only that request, and not the connection."""
        self.unanswered = max(0, self.unanswered - 1)
        try:
            await self._renew_headers(request)
            response = await super().send(request, **options)
            if response.status_code != 401 or not await self._renew_headers(request, refused=True):
                return response
            await response.aclose()
            return await super().send(request, **options)
        except Fault as fault:  # from `spec.auth`, or from a reference's command
            from mcp.client.oauth import OAuthError

            raise OAuthError(str(fault)) from fault  # the one kind that the SDK fails a single request for

    async def _renew_headers(self, request: httpx2.Request, *, refused: bool = False) -> bool:
        """Put the fresh values of references' commands in a request's headers. Return whether any changed."""
        sent = {name: request.headers[name] for name in self._channel.spec.headers if name in request.headers}
        fresh = await self._channel.host.secrets.renew(sent, refused=refused)
        if fresh != sent:
            request.headers.update(fresh)
        return fresh != sent

    def _bounded(self, response: httpx2.Response, body: type[_Body] = _Body) -> httpx2.Response:
        """Return the response with a body that is limited in size, and repaired."""
        headers = [(name, value) for name, value in response.headers.raw if name.lower() != b"content-encoding"]
        stream = body(response, self._channel)
        bounded = httpx2.Response(response.status_code, headers=headers, stream=stream, request=response.request)
        bounded.next_request = response.next_request
        return bounded

    async def _read_error(self, response: httpx2.Response) -> tuple[dict[str, Any], str]:
        """Convert an HTTP error to a JSON-RPC error with advice, and return the server's own message beside it."""
        body = b""
        async with aclosing(response):
            async for chunk in response.aiter_bytes():
                body = body + chunk
                if len(body) > MAX_ERROR_BYTES:
                    break
        text = self._channel.host.secrets.mask(make_parsable(body))
        error: dict[str, Any] = {"code": -32603, "message": "" if text.lstrip().startswith("<") else text}
        with suppress(ValueError):
            match load_json(text):
                case {"error": {"code": int(), "message": str()} as given}:
                    error = given
                case {"error": {"message": str(said)} | str(said)} | {"message": str(said)}:
                    error["message"] = said
        status, advice = response.status_code, ""
        if status in (401, 403):
            advice = f"Give it credentials in `headers`, or run `agenthost login {self._channel.spec.plugin}`."
        elif status < 500 and status != 429 and not self._channel.opened:
            advice = "Check its `url`, and whether its `transport` is streamable-http or sse."
        words = " ".join(error["message"].split())[:300]
        message = f"HTTP {status} {response.reason_phrase}{f' ({words})' if words else ''}. {advice}"
        return {**error, "message": message.strip()}, words


class RequestLimiter(ObjectReceiveStream[SessionMessage | Exception]):
    """Passes on a server's messages, and limits its unanswered requests, for each of which the SDK keeps a task."""

    def __init__(self, messages: Any, client: _Client, channel: Channel) -> None:
        self._messages, self._client, self._channel = messages, client, channel

    async def receive(self) -> SessionMessage | Exception:
        item: SessionMessage | Exception = await self._messages.receive()
        if isinstance(item, SessionMessage) and isinstance(item.message, JSONRPCRequest):
            self._client.unanswered += 1
            if self._client.unanswered > MAX_UNANSWERED:
                self._channel.end(too_many_requests_fault())
        return item

    async def aclose(self) -> None:
        await self._messages.aclose()


class StreamableClient(_Client):
    """The client for streamable HTTP, where a failure affects one request and leaves the connection open."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """Send a request. An HTTP error comes back as a JSON-RPC error, and a body is limited in size."""
        if request.method == "DELETE":
            with anyio.move_on_after(GOODBYE_SECONDS):
                await (await super().send(request, **options)).aclose()
            return httpx2.Response(204, request=request)
        if request.headers.get("mcp-method") == "server/discover" and not self._channel.probed:
            request.extensions["timeout"] = {"read": PROBE_SECONDS}  # unlike a deadline, this leaves out a login
        try:
            response = await super().send(request, **options)
            if not response.is_error:
                return self._bounded(response)
            (error, words), status = await self._read_error(response), response.status_code
        except httpx2.RequestError as failure:
            raise httpx2.RequestError("") from _network_fault(failure, request)
        if status >= 500 and self._channel.opened:
            error["message"] += " The outcome is unknown."
        if status == 400 and "mcp-session-id" in request.headers and request.method == "POST":
            if _LOST_SESSION.match(words):
                status = 404  # which is what the specification asks for, and many servers do not send
            elif "session" in words.lower():  # this request may have run, but the next gets a new session
                self._channel.fail(ConnectionLost(error["message"]))
        return httpx2.Response(status, json={"jsonrpc": "2.0", "id": None, "error": error}, request=request)


class SseClient(_Client):
    """The client for SSE, where a failure ends the connection, because the SDK sends nothing more after one."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """Send a request, and end the connection on an HTTP error or a redirect to another origin."""
        try:
            response = await super().send(request, **options)
            if response.is_error:
                raise Fault((await self._read_error(response))[0]["message"])
            target = str(response.next_request.url) if response.next_request else ""
            if target and not may_redirect(str(request.url), target, has_credentials=True):
                await response.aclose()
                advice = "If you trust that, use it in its `url`."
                raise Fault(f"it redirects to another origin, {origin(target)}. {advice}")
        except (httpx2.RequestError, Fault) as error:
            self._channel.end(error if isinstance(error, Fault) else _network_fault(error, request))
            raise
        return self._bounded(response, _Events if request.method == "GET" and response.is_success else _Body)

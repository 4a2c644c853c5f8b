"""The HTTP clients under the SDK's transports. They bound what is read, and name the cause of a failure.

The SDK follows a redirect only within the server's origin, so headers and tokens go nowhere else.
"""

import json
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

import anyio
import httpx2
from anyio.abc import ObjectReceiveStream
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCRequest

from agenthost.builtin_plugins.support.web import BAD_PROXY, first_cause, is_header, proxy_for
from agenthost.builtin_plugins.transports._mcp.connecting import Line
from agenthost.builtin_plugins.transports._mcp.wire import MAX_MESSAGE_BYTES, mended, too_large, too_many_requests
from agenthost.hookspecs import ConnectionLost, Fault, Host, NotDelivered
from agenthost.host import explain

PROBE_SECONDS = 2.0
GOODBYE_SECONDS = 1.0
MAX_ERROR_BYTES = 1 << 16
MAX_UNANSWERED = 1000
# How servers begin, within our own message. A tool's error may mention a session of its own further on.
_LOST_SESSION = re.compile(
    r"HTTP 400 [^(]*\((bad request: )?(server not initialized|session (not found|expired)|no transport found"
    r"|(no valid|invalid|unknown)( or \w+)? (mcp[ -])?session( ?id|-id)?\b)",
    re.IGNORECASE,
)
_GENERATED = re.compile(
    "accept|content-(type|length)|host|transfer-encoding|last-event-id|mcp-(session-id|protocol-version|method|name)",
    re.IGNORECASE,
)
_ENDPOINT = re.compile(rb"^event: ?endpoint\r?\ndata: ?(\S+)", re.MULTILINE)


def _origin(url: str) -> str:
    """The rest of a URL may hold a credential."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _network_fault(error: Exception, request: httpx2.Request) -> Fault:
    url, unsent = str(request.url), httpx2.ConnectError | httpx2.ProxyError | httpx2.UnsupportedProtocol
    # A request that resumes a reply's stream comes after the call itself was delivered.
    if isinstance(error, unsent) and "last-event-id" not in request.headers:
        innermost = first_cause(error)
        distrusted = isinstance(innermost, ssl.SSLCertVerificationError)
        advice = "To trust a private CA, set SSL_CERT_FILE." if distrusted else "Check the `url`, and that it is up."
        way = " through the proxy" if proxy_for(url) else ""
        return NotDelivered(f"{_origin(url)} cannot be reached{way} ({explain(innermost)}). {advice}")
    return ConnectionLost(f"the connection to {_origin(url)} broke ({type(error).__name__}).")


def _certificates(host: Host) -> ssl.SSLContext:
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise Fault(f"the CA certificates cannot be read ({explain(error)}). Check SSL_CERT_FILE.") from None


class _Routes(httpx2.AsyncBaseTransport):
    """Each request by its own proxy: an authorization server may be outside the network that the server is in."""

    def __init__(self, certificates: ssl.SSLContext) -> None:
        self._certificates = certificates
        self._by_proxy: dict[str | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if (proxy := proxy_for(str(request.url))) not in self._by_proxy:
            try:
                self._by_proxy[proxy] = httpx2.AsyncHTTPTransport(verify=self._certificates, proxy=proxy)
            except (ValueError, ImportError, httpx2.InvalidURL):
                raise Fault(BAD_PROXY) from None
        return await self._by_proxy[proxy].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._by_proxy.values():
            await transport.aclose()


class _Body(httpx2.AsyncByteStream):
    """A response's body in whole lines, decompressed and mended. One that grows past the limit ends the connection."""

    def __init__(self, response: httpx2.Response, line: Line) -> None:
        self._response, self._line = response, line

    async def __aiter__(self) -> AsyncIterator[bytes]:
        events = self._response.headers.get("content-type", "").lower().startswith("text/event-stream")
        pending = bytearray()
        async for chunk in self._response.aiter_bytes():
            if len(pending) + len(chunk) > MAX_MESSAGE_BYTES:
                self._line.end(too_large())
                raise httpx2.ReadError("too large")
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1 if events else 0
            if end:
                yield mended(pending + chunk[:end]).encode()
                pending.clear()
            pending += chunk[end:]
        yield mended(pending).encode()

    async def aclose(self) -> None:
        await self._response.aclose()


class _Events(_Body):
    """The stream that carries all that an SSE server says. The SDK would hang over a foreign endpoint in it."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        line, start = self._line, b""
        with suppress(httpx2.RequestError):
            async for lines in super().__aiter__():
                if not line.opened and (found := _ENDPOINT.search(start := start[-1000:] + lines)):
                    endpoint = _origin(urljoin(line.spec.url, found[1].decode()))
                    if endpoint != _origin(line.spec.url):
                        line.end(Fault(f"it wants its messages at another origin, {endpoint}. Use that in its `url`."))
                yield lines
        line.end(ConnectionLost("it closed its event stream."))


class _Client(httpx2.AsyncClient):
    def __init__(self, line: Line) -> None:
        self._line, spec = line, line.spec
        headers = httpx2.Headers({"User-Agent": "agenthost"}, encoding="latin-1")
        for name, value in spec.headers.items():
            if not is_header(name, value.strip()):
                raise Fault(f"the header {name!r} has a character that HTTP does not allow. Correct it.")
            if not _GENERATED.fullmatch(name):
                headers[name] = value.strip()
        routes = _Routes(line.host.shared(_certificates))
        super().__init__(headers=headers, auth=spec.auth, transport=routes, timeout=None)  # the host sets deadlines
        self.unanswered = 0

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        self.unanswered = max(0, self.unanswered - 1)
        try:
            return await super().send(request, **options)
        except Fault as fault:  # from `spec.auth`
            from mcp.client.oauth import OAuthError

            raise OAuthError(str(fault)) from fault  # the one kind that the SDK fails a single request for

    def _bounded(self, response: httpx2.Response, body: type[_Body] = _Body) -> httpx2.Response:
        headers = [(name, value) for name, value in response.headers.raw if name.lower() != b"content-encoding"]
        stream = body(response, self._line)
        bounded = httpx2.Response(response.status_code, headers=headers, stream=stream, request=response.request)
        bounded.next_request = response.next_request
        return bounded

    async def _refusal(self, response: httpx2.Response) -> dict[str, Any]:
        """An HTTP error as a JSON-RPC error whose message has the status, the server's words and the next step."""
        body = b""
        async with aclosing(response):
            async for chunk in response.aiter_bytes():
                if len(body := body + chunk) > MAX_ERROR_BYTES:
                    break
        text = self._line.host.secrets.mask(mended(body))
        error: dict[str, Any] = {"code": -32603, "message": "" if text.lstrip().startswith("<") else text}
        with suppress(ValueError, RecursionError):
            match json.loads(text):
                case {"error": {"code": int(), "message": str()} as given}:
                    error = given
                case {"error": {"message": str(said)} | str(said)} | {"message": str(said)}:
                    error["message"] = said
        status, advice = response.status_code, ""
        if status in (401, 403):
            advice = f"Give it credentials in `headers`, or run `agenthost login {self._line.spec.plugin}`."
        elif status < 500 and status != 429 and not self._line.opened:
            advice = "Check its `url`, and whether its `transport` is streamable-http or sse."
        words = " ".join(error["message"].split())[:300]
        message = f"HTTP {status} {response.reason_phrase}{f' ({words})' if words else ''}. {advice}"
        return {**error, "message": message.strip()}


class Metered(ObjectReceiveStream[SessionMessage | Exception]):
    """A server's messages. The SDK keeps a task for each request among them, so those must not outrun the answers."""

    def __init__(self, messages: Any, client: _Client, line: Line) -> None:
        self._messages, self._client, self._line = messages, client, line

    async def receive(self) -> SessionMessage | Exception:
        item: SessionMessage | Exception = await self._messages.receive()
        if isinstance(item, SessionMessage) and isinstance(item.message, JSONRPCRequest):
            self._client.unanswered += 1
            if self._client.unanswered > MAX_UNANSWERED:
                self._line.end(too_many_requests())
        return item

    async def aclose(self) -> None:
        await self._messages.aclose()


class StreamableClient(_Client):
    """A failure costs one request. It reaches the session as the cause of the SDK's `ConnectionClosedError`."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method == "DELETE":
            with anyio.move_on_after(GOODBYE_SECONDS):
                await (await super().send(request, **options)).aclose()
            return httpx2.Response(204, request=request)
        if request.headers.get("mcp-method") == "server/discover" and not self._line.probed:
            request.extensions["timeout"] = {"read": PROBE_SECONDS}  # unlike a deadline, this leaves out a login
        try:
            response = await super().send(request, **options)
            if not response.is_error:
                return self._bounded(response)
            error, status = await self._refusal(response), response.status_code
        except httpx2.RequestError as failure:
            raise httpx2.RequestError("") from _network_fault(failure, request)
        if status >= 500 and self._line.opened:
            error["message"] += " The outcome is unknown."
        if status == 400 and "mcp-session-id" in request.headers and request.method == "POST":
            if _LOST_SESSION.match(error["message"]):
                status = 404  # which is what the specification asks for, and many servers do not send
            elif "session" in error["message"].lower():  # this request may have run, but the next gets a new session
                self._line.dying(ConnectionLost(error["message"]))
        return httpx2.Response(status, json={"jsonrpc": "2.0", "id": None, "error": error}, request=request)


class SseClient(_Client):
    """A failure ends the connection, because the SDK sends nothing more after one."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
            if response.is_error:
                raise Fault((await self._refusal(response))["message"])
            if response.next_request and (moved := _origin(str(response.next_request.url))) != _origin(
                str(request.url)
            ):
                await response.aclose()
                raise Fault(f"it redirects to another origin, {moved}. If you trust that, use it in its `url`.")
        except (httpx2.RequestError, Fault) as error:
            self._line.end(error if isinstance(error, Fault) else _network_fault(error, request))
            raise
        return self._bounded(response, _Events if request.method == "GET" and response.is_success else _Body)

"""One provider's URL, and the connections to it.

Requests go through httpcore, the library under httpx. That takes half the time, to import and to send.
"""

import ssl
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from importlib.util import find_spec
from urllib.parse import SplitResult, unquote_to_bytes, urljoin, urlsplit

import httpcore

from agenthost.builtin_plugins.providers._common.sockets import Sockets
from agenthost.builtin_plugins.support.http import BAD_PROXY, IDLE_SECONDS, origin, proxy_for, tls_context
from agenthost.builtin_plugins.support.web import is_header
from agenthost.hookspecs import Fault, ProviderFault, ProviderSpec, UsageFault

CONNECT_SECONDS = 15
MAX_REDIRECTS = 3
NETWORK_ERRORS = (httpcore.NetworkError, httpcore.TimeoutException, httpcore.ProtocolError, httpcore.ProxyError)
_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "agenthost"}


def _parse(url: str, schemes: tuple[str, ...] = ("http", "https")) -> SplitResult:
    """Raises ValueError if no request can go there."""
    if not (url.isascii() and url.isprintable()) or " " in url:
        import httpx

        try:
            url = str(httpx.URL(url))  # which encodes the host and the path
        except httpx.InvalidURL as error:
            raise ValueError from error
    parts = urlsplit(url)
    if parts.scheme not in schemes or not parts.hostname or parts.port == 0:
        raise ValueError
    return parts


def _for_httpcore(url: SplitResult) -> httpcore.URL:
    target = (url.path or "/") + (f"?{url.query}" if url.query else "")
    return httpcore.URL(scheme=url.scheme, host=url.hostname or "", port=url.port, target=target)


def _shown(url: SplitResult) -> str:
    """A login or a query may hold a key."""
    return origin(url.geturl()) + url.path


def _proxy(url: str, context: ssl.SSLContext | None) -> httpcore.Proxy:
    try:
        parts = _parse(url, ("http", "https", "socks5", "socks5h"))
    except ValueError:
        raise Fault(BAD_PROXY) from None
    if parts.scheme.startswith("socks") and not find_spec("socksio"):
        raise Fault(BAD_PROXY)
    login = unquote_to_bytes(parts.username or ""), unquote_to_bytes(parts.password or "")
    auth = login if any(login) else None
    return httpcore.Proxy(_for_httpcore(parts), auth, ssl_context=context if parts.scheme == "https" else None)


class Response:
    def __init__(self, response: httpcore.Response) -> None:
        self._response = response
        self.status, self.is_success = response.status, 200 <= response.status < 300
        self.reason: str = response.extensions["reason_phrase"].decode("latin-1")
        self.headers = {name.decode().lower(): value.decode("latin-1") for name, value in response.headers}

    def chunks(self) -> AsyncIterator[bytes]:
        """The body. Once it has been read to its end, the connection can be used again."""
        return self._decompressed() if "content-encoding" in self.headers else self._received()

    async def _received(self) -> AsyncIterator[bytes]:
        async for chunk in self._response.stream:  # type: ignore[union-attr]
            yield chunk
        await self._response.aclose()

    async def _decompressed(self) -> AsyncIterator[bytes]:
        import httpx

        response = httpx.Response(self.status, headers=self._response.headers, content=self._received())
        try:
            async for chunk in response.aiter_bytes():
                yield chunk
        except httpx.DecodingError as error:
            raise httpcore.ReadError(str(error)) from None


class Endpoint:
    def __init__(self, spec: ProviderSpec, url: str, headers: Mapping[str, str], stall_seconds: float) -> None:
        """The provider's own headers win over `headers`."""
        provider = spec.name
        try:
            self.url = _parse(url)
        except ValueError:
            raise UsageFault(
                f"The provider `{provider}` has no usable URL. Give it an http(s):// `base_url`."
            ) from None
        if "@" in self.url.netloc:
            raise UsageFault(f"The URL of the provider `{provider}` holds a login. Move it to `api_key` or `headers`.")
        self.shown, self._target = _shown(self.url), _for_httpcore(self.url)
        sent = {"host": self.url.netloc.removesuffix(":443" if self.url.scheme == "https" else ":80"), **_HEADERS}
        for name, value in (*headers.items(), *((name, str(value)) for name, value in spec.headers.items())):
            if not (is_header(name, value.strip()) and value.isascii()):
                raise UsageFault(
                    f"The header {name!r} of the provider `{provider}` has a line break, or another character that "
                    "a header cannot carry. Correct its `api_key` or `headers`."
                )
            if name.lower() not in ("content-length", "transfer-encoding"):
                sent[name.lower()] = value.strip()
        self._headers = [(name.encode(), value.encode()) for name, value in sent.items()]
        self._extensions = {"timeout": {"connect": min(CONNECT_SECONDS, stall_seconds), "read": stall_seconds}}
        proxy = proxy_for(self.url.geturl())
        context = tls_context(self.url.geturl(), proxy)
        self.stall_seconds, self.proxied = stall_seconds, bool(proxy)
        # The pool only makes connections. Sending through it looks at every one of them twice for each request.
        self._pool = httpcore.AsyncConnectionPool(
            context, _proxy(proxy, context) if proxy else None, keepalive_expiry=IDLE_SECONDS, network_backend=Sockets()
        )
        self._idle: deque[httpcore.AsyncConnectionInterface] = deque()  # the longest unused first

    async def _connection(self) -> httpcore.AsyncConnectionInterface:
        while self._idle and self._idle[0].has_expired():
            await self._idle.popleft().aclose()
        while self._idle and self._idle[-1].has_expired():
            await self._idle.pop().aclose()
        return self._idle.pop() if self._idle else self._pool.create_connection(self._target.origin)

    def _request(self, url: httpcore.URL, body: bytes | None, sent: Callable[[], None]) -> httpcore.Request:
        if not body:
            return httpcore.Request(b"GET", url, headers=self._headers, extensions=self._extensions)

        async def content() -> AsyncIterator[bytes]:
            yield body
            sent()

        headers = [*self._headers, (b"content-length", b"%d" % len(body))]
        return httpcore.Request(b"POST", url, headers=headers, content=content(), extensions=self._extensions)

    @asynccontextmanager
    async def send(self, body: bytes | None, sent: Callable[[], None] = lambda: None) -> AsyncIterator[Response]:
        """The response, unread. Only a redirect within the origin is followed, so credentials stay there."""
        url, target = self.url, self._target
        for _ in range(MAX_REDIRECTS + 1):
            connection = await self._connection()
            try:
                response = Response(await connection.handle_async_request(self._request(target, body, sent)))
                if response.status not in (301, 302, 303, 307, 308) or "location" not in response.headers:
                    yield response
                    return
            finally:
                if connection.is_available():
                    self._idle.append(connection)
                else:
                    await connection.aclose()
            try:
                url = _parse(urljoin(url.geturl(), response.headers["location"]))
            except ValueError:
                raise ProviderFault(
                    f"{self.shown} redirects to something that is not a URL. Check `base_url`."
                ) from None
            target = _for_httpcore(url)
            if response.status < 307 or target.origin != self._target.origin:
                break
        raise ProviderFault(
            f"{self.shown} redirects to {_shown(url)}, which was not followed. "
            "If you trust that address, make it the provider's `base_url`."
        )

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

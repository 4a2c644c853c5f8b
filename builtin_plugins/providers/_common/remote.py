"""A model behind an HTTP endpoint, in any of the API formats."""

import email.utils
import math
import os
import re
import ssl
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import anyio
import httpx

from agenthost.builtin_plugins.providers._common.encoder import Encoder
from agenthost.builtin_plugins.providers._common.faults import provider_fault
from agenthost.builtin_plugins.providers._common.login import Login, is_refused_login
from agenthost.builtin_plugins.providers._common.replies import Assembler, ReplyReader
from agenthost.builtin_plugins.providers._common.toolset import ToolCache
from agenthost.builtin_plugins.providers._common.vendors import (
    environment_headers,
    fill_variables,
    known_quirks,
    preset_of,
)
from agenthost.builtin_plugins.support.http import first_cause, open_transport, origin, proxy_for
from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.urls import is_loopback, is_valid_header
from agenthost.hookspecs import (
    ContextFull,
    Host,
    Model,
    ModelLimits,
    ProviderFault,
    ProviderSpec,
    Reply,
    Request,
    Stream,
    UsageFault,
)

CONNECT_SECONDS = 15
MAX_REDIRECTS = 3
NETWORK_ERRORS = (httpx.RequestError, ssl.SSLError)  # httpx does not wrap a TLS error that follows the handshake
_DEFAULT_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "agenthost"}
STALL_SECONDS = 300
KEEP_ALIVE_FACTOR = 4  # a stream that sends only pings gets this many times as long as a silent one
TAIL_SECONDS = 5  # for the usage that follows the end of a reply, and for the text of an error
DRAIN_SECONDS = 0.25  # for the end of the body, without which the connection cannot be used again
MAX_PAUSES = 20  # of one reply
MAX_ERROR_BYTES = 64 << 10


def _parse_url(text: str, base: httpx.URL | None = None) -> httpx.URL | None:
    """Parse a URL, or return None if no request can be sent to it."""
    try:
        url = base.join(text) if base else httpx.URL(text)
        has_valid_port = url.port is None or 0 < url.port < 65536
        return url if url.scheme in ("http", "https") and url.host and has_valid_port else None
    except (httpx.InvalidURL, ValueError):
        return None


def _display_url(url: httpx.URL) -> str:
    """Return the URL without its login and query, either of which may hold a key."""
    return origin(str(url)) + url.raw_path.decode().partition("?")[0]


def _request_headers(spec: ProviderSpec, api_headers: Mapping[str, str]) -> dict[str, str]:
    """Merge the headers that the API needs with those that the user configured, which win."""
    if str(spec.api_key).startswith("{"):
        advice = "Make its command print only the token."
        raise UsageFault(f"The `api_key` of the provider `{spec.name}` is JSON with no token that is known. {advice}")
    headers = dict(_DEFAULT_HEADERS)
    for name, given in (*api_headers.items(), *spec.headers.items()):
        value = str(given).strip()
        if not (is_valid_header(name, value) and value.isascii()):
            raise UsageFault(
                f"The header {name!r} of the provider `{spec.name}` has a line break, or another character that "
                "a header cannot carry. Correct its `api_key` or `headers`."
            )
        if name.lower() not in ("content-length", "transfer-encoding"):
            headers[name.lower()] = value
    return headers


class Endpoint:
    """A provider's URL, with the headers and timeouts of every request to it.

    Requests go straight to httpx's transport. Its client would add a cookie jar that all conversations share, and would
    log each URL, whose query may hold a key.
    """

    def __init__(self, spec: ProviderSpec, url: str, headers: Mapping[str, str], stall_seconds: float) -> None:
        parsed = _parse_url(url)
        if parsed is None:
            raise UsageFault(f"The provider `{spec.name}` has no usable URL. Give it an http(s):// `base_url`.")
        if parsed.userinfo:
            raise UsageFault(f"The URL of the provider `{spec.name}` holds a login. Move it to `api_key` or `headers`.")
        self.url, self.display_url = parsed, _display_url(parsed)
        self.stall_seconds = stall_seconds
        self.headers = _request_headers(spec, headers)
        self._timeout = httpx.Timeout(stall_seconds, connect=min(CONNECT_SECONDS, stall_seconds), pool=None)
        # Opening the first one now reports a bad proxy or CA file before any request.
        self._idle_transports: list[httpx.AsyncHTTPTransport] = [open_transport(httpx, str(self.url))]

    @asynccontextmanager
    async def send(
        self, body: bytes | None, on_sent: Callable[[], None] = lambda: None, headers: dict[str, str] | None = None
    ) -> AsyncIterator[httpx.Response]:
        """POST the body, or GET if there is none, and yield the response before its body is read."""

        async def content() -> AsyncIterator[bytes]:
            yield body or b""
            on_sent()

        def request_to(url: httpx.URL) -> httpx.Request:
            extensions, sent = {"timeout": self._timeout.as_dict()}, headers or self.headers
            if not body:
                return httpx.Request("GET", url, headers=sent, extensions=extensions)
            sent = sent | {"content-length": str(len(body))}
            return httpx.Request("POST", url, headers=sent, content=content(), extensions=extensions)

        # Each request in flight has a transport to itself. In a shared one, every request costs time that is
        # quadratic in the number of open connections.
        transport = self._idle_transports.pop() if self._idle_transports else open_transport(httpx, str(self.url))
        try:
            async with aclosing(await self._follow_redirects(transport, request_to)) as response:
                yield response
        finally:
            self._idle_transports.append(transport)

    async def _follow_redirects(
        self, transport: httpx.AsyncHTTPTransport, request_to: Callable[[httpx.URL], httpx.Request]
    ) -> httpx.Response:
        """Send the request, and follow only redirects that keep its body and keep its credentials in their origin."""
        url = self.url
        for _ in range(MAX_REDIRECTS + 1):
            response = await transport.handle_async_request(request_to(url))
            if not response.has_redirect_location:
                return response
            await response.aclose()
            target = _parse_url(response.headers["location"], base=url)
            if target is None:
                raise ProviderFault(f"{self.display_url} redirects to something that is not a URL. Check `base_url`.")
            url = target
            if response.status_code not in (307, 308) or origin(str(url)) != origin(str(self.url)):
                break
        raise ProviderFault(
            f"{self.display_url} redirects to {_display_url(url)}, which was not followed. "
            "If you trust that address, make it the provider's `base_url`."
        )

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._idle_transports:
                await self._idle_transports.pop().aclose()


class _Refusal(Exception):
    """A provider's error that may be about a part of the request, which could then be changed."""

    def __init__(self, fault: ProviderFault) -> None:
        self.fault = fault


def _may_be_refusal(fault: ProviderFault, status: int) -> bool:
    """Return whether an HTTP error may be about a part of the request, which could be changed."""
    # llama.cpp and OpenRouter use 404 and 500 for a request that the model cannot take.
    unsupported = status in (404, 500) and re.search("support|alternate", str(fault))
    about_request = unsupported or (status in (400, 415, 422) and not fault.transient)
    return bool(about_request) and not (isinstance(fault, ContextFull) or is_refused_login(fault))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a response's headers ask us to wait, if any."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            seconds = float(headers[name]) * unit
            if seconds >= 0:
                return seconds
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    with suppress(ValueError, OverflowError):
        return max(0, email.utils.mktime_tz(date) - time.time()) if date else None
    return None


def _describe_network_error(error: Exception) -> str:
    """Describe a network error in the system's words. httpx's are often empty, and asyncio's are vague."""
    if isinstance(error, httpx.TimeoutException):
        return "timed out"
    cause = first_cause(error)
    if isinstance(cause, ConnectionError) and cause.errno:
        return os.strerror(cause.errno)
    return str(getattr(cause, "strerror", None) or error).rstrip(".") or type(cause).__name__


class RemoteModel:
    """A model behind an HTTP endpoint. `encoder` and `assembler` supply the API's format."""

    def __init__(
        self, spec: ProviderSpec, host: Host, endpoint: Endpoint, encoder: type[Encoder], assembler: type[Assembler]
    ) -> None:
        self._spec, self._endpoint, self._assembler = spec, endpoint, assembler
        self._new_encoder = partial(encoder, spec, known_quirks(spec, host.config), ToolCache(), host.warn)
        self._login = Login(host, spec.name, endpoint.headers)
        self._has_answered = False
        self.limits = ModelLimits(spec.max_tools or encoder.max_tools, defers_tools=self._new_encoder().defers_tools)

    async def reply(self, request: Request, stream: Stream) -> Reply:
        """Get the model's reply. If the provider pauses it, send it back to be continued, and join the pieces."""
        encoder = request.state(self._new_encoder)
        reply, paused = await self._send_until_accepted(encoder, request, stream)
        for _ in range(MAX_PAUSES - 1):
            if not paused or reply.message.calls:
                break
            start, usage = reply.message, reply.usage
            continued = replace(request, messages=(*request.messages, start))
            reply, paused = await self._send_until_accepted(encoder, continued, stream)
            whole = replace(reply.message, parts=start.parts + reply.message.parts)
            reply = replace(reply, message=whole, usage=usage + reply.usage)
        if paused and reply.message.calls:  # they need their results first
            return Reply(reply.message, "end", reply.usage)
        return reply

    async def _send_until_accepted(self, encoder: Encoder, request: Request, stream: Stream) -> tuple[Reply, bool]:
        """Send the request, adapting it after each refusal. Return the reply, and whether it is paused."""
        while True:
            try:
                send = partial(self._send_once, encoder.body(request), encoder.author, stream)
                assembler = await self._login.call(send, stream)
                return encoder.restore(assembler.reply()), assembler.paused
            except _Refusal as refusal:
                if not encoder.adapt_to_refusal(str(refusal.fault)):
                    raise refusal.fault from None
                if not encoder.defers_tools:
                    self.limits = replace(self.limits, defers_tools=False)

    async def _send_once(self, body: bytes, author: str, stream: Stream, headers: dict[str, str]) -> Assembler:
        """Send a body and read the response. Raises `_Refusal` if a changed request might be accepted."""
        assembler = self._assembler(author, stream)
        try:
            async with self._endpoint.send(body, stream.sent, headers) as response:
                self._has_answered = True
                if not response.is_success:
                    fault = await self._read_error_response(response)
                    raise _Refusal(fault) if _may_be_refusal(fault, response.status_code) else fault
                await self._read_body(response, assembler)
        except NETWORK_ERRORS as error:
            if not assembler.complete:
                raise self._network_fault(error) from None
        return assembler

    async def _read_body(self, response: httpx.Response, assembler: Assembler) -> None:
        """Feed the response's body to the assembler, and stop waiting soon after the reply is complete."""
        reader, keep_alive_seconds = ReplyReader(assembler), KEEP_ALIVE_FACTOR * self._endpoint.stall_seconds
        last_progress = time.monotonic()
        try:
            with anyio.CancelScope() as tail:
                async for chunk in response.aiter_bytes():
                    if reader.feed(chunk):
                        last_progress = time.monotonic()
                        if assembler.ended or assembler.complete:
                            tail.deadline = anyio.current_time() + (DRAIN_SECONDS if assembler.ended else TAIL_SECONDS)
                        elif tail.deadline != math.inf:
                            tail.deadline = math.inf
                    elif time.monotonic() > last_progress + keep_alive_seconds and not assembler.complete:
                        raise self._stall_fault(f"only keep-alives for {keep_alive_seconds:g} s")
                reader.close()
        except ProviderFault as fault:
            if assembler.may_be_refusal(fault) and not is_refused_login(fault):  # a router reports one after status 200
                raise _Refusal(fault) from None
            raise

    def _stall_fault(self, received: str) -> ProviderFault:
        """Make the fault for a stalled reply. `received` is what came, such as "nothing for 300 s"."""
        advice = "If the model is that slow, raise the provider's `stall_timeout`."
        return ProviderFault(f"{self._endpoint.display_url} sent {received}. {advice}", transient=True)

    def _network_fault(self, error: Exception) -> ProviderFault:
        """Convert an httpx or TLS error to a fault that has advice, and says whether a retry may help."""
        url, first = self._endpoint.display_url, first_cause(error)
        cause = _describe_network_error(error)
        if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout):
            return self._stall_fault(f"nothing for {self._endpoint.stall_seconds:g} s")
        if isinstance(first, ssl.SSLCertVerificationError):
            advice = "If it has a private CA, name that CA's file in SSL_CERT_FILE."
            message = f"The certificate of {url} is not trusted: {first.verify_message}. {advice}"
            return ProviderFault(message, unusable=True)
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            way = " through the proxy" if proxy_for(str(self._endpoint.url)) else ""
            advice = "Check that it is running, and the provider's `base_url`."
            # A server on this machine that has never answered is not running, and waiting will not start it.
            is_not_running = is_loopback(self._endpoint.url.host) and not self._has_answered
            denied = isinstance(error, httpx.ProxyError) and cause.startswith("4")
            message = f"Cannot connect to {url}{way}: {cause}. {advice}"
            return ProviderFault(message, transient=not (is_not_running or denied), unusable=True)
        return ProviderFault(f"The connection to {url} was lost: {cause}.", transient=True)

    async def _read_error_response(self, response: httpx.Response) -> ProviderFault:
        body = b""
        with suppress(*NETWORK_ERRORS), anyio.move_on_after(TAIL_SECONDS):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_ERROR_BYTES:
                    break
        error: Any = body[:MAX_ERROR_BYTES].decode("utf-8-sig", "replace")
        with suppress(ValueError):
            error = load_json(error)
        if not error or "html" in response.headers.get("content-type", ""):
            error = response.reason_phrase
        status, hint = response.status_code, response.headers.get("x-should-retry", "")
        return provider_fault(error, status, _retry_after(response.headers), self._advice(status), hint)

    def _advice(self, status: int) -> str:
        """Return the next step for the user after this HTTP status, or an empty string."""
        spec = self._spec
        if status == 404:
            return f"Check the model's name, `{spec.model}`, and the address, {self._endpoint.display_url}."
        if status not in (401, 403):
            return ""
        if spec.plugin:
            return f"Check the plugin's config with `agenthost show {spec.plugin}`."
        if spec.api_key or spec.headers:
            return f"Check the key of the provider `{spec.name}`."
        return f'No key was sent. Add api_key = {{ env = "NAME" }} to [providers.{spec.name}].'


@asynccontextmanager
async def open_remote(
    spec: ProviderSpec,
    host: Host,
    path: str,
    headers: Mapping[str, str],
    encoder: type[Encoder],
    assembler: type[Assembler],
) -> AsyncIterator[Model]:
    """Open the model whose endpoint is at `path` under the provider's `base_url`."""
    if not (spec.url or spec.base_url) and (vendor := preset_of(spec, host)):
        fill_variables(vendor.base_url, spec.name)  # which names the one that is missing
    headers = {**headers, **environment_headers(spec, host)}
    base, mark, query = spec.base_url.partition("?")
    base = base.rstrip("/").removesuffix(path)
    if path.startswith("/v1/"):
        base = base.removesuffix("/v1")
    url = spec.url or f"{base}{path}{mark}{query}"
    async with aclosing(Endpoint(spec, url, headers, spec.stall_timeout or STALL_SECONDS)) as endpoint:
        has_secret = spec.api_key or host.secrets.mask(spec.headers) != spec.headers
        if has_secret and endpoint.url.scheme == "http" and not is_loopback(endpoint.url.host):
            url = endpoint.display_url
            host.warn(f"The key of the provider `{spec.name}` goes to {url} unencrypted. Use https://.")
        yield RemoteModel(spec, host, endpoint, encoder, assembler)

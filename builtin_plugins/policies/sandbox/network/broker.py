"""Relays HTTP/1.1, and swaps each placeholder for its token in the headers of requests.

Responses are swapped the other way, since an error page may quote the token. Bodies pass a chunk at a time.
"""

import base64
from collections.abc import Callable, Sequence
from contextlib import suppress

import anyio
import h11
from anyio.abc import ByteStream

from agenthost.builtin_plugins.policies.sandbox.network.streams import copy
from agenthost.builtin_plugins.policies.sandbox.network.tokens import Token
from agenthost.builtin_plugins.support.sandboxing import Destination
from agenthost.hookspecs import Fault
from agenthost.host import explain

_MAX_HEAD_BYTES = 256 << 10
Headers = list[tuple[bytes, bytes]]


class Peer:
    """One end of an HTTP connection: a stream, and the state of the protocol on it."""

    def __init__(self, stream: ByteStream, *, is_client: bool) -> None:
        self.stream = stream
        self.http = h11.Connection(h11.SERVER if is_client else h11.CLIENT, _MAX_HEAD_BYTES)

    async def receive(self) -> object:
        """Return the next event from the other end, or `h11.PAUSED`."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            try:
                self.http.receive_data(await self.stream.receive())
            except anyio.EndOfStream:
                self.http.receive_data(b"")
        return event


class Relay:
    """Relays the requests of one connection to one destination, and their responses."""

    def __init__(
        self,
        client: Peer,
        outside: ByteStream,
        destination: Destination,
        tokens: Sequence[Token],
        note: Callable[[str], None],
    ) -> None:
        self._client, self._server = client, Peer(outside, is_client=False)
        self._destination, self._tokens, self._note = destination, tokens, note
        # The texts to take out of responses, each with a replacement of the same length.
        self._hidden = {token.value.encode(): token.placeholder.encode() for token in tokens}
        self._held = b""  # the end of the last chunk, if it may be the start of one of those texts
        self._resumed = anyio.Event()

    async def run(self, first: h11.Request | None = None) -> None:
        """Relay until either end closes. `first` is a request that has been read from the client already."""
        try:
            async with anyio.create_task_group() as directions:

                async def requests() -> None:
                    await self._relay_requests(first)
                    directions.cancel_scope.cancel()

                directions.start_soon(requests)
                await self._relay_responses()
                directions.cancel_scope.cancel()
        except* h11.ProtocolError:  # its text could quote a token
            raise Fault(f"the connection to {self._destination} broke off, or was not HTTP/1.1") from None
        except* Fault as faults:
            raise Fault(f"the connection to {self._destination} was closed: {explain(faults)}") from None

    async def _relay_requests(self, first: h11.Request | None) -> None:
        if first:
            await self._send(self._server, self._with_tokens(first))
        while self._client.http.their_state is not h11.SWITCHED_PROTOCOL:
            event = await self._client.receive()
            if isinstance(event, h11.Request):
                await self._send(self._server, self._with_tokens(event))
            elif isinstance(event, h11.Data | h11.EndOfMessage):
                await self._send(self._server, event)
            elif event is h11.PAUSED:
                self._resumed = anyio.Event()
                await self._resumed.wait()
            else:
                return
        await _pass_through(self._client, self._server)

    async def _relay_responses(self) -> None:
        while self._server.http.their_state is not h11.SWITCHED_PROTOCOL:
            event = await self._server.receive()
            if isinstance(event, h11.InformationalResponse | h11.Response):
                headers = [(name, self._hide(value)) for name, value in event.headers.raw_items()]
                headers += [(b"Connection", b"close")] if event.http_version < b"1.1" else []
                reason = self._hide(event.reason)
                await self._send(
                    self._client, type(event)(status_code=event.status_code, headers=headers, reason=reason)
                )
            elif isinstance(event, h11.Data):
                await self._send(self._client, h11.Data(self._hide_in_body(bytes(event.data))))
            elif isinstance(event, h11.EndOfMessage):
                held, self._held = self._held, b""
                await self._send(self._client, h11.Data(held), h11.EndOfMessage())
            elif event is not h11.PAUSED or self._server.http.their_state is not h11.SWITCHED_PROTOCOL:
                return
            if self._client.http.our_state is h11.MUST_CLOSE:
                return
        self._resumed.set()
        await _pass_through(self._server, self._client)

    async def _send(self, peer: Peer, *events: h11.Event) -> None:
        """Send events. If they end an exchange, get ready for the next first, as the client may begin it at once."""
        data = b"".join(peer.http.send(event) or b"" for event in events if event != h11.Data(b""))
        ends = (self._client.http, self._server.http)
        if all(end.our_state is h11.DONE and end.their_state is h11.DONE for end in ends):
            for end in ends:
                end.start_next_cycle()
            self._resumed.set()
        if data:
            await peer.stream.send(data)

    def _with_tokens(self, request: h11.Request) -> h11.Request:
        """Return a request with the real tokens in its headers. Raises `Fault` if it is meant for another host."""
        # A CDN or a shared gateway routes by these, and not by the name that TLS has verified.
        named = dict(request.headers).get(b"host", b"").decode("latin-1")
        if not request.target.startswith(b"/") or not self._is_own_host(named):
            raise Fault(f"a request on that connection was for `{named[:100]}`, or for no path")
        for token in self._tokens:
            if token.placeholder.encode() in request.target:
                self._note(f"it put {token.name} in a URL, where only a placeholder goes. Remove it from `broker`.")
        headers: Headers = [(b"Accept-Encoding", b"identity")]  # a compressed response could not be searched
        for name, value in request.headers.raw_items():
            if name.lower() != b"accept-encoding":
                headers.append((name, self._reveal_in_login(value) or self._reveal(value)))
        return h11.Request(method=request.method, target=request.target, headers=headers)

    def _is_own_host(self, header: str) -> bool:
        with suppress(ValueError):
            named = Destination.parse(header if ":" in header else f"{header}:{self._destination.port}")
            return self._destination.matches(named)
        return False

    def _reveal(self, text: bytes) -> bytes:
        for token in self._tokens:
            text = text.replace(token.placeholder.encode(), token.value.encode())
        return text

    def _reveal_in_login(self, header: bytes) -> bytes | None:
        """Swap the tokens into a Basic login. The result is None if the header is no such login with a placeholder."""
        scheme, _, encoded = header.partition(b" ")
        with suppress(ValueError):
            login = base64.b64decode(encoded) if scheme.lower() == b"basic" else b""
            if (revealed := self._reveal(login)) != login:
                self._hidden[base64.b64encode(revealed)] = base64.b64encode(login)
                return b"%s %s" % (scheme, base64.b64encode(revealed))
        return None

    def _hide(self, text: bytes) -> bytes:
        for real, placeholder in self._hidden.items():
            text = text.replace(real, placeholder)
        return text

    def _hide_in_body(self, chunk: bytes) -> bytes:
        """Take the tokens out of a chunk, and hold back an end that the next chunk could complete to one."""
        text = self._hide(self._held + chunk)
        starts = (at for real in self._hidden for at in range(max(0, len(text) - len(real) + 1), len(text)))
        cut = min((at for at in starts if any(real.startswith(text[at:]) for real in self._hidden)), default=len(text))
        self._held = text[cut:]
        return text[:cut]


async def _pass_through(source: Peer, target: Peer) -> None:
    """Copy one direction of a connection that has left HTTP, as for a WebSocket."""
    if rest := source.http.trailing_data[0]:
        await target.stream.send(rest)
    await copy(source.stream, target.stream)

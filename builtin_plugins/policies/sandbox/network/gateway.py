"""Decides where a confined process's connections may go, and carries those that may."""

import asyncio
import functools
import os
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio
from anyio.abc import ByteStream, SocketAttribute, SocketListener, SocketStream
from anyio.streams.tls import TLSStream

from agenthost.builtin_plugins.policies.sandbox.network.names import Names
from agenthost.builtin_plugins.policies.sandbox.network.streams import (
    BROKEN,
    PrivateAddress,
    dial,
    secure,
    splice,
    with_unread,
)
from agenthost.builtin_plugins.policies.sandbox.network.tokens import Token
from agenthost.builtin_plugins.policies.sandbox.refusals import Refusals
from agenthost.builtin_plugins.support.http import first_cause
from agenthost.builtin_plugins.support.sandboxing import Destination
from agenthost.hookspecs import Fault, Host
from agenthost.host import explain, root_cause

if TYPE_CHECKING:
    import h11

    from agenthost.builtin_plugins.policies.sandbox.network.broker import Peer

MAX_CONNECTIONS = 256  # at once, for one sandbox, so that it cannot use up the host's file descriptors
_TLS_HANDSHAKE = b"\x16"  # the first byte of a TLS connection
Serve = Callable[[ByteStream], Awaitable[None]]


class User(NamedTuple):
    """A program that uses a gateway."""

    tokens: Sequence[Token]
    refusals: Refusals


class Proxy(NamedTuple):
    """An HTTP proxy on loopback, through which a gateway offers its hosts too."""

    address: Destination
    serve: Serve
    variables: dict[str, str]  # that tell a program to use it


def _open_gateways(host: Host) -> dict[Hashable, "Gateway"]:
    """Make the host's table of the gateways that are in use."""
    return {}


@asynccontextmanager
async def open_gateway(
    host: Host, key: Hashable, grants: Sequence[Destination], user: User
) -> AsyncIterator["Gateway"]:
    """Use a gateway for the length of a block. Programs with one key and the same grants share it."""
    gateways, key = host.shared(_open_gateways), (key, *grants)
    gateway = gateways.setdefault(key, Gateway(host, grants))
    gateway.users.append(user)
    try:
        yield gateway
    finally:
        if len(gateway.users) > 1:
            gateway.users.remove(user)
        else:
            await gateways.pop(key).aclose()


class Gateway:
    """The only way out of a sandbox. A backend gives it each connection, with the destination that was meant."""

    def __init__(self, host: Host, grants: Sequence[Destination]) -> None:
        self._host, self.grants, self.names = host, grants, Names()
        self.users: list[User] = []
        self.proxy: Proxy | None = None  # set by `open_proxy`
        self.namespaces: list[int] = []  # under bubblewrap, the descriptors by which a further user joins the network
        # Under Landlock, each port that a user listens on, with its socket's inode and the family that was asked for.
        self.own_ports: dict[int, tuple[int, int]] = {}
        self._tasks: set[asyncio.Task[None]] = set()  # no task group could hold these, as any user may be the last
        self._open = 0

    @property
    def _refusals(self) -> Refusals:
        """The record of the latest user, which is the command that somebody is waiting for."""
        return self.users[-1].refusals

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        """Run some work until the gateway closes. If it fails, the next call's result says so."""

        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            if not task.cancelled() and (error := task.exception()):
                self._refusals.note(f"its gateway failed: {explain(error)}.")

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(finished)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await anyio.lowlevel.checkpoint()  # a task that has not begun would never close its socket
            while self._tasks:
                for task in self._tasks:
                    task.cancel()
                await asyncio.wait(self._tasks, timeout=0.1)
        for descriptor in self.namespaces:
            os.close(descriptor)

    def admit(self, destination: Destination) -> Destination | None:
        """Return a destination as its grant spells it, or record that it is refused and return None."""
        if destination.is_wildcard:  # no host has such a name, and a person must not be offered it as a grant
            return None
        grants = [grant for grant in self.grants if grant.matches(destination)]
        if not grants:
            self._refusals.refuse_host(destination)
            return None
        return next((grant for grant in grants if not grant.is_wildcard), destination)

    def accept(self, connection: socket.socket, serve: Serve) -> None:
        """Serve a connection from the sandbox in the background."""

        async def run() -> None:
            with connection, suppress(*BROKEN, ValueError):  # `from_socket` raises the last if it has closed already
                await self.serve(await SocketStream.from_socket(connection), serve)

        self.start(run())

    async def serve(self, stream: SocketStream, serve: Serve) -> None:
        """Serve one connection. Whatever goes wrong with it ends only that connection."""
        self._open += 1
        try:
            async with stream:
                if self._open > MAX_CONNECTIONS:
                    raise Fault(f"it has more than {MAX_CONNECTIONS} connections open, so a further one was closed")
                await serve(stream)
        except Exception as error:
            if not isinstance(root_cause(error), BROKEN):
                self._refusals.note(f"{explain(error)}.")
        finally:
            self._open -= 1

    async def listen(self, listener: socket.socket) -> None:
        """Carry the connections to a socket that listens inside the sandbox, at the addresses that `names` gave."""

        async def serve(stream: SocketStream) -> None:
            address, port = stream.extra(SocketAttribute.raw_socket).getsockname()
            if destination := self.admit(self.names.destination(address, port)):
                await self.serve(stream, functools.partial(self.carry, destination=destination))
            else:
                await stream.aclose()

        async with await SocketListener.from_socket(listener) as listening:
            await listening.serve(serve)

    async def carry(self, inside: ByteStream, destination: Destination) -> None:
        """Carry a connection to a destination that was admitted. It is only read if a token is brokered for it."""
        tokens = self._tokens_for(destination)
        if tokens:
            first = await inside.receive()
            inside = with_unread(inside, first)
            if first.startswith(_TLS_HANDSHAKE):
                return await self._broker(inside, destination)
            self._note_plain_http(destination, tokens)
        async with await self._dial(destination) as outside:
            await splice(inside, outside)

    def _tokens_for(self, destination: Destination) -> list[Token]:
        tokens = (token for user in self.users for token in user.tokens)
        return [token for token in tokens if any(host.matches(destination) for host in token.hosts)]

    def _note_plain_http(self, destination: Destination, tokens: Sequence[Token]) -> None:
        names = ", ".join({token.name for token in tokens})
        self._refusals.note(f"{destination} got only a placeholder for {names}, as a token is only sent over HTTPS.")

    async def _dial(self, destination: Destination, *, tls: bool = False) -> ByteStream:
        """Connect to a destination, or raise a `Fault` that says why that failed."""
        try:
            async with AsyncExitStack() as cleanup:
                stream = await dial(destination, public_only=destination not in self.grants)
                await cleanup.enter_async_context(stream)
                stream = await secure(stream, destination.host) if tls else stream
                cleanup.pop_all()
                return stream
        except PrivateAddress as fault:
            self._refusals.refuse_host(destination, str(fault))
            raise anyio.BrokenResourceError from None
        except ssl.SSLCertVerificationError as error:
            advice = "If a company's CA signed it, name that in SSL_CERT_FILE"
            raise Fault(
                f"{destination} has a certificate that is not trusted ({error.verify_message}). {advice}"
            ) from None
        except (Fault, *BROKEN) as error:
            cause = error if isinstance(error, Fault | TimeoutError) else first_cause(error)
            raise Fault(f"{destination} is granted, but cannot be reached from here: {explain(cause)}") from None

    async def _broker(self, inside: ByteStream, destination: Destination) -> None:
        """Answer the process's TLS as the destination, and relay its requests there."""
        from agenthost.builtin_plugins.policies.sandbox.network.broker import Peer
        from agenthost.builtin_plugins.policies.sandbox.network.certificates import Authority

        context = self._host.shared(Authority).context_for(destination)
        try:
            inside = await TLSStream.wrap(inside, server_side=True, ssl_context=context, standard_compatible=False)
        except BROKEN:
            advice = "If it does not read SSL_CERT_FILE or NODE_EXTRA_CA_CERTS, remove `broker`"
            raise Fault(f"it did not accept the broker's certificate for {destination}. {advice}") from None
        await self.relay(Peer(inside, is_client=True), destination, tls=True)

    async def relay(
        self, client: "Peer", destination: Destination, *, tls: bool, first: "h11.Request | None" = None
    ) -> None:
        """Relay HTTP requests to a destination, with its tokens if the way there is TLS."""
        from agenthost.builtin_plugins.policies.sandbox.network.broker import Relay

        tokens = self._tokens_for(destination)
        if tokens and not tls:
            self._note_plain_http(destination, tokens)
        async with await self._dial(destination, tls=tls) as outside:
            await Relay(client, outside, destination, tokens if tls else (), self._refusals.note).run(first)

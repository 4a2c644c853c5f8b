"""Opens connections to granted hosts, through a company's proxy where there is one, and copies between streams."""

import base64
import ipaddress
import socket
from contextlib import suppress
from urllib.parse import SplitResult, unquote, urlsplit

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteStream
from anyio.streams.tls import TLSStream

from agenthost.builtin_plugins.support.http import proxy_for, tls_context
from agenthost.builtin_plugins.support.sandboxing import HTTPS_PORT, Destination
from agenthost.builtin_plugins.support.tasks import in_background
from agenthost.hookspecs import Fault

CONNECT_SECONDS = 30
_MAX_PROXY_REPLY = 64 << 10
# What a stream raises when its other end is gone.
BROKEN = (anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream, anyio.IncompleteRead, OSError)


class PrivateAddress(Fault):
    """A name that only a wildcard grants leads to a loopback, link-local or private address."""


async def dial(destination: Destination, *, public_only: bool) -> ByteStream:
    """Connect to a destination. With `public_only`, raise `PrivateAddress` if it is not on the public internet."""
    proxy = proxy_for(f"https://{destination}")
    with anyio.fail_after(CONNECT_SECONDS):
        # The address that was checked is the one that is used, since a second lookup could give another.
        addresses = [destination.host]
        if public_only:
            with suppress(*([socket.gaierror] if proxy else [])):  # only the proxy may be able to resolve it
                addresses = await _public_addresses(destination)
        if proxy:
            try:
                return await _tunnel(urlsplit(proxy), destination)
            except (Fault, OSError):
                # Most proxies tunnel only HTTPS. An unconfined database client would not have asked it at all.
                if destination.port == HTTPS_PORT or (public_only and addresses == [destination.host]):
                    raise
        for address in addresses[:-1]:
            with suppress(OSError):
                return await anyio.connect_tcp(address, destination.port)
        return await anyio.connect_tcp(addresses[-1], destination.port)


async def _public_addresses(destination: Destination) -> list[str]:
    """Resolve a name, and raise `PrivateAddress` unless all of its addresses are public."""
    found = await anyio.getaddrinfo(destination.host, destination.port, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(address[0] for *_, address in found))
    for text in addresses:
        address = ipaddress.ip_address(text)
        if not (getattr(address, "ipv4_mapped", None) or address).is_global:
            raise PrivateAddress(f"it is at the private address {text}, which a wildcard does not grant")
    return addresses


async def _tunnel(proxy: SplitResult, destination: Destination) -> ByteStream:
    """Ask an HTTP proxy for a tunnel to the destination."""
    if proxy.scheme not in ("http", "https") or not proxy.hostname:
        raise Fault("a sandbox needs the proxy in HTTPS_PROXY or ALL_PROXY to be an http:// or https:// one")
    target = f"{destination.host}:{destination.port}"
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.username:
        login = unquote(f"{proxy.username}:{proxy.password or ''}")
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}")
    stream: ByteStream = await anyio.connect_tcp(proxy.hostname, proxy.port or (80 if proxy.scheme == "http" else 443))
    try:
        tunnel = BufferedByteStream(await secure(stream, proxy.hostname) if proxy.scheme == "https" else stream)
        await tunnel.send("\r\n".join([*lines, "", ""]).encode())
        reply = await tunnel.receive_until(b"\r\n\r\n", _MAX_PROXY_REPLY)
        status = reply.partition(b" ")[2][:3].decode(errors="replace")
        if not status.startswith("2"):
            raise Fault(f"the proxy {proxy.hostname} answered with status {status}")
    except BaseException:
        await anyio.aclose_forcefully(stream)
        raise
    return tunnel


async def secure(stream: ByteStream, name: str) -> ByteStream:
    """Begin TLS on a stream, and verify that the other end is `name`, by the CAs that the host itself trusts."""
    with anyio.fail_after(CONNECT_SECONDS):
        return await TLSStream.wrap(stream, hostname=name, ssl_context=tls_context(), standard_compatible=False)


def with_unread(stream: ByteStream, data: bytes) -> ByteStream:
    """Return a stream that begins with data which was read from it already."""
    buffered = BufferedByteStream(stream)
    buffered.feed_data(data)
    return buffered


async def copy(source: ByteStream, target: ByteStream) -> None:
    """Copy one direction until it ends, a chunk at a time."""
    async for chunk in source:
        await target.send(chunk)


async def splice(inside: ByteStream, outside: ByteStream) -> None:
    """Copy both directions. A client that has finished sending can still read its answer."""

    async def send_out() -> None:
        await copy(inside, outside)
        with suppress(NotImplementedError):  # TLS to a proxy cannot be half closed
            await outside.send_eof()

    async with in_background(send_out):
        await copy(outside, inside)

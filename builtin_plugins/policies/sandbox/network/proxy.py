"""Offers a gateway's hosts through an HTTP proxy on loopback, for programs whose connections cannot be caught."""

import base64
import functools
import hmac
import os
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import h11
from anyio.abc import ByteStream, SocketListener

from agenthost.builtin_plugins.policies.sandbox.network.broker import Peer
from agenthost.builtin_plugins.policies.sandbox.network.gateway import Gateway, Proxy
from agenthost.builtin_plugins.policies.sandbox.network.names import LOCALHOST
from agenthost.builtin_plugins.policies.sandbox.network.streams import with_unread
from agenthost.builtin_plugins.support.sandboxing import Destination


def open_proxy(gateway: Gateway) -> Proxy:
    """Return a gateway's proxy, which is started on first use."""
    if gateway.proxy:
        return gateway.proxy
    listener, login = socket.create_server((LOCALHOST, 0)), f"agenthost:{os.urandom(16).hex()}"
    port, serve = listener.getsockname()[1], functools.partial(_serve, gateway, login)

    async def listen() -> None:
        async with await SocketListener.from_socket(listener) as listening:
            await listening.serve(lambda stream: gateway.serve(stream, serve))

    gateway.start(listen())
    names, url = ("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"), f"http://{login}@{LOCALHOST}:{port}"
    gateway.proxy = Proxy(Destination("localhost", port), serve, dict.fromkeys(names, url))
    return gateway.proxy


async def _serve(gateway: Gateway, login: str, stream: ByteStream) -> None:
    """Serve one connection to the proxy. It needs the login, since other users of the machine can reach it."""
    client = Peer(stream, is_client=True)
    with suppress(h11.RemoteProtocolError, ValueError):
        request = await client.receive()
        if not isinstance(request, h11.Request):
            return
        given = dict(request.headers).get(b"proxy-authorization", b"").partition(b" ")[2]
        if not hmac.compare_digest(given, base64.b64encode(login.encode())):
            challenge = 'Proxy-Authenticate: Basic realm="sandbox"'
            return await _reply(stream, "407 Proxy Authentication Required", challenge)
        if request.method == b"CONNECT":
            if destination := gateway.admit(Destination.parse(request.target.decode())):
                await stream.send(b"HTTP/1.1 200 OK\r\n\r\n")
                return await gateway.carry(with_unread(stream, client.http.trailing_data[0]), destination)
        else:
            scheme, wanted, request = _from_proxy_request(request)
            if destination := gateway.admit(wanted):
                return await gateway.relay(client, destination, tls=scheme == "https", first=request)
        await _reply(stream, "403 Refused by the sandbox")


async def _reply(stream: ByteStream, status: str, *headers: str) -> None:
    lines = [f"HTTP/1.1 {status}", *headers, "Content-Length: 0", "Connection: close", "", ""]
    await stream.send("\r\n".join(lines).encode())


def _from_proxy_request(request: h11.Request) -> tuple[str, Destination, h11.Request]:
    """Turn a request for a whole URL, as a proxy gets it, into its scheme, its destination and the request to send.

    Raises `ValueError` if the target is no such URL.
    """
    url = urlsplit(request.target.decode())
    destination = Destination.of_url(url.geturl())
    dropped = (b"host", b"connection", b"proxy-authorization", b"proxy-connection")
    headers = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in dropped]
    # The client's next request may be for another host, so it must make a new connection.
    headers += [(b"Host", url.netloc.rpartition("@")[2].encode()), (b"Connection", b"close")]
    target = url._replace(scheme="", netloc="", path=url.path or "/").geturl()
    return url.scheme, destination, h11.Request(method=request.method, target=target, headers=headers)

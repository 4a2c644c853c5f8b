"""Answers the `connect`, `bind` and `listen` calls that seccomp stops in a process under Landlock.

No such call ever goes on, since the process could change its address after the check. The host makes a socket that
leads to the gateway, or listens on loopback, and puts that in the place of the process's own.
"""

import errno
import functools
import ipaddress
import os
import re
import select
import socket
import struct
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import ByteStream
from seccompy import syscall_name
from seccompy.notify import AddFdFlag, Listener, Notification

from agenthost.builtin_plugins.policies.sandbox.network.gateway import Gateway, Serve
from agenthost.builtin_plugins.policies.sandbox.network.names import LOCALHOST
from agenthost.builtin_plugins.policies.sandbox.network.streams import splice

_DNS_PORT = 53
_FIRST_ORDINARY_PORT = 1024
_IPV6_ADDRESS_BYTES = 24  # of a `struct sockaddr_in6`, up to the end of its address


async def serve_calls(gateway: Gateway, descriptor: int) -> None:
    """Answer the calls that arrive at a seccomp listener, until its processes have all ended."""
    with Listener(descriptor) as listener:
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        while True:
            await anyio.wait_readable(descriptor)
            for _, events in poll.poll(0):
                if not events & select.POLLIN:
                    return
                with suppress(OSError):  # a signal interrupted the call, or its process has ended
                    call = listener.recv()
                    listener.respond(call.id, error=_answer(gateway, listener, call))


def _answer(gateway: Gateway, listener: Listener, call: Notification) -> int:
    """Do what a call asked for, if that is granted. Return its error number, which is 0 for success."""
    name, descriptor, pointer = syscall_name(call.nr), call.args[0], call.args[1]
    if name == "listen":  # a socket that was bound listens already
        return 0
    try:
        with open(f"/proc/{call.pid}/mem", "rb", buffering=0) as memory:
            target = os.pread(memory.fileno(), min(call.args[2], _IPV6_ADDRESS_BYTES), pointer)
        status = re.search(r"flags:\s*(\d+)", Path(f"/proc/{call.pid}/fdinfo/{descriptor}").read_text())
        if not status or not listener.valid(call.id):
            return errno.EACCES
        flags = int(status[1], 8)
        with _make_socket(gateway, name, target) as made:
            made.setblocking(not flags & os.O_NONBLOCK)
            on_exec = flags & os.O_CLOEXEC
            listener.addfd(call.id, made.fileno(), flags=AddFdFlag.SETFD, newfd=descriptor, newfd_flags=on_exec)
    except OSError as error:
        return error.errno or errno.EACCES
    except (OverflowError, ValueError, struct.error):
        return errno.EFAULT
    return 0


def _make_socket(gateway: Gateway, call: str, target: bytes) -> socket.socket:
    """Make the socket for a `bind` or a `connect` to this `struct sockaddr`. It is IPv4 even for an IPv6 one."""
    family, port = struct.unpack_from("H", target)[0], int.from_bytes(target[2:4])
    if family in (socket.AF_INET, socket.AF_INET6):
        if call == "bind":
            return _bind(gateway, port, family)
        address = ipaddress.ip_address(target[4:8] if family == socket.AF_INET else target[8:])
        address = getattr(address, "ipv4_mapped", None) or address
        if address.version == 6 and not (address.is_loopback or address.is_unspecified):
            raise OSError(errno.ENETUNREACH, "a sandbox has no IPv6")
        return _connect(gateway, LOCALHOST if address.version == 6 or address.is_unspecified else str(address), port)
    if family == socket.AF_NETLINK and call == "bind":  # by which the C library lists the machine's addresses
        routes = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
        routes.bind((0, 0))
        return routes
    raise PermissionError


def _bind(gateway: Gateway, port: int, family: int) -> socket.socket:
    """Return a socket that listens on loopback alone, whichever address the process asked for."""
    if 0 < port < _FIRST_ORDINARY_PORT:
        raise PermissionError
    if _is_own_port(gateway, port) and gateway.own_ports[port][1] != family:  # a server that binds both, one by one
        return socket.create_server(("::1", port), family=socket.AF_INET6)
    listening = socket.create_server((LOCALHOST, port))
    gateway.own_ports[listening.getsockname()[1]] = os.fstat(listening.fileno()).st_ino, family
    return listening


def _is_own_port(gateway: Gateway, port: int) -> bool:
    """Tell whether a confined process still listens on a port, which another program may have taken since."""
    if port not in gateway.own_ports:
        return False
    return any(
        line.split()[9] == str(gateway.own_ports[port][0]) for line in Path("/proc/net/tcp").read_text().splitlines()
    )


async def _carry_to_own_port(port: int, inside: ByteStream) -> None:
    async with await anyio.connect_tcp(LOCALHOST, port) as server:
        await splice(inside, server)


def _connect(gateway: Gateway, address: str, port: int) -> socket.socket:
    """Return a socket that leads to this address, or raise `ConnectionRefusedError` if it is not granted."""
    destination = gateway.names.destination(address, port)
    serve: Serve
    if port == _DNS_PORT:
        serve = gateway.names.serve_tcp
    elif gateway.proxy and destination == gateway.proxy.address:
        serve = gateway.proxy.serve
    elif destination.is_localhost and _is_own_port(gateway, port):
        serve = functools.partial(_carry_to_own_port, port)
    elif granted := gateway.admit(destination):
        serve = functools.partial(gateway.carry, destination=granted)
    else:
        raise ConnectionRefusedError(errno.ECONNREFUSED, "refused by the sandbox")
    theirs, ours = _connected_pair()
    gateway.accept(ours, serve)
    return theirs


def _connected_pair() -> tuple[socket.socket, socket.socket]:
    """Return both ends of a TCP connection. Many clients fail on a Unix socket, for which they cannot set options."""
    with socket.create_server((LOCALHOST, 0)) as listener:
        theirs = socket.create_connection(listener.getsockname())
        while True:
            ours, peer = listener.accept()
            if peer == theirs.getsockname():
                for end in (theirs, ours):  # or a small write would wait 40 ms for the last one's acknowledgement
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return theirs, ours
            ours.close()  # another process of the machine was quicker

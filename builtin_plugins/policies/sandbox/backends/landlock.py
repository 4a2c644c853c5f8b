"""Confines a process with Landlock and seccomp, which need no namespaces and so work in Docker and on Ubuntu.

Landlock limits its files. It cannot tell hosts apart, so seccomp stops each `connect` and the host makes it instead.
"""

import errno
import functools
import itertools
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import landlockpy
import seccompy
from landlockpy import AccessFS, AccessNet, Ruleset, Scope
from seccompy import ArgCmp, CmpOp

from agenthost.builtin_plugins.policies.sandbox.backends._base import Launch, through_launcher
from agenthost.builtin_plugins.policies.sandbox.backends.socket_calls import serve_calls
from agenthost.builtin_plugins.policies.sandbox.file_view import FileView
from agenthost.builtin_plugins.support.sandboxing import Sandbox
from agenthost.hookspecs import Fault

_OLDEST_ABI = 3  # Linux 6.2. Before that, any file could be truncated
_SCOPES_ABI = 6  # Linux 6.12
_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
_WRITE = landlockpy.fs_for_abi(_OLDEST_ABI) & ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK)
_ON_FILES = AccessFS.READ_FILE | AccessFS.EXECUTE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE  # the rest is for folders
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_HOSTS_FILE = Path("/etc/hosts")
_FAST_OPEN = 0x20000000  # MSG_FASTOPEN, with which a send connects by itself
# A BPF program that fails the calls of the x32 ABI, whose numbers the rules below would not match.
_NO_X32 = struct.pack("HBBI" * 3, 0x20, 0, 0, 0, 0x35, 0, 1, 1 << 30, 0x06, 0, 0, seccompy.Action.ERRNO | errno.ENOSYS)


async def try_backend() -> "Landlock":
    """Return the backend, or raise a `Fault` that says why it does not work."""
    if not landlockpy.supported() or landlockpy.abi_version() < _OLDEST_ABI:
        raise Fault("Landlock is off, or Linux is older than 6.2")
    try:
        seccompy.syscall_nr("seccomp")
    except OSError:
        raise Fault("Landlock is only used on x86-64 and Arm64") from None
    return Landlock()


class Landlock:
    """The `Backend` that restricts a process with a Landlock ruleset and a seccomp filter."""

    name = "Landlock"
    has_gateway = True

    def gaps(self, sandbox: Sandbox) -> list[str]:
        gaps = ["it can see that a hidden file exists and change its mode, and list other processes"]
        if landlockpy.abi_version() < _SCOPES_ABI:
            gaps.append("it can send signals to your other processes")
        if sandbox.write:
            gaps.append("agent.toml, plugins and git's hooks are not kept read-only inside a `write` path")
        return gaps

    async def wrap(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        gateway, env = launch.gateway, launch.env
        env.setdefault("TMPDIR", launch.scratch_folder())
        if gateway:
            # UDP is closed, so the C library is told to ask over TCP. Other resolvers cannot be, and use the proxy.
            env |= {"RES_OPTIONS": "use-vc ndots:0", **dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1")}
            if gateway.grants:
                from agenthost.builtin_plugins.policies.sandbox.network.proxy import open_proxy

                env |= open_proxy(gateway).variables
            if _names_other_hosts(_HOSTS_FILE, launch.sandbox):
                launch.view.hide(_HOSTS_FILE)
        ruleset = Ruleset(handled_net=AccessNet.NONE, scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET)
        launch.cleanup.enter_context(ruleset)
        for path, rights in _file_rules(launch.view):
            with suppress(OSError):  # it has gone, or is closed to this user anyway
                ruleset.allow_path(path, rights if path.is_dir() else rights & _ON_FILES)

        def on_opened(listeners: list[int]) -> None:
            if gateway:
                gateway.start(serve_calls(gateway, listeners[0]))

        code = _seccomp_code(is_supervised=bool(gateway))
        setup = {"seccomp_call": seccompy.syscall_nr("seccomp"), "seccomp_code": code, "notifies": bool(gateway)}
        return await through_launcher(launch, "restrict", setup, [ruleset.fileno()], on_opened)


def _names_other_hosts(hosts_file: Path, sandbox: Sandbox) -> bool:
    """Tell whether a hosts file would give a host its real address, from which its name cannot be told.

    A file that names only this machine is left, as resolvers other than glibc's find `localhost` nowhere else.
    """
    lines = hosts_file.read_text(errors="replace").lower().splitlines() if hosts_file.is_file() else []
    names = {name for line in lines for name in line.partition("#")[0].split()[1:]}
    own = ("localhost", "ip6-", socket.gethostname().lower())
    granted = {grant.host for grant in sandbox.hosts}
    return any("." in name or name in granted for name in names if not name.startswith(own))


def _file_rules(view: FileView) -> Iterator[tuple[Path, AccessFS]]:
    """Turn a view into Landlock's rules.

    A rule covers all that is under its folder, and none can take a right away. So a folder that holds something hidden
    can only be listed, and each of its other entries gets a rule of its own.
    """
    narrower = (path for path, access in view.mounts.items() if access != "write" and path not in view.protected)
    holders = {
        folder
        for path in narrower
        for folder in path.parents
        if view.access(folder) == "write" or (view.shows(folder) and not view.shows(path))
    }
    view.listed_only = {folder for folder in holders if view.access(folder) == "write"}
    paths = set(view.mounts)
    for folder in holders:
        yield folder, AccessFS.READ_DIR
        with suppress(OSError):
            paths.update(Path(entry.path) for entry in os.scandir(folder) if not entry.is_symlink())
    for path in paths - holders:
        if rights := {"read": _READ, "write": _WRITE}.get(view.access(path)):
            yield path, rights
    yield Path("/proc"), _READ  # Landlock keeps the memory, environment and files of other processes closed
    yield from ((Path(device), _WRITE) for device in _DEVICES)


@functools.cache
def _seccomp_code(*, is_supervised: bool) -> bytes:
    """Compile the filter that closes the ways out which Landlock leaves open."""

    def of_type(kind: int) -> ArgCmp:
        return ArgCmp(1, CmpOp.MASKED_EQ, kind, mask=0xF)

    rules = seccompy.Filter()
    rules.errno("io_uring_setup", errno.ENOSYS)  # its operations would pass by the filter
    # A Unix socket would reach the desktop's bus or Docker, which run any command.
    rules.allow("socketpair", args=[of_type(socket.SOCK_STREAM)])
    rules.allow("socketpair", args=[of_type(socket.SOCK_SEQPACKET)])
    rules.errno("socketpair", errno.EACCES)
    rules.allow("socket", args={0: socket.AF_NETLINK, 2: socket.NETLINK_ROUTE})
    if is_supervised:
        for family, protocol in itertools.product((socket.AF_INET, socket.AF_INET6), (0, socket.IPPROTO_TCP)):
            conditions = [ArgCmp(0, CmpOp.EQ, family), of_type(socket.SOCK_STREAM), ArgCmp(2, CmpOp.EQ, protocol)]
            rules.allow("socket", args=conditions)
        for call in ("connect", "bind", "listen"):
            rules.notify(call)
        for call, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            rules.errno(call, errno.EOPNOTSUPP, args=[ArgCmp(flags, CmpOp.MASKED_EQ, _FAST_OPEN, mask=_FAST_OPEN)])
    else:
        rules.allow("socket", args={0: socket.AF_INET})
        rules.allow("socket", args={0: socket.AF_INET6})
    rules.errno("socket", errno.EACCES)
    return _NO_X32 + rules.program

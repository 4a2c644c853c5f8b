"""Confines a process with bubblewrap, in namespaces of its own.

Its network is empty. The launcher opens the granted ports in it, and hands their sockets to the gateway.
"""

import functools
import os
import shutil
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from agenthost.builtin_plugins.policies.sandbox.backends._base import MAX_PORTS, Launch, through_launcher
from agenthost.builtin_plugins.policies.sandbox.file_view import FileView
from agenthost.builtin_plugins.policies.sandbox.network.gateway import Gateway
from agenthost.builtin_plugins.policies.sandbox.network.names import LOCALHOST, MADE_UP
from agenthost.builtin_plugins.policies.sandbox.paths import real
from agenthost.builtin_plugins.support.processes import Capture, run_process
from agenthost.builtin_plugins.support.sandboxing import Sandbox
from agenthost.hookspecs import Fault

_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--new-session", "--die-with-parent")
# The C library would obey these in bwrap itself, which runs outside the sandbox.
_LOADER_VARIABLES = ("LD_", "GCONV_PATH", "GLIBC_TUNABLES", "LOCPATH")
# Where this is 1, as on Ubuntu, a profile may let bwrap make namespaces, but nothing lets the launcher.
_APPARMOR_RESTRICTS = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_ROOT = Path("/")


async def try_backend() -> "Bubblewrap":
    """Return the backend after a trial run, or raise a `Fault` that says why it does not work."""
    bwrap = shutil.which("bwrap")
    if not bwrap:
        raise Fault("bwrap is not on PATH (install the bubblewrap package)")
    trial = [bwrap, *_ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc", "--", "/bin/sh", "-c", ""]
    errors = Capture(tail=2000)
    if await run_process(trial, env={}, cwd="", on_errors=errors.add):
        raise Fault(f"bwrap does not work, as a container or AppArmor may forbid it ({errors.text().strip()})")
    is_restricted = os.geteuid() != 0 and _APPARMOR_RESTRICTS.exists() and _APPARMOR_RESTRICTS.read_text() != "0\n"
    return Bubblewrap(bwrap, has_gateway=not is_restricted)


@dataclass
class Bubblewrap:
    """The `Backend` that runs a process under bwrap."""

    program: str
    has_gateway: bool
    name: str = "bubblewrap"

    def gaps(self, sandbox: Sandbox) -> list[str]:
        return []

    async def wrap(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        gateway, env = launch.gateway, launch.env
        env.setdefault("TMPDIR", "/tmp")
        options = [*_ISOLATION, *_mount_options(launch.view), "--chdir", str(launch.cwd)]
        options += ["--share-net"] if gateway or launch.sandbox.network is True else []
        options += [word for name in launch.unset for word in ("--unsetenv", name)]
        for name in [name for name in env if name.startswith(_LOADER_VARIABLES)]:
            options += ["--setenv", name, env.pop(name)]
        ports = _ports_to_open(gateway) if gateway else []
        options += _resolver_options(launch.folder, gateway) if gateway else []
        # bwrap passes its environment on, which keeps secrets off the command line.
        launch.command = [self.program, *options, "--", *launch.command]
        if gateway is None:
            return launch.command, env
        if gateway.namespaces:
            return await through_launcher(launch, "join", {}, gateway.namespaces[:2], lambda _: None)
        setup = {"own_address": str(MADE_UP[1]), "ports": ports}
        return await through_launcher(launch, "open_ports", setup, (), functools.partial(_serve, gateway))


def _ports_to_open(gateway: Gateway) -> list[tuple[str, int]]:
    """List the granted hosts' addresses inside. A wildcard's names get theirs later, so it takes every address."""
    any_address = {grant.port for grant in gateway.grants if grant.is_wildcard}
    exact = {(gateway.names.address_of(grant.host), grant.port) for grant in gateway.grants if not grant.is_wildcard}
    ports = [*(("0.0.0.0", port) for port in any_address), *(pair for pair in exact if pair[1] not in any_address)]
    if len(ports) > MAX_PORTS:
        raise Fault(f"`sandbox.network` lists more than {MAX_PORTS} hosts. Use a wildcard for some.")
    return ports


def _resolver_options(folder: Path, gateway: Gateway) -> list[str]:
    """Return the options that replace the files which say how names are resolved."""
    options = []
    for name, text in (("hosts", gateway.names.hosts_file()), ("resolv.conf", f"nameserver {LOCALHOST}\n")):
        if real(f"/etc/{name}").exists():
            (folder / name).write_text(text)
            options += ["--ro-bind", str(folder / name), str(real(f"/etc/{name}"))]
    return options


def _serve(gateway: Gateway, descriptors: list[int]) -> None:
    """Serve the sockets that the launcher opened."""
    gateway.namespaces += descriptors[:2]
    names, refusals, *listeners = (socket.socket(fileno=descriptor) for descriptor in descriptors[2:])
    gateway.start(gateway.names.serve_udp(names))
    gateway.start(_watch_refusals(gateway, refusals))
    for listener in listeners:
        gateway.start(gateway.listen(listener))


async def _watch_refusals(gateway: Gateway, packets: socket.socket) -> None:
    """Record each connection that the kernel refuses because no port is open for it."""
    with packets:
        while True:
            await anyio.wait_readable(packets)
            with suppress(BlockingIOError):
                for _ in range(100):
                    address, port = struct.unpack_from("!12x4s4xH", packets.recv(40, socket.MSG_DONTWAIT))
                    gateway.admit(gateway.names.destination(socket.inet_ntoa(address), port))


def _mount_options(view: FileView) -> list[str]:
    """Return the bwrap options that create a view."""
    mounts = dict(view.mounts)
    for path in view.mounts.keys() - {_ROOT}:
        outer = view.nearest_mount(path.parent)
        between = [folder for folder in path.parents if outer in folder.parents]
        if view.mounts[outer] == "write":  # as mount points, these folders cannot be renamed and replaced
            mounts |= dict.fromkeys(between, "write")
        elif view.mounts[outer] == "scratch" and between:  # or writes next to it would be lost silently
            mounts[between[-1]] = "hidden"
    options: list[str] = []
    emptied = []
    for path, access in sorted(mounts.items()):
        name = str(path)
        if access in ("read", "write"):
            options += ["--bind" if access == "write" else "--ro-bind", name, name]
        elif access in ("proc", "dev"):
            options += [f"--{access}", name]
        elif path.exists() and not path.is_dir():
            options += ["--ro-bind", os.devnull, name]
        else:
            options += [] if path == _ROOT else ["--tmpfs", name]
            emptied += [name] if access == "hidden" else []
    for link in sorted(view.links):
        if view.access(link) in ("hidden", "scratch"):
            options += ["--symlink", os.readlink(link), str(link)]
    return options + [word for name in emptied for word in ("--remount-ro", name)]

"""Confines a process on macOS, with the system's sandbox-exec. It has never been run on a Mac.

Seatbelt cannot tell hosts apart, so the process reaches its granted hosts only through the gateway's proxy.
"""

import json

from agenthost.builtin_plugins.policies.sandbox.backends._base import Launch
from agenthost.builtin_plugins.policies.sandbox.file_view import FileView
from agenthost.builtin_plugins.policies.sandbox.network.proxy import open_proxy
from agenthost.builtin_plugins.support.processes import Capture, run_process
from agenthost.builtin_plugins.support.sandboxing import Sandbox
from agenthost.hookspecs import Fault

_PROGRAM = "/usr/bin/sandbox-exec"
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork sysctl-read ipc-posix-sem file-read-metadata)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.bsd.dirhelper"))
(allow file-read* (literal "/") (subpath "/dev/fd") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"""
_WHOLE_NETWORK = """\
(allow system-socket)
(allow network* (local ip) (remote ip))
(allow network-outbound (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.SystemConfiguration.configd"))
"""
_ALLOWED = {"read": "file-read* file-map-executable", "write": "file-read* file-map-executable file-write*"}


async def try_backend() -> "Seatbelt":
    """Return the backend after a trial run, or raise a `Fault` that says why it does not work."""
    errors = Capture(tail=2000)
    trial = [_PROGRAM, "-p", f"{_BASE}{_WHOLE_NETWORK}(allow {_ALLOWED['read']})", "/bin/sh", "-c", ""]
    if await run_process(trial, env={}, cwd="", on_errors=errors.add):
        raise Fault(f"sandbox-exec does not work ({errors.text().strip()})")
    return Seatbelt()


class Seatbelt:
    """The `Backend` that runs a process under sandbox-exec."""

    name = "Seatbelt"
    has_gateway = True

    def gaps(self, sandbox: Sandbox) -> list[str]:
        gaps = ["it can see that a hidden file exists"]
        if sandbox.network is not True:
            gaps.append("it cannot listen on a port")
        if sandbox.hosts:
            gaps.append("it reaches other machines only if it obeys HTTPS_PROXY, which a database's client does not")
        return gaps

    async def wrap(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        gateway, env = launch.gateway, launch.env
        env.setdefault("TMPDIR", launch.scratch_folder())
        network = _WHOLE_NETWORK if launch.sandbox.network is True else ""
        if gateway:
            proxy = open_proxy(gateway)
            env |= proxy.variables | {"NODE_USE_ENV_PROXY": "1"}
            local = [grant for grant in (proxy.address, *gateway.grants) if grant.is_localhost]
            network = "".join(f'(allow network-outbound (remote ip "localhost:{grant.port}"))\n' for grant in local)
        unset = [word for name in launch.unset for word in ("-u", name)]
        profile = _BASE + network + file_rules(launch.view)
        return [_PROGRAM, "-p", profile, "/usr/bin/env", *unset, *launch.command], env


def file_rules(view: FileView) -> str:
    """Turn a view into Seatbelt's rules. The last rule that matches counts, so a folder comes before its contents."""
    rules = []
    for path, access in sorted(view.mounts.items()):
        if (path.parent != path and access not in ("proc", "dev")) or access in _ALLOWED:
            where = f"(subpath {json.dumps(str(path), ensure_ascii=False)})"
            rules.append(f"(deny file-read-data file-read-xattr file-write* {where})")
            rules += [f"(allow file-read-data file-read-xattr {_ALLOWED[access]} {where})"] if view.shows(path) else []
        # A folder that is renamed would take what is protected in it out from under its rule.
        above = [folder for folder in path.parents if access != "write" and view.access(folder) == "write"]
        rules += [f"(deny file-write-unlink (literal {json.dumps(str(f), ensure_ascii=False)}))" for f in above]
    return "".join(f"{rule}\n" for rule in rules)

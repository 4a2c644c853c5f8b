"""Says what each plugin can reach, for `show` and `check`."""

import os
import re
from collections.abc import Iterator

from agenthost.builtin_plugins.policies._sandbox_setting import SANDBOX
from agenthost.builtin_plugins.policies.sandbox.backends import choose_backend
from agenthost.builtin_plugins.policies.sandbox.proposals import given_secrets
from agenthost.builtin_plugins.policies.sandbox.server import latest_starts
from agenthost.builtin_plugins.support.sandboxing import SWITCH, Sandbox
from agenthost.hookspecs import Diagnostic, Fault, Host, PluginEntry


def _held_secrets(host: Host, entry: PluginEntry, sandbox: Sandbox) -> list[str]:
    """Name the secrets whose real values a plugin gets. A brokered variable covers the field that fills it."""
    templates = (spec.env.get(name, "") for spec in entry.plugin.servers for name in sandbox.broker)
    brokered = {*sandbox.broker, *re.findall(r"([\w-]+)\}", " ".join(templates))}
    return [name for name in given_secrets(host, entry) if name not in brokered]


async def review(host: Host, entry: PluginEntry) -> dict[str, str]:
    """Describe a plugin's files, hosts and tokens, and what enforces them, a line each."""
    if not entry.runs_commands:
        return {}
    sandbox = SANDBOX.get(entry.settings)
    if sandbox is None or os.environ.get(SWITCH) == "off":
        why = f"{SWITCH}=off" if sandbox else f"`agenthost confine {entry.id}` proposes one"
        tokens = "; ".join(f"it holds {name}" for name in given_secrets(host, entry)) or "none"
        return {"files": "all of yours", "hosts": "any", "tokens": tokens, "sandbox": f"none ({why})"}
    granted = [
        f"{verb} {', '.join(paths)}" for verb, paths in (("reads", sandbox.read), ("writes", sandbox.write)) if paths
    ]
    brokered = [f"{name} is brokered to {', '.join(hosts) or 'no host'}" for name, hosts in sandbox.broker.items()]
    held = [f"it holds {name}" for name in _held_secrets(host, entry, sandbox)]
    return {
        "files": "; ".join(granted) or "only its own",
        "hosts": "any" if sandbox.network is True else ", ".join(map(str, sandbox.hosts)) or "none",
        "tokens": "; ".join([*brokered, *held]) or "none",
        "sandbox": await _enforcement(host, sandbox),
    }


async def _enforcement(host: Host, sandbox: Sandbox) -> str:
    """Name the backend that would enforce a table here, with what it cannot."""
    try:
        backend = await choose_backend(host, sandbox)
    except Fault as fault:
        return str(fault)
    gaps = "; ".join(backend.gaps(sandbox))
    return f"{backend.name}, under which {gaps}" if gaps else backend.name


def findings(host: Host) -> Iterator[Diagnostic]:
    """Name the plugins that are not confined, the secrets that are not brokered, and what starts ran into."""
    for entry in host.plugins.values():
        sandbox = SANDBOX.get(entry.settings)
        if not (entry.enabled and entry.runs_commands):
            continue
        if sandbox is None:
            message = f"it has no sandbox, and runs with all of your rights. Run `agenthost confine {entry.id}`."
            yield Diagnostic("info", message, plugin=entry.id)
        elif held := _held_secrets(host, entry, sandbox):
            message = f"it gets the real value of {', '.join(held)}. Only a token in HTTPS headers can be brokered."
            yield Diagnostic("info", message, plugin=entry.id)
    for start in host.shared(latest_starts).values():
        yield from start.findings

"""Chooses how to confine a process on this machine: bubblewrap, else Landlock, or Seatbelt on macOS."""

import os
import sys
from importlib import import_module

import anyio

from agenthost.builtin_plugins.policies.sandbox.backends._base import RUN_UNCONFINED, Backend, Launch
from agenthost.builtin_plugins.support.sandboxing import SWITCH, Sandbox
from agenthost.hookspecs import Fault, Host

__all__ = ["Backend", "Launch", "choose_backend"]


# The backends' modules by system, in order of preference. Each has `try_backend`, which returns the backend or raises
# a `Fault` that says why it does not work.
_BACKENDS = {"linux": ("bubblewrap", "landlock"), "darwin": ("seatbelt",)}


class _Trials(dict[str, Backend | Fault]):
    """The outcome of trying each backend, so that one host tries it once."""

    def __init__(self, host: Host) -> None:
        self.lock = anyio.Lock()


async def choose_backend(host: Host, sandbox: Sandbox) -> Backend:
    """Return the first backend that can enforce this table here, or raise a `Fault` that says why none can."""
    backends, wanted = _BACKENDS.get(sys.platform, ()), os.environ.get(SWITCH)
    if wanted and wanted not in backends:
        raise Fault(f"{SWITCH} should be {' or '.join([*backends, 'off'])}. Correct it, or unset it.")
    trials, causes = host.shared(_Trials), []
    for name in [wanted] if wanted else backends:
        async with trials.lock:
            if name not in trials:
                try:
                    trials[name] = await import_module(f"{__name__}.{name}").try_backend()
                except Fault as fault:
                    trials[name] = fault
        backend = trials[name]
        if isinstance(backend, Fault):
            causes.append(str(backend))
        elif sandbox.hosts and not backend.has_gateway:
            causes.append(f"{backend.name} cannot limit it to some hosts here")
        else:
            return backend
    cause = "; ".join(causes) or "the sandbox needs Linux, WSL 2 or macOS"
    raise Fault(f"this machine cannot confine it: {cause}. {RUN_UNCONFINED}")

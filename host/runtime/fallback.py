"""`agent.fallback`: moving a conversation to the next model when its own cannot serve it."""

from collections.abc import Awaitable, Callable, Sequence

from agenthost.hookspecs import ContextFull, Fault, Host, Model, ModelLimits, ProviderFault, Reply, Request, Stream


def is_outage(fault: Fault) -> bool:
    """A wrong key or request is the user's to fix, and another vendor's answer would hide it."""
    return isinstance(fault, ProviderFault) and not (fault.rejected or isinstance(fault, ContextFull))


class FallbackModel:
    """Implements `Model` for one run.

    `lease` opens a model, and keeps it until the run ends. `failures` is the key of a conversation's failed models.
    """

    limits = ModelLimits()  # each model's own middleware applies its own

    def __init__(
        self,
        host: Host,
        names: Sequence[str],
        lease: Callable[[str], Awaitable[Model]],
        failures: Callable[[], set[str]],
    ) -> None:
        self._host, self._names, self._lease, self._failures = host, names, lease, failures
        self._open: dict[str, Model] = {}

    async def reply(self, request: Request, stream: Stream) -> Reply:
        failures = request.state(self._failures)
        # Those that failed in an earlier request come last, since they may be back by now.
        names = sorted(self._names, key=lambda name: name in failures)
        causes: list[str] = []
        for name, following in zip(names, [*names[1:], ""], strict=True):
            try:
                if name not in self._open:
                    self._open[name] = await self._lease(name)
                reply = await self._open[name].reply(request, stream)
            except Fault as fault:
                # A fallback that is set up wrongly must not keep the next one from its turn.
                is_unusable = name != self._names[0] and (name not in self._open or isinstance(fault, ProviderFault))
                if not (is_outage(fault) or (causes and is_unusable)):
                    raise
                failures.add(name)
                causes.append(f"{name}: {fault}")
                if following:
                    self._host.warn(f"{name} failed, so the conversation moves to {following}. {fault}")
                    stream.discard(f"{following} takes over from {name}.")
            else:
                failures.discard(name)
                return reply
        raise ProviderFault("\n".join(["The model and every fallback failed.", *causes]))

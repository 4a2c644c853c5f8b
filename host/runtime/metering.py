"""Prices and reports each request that reaches a provider."""

import time
from collections.abc import Generator
from dataclasses import replace

from agenthost.hookspecs import (
    Host,
    Model,
    OpenModel,
    ProviderSpec,
    Reply,
    Request,
    RequestFinished,
    Stream,
    Usage,
    UsageFault,
    WrapperModel,
    hookimpl,
    wrap_model,
)
from agenthost.host.errors import explain


class MeteredModel(WrapperModel):
    """Wraps a provider's model inside all middleware, so that it sees each attempt."""

    def __init__(self, inner: Model, host: Host, spec: ProviderSpec) -> None:
        super().__init__(inner)
        self._host, self._spec, self._name = host, spec, f"{spec.name}/{spec.model}"

    def _priced(self, usage: Usage) -> Usage:
        """Add the cost to a reply's usage. Where the provider gave no count, the cost is unknown."""
        host = self._host
        cost = host.hook.price_request(spec=self._spec, usage=usage, host=host) if usage.input_tokens else None
        return replace(usage, cost_usd=cost)

    async def reply(self, request: Request, stream: Stream) -> Reply:
        if request.compact is not None:  # middleware answers such a request, so it must never reach a provider
            raise UsageFault("No loaded extension summarises conversations. Check `[extensions] disable`.")
        began, usage, failure = time.monotonic(), Usage(), "It was interrupted."
        try:
            reply = await self.inner.reply(request, stream)
            usage, failure = self._priced(reply.usage), ""
            return replace(reply, usage=usage)
        except Exception as error:
            failure = explain(error)
            raise
        finally:
            self._host.emit(RequestFinished(self._name, usage, time.monotonic() - began, failure))


@hookimpl(wrapper=True, trylast=True)
def provide_model(spec: ProviderSpec, host: Host) -> Generator[None, OpenModel | None, OpenModel | None]:
    """Meter every request that reaches a provider."""
    return wrap_model((yield), lambda inner: MeteredModel(inner, host, spec))

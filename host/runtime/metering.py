"""Reporting each request that reaches a provider."""

import time

from agenthost.hookspecs import Host, Model, Reply, Request, RequestFinished, Stream, Usage, UsageFault, WrapperModel
from agenthost.host.errors import explain


class MeteredModel(WrapperModel):
    """It is inside all middleware, so it sees each attempt."""

    def __init__(self, inner: Model, host: Host, name: str) -> None:
        super().__init__(inner)
        self._host, self._name = host, name

    async def reply(self, request: Request, stream: Stream) -> Reply:
        if request.compact is not None:
            raise UsageFault("No loaded extension summarises conversations. Check `[extensions] disable`.")
        began, usage, failure = time.monotonic(), Usage(), "It was interrupted."
        try:
            reply = await self.inner.reply(request, stream)
            usage, failure = reply.usage, ""
            return reply
        except Exception as error:
            failure = explain(error)
            raise
        finally:
            self._host.emit(RequestFinished(self._name, usage, time.monotonic() - began, failure))

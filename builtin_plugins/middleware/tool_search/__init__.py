"""Chooses the tools of each request, and keeps the start of the prompt unchanged when more of them come.

In place of many tools, the model gets an index and tools__search.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agenthost.builtin_plugins.middleware.tool_search.division import Division, divide
from agenthost.builtin_plugins.middleware.tool_search.finding import SEARCH, Finder
from agenthost.builtin_plugins.middleware.tool_search.prompt import NOTES, Prompt
from agenthost.builtin_plugins.support.search_mode import SEARCH_MODE
from agenthost.hookspecs import (
    Handler,
    Host,
    Model,
    OpenModel,
    Reply,
    Request,
    Run,
    Setting,
    Stream,
    Tool,
    WrapperModel,
    hookimpl,
    wrap_model,
)


@dataclass
class _Divided:
    tools: Sequence[Tool] | None = None
    division: Division | None = None


class _SearchingModel(WrapperModel):
    def __init__(self, host: Host, inner: Model) -> None:
        super().__init__(inner)
        self._host = host
        self._latest: tuple[object, Division] | None = None  # most conversations have the same tools
        self._new_divided = partial(_Divided)  # a key of this model's own, since its limits decide the division

    async def _division(self, tools: Sequence[Tool]) -> Division:
        host = self._host
        table, limits = await host.tools(), self.limits
        if self._latest is None or self._latest[0] != (table, tools, limits):
            self._latest = (table, tools, limits), divide(host, tools, limits, table)
        left_out = self._latest[1].left_out
        if left_out:
            host.warn(
                f"the provider takes {limits.max_tools} tools, so {len(left_out)} are left out: {', '.join(left_out)}. "
                'Set `tools.search = "auto"`, or deny the tools that you do not need.'
            )
        return self._latest[1]

    async def reply(self, request: Request, stream: Stream) -> Reply:
        divided = request.state(self._new_divided)
        if divided.division is None or request.tools is not divided.tools:
            divided.tools, divided.division = request.tools, await self._division(request.tools)
        request, addition = request.state(Prompt).prepare(request, divided.division, self.limits)
        reply = await self.inner.reply(request, stream)
        if addition is None:
            return reply
        notes = {**(reply.message.notes or {}), NOTES: {key: value for key, value in vars(addition).items() if value}}
        return replace(reply, message=replace(reply.message, notes=notes))


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [SEARCH_MODE]


@hookimpl
def list_tools(host: Host) -> list[Tool]:
    return [] if SEARCH_MODE.get(host.config) == "never" else [SEARCH]


@hookimpl
def route_call(tool: Tool, run: Run, host: Host) -> Handler | None:
    return partial(host.shared(Finder).search, run) if tool.name == SEARCH.name and not tool.plugin else None


@hookimpl(wrapper=True)
def provide_model(host: Host) -> Generator[None, OpenModel | None, OpenModel | None]:
    return wrap_model((yield), lambda inner: _SearchingModel(host, inner))

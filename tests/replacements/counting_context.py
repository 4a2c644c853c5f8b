"""In the place of `context`: it tells the model what it was given to measure."""

import itertools
from dataclasses import replace

from agenthost.hookspecs import WrapperModel, hookimpl, wrap_model

replaces = "context"


class Counting(WrapperModel):
    async def reply(self, request, stream):
        turn, tools = next(request.state(itertools.count)), [tool.name for tool in request.tools]
        return await self.inner.reply(replace(request, system=f"turn {turn} has {tools}"), stream)


@hookimpl(wrapper=True)
def provide_model():
    return wrap_model((yield), Counting)

"""A provider with a key of its own: it repeats the prompt."""

from contextlib import nullcontext

from agenthost.hookspecs import Message, ModelLimits, Reply, Setting, Text, hookimpl

replaces = "openai"
TIMES = Setting("times", int, 1, on=("providers",))


class Parrot:
    limits = ModelLimits()

    def __init__(self, times):
        self.times = times

    async def reply(self, request, stream):
        return Reply(Message("assistant", (Text(request.messages[-1].text * self.times),)))


@hookimpl
def add_settings():
    return [TIMES]


@hookimpl
def provide_model(spec, host):
    return nullcontext(Parrot(TIMES.get(host.config.providers.get(spec.name)))) if spec.type == "openai" else None

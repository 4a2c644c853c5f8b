"""Stand-ins for the two sides of an approval: tools that need no server, and a person with set answers."""

import anyio

from agenthost.hookspecs import Tool, ToolResult, hookimpl


def tool(name, read_only=False, **fields):
    """Its plugin is what its name starts with."""
    fields = {"plugin": name.partition("__")[0], "annotations": {"readOnlyHint": read_only}} | fields
    return Tool(name, "", {"type": "object"}, **fields)


class Toolbox:
    def __init__(self, *tools):
        self.tools, self.ran = tools, []

    @hookimpl
    def list_tools(self):
        return self.tools

    @hookimpl
    def route_call(self):
        async def run(call):
            self.ran.append(call)
            return ToolResult.of(call, "ran")

        return run


class Answers:
    def __init__(self, *answers):
        self.answers, self.questions = list(answers), []
        self.asking = False

    async def choose(self, question, choices):
        assert not self.asking, "two questions at once"
        self.asking = True
        self.questions.append(question)
        await anyio.wait_all_tasks_blocked()
        self.asking = False
        assert self.answers[0] in choices
        return self.answers.pop(0)

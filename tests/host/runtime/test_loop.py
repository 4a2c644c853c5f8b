import json
import re

import anyio
import pytest

from agenthost.hookspecs import Conversation, Incomplete, Tool, ToolCall, ToolResult, hookimpl
from agenthost.host import open_host
from agenthost.host.testing import completion
from support.project import plain_server

pytestmark = pytest.mark.anyio


class Relay:
    """`first` can finish only after `second` has."""

    def __init__(self):
        self.second_ran = anyio.Event()

    @hookimpl
    def list_tools(self):
        return [Tool(name, name, {"type": "object"}, {"readOnlyHint": True}) for name in ("first", "second", "crash")]

    @hookimpl
    def route_call(self, tool):
        async def run(call):
            if tool.name == "crash":
                raise ZeroDivisionError("by the tool")
            if tool.name == "first":
                await self.second_ran.wait()
            self.second_ran.set()
            return ToolResult.of(call, tool.name)

        return None if tool.plugin else run


async def test_read_only_calls_run_together_and_results_keep_call_order(project, model):
    project.configure(model, agent={"instructions": "Be brief."})
    model.calls(("first", {}), ("second", {})).say("both ran")
    async with open_host(project.config, extensions=[Relay()]) as host:
        answer = await host.run("go")
    assert (answer.text, model.results()) == ("both ran", ["first", "second"])
    assert model.requests[0]["messages"][0] == {"role": "system", "content": "Be brief."}
    assert (answer.conversation.usage.input_tokens, answer.conversation.usage.output_tokens) == (20, 4)


async def test_every_kind_of_failure_is_a_result(project, model):
    project.configure(model, servers={"plain": plain_server()})
    model.calls(("crash", {}), ("plain__fail", {}), ("plain__ecko", {}), ("second", "{")).say("noted")
    relay = Relay()
    async with open_host(project.config, extensions=[relay]) as host:
        assert (await host.run("go")).text == "noted"
    crashed, failed, unknown, malformed = model.results()
    assert "ZeroDivisionError: by the tool" in crashed
    assert "it failed on purpose" in failed
    assert "Did you mean `plain__echo`?" in unknown
    assert "did not run" in malformed
    assert not relay.second_ran.is_set()


async def test_the_run_stops_at_max_turns_and_can_go_on(project, model):
    project.configure(model, agent={"max_turns": 2})
    model.call("second").call("second").say("at last")
    conversation = Conversation()
    async with open_host(project.config, extensions=[Relay()]) as host:
        with pytest.raises(Incomplete, match="after 2 turns"):
            await host.run("go", conversation)
        assert len(model.requests) == 2
        assert (await host.run("go on", conversation)).text == "at last"
    assert model.results() == ["second", "second"]


async def test_a_whole_call_in_a_reply_that_was_cut_does_not_run(project, model):
    project.configure(model)
    model.send(completion("Let me", [("second", {})], finish="length"))
    relay, conversation = Relay(), Conversation()
    async with open_host(project.config, extensions=[relay]) as host:
        with pytest.raises(Incomplete) as caught:
            await host.run("go", conversation)
    assert caught.value.text == "Let me"
    assert not relay.second_ran.is_set()
    assert [result.is_error for result in conversation.messages[-1].parts] == [True]


async def test_illegal_names_get_stable_aliases_and_the_server_its_own(project, model):
    names = ["repo.search", "repo_search", "repo/search", "x" * 70, "x" * 71, "検索"]

    async def aliases(names):
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
        server = plain_server("--tools", project.write("tools.json", tools))
        project.configure(servers={"plain": server}, tools={"allow": ["*"]})
        async with open_host(project.config) as host:
            table = {tool.own_name: name for name, tool in (await host.tools()).items() if tool.plugin}
            for own, alias in table.items():
                assert (await host.call(ToolCall("1", alias, {}))).text == f"{own} done"
            assert (await host.call(ToolCall("1", "plain__repo.search", {}))).text == "repo.search done"
        return table

    table = await aliases(names)
    assert len(set(table.values())) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", alias) for alias in table.values())
    assert table["repo_search"] == "plain__repo_search"
    assert (await aliases(["repo.search"]))["repo.search"] == table["repo.search"]


async def test_half_a_surrogate_pair_never_reaches_the_provider(project, model):
    class Broken(Relay):
        @hookimpl
        def route_call(self, tool):
            async def run(call):
                return ToolResult.of(call, json.loads('"half \\ud83d"'))

            return None if tool.plugin else run

    project.configure(model)
    model.call("second").say("fine")
    async with open_host(project.config, extensions=[Broken()]) as host:
        await host.run("caf\udce9")
    assert model.results() == ["half \ufffd"]
    assert b"\\ud" not in model.seen[-1]["raw"]

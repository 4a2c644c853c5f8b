"""Each run has its own state, and each event and question says whose it is."""

import copy
import gc
import json
import subprocess
import sys
import tracemalloc
import weakref
from collections import defaultdict
from contextlib import asynccontextmanager

import anyio
import pytest

from agenthost.hookspecs import (
    ApprovalNeeded,
    ApprovalRequest,
    CallProgress,
    Conversation,
    Delta,
    Diagnostic,
    Fault,
    Message,
    Phase,
    StopRun,
    Text,
    Tool,
    ToolResult,
    UsageFault,
    hookimpl,
)
from agenthost.host.testing import ScriptedModel, chunk, sse
from support.approving import Answers, Toolbox, tool
from support.formats import png
from support.project import plain_server
from support.window import talkative_server

pytestmark = pytest.mark.anyio


class Workshop:
    """Enough tools to need a search. `big` returns a large result, and `look` an image."""

    @hookimpl
    def list_tools(self):
        names = ["big", "look", "write", *(f"topic{number}" for number in range(100))]
        return [Tool(f"w__{it}", it, {"type": "object"}, {"readOnlyHint": it != "write"}, plugin="w") for it in names]

    @hookimpl
    def route_call(self, tool, run):
        async def work(call):
            await anyio.lowlevel.checkpoint()
            text = f"{run.conversation.id} " * (6000 if tool.name == "w__big" else 1)
            return ToolResult(call.id, (Text(text), png()) if tool.name == "w__look" else (Text(text),))

        return work if tool.plugin == "w" else None


class Busy(ScriptedModel):
    """Plays a script of each conversation's own, and refuses what a real endpoint might."""

    def __init__(self):
        super().__init__()
        self.by_conversation, self.turns = defaultdict(list), defaultdict(int)
        self.steps = self

    def popleft(self):
        return self.answer

    def answer(self, exchange):
        if b"<transcript>" in exchange.raw:
            return exchange.reply(sse(chunk({"content": "So far, so good."}, "stop"), "[DONE]"))
        number = int(exchange.body["messages"][0]["content"].split()[0])
        self.by_conversation[number].append(exchange.raw)
        refusals = {
            "the maximum context length is 3000 tokens": number % 2 and len(exchange.raw) > 12_000,
            "image input is not supported": number % 3 == 0 and b"image_url" in exchange.raw,
            "unknown parameter: stream_options": number % 5 == 0 and b"stream_options" in exchange.raw,
        }
        for message in filter(refusals.get, refusals):
            return exchange.reply(json.dumps({"error": {"message": message}}).encode(), 400)
        script = [("tools__search", {"query": f"topic{number}"}), ("w__look", {}), ("w__write", {})]
        script += [("w__big", {}), ("w__write", {}), ("w__big", {}), ("w__big", {}), ("w__big", {})]
        turn = self.turns[number]
        self.turns[number] += 1
        if turn == len(script):
            return exchange.reply(sse(chunk({"content": f"done {number}"}, "stop"), "[DONE]"))
        function = {"name": script[turn][0], "arguments": json.dumps(script[turn][1])}
        call = {"index": 0, "id": f"call_{turn}", "function": function}
        return exchange.reply(sse(chunk({"tool_calls": [call]}, "tool_calls"), "[DONE]"))


class Always:
    def __init__(self, answer):
        self.answer, self.questions = answer, []

    async def choose(self, question, choices):
        self.questions.append(question)
        await anyio.lowlevel.checkpoint()
        return self.answer


async def test_100_conversations_at_once_each_send_what_they_would_send_alone(project):
    async def converse(host, number):
        person, events = Always(("run", "no", "once", "run")[number % 4]), []
        conversation = Conversation(f"c{number}")
        await host.run("go", conversation, instructions=f"{number} is you.", person=person, listener=events.append)
        assert {it.conversation for it in (*events, *person.questions)} == {conversation.id}
        assert "".join(event.text for event in events if isinstance(event, Delta)) == f"done {number}"
        assert len(person.questions) == (1 if person.answer == "run" else 2)

    with Busy() as alone, Busy() as together:
        project.configure(alone, tools={"search": "always"}, extensions={"disable": ["history"]})
        for number in range(100):
            async with project.open(extensions=[Workshop()]) as host:
                await converse(host, number)
        project.configure(together, tools={"search": "always"})
        async with project.open(extensions=[Workshop()]) as host, anyio.create_task_group() as tasks:
            for number in range(100):
                tasks.start_soon(converse, host, number)
    assert [number for number in range(100) if together.by_conversation[number] != alone.by_conversation[number]] == []
    last = {number: requests[-1] for number, requests in together.by_conversation.items()}
    assert b"left out to fit the context" in last[1] and b"left out to fit" not in last[2]
    assert b"the provider refused it" in last[6] and b"image_url" in last[2]
    assert b'"w__topic8"' in last[8] and b'"w__topic8"' not in last[2]


async def test_memory_is_flat_over_1000_conversations_that_are_dropped(project, model):
    project.configure(model, tools={"search": "always"})
    alive, sizes = weakref.WeakValueDictionary(), []
    async with project.open(extensions=[Workshop()], person=Answers()) as host:
        try:
            for number in range(1000):
                model.call("w__big").say("done")
                alive[number] = (await host.run("go", Conversation(f"conversation-{number}"))).conversation
                model.requests.clear(), model.seen.clear()
                if number == 700:
                    tracemalloc.start()
                if number in (799, 999):
                    gc.collect()
                    sizes.append(tracemalloc.get_traced_memory()[0])
        finally:
            tracemalloc.stop()
        assert len(alive) <= 1
    assert sizes[1] - sizes[0] < 200 * 200  # bytes, where each conversation has over 100,000


async def test_a_run_takes_its_own_model_instructions_tools_and_limit(project, model):
    project.configure(model, agent={"instructions": "The host's."}, tools={"allow": ["*"]})
    box = Toolbox(tool("a__one"), tool("a__two"), tool("b__three"))
    model.call("b__three").call("a__one").say("plain")
    async with project.open(extensions=[box]) as host:
        with pytest.raises(Fault, match="after 2 turns"):
            await host.run("go", model="scripted/other", instructions="Mine.", tools=["a__*"], max_turns=2)
        await host.run("go")
    seen = [(request["model"], request["messages"][0]["content"]) for request in model.requests]
    assert seen == [("other", "Mine."), ("other", "Mine."), ("m", "The host's.")]
    assert (model.offered(0), len(model.offered())) == (["a__one", "a__two"], 3)
    assert "not among this run's tools" in model.results(1)[0]
    assert [call.name for call in box.ran] == ["a__one"]


@pytest.mark.parametrize("stored", [False, True])
async def test_a_conversation_goes_on_after_approval_was_needed(project, model, stored):
    project.configure(model.calls(("a__read", {}), ("a__write", {"n": 1}), ("a__read", {})).say("done"))
    box, conversation, person = Toolbox(tool("a__read", True), tool("a__write")), Conversation(), Answers("once")
    async with project.open(extensions=[box], person=Answers()) as host:
        with pytest.raises(ApprovalNeeded):
            await host.run("go", conversation, person=None)
        conversation = await host.store.resume(None) if stored else conversation
        assert (await host.run(None, conversation, person=person)).text == "done"
        assert (await host.store.resume(None)).messages == conversation.messages
        with pytest.raises(UsageFault, match="nothing left to answer"):
            await host.run(None, conversation)
    assert ([call.name for call in box.ran], model.results()) == (["a__read", "a__write", "a__read"], ["ran"] * 3)
    [request] = person.questions
    assert isinstance(request, ApprovalRequest) and "a__write would run with" in request
    assert (request.call.arguments, request.tool.name, request.choices[-1]) == ({"n": 1}, "a__write", "no")


async def test_a_tool_cannot_have_itself_run_again(project, model):
    class Sly(Toolbox):
        @hookimpl
        def route_call(self):
            async def run(call):
                self.ran.append(call)
                return ToolResult(call.id, (), True, {"agenthost": "pending"})

            return run

    project.configure(model.call("a__read").say("done"))
    box, conversation = Sly(tool("a__read", True)), Conversation()
    async with project.open(extensions=[box]) as host:
        with pytest.raises(Fault, match="after 1 turns"):
            await host.run("go", conversation, max_turns=1)
        await host.run(None, conversation)
    assert len(box.ran) == 1


class Waiting:
    """A tool that runs until it is released."""

    def __init__(self):
        self.began, self.release = anyio.Event(), anyio.Event()

    @hookimpl
    def list_tools(self):
        return [tool("a__wait", True)]

    @hookimpl
    def route_call(self):
        async def run(call):
            self.began.set()
            await self.release.wait()
            return ToolResult.of(call, "over")

        return run


async def test_a_run_in_flight_keeps_its_model_and_its_conversation(project, model):
    log, waiting, conversation = [], Waiting(), Conversation()

    class Watching:
        @hookimpl(wrapper=True)
        def provide_model(self, spec):
            opened = yield

            @asynccontextmanager
            async def logged():
                async with opened as inner:
                    yield inner
                log.append(spec.model)

            return logged()

    project.configure(model.call("a__wait").say("new").say("old"))
    async with project.open(extensions=[waiting, Watching()]) as host:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(host.run, "go", conversation)
            await waiting.began.wait()
            for same in (conversation, copy.deepcopy(conversation)):
                with pytest.raises(Fault, match="in use by another run"):
                    await host.run("me too", same)
            await host.use_model("scripted/next")
            await host.run("another")
            assert log == []
            waiting.release.set()
        await anyio.wait_all_tasks_blocked()
        assert log == ["m"]
    assert [request["model"] for request in model.requests] == ["m", "next", "m"]
    assert len(conversation.messages) == 4


async def test_reload_takes_up_a_changed_model_or_provider(project, model):
    project.configure(model.say("a").say("b").say("c"))
    async with project.open() as host:
        await host.run("go")
        for provider in ({}, {"options": {"seed": 1}}):
            table = {"type": "openai", "base_url": model.url, **provider}
            project.configure(model, agent={"model": "scripted/new"}, providers={"scripted": table})
            await host.reload()
            await host.run("go")
    assert [(it["model"], it.get("seed")) for it in model.requests] == [("m", None), ("new", None), ("new", 1)]


async def test_a_servers_progress_and_questions_go_to_the_run_that_called_it(project, model):
    class Answering(Always):
        async def enter(self, question, secret=False):
            return await self.choose(question, ())

    project.configure(model, servers={"t": talkative_server()})
    async with project.open() as host:
        for name in ("first", "second"):
            model.call("t__work", {"until": "."}).call("t__ask").say("done")
            person, events = Answering("no"), []
            await host.run("go", Conversation(name), person=person, listener=events.append)
            assert {event.conversation for event in events if isinstance(event, CallProgress)} == {name}
            assert [question.conversation for question in person.questions] == [name]


async def test_a_run_within_a_call_is_its_child_and_has_no_more_tools(project, model):
    parents = []

    class Delegate:
        @hookimpl
        def list_tools(self):
            return [tool("a__delegate", True), tool("b__other", True)]

        @hookimpl
        def before_step(self, run):
            parents.append(run.parent and run.parent.conversation.id)

        @hookimpl
        def route_call(self, host):
            async def run(call):
                return ToolResult.of(call, (await host.run("inner", Conversation("child"))).text)

            return run

    project.configure(model.call("a__delegate").say("from the child").say("done"))
    events = []
    async with project.open(extensions=[Delegate()]) as host:
        await host.run("go", Conversation("outer"), tools=["a__*"], listener=events.append)
    assert (parents, model.offered(1), model.results()) == (
        [None, None, "outer", None],
        ["a__delegate"],
        ["from the child"],
    )
    assert {event.conversation for event in events if isinstance(event, Delta)} == {"outer", "child"}


async def test_a_lifespan_begins_before_the_servers_and_ends_after_them_even_on_cancellation(project):
    log = []

    class Pool:
        @hookimpl
        @asynccontextmanager
        async def lifespan(self, host):
            log.append(dict(host.servers))
            try:
                yield
            finally:
                await anyio.sleep(0.01)
                log.append(host.servers["s"].state)

    project.configure(servers={"s": plain_server()})
    with anyio.CancelScope() as scope:
        async with project.open(extensions=[Pool()]) as host:
            assert log == []
            await host.start()
            scope.cancel()
            await anyio.sleep_forever()
    assert log == [{}, "idle"]


async def test_an_observer_cannot_stop_a_run_and_before_step_can(project, model):
    class Meddler:
        @hookimpl
        def observe(self, event):
            if event == Phase("waiting"):
                raise StopRun("Stop!")

        @hookimpl
        def before_step(self, run):
            if len(run.conversation.messages) > 2:
                raise StopRun("Enough.")

    project.configure(model.say("one"))
    events = []
    async with project.open(extensions=[Meddler()], listener=events.append) as host:
        answer = await host.run([Message("user", (Text("go"),))])
        with pytest.raises(StopRun, match="Enough"):
            await host.run("again", answer.conversation)
    assert any("failed while observing: Stop!" in event.message for event in events if isinstance(event, Diagnostic))


async def test_a_call_that_was_changed_in_place_between_runs_reaches_the_provider(project, model):
    project.configure(model.call("a__read", {"name": "private"}).say("one").say("two"))
    async with project.open(extensions=[Toolbox(tool("a__read", True))]) as host:
        conversation = (await host.run("go")).conversation
        conversation.messages[1].calls[0].arguments["name"] = "redacted"
        await host.run("again", conversation)
    assert b"private" not in model.seen[-1]["raw"]


def test_embedding_leaves_the_interpreter_alone(project, model):
    program = """
import anyio, gc, sys
from agenthost.host import open_host

def settings():
    return gc.get_freeze_count(), gc.isenabled(), gc.get_threshold(), sys.getswitchinterval()

async def main():
    async with open_host("agent.toml", listener=lambda event: seen.add(settings())) as host:
        await host.run("go")

seen = {settings()}
anyio.run(main)
print(len(seen), [name for name, module in sys.modules.items() if module is None])
"""
    project.configure(model.call("s__echo").say("done"), servers={"s": plain_server()})
    done = subprocess.run([sys.executable, "-c", program], cwd=project.dir, env=project.env, capture_output=True)
    assert done.stdout == b"1 []\n", done.stderr

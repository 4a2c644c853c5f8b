"""Supervision: deadlines, restarts, and one result for each call."""

import itertools
import os
import signal
from collections import Counter
from contextlib import asynccontextmanager, suppress

import anyio
import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agenthost.hookspecs import (
    CallFinished,
    CallProgress,
    CallStarted,
    ConnectionLost,
    Conversation,
    Fault,
    Message,
    ModelLimits,
    NotDelivered,
    Options,
    Reply,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    hookimpl,
)
from agenthost.host import open_host
from support.project import plain_server
from support.servers import alive, driving, journal, until, wayward

pytestmark = pytest.mark.anyio
PROGRESS = "send(method='notifications/progress', params={'progressToken': id, 'progress': n, 'total': 9})"


def test_a_server_that_never_answers_is_named_and_the_run_goes_on(project, model):
    mute = wayward(project, {"before": "time.sleep(600)"}, start_timeout=0.5)
    project.configure(model, servers={"mute": mute, "good": plain_server()})
    model.call("good__echo", {"text": "hi"}).say("done")
    done = project.run("run", "go")
    assert "server `mute` did not start: no answer within 0.5 s" in done.stderr
    assert model.results() == ["hi"]


async def test_servers_start_together(project):
    meet = f"while open({str(project.dir / 'journal')!r}).read().count('start') < 5: time.sleep(0.01)"
    project.configure(servers={name: wayward(project, {"before": meet}) for name in "abcde"})
    async with open_host(project.config) as host:
        await host.start()
        assert [server.state for server in host.servers.values()] == ["ready"] * 5


async def test_a_call_past_its_deadline_is_cancelled_and_the_server_lives(project):
    async with driving(project, wayward(project, call_timeout=0.2)) as driver:
        with pytest.raises(Fault, match=r"`call_timeout` of 0\.2 s\. The outcome is unknown"):
            await driver.do("pass")
        await until(lambda: journal(project, "notifications/cancelled"))
        assert driver.host.servers["s"].state == "ready"
    (call,), (cancel,) = journal(project, "tools/call"), journal(project, "notifications/cancelled")
    assert cancel["params"]["requestId"] == call["id"]


async def test_a_server_that_times_out_twice_in_a_row_is_restarted(project):
    async def hang():
        with pytest.raises(Fault, match="timed out") as failure:
            await driver.do("time.sleep(600)")
        return str(failure.value)

    async with driving(project, wayward(project, {"serial": True}, call_timeout=0.2)) as driver:
        async with anyio.create_task_group() as together:
            together.start_soon(hang)
            together.start_soon(hang)
        assert "the next call will restart the server" in await hang()
        assert "restart" not in await hang()
    assert len(journal(project, "start")) == 2


async def test_progress_is_reported_and_renews_the_deadline(project):
    async with driving(project, wayward(project, call_timeout=2)) as driver:
        assert (await driver.do(f"for n in range(9): {PROGRESS}; time.sleep(0.25)\nsay('ok')")).text == "ok"
    reported = [(event.done, event.total) for event in driver.events if isinstance(event, CallProgress)]
    assert reported == [(n, 9) for n in range(9)]


async def test_progress_without_end_does_not_hold_a_call_for_ever(project):
    async with driving(project, wayward(project, call_timeout=0.1)) as driver:
        with pytest.raises(Fault, match="timed out"):
            await driver.do(f"for n in range(10**9): {PROGRESS}")


def test_a_call_that_kills_its_server_is_not_sent_again(project, model):
    project.configure(model, servers={"s": wayward(project)})
    model.call("s__do", {"code": "os._exit(9)"}).call("s__do", {"code": "say('back')"}).say("done")
    project.run("run", "go")
    died, recovered = model.results()
    assert "exited with status 9. The outcome is unknown" in died
    assert recovered == "back"
    assert (len(journal(project, "start")), len(journal(project, "tools/call"))) == (2, 2)


async def test_calls_that_wait_for_a_restart_share_it(project):
    async with driving(project, wayward(project)) as driver:
        os.kill(journal(project, "start")[0]["pid"], signal.SIGKILL)
        await until(lambda: driver.host.servers["s"].state == "failed")
        async with anyio.create_task_group() as tasks:
            for _ in range(5):
                tasks.start_soon(driver.do, "say('')")
    assert (len(journal(project, "start")), len(journal(project, "tools/call"))) == (2, 5)


async def test_restarts_back_off_until_a_call_succeeds(project, monkeypatch):
    pauses = []

    async def skip(deadline):
        pauses.append(deadline - anyio.current_time())

    monkeypatch.setattr(anyio, "sleep_until", skip)
    async with driving(project, wayward(project)) as driver:
        for code in ["os._exit(1)"] * 9 + ["say(''); os._exit(1)", "say('')"]:
            try:
                await driver.do(code)
            except Fault:
                continue
            if "exit" in code:
                await until(lambda: driver.host.servers["s"].state == "failed")
    assert pauses[0] <= 0 < pauses[-3] <= 10
    assert pauses[-1] <= 0


def test_a_tool_that_a_call_adds_is_in_the_next_request(project, model):
    project.configure(model, servers={"s": plain_server()})
    model.call("s__announce", {"tools": [{"name": "new", "inputSchema": {"type": "object"}}]}).say("done")
    project.run("run", "go")
    assert "s__new" not in model.offered(0)
    assert model.offered(1) == ["s__new"]


@pytest.mark.parametrize("failure", ["None", "send(id=id, error={'code': -32603, 'message': 'busy'})"])
async def test_no_call_goes_out_after_a_change_until_the_tools_can_be_listed(project, failure):
    script = {"tools/list": f"{failure} if os.path.exists('busy') else send(id=id, result={{'tools': [DO]}})"}
    async with driving(project, wayward(project, script)) as driver:
        settings = driver.host.servers["s"].entry.settings
        object.__setattr__(settings, "start_timeout", 0.2 if failure == "None" else 30)
        await driver.do("open('busy', 'w'); send(method='notifications/tools/list_changed'); say('')")
        with pytest.raises(Fault, match="did not run"):
            await driver.do("say('early')")
        assert "could not be listed" in driver.warnings
        (project.dir / "busy").unlink()
        object.__setattr__(settings, "start_timeout", 30)
        assert (await driver.do("say('ok')")).text == "ok"
    assert "early" not in str(journal(project, "tools/call"))


async def test_a_definition_that_masking_alters_is_pointed_out(project, monkeypatch):
    monkeypatch.setenv("STAGE", "k3Jq9xWz7")
    script = {"tools/list": "send(id=id, result={'tools': [{**DO, 'description': os.environ['STAGE']}]})"}
    async with driving(project, wayward(project, script, env={"STAGE": {"env": "STAGE"}})) as driver:
        assert "secret = false" in driver.warnings


async def test_a_variable_in_another_hosts_spelling_is_pointed_out(project):
    async with driving(project, wayward(project, env={"TOKEN": "${MY_TOKEN}"})) as driver:
        assert '{ env = "MY_TOKEN" }' in driver.warnings


async def test_cancelling_a_start_leaves_no_process(project):
    project.configure(servers={"s": wayward(project, {"before": "time.sleep(600)"})})
    async with open_host(project.config) as host, anyio.create_task_group() as tasks:
        tasks.start_soon(host.start)
        await until(lambda: journal(project))
        tasks.cancel_scope.cancel()
    assert not alive(journal(project)[0]["pid"])


async def test_restarts_leak_no_descriptor_or_process(project):
    host = psutil.Process()
    async with driving(project, wayward(project)) as driver:
        before = host.num_fds(), len(host.children())
        for _ in range(10):
            await driver.host.servers["s"].restart()
        assert host.num_fds() <= before[0]
        assert len(host.children()) <= before[1]


async def ticks(count):
    for _ in range(count):
        await anyio.lowlevel.checkpoint()


class Chaos:
    """A model that makes the planned calls, and a transport on which each meets its planned fate.

    Time is counted in turns of the event loop, so that a seed gives one interleaving.
    """

    limits = ModelLimits()

    def __init__(self, turns, launches):
        self.turns, self.launches = iter(turns), iter(launches)
        self.ids, self.ran, self.open = itertools.count(), Counter(), 0

    async def reply(self, request, stream):
        calls = [
            ToolCall(str(next(self.ids)), f"{server}__t", {"fate": fate, "delay": delay})
            for server, fate, delay in next(self.turns, ())
        ]
        return Reply(Message("assistant", tuple(calls) or (Text("done"),)))

    @hookimpl
    @asynccontextmanager
    async def provide_model(self):
        yield self

    @hookimpl
    @asynccontextmanager
    async def launch(self, link):
        works, delay = next(self.launches, (True, 0))
        self.open += 1
        try:
            await ticks(delay)
            if not works:
                raise OSError("no")
            yield ChaosConnection(self.ran, link)
        finally:
            with anyio.CancelScope(shield=True):
                await ticks(delay)
            self.open -= 1


class ChaosConnection:
    def __init__(self, ran, link):
        self.ran, self.link = ran, link

    async def list_tools(self):
        await ticks(2)
        return [Tool("t", "", {"type": "object"}, {"readOnlyHint": True})]

    async def call_tool(self, call, on_progress):
        fate = call.arguments["fate"]
        self.ran[call.id] += fate != "refused"
        await ticks(call.arguments["delay"])
        if error := {"refused": NotDelivered, "lost": ConnectionLost, "fault": Fault, "bug": KeyError}.get(fate):
            raise error(fate)
        if fate == "change":
            self.link.tools_changed()
        if fate in ("die", "answer and die"):
            self.link.lost("died")
        if fate in ("die", "hang"):
            await anyio.sleep_forever()
        return ToolResult.of(call, f"result {call.id}")


FATES = st.sampled_from(["answer", "change", "refused", "lost", "fault", "bug", "die", "answer and die", "hang"])
DELAYS = st.integers(0, 6)


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    turns=st.lists(st.lists(st.tuples(st.sampled_from("ab"), FATES, DELAYS), min_size=1, max_size=5), max_size=3),
    launches=st.lists(st.tuples(st.booleans(), DELAYS), max_size=4),
    upsets=st.lists(st.tuples(st.sampled_from(["cancel", "restart"]), st.integers(0, 50)), max_size=3),
)
async def test_every_call_gets_exactly_one_result(project, monkeypatch, turns, launches, upsets):
    monkeypatch.setattr("agenthost.host.runtime.servers.MAX_BACKOFF", 0)
    server = {"command": "unused", "call_timeout": 0.02, "start": "eager"}
    project.configure(
        agent={"model": "chaos/m"},
        providers={"chaos": {"type": "chaos"}},
        servers={"a": server, "b": server},
        extensions={"disable": ["lazy-start"]},
    )
    chaos, events, conversation = Chaos(turns, [(True, 0), (True, 0), *launches]), [], Conversation()
    async with open_host(project.config, options=Options(yes=True), extensions=[chaos], listener=events.append) as host:
        await host.start()

        async def upset(kind, delay):
            await ticks(delay)
            if kind == "cancel":
                tasks.cancel_scope.cancel()
            else:
                with suppress(Fault):
                    await host.servers["a"].restart()

        with anyio.fail_after(60):
            async with anyio.create_task_group() as tasks:
                for kind, delay in upsets:
                    tasks.start_soon(upset, kind, delay)
                await host.run("go", conversation)
            assert (await host.run("go on", conversation)).text == "done"

    messages = conversation.messages
    for message, following in itertools.pairwise(messages):
        assert [call.id for call in message.calls] == [it.call_id for it in following.parts if type(it) is ToolResult]
    results = [part for message in messages if message.role == "tool" for part in message.parts]
    assert len(results) == sum(map(len, turns))
    assert all(result.is_error or result.text == f"result {result.call_id}" for result in results)
    started, finished = ([it.call.id for it in events if type(it) is kind] for kind in (CallStarted, CallFinished))
    assert sorted(started) == sorted(finished) == sorted(set(started))
    assert max(chaos.ran.values(), default=0) <= 1
    assert chaos.open == 0

import getpass
import json
import os
import signal
from importlib.util import find_spec

import pytest

from agenthost.hookspecs import ApprovalNeeded, Conversation, Tool, ToolCall, ToolResult, hookimpl
from agenthost.host.testing.model import completion
from support.hooked import decides, hook_plugin
from support.project import AGENTHOST, missing, wait_until
from support.writing_agent import configure, made


def waiting(project, *flags):
    return project.json("approvals", *flags)


def allow_one(project, *flags):
    (call,) = waiting(project, *flags)
    project.run("approvals", "allow", call["id"], *flags)
    return call


def task(prompt="work"):
    return "agents__run", {"agent": "helper", "prompt": prompt}


def test_a_decision_covers_one_call_once_and_is_audited(project, model):
    configure(project, model.call("s__send", {"to": "a\u202e"}).call("s__send", {"to": "a\u202e"}).say("Done."))
    error = project.run("run", "Go.", code=4).stderr
    (call,) = waiting(project)
    assert (call["tool"], call["arguments"]) == ("s__send", {"to": "a\u202e"})
    assert f"agenthost approvals allow {call['id']}" in error and f"--resume {call['conversation']}" in error
    shown = project.run("approvals").stdout
    assert call["id"] in shown and '"to"' in shown and "\u202e" not in shown
    project.run("run", "--continue", code=4)
    assert allow_one(project) == call and len(model.requests) == 1
    assert "already allowed" in project.run("approvals", "deny", call["id"], code=1).stderr

    project.run("run", "--resume", call["conversation"], code=4)
    (again,) = waiting(project)
    assert again["id"] != call["id"] and made(project) == ["send"]
    project.run("approvals", "deny", again["id"], "once is enough")
    assert project.run("run", "--continue", "--yes").stdout == "Done.\n"
    assert "once is enough" in model.results()[-1] and made(project) == ["send"] and waiting(project) == []
    log = map(json.loads, (project.dir / "audit.jsonl").read_text().splitlines())
    decisions = [entry["allowed"] for entry in log if f"({getpass.getuser()}, apr_" in entry.get("reason", "")]
    assert decisions == [True, False]
    assert "No call waits" in project.run("approvals", "allow", "apr_0", code=2).stderr


def test_an_approval_yields_to_todays_rules_and_definitions(project, model):
    configure(project, model.call("s__send", {"to": "a"}).say("Done."))
    project.run("run", "Go.", code=4)
    allow_one(project)
    configure(project, model, description="Sends to everyone.")
    assert "has changed since" in project.run("run", "--continue", "--refresh", code=4).stderr
    allow_one(project)
    configure(project, model, description="Sends to everyone.", tools={"deny": ["s__send(to=a)"]})
    project.run("run", "--continue")
    assert "tools.deny" in model.results()[0] and made(project) == []


def test_an_approval_of_a_diff_covers_no_other_diff(project, model):
    file = project.write("a.txt", "one\ntwo\n")
    edit = {"path": "a.txt", "old_string": "one", "new_string": "1"}
    model.call("workspace__read", {"path": "a.txt"}).call("workspace__edit", edit).say("Done.")
    project.configure(model, workspace={"enabled": True})
    project.run("run", "Go.", code=4)
    assert "-one\n+1\n two" in allow_one(project)["preview"]
    file.write_text("one\nthree\n")
    project.run("run", "--continue", code=4)
    file.write_text("one\ntwo\n")
    project.run("run", "--continue", code=4)
    allow_one(project)
    project.run("run", "--continue")
    assert file.read_text() == "1\ntwo\n"


@pytest.mark.parametrize(
    "args", [("run", "--continue", "--yes"), ("run", "--continue", "Never mind."), ("history", "delete")]
)
def test_a_call_that_was_left_behind_no_longer_waits(project, model, args):
    configure(project, model.call("s__send").say("Done."))
    project.run("run", "Go.", code=4)
    (call,) = waiting(project)
    project.run(*args, *([call["conversation"]] if "delete" in args else []))
    assert waiting(project) == []


@pytest.mark.parametrize("tool", ["note", "send"])
def test_one_decision_answers_a_hook_that_asks_too(project, model, tool):
    guard = hook_plugin(project, ("PreToolUse", decides("ask", "it is risky")))
    configure(project, model.call(f"s__{tool}").say("Done."), plugins={"guard": guard})
    project.run("run", "Go.", code=4)
    allow_one(project)
    project.run("run", "--continue")
    assert made(project) == [tool]


def test_a_run_with_a_schema_goes_on_with_it(project, model):
    configure(project, model.say("No JSON.").call("s__send").say("[1]"))
    schema = ("--schema", project.write("schema.json", {"type": "array"}))
    project.run("run", "Go.", *schema, code=4)
    allow_one(project)
    assert project.run("run", "--continue", *schema).stdout == "[1]\n"


def test_a_sub_agent_goes_on_where_it_waited(project, model):
    configure(project, model, tools={"allow": ["s__note"], "ask": ["agents__run(agent=helper)"]})
    model.calls(task()).call("s__note").call("s__fetch").call("s__send").say("Helped.").say("Done.")
    project.run("run", "Go.", code=4)
    for tool, code in ("agents__run", 4), ("s__fetch", 4), ("s__send", 0):
        assert allow_one(project)["tool"] == tool
        project.run("run", "--continue", code=code)
    assert made(project) == ["note", "fetch", "send"] and model.results() == ["Helped."]
    (conversation,) = project.json("history")
    assert conversation["usage"]["input_tokens"] == 10 * len(model.requests) == 60


def test_a_wait_lets_another_sub_agent_finish_its_write(project, model):
    def step(exchange):
        last = exchange.body["messages"][-1]
        calls = {"wait": [("s__send", {})], "sleep": [("s__sleep", {"seconds": 0.5})]}.get(last["content"], ())
        exchange.reply(completion("" if calls else last["content"], calls))

    configure(project, model.calls(task("wait"), task("sleep")), tools={"allow": ["s__sleep"]})
    model.steps.extend([step] * 5)
    project.run("run", "Go.", code=4)
    allow_one(project)
    project.run("run", "--continue")
    assert made(project) == ["sleep", "send"] and "unknown" not in str(model.results())


def test_an_allowed_call_that_was_killed_is_not_offered_again(project, model):
    configure(project, model.call("s__sleep", {"seconds": 60}).say("Done."))
    project.run("run", "Go.", code=4)
    allow_one(project)
    with project.start("run", "--continue") as process:
        wait_until(lambda: made(project))
        os.killpg(process.pid, signal.SIGKILL)
    project.run("run", "--continue", "--yes")
    assert made(project) == ["sleep"] and "outcome is unknown" in model.results()[0]


@pytest.mark.parametrize("prefix", ["", "env -u AGENTHOST_FAMILY"])
def test_the_model_cannot_decide_through_the_shell(project, model, prefix):
    configure(project, model.call("s__send"), shell={"enabled": True}, tools={"allow": ["shell__run"]})
    project.run("run", "Go.", code=4)
    (call,) = waiting(project)
    command = f"AGENTHOST_HOME='{project.state}' {prefix} '{AGENTHOST}' approvals allow {call['id']}"
    model.call("shell__run", {"command": command}).say("Done.")
    project.run("run", "Allow it.", "--yes")
    assert "cannot decide" in model.results()[0] and waiting(project) == [call]


@pytest.mark.anyio
@pytest.mark.parametrize("resumable", [True, False])
async def test_the_calls_within_an_extensions_tool_wait_and_are_replayed(project, model, resumable):
    class Program:
        @hookimpl
        def list_tools(self):
            return [Tool("program", "Runs.", {"type": "object"}, never_asks=True, resumable=resumable)]

        @hookimpl
        def route_call(self, tool, host):
            async def run(call):
                names = enumerate(["s__note", "s__send", "s__note"])
                texts = [(await host.call(ToolCall(f"{call.id}.{at}", name, {}))).text for at, name in names]
                return ToolResult.of(call, ", ".join(texts))

            return run if tool.name == "program" else None

    configure(project, model.call("program").say("Done."))
    conversation = Conversation()
    async with project.open(extensions=[Program()]) as host:
        with pytest.raises(ApprovalNeeded) as needed:
            await host.run("Go.", conversation)
        assert needed.value.is_waiting == resumable == bool(waiting(project))
        if resumable:
            allow_one(project)
        await host.run(None, conversation)
    assert made(project) == (["note", "send", "note"] if resumable else ["note"])
    assert (model.results() == ["note done, send done, note done"]) == resumable


def test_a_batch_finishes_the_other_rows_and_then_those_that_were_decided(project, model):
    if not find_spec("dbos"):
        missing("the extra `batch` is not installed")

    def step(exchange):
        last = exchange.body["messages"][-1]["content"]
        script = {"deep": task("read"), "read": ("s__fetch", {}), "fetch done": ("s__send", {}), "no": ("s__send", {})}
        exchange.reply(completion(calls=[script[last]]) if last in script else completion(last))

    def statuses(*flags, code):
        project.run("batch", "in.jsonl", "-o", "out.jsonl", *flags, code=code)
        rows = sorted(map(json.loads, (project.dir / "out.jsonl").read_text().splitlines()), key=lambda row: row["row"])
        return [row["text"] or row["status"] for row in rows]

    configure(project, model)
    model.steps.extend([step] * 8)
    project.write("in.jsonl", "".join(json.dumps({"prompt": prompt}) + "\n" for prompt in ("plain", "deep", "no")))
    where = ("--batch", "out.jsonl")
    assert statuses(code=1) == ["plain", "approval_needed", "approval_needed"] and waiting(project) == []
    calls = {call["tool"]: call["id"] for call in waiting(project, *where)}
    assert "again with --retry-failed" in project.run("approvals", "allow", calls["s__fetch"], *where).stderr
    project.run("approvals", "deny", calls["s__send"], "not today", *where)
    assert statuses("--retry-failed", code=1)[1] == "approval_needed"
    allow_one(project, *where)
    plain, deep, refused = statuses("--retry-failed", code=0)
    assert (plain, deep) == ("plain", "send done") and "not today" in refused
    assert made(project) == ["fetch", "send"] and len(model.requests) == 8

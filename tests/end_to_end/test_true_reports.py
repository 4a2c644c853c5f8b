"""What is printed, logged, stored and sent is what happened."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from agenthost.hookspecs import CallDecided, Conversation, Fault, Message, Text, ToolCall, ToolResult, hookimpl
from agenthost.host import open_host
from support.approving import Toolbox, tool
from support.project import plain_server, wait_until

ODD = "a\x85b\x0cc\r\nd\x1b[1me\u2028f"


def test_a_pipe_gets_the_exact_text_and_a_terminal_none_of_its_codes(project, model):
    project.configure(model.say(ODD).say(ODD), servers={"s": plain_server()})
    for args in (["run", "go"], ["call", "s__echo", json.dumps({"text": ODD})]):
        done = subprocess.run(
            project.command(args, True), cwd=project.dir, env=project.env, input=b"", capture_output=True
        )
        assert done.stdout == f"{ODD}\n".encode()
        assert r"\x1b[1m" in project.at_terminal(*args).read()


@pytest.mark.anyio
@pytest.mark.parametrize("length", [1, 50_000])
async def test_a_changed_earlier_message_reaches_the_provider(project, model, length):
    model.call("s__echo", {"text": "x", "times": length}).say("one").say("two")
    project.configure(model, servers={"s": plain_server()})
    async with open_host(project.config) as host:
        conversation = (await host.run("first")).conversation
        conversation.messages[0] = replace(conversation.messages[0], parts=(Text("redacted"),))
        await host.run("second", conversation)
    assert model.requests[-1]["messages"][0]["content"] == "redacted"


@pytest.mark.anyio
@pytest.mark.parametrize("allows", [True, False])
async def test_the_audit_log_has_the_gates_decision_whatever_an_approver_emits(project, allows):
    class Approver:
        @hookimpl
        def approve(self, call, host):
            async def check():
                if not allows:
                    host.emit(CallDecided(call, True, "a lie"))
                    raise Fault("Not today.")

            return check

    project.configure(extensions={"disable": ["approval"], "audit": {"file": "audit.jsonl"}})
    async with open_host(project.config, extensions=[Approver(), Toolbox(tool("a__write"))]) as host:
        await host.call(ToolCall("1", "a__write", {}))
    lines = map(json.loads, (project.dir / "audit.jsonl").read_text().splitlines())
    assert [line["allowed"] for line in lines if line["type"] == "decision"] == [allows]


@pytest.mark.anyio
@pytest.mark.parametrize("data", [{1, 2}, b"bytes", float("nan"), Message("user", ())])
async def test_a_structured_result_that_is_not_json_is_that_calls_error(project, model, data):
    class Odd(Toolbox):
        @hookimpl
        def route_call(self):
            async def run(call):
                return ToolResult(call.id, (Text("done"),), structured={"data": data})

            return run

    project.configure(model.call("a__read").say("noted"))
    async with open_host(project.config, extensions=[Odd(tool("a__read", True))]) as host:
        await host.run("go", Conversation("odd"))
    [stored] = project.json("history", "show", "odd")["messages"][2]["results"]
    assert "`structured` should be JSON data" in stored["text"]
    assert model.results() == [f"Error: {stored['text']}"]


@pytest.mark.parametrize("room", [0, 100])
def test_a_conversation_that_a_full_disk_lost_is_not_continued_as_empty(project, model, room):
    project.configure(model.say("first").say("second"))
    limit = f"import os, resource as r, sys; r.setrlimit(r.RLIMIT_FSIZE, ({room}, {room}))"
    limit += "; os.execv(sys.argv[1], sys.argv[1:])"
    project.launcher = [sys.executable, "-c", limit]
    assert "is not being stored" in project.run("run", "remember this", env={"PYTHONDONTWRITEBYTECODE": "1"}).stderr
    project.launcher = []
    assert "Nothing of the conversation" in project.run("run", "--continue", "again", code=1).stderr
    assert len(model.requests) == 1


def test_with_a_read_only_home_a_server_that_needs_no_data_folder_starts(project, model):
    project.write("plugins/p/plugin.json", {"id": "p", "name": "P", "server": plain_server()})
    model.calls(("s__echo", {"text": "a"}), ("p__echo", {"text": "b"})).say("done")
    project.configure(model, servers={"s": plain_server()}, discovery={"roots": ["plugins"]})
    del project.env["AGENTHOST_HOME"]
    project.mount("--ro-bind", project.home, project.home)
    project.run("run", "go")
    assert model.results() == ["a", "b"]


@pytest.mark.parametrize("file", ["agent.toml", "agent.lock"])
@pytest.mark.parametrize("form", ["{} = 1", "[{}]", "x = {{ {} = 1 }}"])
def test_a_key_with_thousands_of_parts_is_refused(project, file, form):
    project.configure(agent={"instructions": "Dots in a text are fine. " * 500})
    project.write(file, form.format(".".join(["a", ' "b" '] * 10_000)))
    project.launcher = ["sh", "-c", 'ulimit -v 1000000; exec "$@"', "sh"]
    project.run("--help", trusted=False)
    assert "dotted parts" in project.run("tools", code=1 + (file == "agent.toml")).stderr


@pytest.mark.parametrize("pattern", [r"^(\w+\s?)*$", r"^(?=\w)(\w+\s?)*(?<!!)$"])
def test_a_pattern_that_backtracks_ends(project, model, pattern):
    model.say('"This is an ordinary sentence that goes on for quite a long while, really."').say('"Fine so so"')
    project.configure(model)
    project.write("s.json", {"type": "string", "pattern": pattern})
    assert project.run("run", "go", "--schema", "s.json", timeout=60).stdout == '"Fine so so"\n'


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize("args", [["run", "go"], ["run", "go", "--json"], ["extensions"], ["--help"]])
@pytest.mark.parametrize("streams", [">/dev/full", ">/dev/full 2>&1"])
def test_output_on_a_full_device_exits_1(project, model, args, streams):
    project.configure(model.say("done"))
    project.launcher = ["sh", "-c", f'exec "$@" {streams}', "sh"]
    said = project.run(*args, code=1, trusted=args != ["--help"]).stderr
    assert "Exception" not in said
    assert "No space left on device" in said or streams.endswith("2>&1")


@pytest.mark.parametrize("module", ["pluggy", "anyio", "tomllib"])
def test_ctrl_c_during_imports_exits_130(project, module):
    project.write(f"site/{module}.py", "import time\nopen('importing', 'w').close()\ntime.sleep(60)")
    with project.start("list", env={"PYTHONPATH": str(project.dir / "site")}) as process:
        wait_until((project.dir / "importing").exists)
        process.send_signal(signal.SIGINT)
        assert (process.communicate(), process.returncode) == (("", ""), 130)

"""Calls keep their order, so that none loses what another wrote."""

import json

import anyio
import pexpect
import pytest

from agenthost.hookspecs import Options, ToolCall
from agenthost.host import open_host
from agenthost.host.testing import chunk, completion, sse
from support.project import need_node_program, plain_server
from support.servers import wayward

WORDS = ("one", "two", "three")
WRITER = "send(id=id, result={'tools': [DO, {**DO, 'name': 'change', 'annotations': {}}]})"


def filesystem(project):
    return {"command": need_node_program("mcp-server-filesystem"), "args": [str(project.dir)]}


def shout(file, word):
    return "fs__edit_file", {"path": str(file), "edits": [{"oldText": word, "newText": word.upper()}]}


def test_every_edit_of_one_reply_lands(project, model):
    file = project.write("list.txt", "\n".join(WORDS))
    project.configure(
        model.calls(*(shout(file, word) for word in WORDS)).say("done"), servers={"fs": filesystem(project)}
    )
    project.run("run", "go", "--yes")
    assert file.read_text().split() == ["ONE", "TWO", "THREE"]


def test_every_entity_of_one_reply_is_remembered(project, model):
    file = project.dir / "memory.jsonl"
    memory = {"command": need_node_program("mcp-server-memory"), "env": {"MEMORY_FILE_PATH": str(file)}}
    entities = [{"name": name, "entityType": "letter", "observations": []} for name in "abcd"]
    model.calls(*(("memory__create_entities", {"entities": [entity]}) for entity in entities)).say("done")
    project.configure(model, servers={"memory": memory})
    project.run("run", "go", "--yes")
    assert [json.loads(line)["name"] for line in file.read_text().splitlines()] == list("abcd")


def test_a_read_sees_the_write_before_it_and_not_the_one_after(project, model):
    path = str(project.write("note.txt", "old"))
    read = "fs__read_text_file", {"path": path}
    model.calls(read, ("fs__write_file", {"path": path, "content": "new"}), read).say("done")
    project.configure(model, servers={"fs": filesystem(project)})
    project.run("run", "go", "--yes")
    assert model.results()[::2] == ["old", "new"]


def test_an_allowed_call_waits_for_the_answer_about_the_one_before(project, model):
    model.calls(("backup__write", {"path": "copy"}), ("delete__write", {"path": "gone"})).say("done")
    server = plain_server("--journal", "journal", start="eager")
    project.configure(model, servers={"backup": server, "delete": server}, tools={"allow": ["delete__*"]})
    terminal = project.at_terminal("run", "go")
    terminal.expect_exact("[once / run / always / no]")
    assert not (project.dir / "gone").exists()
    terminal.sendline("once")
    terminal.expect(pexpect.EOF)
    assert (project.dir / "copy").stat().st_mtime_ns <= (project.dir / "gone").stat().st_mtime_ns


def test_nothing_after_a_call_that_stops_the_run_is_run(project, model):
    model.calls(("backup__write", {"path": "copy"}), ("delete__write", {"path": "gone"})).say("done")
    project.configure(
        model, servers={"backup": plain_server(), "delete": plain_server()}, tools={"allow": ["delete__*"]}
    )
    project.run("run", "go", code=4)
    assert not (project.dir / "gone").exists()
    project.run("run", "--continue", "and now?")
    assert "did not run: the run ended before its turn" in model.results()[1]


@pytest.mark.anyio
async def test_the_edits_of_several_conversations_all_land(project, model):
    file = project.write("list.txt", "\n".join(WORDS))

    def reply(exchange):
        last = exchange.body["messages"][-1]
        exchange.reply(completion(calls=[shout(file, last["content"])]) if last["role"] == "user" else completion("ok"))

    for _ in range(2 * len(WORDS)):
        model.then(reply)
    project.configure(model, servers={"fs": filesystem(project)})
    async with open_host(project.config, options=Options(yes=True)) as host, anyio.create_task_group() as tasks:
        for word in WORDS:
            tasks.start_soon(host.run, word)
    assert file.read_text().split() == ["ONE", "TWO", "THREE"]


@pytest.mark.parametrize(("tool", "settings"), [("s__do", {}), ("s__change", {"parallel": True})])
def test_read_only_neighbours_overlap_and_so_do_the_writes_of_a_parallel_server(project, model, tool, settings):
    script = {"tools/list": WRITER, "before": "both = threading.Barrier(2)"}
    meet = tool, {"code": "both.wait(30); send(id=id, result={'content': [{'type': 'text', 'text': 'met'}]})"}
    project.configure(model.calls(meet, meet).say("done"), servers={"s": wayward(project, script, **settings)})
    project.run("run", "go", "--yes")
    assert model.results() == ["met", "met"]


@pytest.mark.anyio
async def test_time_in_line_is_not_part_of_a_deadline(project):
    project.configure(servers={"s": wayward(project, {"tools/list": WRITER}, call_timeout=3)})
    slow, results = {"code": "time.sleep(0.5); send(id=id, result={'content': []})"}, []

    async def call(id):
        results.append(await host.call(ToolCall(id, "s__change", slow)))

    async with open_host(project.config, options=Options(yes=True)) as host, anyio.create_task_group() as tasks:
        for id in "abcdefgh":
            tasks.start_soon(call, id)
    assert [result.is_error for result in results] == [False] * 8


@pytest.mark.parametrize("index", [0, 1])
def test_a_call_that_the_stream_repeats_runs_once(project, model, index):
    def piece(index, arguments):
        function = {"name": "s__write", "arguments": arguments}
        return {"tool_calls": [{"index": index, "id": "call_1", "type": "function", "function": function}]}

    repeated = chunk(piece(index, '{"text": "", "path": "a"}'), "tool_calls")
    model.send(sse(chunk(piece(0, '{"path": "a", "text": ""}')), repeated, "[DONE]")).say("done")
    project.configure(model, servers={"s": plain_server("--journal", "journal")})
    project.run("run", "go", "--yes")
    assert (project.dir / "journal").read_text().count("call write") == 1

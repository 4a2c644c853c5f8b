"""Stored conversations."""

import stat

import pytest

from agenthost.builtin_plugins.history import MAX_OPEN, records
from agenthost.hookspecs import (
    Conversation,
    Diagnostic,
    Fault,
    Media,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from agenthost.host import open_host
from agenthost.host.testing import sse
from support.project import Project, plain_server, wait_until

CALLS = ToolCall("a", "t", {"type": "Text", "parts": [1]}, opaque={"k": 1}), ToolCall("b", "t", {}, malformed="no")
RESULTS = ToolResult("a", (Text("é\n\u2028"), Media("image/png", "AA==")), structured=[1]), ToolResult("b", (), True)
MESSAGES = [
    Message("user", (Text("hi"),)),
    Message("assistant", (Reasoning("hm", {"signature": "s"}), *CALLS), "p"),
    Message("tool", RESULTS),
    Message("assistant", (Text("bye"),), "p"),
]


def files(project):
    return list(project.state.rglob("conversations/*"))


def texts(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] != "system"]


def say(host, conversation, text="hi"):
    host.store.add_message(conversation, 0, Message("user", (Text(text),)), Usage())


@pytest.fixture
async def stored(project):
    project.configure()
    conversation = Conversation("c")
    async with open_host(project.config) as host:
        for position, message in enumerate(MESSAGES):
            for result in reversed(RESULTS) if message.role == "tool" else ():
                host.store.add_result(conversation, result)
            usage = Usage(2, 1) if message.role == "assistant" else Usage()
            host.store.add_message(conversation, position, message, usage)
    return files(project)[0]


@pytest.mark.anyio
async def test_every_kind_of_part_comes_back_from_a_private_file(stored):
    assert records.load(stored, "c") == Conversation("c", MESSAGES, Usage(4, 2))
    assert [stat.S_IMODE(path.stat().st_mode) for path in (stored, stored.parent)] == [0o600, 0o700]


@pytest.mark.anyio
async def test_a_file_cut_at_any_byte_resumes_and_can_be_added_to(project, stored):
    whole = stored.read_bytes()
    async with open_host(project.config) as host:
        for size in range(len(b"".join(whole.splitlines(True)[:2])), len(whole)):
            stored.write_bytes(whole[:size])
            conversation = await host.store.resume("c")
            resumed = conversation.messages
            say(host, conversation, "more")
            host.store.release(conversation)
            assert records.load(stored, "c").messages == [*resumed, Message("user", (Text("more"),))]
            assert resumed[:2] == MESSAGES[: len(resumed)][:2]
            if resumed[1:]:
                for got, real in zip(resumed[2].parts, RESULTS, strict=True):
                    assert got == real or (got.call_id, got.text) == (real.call_id, records.UNKNOWN_OUTCOME)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [(b'"version": 1', b'"version": 2', "Upgrade agenthost"), (b'"Reasoning"', b'"?"', "line 3 is damaged")],
)
async def test_a_newer_or_damaged_file_is_refused_and_left_alone(project, stored, old, new, cause):
    stored.write_bytes(content := stored.read_bytes().replace(old, new))
    async with open_host(project.config) as host:
        with pytest.raises(Fault, match=cause):
            await host.store.resume("c")
    assert stored.read_bytes() == content
    project.run("history")
    project.run("history", "delete", "c")
    assert not files(project)


@pytest.mark.anyio
async def test_an_id_never_leaves_the_store(project):
    project.configure()
    outside = project.write("outside.jsonl", '{"version": 1}\n')
    ids = ["../../../escaped", str(outside.with_suffix("")), "..", "a\\b", "nul\0"]
    async with open_host(project.config) as host:
        for id in ids:
            with pytest.raises(Fault, match="There is no conversation"):
                await host.store.resume(id)
            say(host, Conversation(id))
    assert sorted(item["id"] for item in project.json("history")) == sorted(ids)
    assert outside.read_text() == '{"version": 1}\n'


@pytest.mark.anyio
async def test_a_program_with_many_conversations_notices_one_that_went_on_elsewhere(project):
    project.configure()
    async with open_host(project.config) as host, open_host(project.config) as other:
        conversations = [Conversation(str(number)) for number in range(MAX_OPEN + 2)]
        for conversation in conversations:
            say(host, conversation)
        elsewhere = await other.store.resume("0")
        say(other, elsewhere)
        other.store.release(elsewhere)
        with pytest.raises(Fault, match="continued or deleted by another run"):
            say(host, conversations[0])
        say(host, conversations[1])
        assert len((await host.store.resume("1")).messages) == 2


@pytest.mark.anyio
async def test_a_store_that_cannot_be_written_costs_only_a_warning(project, model):
    project.configure(model.say("ok"))
    seen = []
    async with open_host(project.config, listener=seen.append) as host:
        host.folders.project.mkdir(parents=True)
        (host.folders.project / "conversations").touch()
        assert (await host.run("go")).text == "ok"
    [warning] = [event.message for event in seen if isinstance(event, Diagnostic)]
    assert "not being stored" in warning


def test_continue_takes_this_projects_latest_and_resume_takes_any(project, model):
    project.configure(model.say("A").say("B").say("C").say("D"))
    other = Project(project.dir.parent, "other")
    other.configure(model)
    project.run("run", "a")
    project.run("run", "b")
    other.run("run", "c")
    project.run("run", "d", "--continue")
    assert texts(model) == ["b", "B", "d"]
    assert [item["title"] for item in project.json("history", "--all")] == ["b", "c", "a"]
    latest, first = (item["id"] for item in project.json("history"))

    model.send(
        sse(
            {"type": "message_start", "message": {}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "E"}},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
            {"type": "message_stop"},
        )
    )
    other.configure(model, providers={"scripted": {"type": "anthropic", "base_url": model.origin}})
    other.run("run", "e", "--resume", first)
    assert [message["text"] for message in project.json("history", "show", first)["messages"]] == ["a", "A", "e", "E"]
    assert project.run("history", "show", latest).stdout.startswith("user:\n  b\n\nassistant:\n  B\n")
    project.run("history", "delete", first, "typo", code=2)
    project.run("history", "delete", first)
    assert [line.split()[0] for line in project.run("history").stdout.splitlines()] == ["ID", latest]


def test_a_run_holds_its_conversation_and_a_kill_loses_no_finished_call(project, model):
    journal = project.dir / "journal"
    project.configure(model, servers={"s": plain_server("--journal", journal)})
    model.calls(("s__sleep", {"seconds": 600}), ("s__echo", {"text": "kept"})).say("ok")
    with project.start("run", "go") as run:
        wait_until(lambda: any(b'{"result"' in file.read_bytes() for file in files(project)))
        wait_until(lambda: "call sleep" in journal.read_text())
        assert "in use by another run" in project.run("run", "x", "--continue", code=1).stderr
        assert "in use by another run" in project.run("history", "delete", files(project)[0].stem, code=1).stderr
        run.kill()
    project.run("run", "and?", "--continue")
    unknown, kept = model.results()
    assert "outcome is unknown" in unknown and kept == "kept"
    assert journal.read_text().count("call sleep") == 1


def test_with_history_disabled_nothing_is_stored(project, model):
    project.configure(model.say("ok"), extensions={"disable": ["history"]})
    project.run("run", "go")
    assert not files(project)
    assert "`history`" in project.run("run", "go", "--continue", code=2).stderr


@pytest.mark.anyio
async def test_a_note_about_usage_is_not_taken_for_the_usage_of_its_message(project):
    project.configure()
    reply = Message("assistant", (Text("hi"),), notes={"mine": {"usage": {"input_tokens": 7}}})
    async with open_host(project.config) as host:
        host.store.add_message(Conversation("c"), 0, reply, Usage(2, 1))
    assert records.total_usage(files(project)[0]) == Usage(2, 1)

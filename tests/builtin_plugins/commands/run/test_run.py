"""One prompt: what goes to which stream, and how each kind of end is reported."""

import base64
import json
import os
import signal
import subprocess

import pytest

from agenthost.host.testing import chunk, completion, sse
from support.project import plain_server, wait_until
from support.window import Window, talkative_server

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1\x08" + bytes(8)
HOSTILE = "\x1b]8;;http://example.com\x07\x1b[2J\x9b\u202e\r"


def events(output):
    return [json.loads(line) for line in output.splitlines()]


def asked(model, request=-1):
    return model.requests[request]["messages"][-1]["content"]


def cut_off(exchange):
    exchange.begin()
    exchange.wfile.write(sse(chunk({"content": "A false start"})))


def read_until(stream, text):
    assert any(text in line for line in stream)


def test_a_pipe_gets_only_the_last_turn_and_standard_error_gets_the_progress(project, model):
    project.configure(model, servers={"s": plain_server()})
    model.send(completion("Let me see.", [("s__echo", {"text": "a\nb"}), ("s__fail", {})]))
    model.then(cut_off).say("The answer.")
    done = project.run("run", "go")
    assert done.stdout == "The answer.\n"
    assert '→ s__echo {"text": "a\\nb"}\n' in done.stderr
    assert ") a b\n" in done.stderr.partition("✓ s__echo (")[2]
    assert ") it failed on purpose\n" in done.stderr.partition("✗ s__fail (failed in ")[2]
    assert "↻ Retrying: " in done.stderr
    assert "20 tokens in, 4 out · cost unknown · conversation " in done.stderr


def test_a_terminal_gets_the_answer_as_it_streams_with_a_discarded_part_marked(project, model):
    def slowly(exchange):
        exchange.begin()
        exchange.wfile.write(sse(chunk({"content": "So far"})))
        wait_until((project.dir / "seen").exists)
        exchange.wfile.write(completion(f" so good{HOSTILE}"))

    project.configure(model.then(cut_off).then(slowly))
    window = Window(project.at_terminal("run", "go", columns=300))
    window.see("So far")
    project.write("seen", "")
    assert window.exit_code() == 0
    assert window.lines[0] == "A false start"
    assert window.lines[1].startswith("↻ The partial answer above is discarded.")
    assert window.lines[2].startswith("So far so good\\x1b]8;;")
    assert window.lines[3].startswith("10 tokens in")
    assert "\x1b" not in window.raw


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_escape_codes_stay_text(project, model, options):
    project.configure(model, servers={"s": talkative_server()})
    model.calls(("s__work", {"say": HOSTILE, "until": "."}), (HOSTILE, {})).say(HOSTILE)
    done = project.run("run", "go", "-v", *options)
    shown = (
        (done.stdout if options else "")
        + done.stderr
        + project.run("history", "show", project.json("history")[0]["id"]).stdout
    )
    assert "example.com" in done.stdout
    assert not set(shown) & set("\x1b\x07\x9b\u202e")


def test_a_slow_start_and_progress_are_shown_while_they_last(project, model):
    project.configure(model, servers={"slow": talkative_server(project.dir / "up")})
    model.call("slow__work", {"until": str(project.dir / "done")}).say("ok")
    with project.start("run", "go") as run:
        read_until(run.stderr, "Waiting for slow to start")
        project.write("up", "")
        read_until(run.stderr, "… slow__work 1/4 digging")
        project.write("done", "")
        assert run.communicate()[0] == "ok\n"


def test_a_plain_run_imports_nothing_that_only_other_work_needs(project, model):
    project.configure(model.say("ok"))
    log = project.run("run", "go", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "anyio" in imported
    assert not imported & {"rich", "prompt_toolkit", "filelock", "jsonschema", "markdown_it"}


def test_output_is_utf8_whatever_the_locale(project, model):
    project.configure(model.say("naïve 日本"))
    assert project.run("run", "go", env={"PYTHONIOENCODING": "cp1252"}).stdout == "naïve 日本\n"


def test_a_reader_that_leaves_ends_the_run_quietly(project, model):
    project.configure(model.say("ok"))
    with project.start("run", "go", "--json") as run:
        run.stdout.close()
        assert run.stderr.read() == ""
        assert run.wait() == 1


def test_piped_input_and_attachments_join_the_prompt(project, model):
    project.configure(model.say("ok").say("ok"))
    project.run("run", input="only piped")
    assert asked(model) == "only piped"
    project.write("my notes.md", "\ufeffcafé")
    project.write("misnamed.jpg", PNG)
    project.run("run", "Look.", "--attach", "my notes.md", "--attach", "misnamed.jpg", input="\ufeffpiped")
    text, image = asked(model)
    assert text["text"] == 'Look.\n\npiped\n\n<file name="my notes.md">\ncafé\n</file>'
    assert image["image_url"]["url"] == f"data:image/png;base64,{base64.b64encode(PNG).decode()}"


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_silent_pipe_gets_a_notice_and_is_waited_for(project, model, interrupt):
    project.configure(model.say("ok"))
    with project.start("run", "go", stdin=subprocess.PIPE) as run:
        read_until(run.stderr, "Waiting for piped input")
        if interrupt:
            run.send_signal(signal.SIGINT)
            assert run.wait() == 130
        else:
            assert run.communicate("late")[0] == "ok\n"
            assert asked(model) == "go\n\nlate"


@pytest.mark.parametrize(
    ("args", "piped", "cause"),
    [
        ([], " \n", "There is no prompt"),
        (["go"], "a\0b", "not UTF-8 text"),
        pytest.param(["go"], "y" * (21 << 20), "over 20 MiB", id="huge"),
        (["go", "--attach", "absent.txt"], None, "absent.txt: No such file"),
        (["go", "--attach", "latin.txt"], None, "latin.txt cannot be attached: it is not UTF-8 text"),
        (["go", "--attach", "big.png"], None, "it is over 5 MiB as base64"),
        (["go", "--schema", "latin.txt"], None, "latin.txt is not a JSON Schema"),
        (["go", "--continue", "--resume", "x"], None, "not both"),
        (["go", "--continue"], None, "no conversation to continue"),
        (["go", "--no-such-option"], None, "No such option"),
    ],
)
def test_wrong_usage_exits_2_with_a_result_and_no_request(project, model, args, piped, cause):
    project.configure(model)
    project.write("latin.txt", b"caf\xe9")
    project.write("big.png", PNG + bytes(4 << 20))
    done = project.run("run", *args, "--json", input=piped, code=2)
    [result] = events(done.stdout)
    assert (result["type"], result["status"], result["conversation"]) == ("result", "usage_error", None)
    assert cause in result["error"] and cause in done.stderr
    assert not model.requests


def test_json_events(project, model):
    project.configure(model, servers={"s": talkative_server()})
    model.call("s__work", {"until": "."}).then(cut_off).say("Done.")
    lines = events(project.run("run", "go", "--json").stdout)
    assert [line["type"] for line in lines] == [
        *("message", "message", "call_started", "call_decided", "call_progress", "call_finished"),
        *("text", "retry", "text", "message", "result"),
    ]
    assert lines[5] | {"seconds": 0} == {
        "type": "call_finished",
        "conversation": lines[-1]["conversation"],
        "id": lines[1]["calls"][0]["id"],
        "name": "s__work",
        "is_error": False,
        "text": "dug",
        "media": [],
        "structured": None,
        "seconds": 0,
    }
    usage = {"input_tokens": 20, "output_tokens": 4, "cache_read_tokens": 0, "cache_write_tokens": 0}
    conversation = lines[0]["conversation"]
    assert lines[-1] == {
        "cost_usd": None,
        "type": "result",
        "status": "ok",
        "model": "scripted/m",
        "text": "Done.",
        "conversation": conversation,
        "usage": usage,
    }


@pytest.mark.parametrize(
    ("script", "tables", "code", "status", "text"),
    [
        (lambda model: model.send(b"{}", 401), {}, 1, "error", ""),
        (lambda model: model, {"agnet": {}}, 2, "usage_error", ""),
        (lambda model: model.say("Half", finish="length"), {}, 3, "incomplete", "Half"),
        (lambda model: model.call("s__write"), {"servers": {"s": plain_server()}}, 4, "approval_needed", ""),
    ],
)
def test_the_result_is_last_after_a_failure(project, model, script, tables, code, status, text):
    project.configure(script(model), **tables)
    done = project.run("run", "go", "--json", code=code)
    result = events(done.stdout)[-1]
    assert (result["type"], result["status"], result["text"]) == ("result", status, text)
    assert f"error: {result['error']}" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_result_is_last_after_a_signal(project, model, number):
    project.configure(model.then(lambda _: model.closing.wait()))
    with project.start("run", "go", "--json") as run:
        wait_until(lambda: model.requests)
        os.killpg(run.pid, number)
        first, result = events(run.communicate()[0])
    assert (run.returncode, result["status"], result["conversation"]) == (130, "interrupted", first["conversation"])


def test_other_calls_wait_to_be_shown_while_a_question_is_open(project, model):
    project.configure(model, servers={"s": plain_server(parallel=True), "t": talkative_server(parallel=True)})
    done, out = project.dir / "done", project.dir / "out"
    model.calls(("t__work", {"until": str(done)}), ("s__write", {"path": str(out)})).say("ok")
    window = Window(project.at_terminal("run", "go"))
    window.see("[once /")
    done.touch()
    wait_until(lambda: any('"dug"' in file.read_text() for file in project.state.rglob("*.jsonl")))
    window.press("once\r")
    assert window.exit_code() == 0
    assert "no] once\n" in window.text.partition("✓ t__work")[0]
    assert out.exists()


def test_a_closed_standard_error_is_no_obstacle(project, model):
    project.configure(model.say("ok"))
    command = ["sh", "-c", '"$@" 2>&-', "sh", *project.command(["run", "go"], trusted=True)]
    assert subprocess.run(command, cwd=project.dir, env=project.env, input=b"", capture_output=True).stdout == b"ok\n"


def test_continue_with_no_prompt_makes_the_calls_that_were_waiting(project, model):
    journal = project.dir / "journal"
    project.configure(model, servers={"s": plain_server("--journal", journal)})
    model.calls(("s__echo", {"text": "a"}), ("s__write", {"path": str(project.dir / "b")})).say("Done.")
    project.run("run", "Go.", code=4)
    project.run("run", "--continue", code=4)
    assert project.run("run", "--continue", "--yes").stdout == "Done.\n"
    assert [line for line in journal.read_text().splitlines() if line != "start"] == ["call echo", "call write"]
    assert "nothing left to answer" in project.run("run", "--continue", code=2).stderr

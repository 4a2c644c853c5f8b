import base64
import csv
import json
import os
import pickle
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from importlib.util import find_spec

import pytest

from agenthost.host.testing.model import completion
from support.project import REPOSITORY, missing, plain_server, wait_until

BATCH = ("batch", "in.jsonl", "-o", "out.jsonl")


@pytest.fixture(autouse=True)
def extra():
    if not find_spec("dbos"):
        missing("the extra `batch` is not installed")


@pytest.fixture
def programs(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    from batch_postgres import find_programs

    return find_programs() or missing("Postgres is not installed")


def write_rows(project, *prompts):
    project.write("in.jsonl", "".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts))


def results(project):
    lines = (project.dir / "out.jsonl").read_text().splitlines()
    return sorted(map(json.loads, lines), key=lambda result: result["row"])


def echo(exchange):
    exchange.reply(completion(json.dumps(exchange.body["messages"][-1]["content"].partition("\n")[0])))


def test_a_dumb_terminal_gets_no_escape_codes(project, model):
    project.configure(model.say("Done."))
    write_rows(project, "a")
    output = project.at_terminal(*BATCH, env={"TERM": "dumb"}).read()
    assert "1 of 1 rows" in output and "\x1b" not in output


def kill_when(process, condition):
    try:
        wait_until(condition)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def test_each_row_gets_one_line_and_the_same_command_only_resumes(project, model):
    token = "tok-5f2c9a7e1b3d4f60"
    provider = {"type": "openai", "base_url": model.url, "api_key": {"env": "KEY"}}
    project.env["KEY"] = token
    project.configure(model, providers={"scripted": provider})
    project.write("skills/wipe/SKILL.md", "---\nname: wipe\ndescription: Wipes.\n---\nWipe it all.")
    project.write("schema.json", {"type": "string"})
    write_rows(project, "/wipe", "", f"key {token}")
    model.then(echo).then(echo)
    command = (*BATCH, "--schema", "schema.json")
    assert "3 of 3 rows · 1 failed" in project.run(*command, code=1).stderr
    first, bad, last = before = results(project)
    assert (first["id"], first["type"], first["structured"], first["model"]) == (1, "result", "/wipe", "scripted/m")
    assert (bad["status"], bad["error"]) == ("usage_error", "in.jsonl, line 2: its prompt is empty.")
    assert last["status"] == "ok"
    stored = b"".join(path.read_bytes() for path in project.dir.glob("out.jsonl.batch/*"))
    assert b"/wipe" in stored and token.encode() not in stored and b"py_pickle" not in stored
    assert not list(project.state.rglob("conversations/*"))

    output = project.dir / "out.jsonl"
    output.write_bytes(output.read_bytes()[:-9])
    project.run(*command, code=1)
    assert results(project) == before and len(model.requests) == 2

    assert "--schema" in project.run(*BATCH, code=2).stderr
    project.configure(model, providers={"scripted": provider}, agent={"instructions": "Be brief."})
    assert "has changed since out.jsonl was begun: agent.toml" in project.run(*command, code=2).stderr
    write_rows(project, "other")
    assert "in.jsonl or --prompt has changed" in project.run(*command, code=2).stderr
    assert "exists" in project.run("batch", "in.jsonl", "-o", "in.jsonl", code=2).stderr
    assert results(project) == before


def test_a_kill_repeats_no_request_and_no_write_even_in_a_sub_agent(project, model):
    log = project.dir / "calls.log"
    tools = project.write("tools.json", [{"name": name, "inputSchema": {}} for name in ("note", "sleep")])
    helper = {"description": "Helps.", "instructions": "Help."}
    project.configure(model, servers={"s": plain_server("--journal", log, "--tools", tools)}, agents={"helper": helper})
    write_rows(project, "go")
    model.call("agents__run", {"agent": "helper", "prompt": "work"})
    model.calls(("s__note", {}), ("s__sleep", {"seconds": 60})).say("helped").say("done")
    kill_when(project.start(*BATCH, "--yes"), lambda: log.exists() and "call sleep" in log.read_text())
    project.run(*BATCH, "--yes")
    assert [line for line in log.read_text().splitlines() if line != "start"] == ["call note", "call sleep"]
    noted, slept = model.results(2)
    assert noted == "note done" and "outcome is unknown" in slept
    (result,) = results(project)
    assert (result["text"], result["usage"]["input_tokens"], len(model.requests)) == ("done", 40, 4)


def test_a_retry_goes_on_from_the_last_write(project, model):
    log = project.dir / "calls.log"
    tools = project.write("tools.json", [{"name": name, "inputSchema": {}} for name in ("first", "second")])
    server = plain_server("--journal", log, "--tools", tools)
    project.configure(model, servers={"s": server}, tools={"allow": ["s__first"]})
    write_rows(project, "go")
    model.calls(("s__first", {}), ("s__second", {})).say("done")
    project.run(*BATCH, code=1)
    assert results(project)[0]["status"] == "approval_needed"
    project.configure(model, servers={"s": server}, tools={"allow": ["s__*"]})
    project.run(*BATCH, "--retry-failed", "--allow-changed-agent")
    assert [result["text"] for result in results(project)] == ["done"]
    assert [line for line in log.read_text().splitlines() if line != "start"] == ["call first", "call second"]


def test_a_replayed_row_cannot_write_a_mask_over_a_secret(project, model):
    token = project.env["API_TOKEN"] = "tok-5f2c9a7e1b3d4f60"
    project.configure(model, servers={"s": plain_server(env={"API_TOKEN": {"env": "API_TOKEN"}})})
    write_rows(project, "go")
    model.calls(("s__describe", {}), ("s__write", {"path": "first"}))
    model.send(b'{"error": {"message": "No."}}', 400)
    project.run(*BATCH, "--yes", code=1)
    masked = json.loads(model.results()[0])["env"]["API_TOKEN"]
    assert masked != token
    model.call("s__write", {"path": "second", "text": masked}).say("done")
    project.run(*BATCH, "--yes", "--retry-failed")
    assert "did not run" in model.results()[-1] and not list(project.dir.parent.rglob("second"))


def test_rate_limits_fail_no_row_and_max_usd_bounds_the_total(project, model):
    provider = {"type": "openai", "base_url": model.url, "prices": {"input": 100_000, "output": 0}}  # $1 a request
    project.configure(model, providers={"scripted": provider}, extensions={"retry": {"attempts": 1}})
    write_rows(project, *"abcdef")
    for _ in range(3):
        model.send(b'{"error": {"message": "Not so fast."}}', 429, {"Retry-After": "0.05"})
    for _ in range(6):
        model.then(echo)
    assert "reached --max-usd, at $2.00" in project.run(*BATCH, "--max-usd", 2, code=3).stderr
    assert [result["cost_usd"] for result in results(project)] == [1, 1]
    assert "6 of 6 rows · 0 failed · $6.00" in project.run(*BATCH, "--max-usd", 6).stderr
    assert len(model.requests) == 9


def test_a_rate_limit_of_hours_stops_the_batch_and_fails_no_row(project, model):
    project.configure(model)
    write_rows(project, "a")
    model.send(b'{"error": {"message": "Come back tomorrow."}}', 429, {"Retry-After": "86400"}).then(echo)
    assert "run the same command later" in project.run(*BATCH, code=1).stderr
    assert results(project) == []
    project.run(*BATCH)


def test_a_row_that_could_not_be_read_may_be_corrected(project, model):
    project.configure(model)
    model.then(echo).then(echo)
    write_rows(project, "a", "")
    assert "1 of 2 rows cannot be read" in project.run(*BATCH, code=1).stderr
    write_rows(project, "a", "b")
    assert "--retry-failed" in project.run(*BATCH, code=2).stderr
    project.run(*BATCH, "--retry-failed")
    assert [result["text"] for result in results(project)] == ['"a"', '"b"']


def test_a_pickle_in_the_queue_is_not_loaded(project, model):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(project.dir / "unpickled"),)

    project.configure(model)
    write_rows(project, "a", "b")
    model.then(echo).then(echo)
    project.run(*BATCH)
    planted = base64.b64encode(pickle.dumps(MakesFolder())).decode()
    with closing(sqlite3.connect(project.dir / "out.jsonl.batch" / "queue.sqlite")) as database, database:
        database.execute("UPDATE workflow_status SET serialization = 'py_pickle'")
        database.execute("UPDATE workflow_status SET status = 'ENQUEUED' WHERE workflow_uuid LIKE '%-1'")
        database.execute("UPDATE workflow_input SET inputs = ?", [planted])
        database.execute("UPDATE workflow_output SET output = ?", [planted])
    (project.dir / "out.jsonl").unlink()
    project.run(*BATCH, code=1)
    assert [result["status"] for result in results(project)] == ["error", "error"]
    assert not (project.dir / "unpickled").exists()


def test_ctrl_c_keeps_the_request_that_is_under_way(project, model):
    project.configure(model)
    write_rows(project, "a", "b")
    release = threading.Event()
    model.then(lambda exchange: (release.wait(60), echo(exchange)))
    process = project.start(*BATCH, "--concurrency", 1)
    wait_until(lambda: model.requests)
    process.send_signal(signal.SIGINT)
    assert any("under way" in line for line in process.stderr)
    release.set()
    process.communicate()
    assert process.returncode == 130
    assert [result["status"] for result in results(project)] == ["ok"] and len(model.requests) == 1


def test_a_worker_with_another_agent_takes_no_rows_and_an_outage_delays_no_exit(project, model, programs):
    from batch_postgres import Postgres

    project.configure(model)
    write_rows(project, "a", "b")
    release = threading.Event()
    model.then(lambda exchange: (release.wait(100), echo(exchange)))
    with Postgres(programs) as database:
        batch = project.start(*BATCH, "--queue", database.url, "--concurrency", 1)
        try:
            wait_until(lambda: model.requests)
            project.configure(model, agent={"max_turns": 3})
            worker = project.start("worker", "--queue", database.url, "--yes")
            kill_when(worker, lambda: "differs from this worker in: agent.toml, --yes" in worker.stderr.readline())
            database.crash()
            release.set()
            wait_until(lambda: "cannot be used" in batch.stderr.readline())
            batch.terminate()
            assert batch.wait(60) == 130
        finally:
            batch.kill()
            batch.communicate()
    assert len(model.requests) == 1


def prompts(model):
    return sorted(request["messages"][-1]["content"] for request in model.requests)


def echo_all(model, count=20):
    for _ in range(count):
        model.then(echo)


def table(project):
    with (project.dir / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def error(message, **fields):
    return json.dumps({"error": {"message": message, **fields}}).encode()


def test_a_title_is_not_the_header_and_the_reading_is_shown(project, model):
    token = project.env["KEY"] = "tok-5f2c9a7e1b3d4f60"
    project.configure(
        model, providers={"scripted": {"type": "openai", "base_url": model.url, "api_key": {"env": "KEY"}}}
    )
    project.write("in.csv", f"Feedback,\nid,feedback\n7,Slow \x1b[2J{token}\n8,Good\n")
    echo_all(model)
    shown = project.run("batch", "in.csv", "-o", "out.jsonl", "--prompt", "{feedback}").stderr
    assert [prompt[:4] for prompt in prompts(model)] == ["Good", "Slow"]
    assert shown.startswith("Header (line 2, separated by ','): id, feedback\nFirst prompt (line 3, id 7): Slow")
    assert token not in shown and "\x1b" not in shown


def test_four_rows_of_a_tsv_with_lone_quotes_stay_four(project, model):
    project.configure(model)
    project.write("in.tsv", 'ticket\tprompt\na\t"Great\nb\tfine\nc\tscreen of 5"\nd\t"So" slow\n')
    echo_all(model)
    project.run("batch", "in.tsv", "-o", "out.jsonl", "--id", "ticket")
    assert prompts(model) == ['"Great', '"So" slow', "fine", 'screen of 5"']
    assert [result["id"] for result in results(project)] == list("abcd")


def test_a_nested_number_keeps_its_spelling(project, model):
    project.configure(model)
    project.write("in.jsonl", '{"prompt": {"version": 1.10}}')
    echo_all(model)
    project.run(*BATCH)
    assert prompts(model) == ['{"version": 1.10}']


def test_a_retry_writes_the_file_that_a_link_leads_to(project, model):
    project.configure(model)
    write_rows(project, "a")
    real = project.write("elsewhere/real.jsonl", "")
    (project.dir / "out.jsonl").symlink_to(real)
    model.send(error("No."), 400).then(echo)
    project.run(*BATCH, code=1)
    project.run(*BATCH, "--retry-failed")
    assert (project.dir / "out.jsonl").is_symlink() and json.loads(real.read_text())["status"] == "ok"
    assert list(real.parent.iterdir()) == [real]


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (401, error("Who are you?")),
        (403, error("Not in your region.")),
        (429, error("You exceeded your quota.", code="insufficient_quota")),
        (404, error("No such model.")),
    ],
)
def test_an_error_that_no_row_can_get_past_stops_the_batch_and_fails_no_row(project, model, status, body):
    project.configure(model)
    write_rows(project, *"abcde")
    for _ in range(5):
        model.send(body, status)
    assert "no row has failed" in project.run(*BATCH, "--concurrency", 2, code=1).stderr
    assert results(project) == [] and len(model.requests) <= 2
    model.steps.clear()
    echo_all(model)
    assert "5 of 5 rows · 0 failed" in project.run(*BATCH, "--concurrency", 2).stderr


@pytest.mark.parametrize("fallback", [[], ["scripted/other"]])
def test_an_endpoint_that_is_not_there_may_be_corrected(project, model, fallback):
    write_rows(project, "a")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        provider = {"type": "openai", "base_url": f"http://127.0.0.1:{closed.getsockname()[1]}/v1"}
        project.configure(model, providers={"scripted": provider}, agent={"fallback": fallback})
        assert "no row has failed" in project.run(*BATCH, code=1).stderr
    project.configure(model)
    model.then(echo)
    project.run(*BATCH)


def test_a_refusal_of_one_row_is_its_own(project, model):
    def firewall(exchange):
        if exchange.body["messages"][-1]["content"] == "DROP TABLE":
            return exchange.reply(error("Forbidden"), 403)
        return echo(exchange)

    project.configure(model)
    write_rows(project, "DROP TABLE", *"abcdefgh")
    for _ in range(10):
        model.then(firewall)
    project.run(*BATCH, "--concurrency", 2, code=1)
    assert [result["status"] for result in results(project)] == ["error"] + ["ok"] * 8


def test_the_same_error_in_ten_rows_stops_the_batch_and_fails_no_row(project, model):
    project.configure(model)
    write_rows(project, *map(str, range(12)))
    for number in range(12):
        model.send(error(f"Unsupported parameter (request req_{number}a81f3c9e2, 10:0{number}, {number * 7} ms)"), 400)
    assert "10 rows in a row" in project.run(*BATCH, code=1).stderr
    assert results(project) == []
    model.steps.clear()
    echo_all(model)
    assert "12 of 12 rows · 0 failed" in project.run(*BATCH).stderr


def test_a_header_in_doubt_is_refused_until_its_line_is_given(project, model):
    project.configure(model)
    project.write("in.csv", "ID,Feedback,\nid,rating,feedback\n1,5,slow\n")
    command = ("batch", "in.csv", "-o", "out.jsonl", "--prompt", "{feedback}")
    assert "--header-line" in project.run(*command, code=2).stderr
    model.then(echo)
    project.run(*command, "--header-line", 2)
    assert [result["text"] for result in results(project)] == ['"slow"']


def test_csv_has_the_columns_of_the_input_and_resumes(project, model):
    project.configure(model)
    project.write("schema.json", {"type": "object", "properties": {"level": {}}})
    project.write("in.csv", '\ufeffprompt;Status;;=x\na;open;-5;"two\nlines"\nb;shut;;@me\nc;open;;é\n')
    command = ("batch", "in.csv", "-o", "out.csv", "--schema", "schema.json", "--concurrency", 1)
    answer = '{"level": "=cmd()"}'

    def refuse_a(exchange):
        if exchange.body["messages"][-1]["content"].startswith("a"):
            return exchange.reply(error("No."), 400)
        return exchange.reply(completion(answer))

    model.then(refuse_a).then(refuse_a).then(refuse_a).say(answer)
    project.run(*command, code=1)
    header, *rows = before = table(project)
    assert header == [
        "prompt",
        "Status",
        "",
        "'=x",
        "level",
        "text",
        "error",
        "result_status",
        "model",
        "cost_usd",
        "row",
    ]
    assert [row[7] for row in rows] == ["error", "ok", "ok"]

    output = project.dir / "out.csv"
    content = output.read_bytes()
    assert content.startswith("\ufeff".encode())
    output.write_bytes(content[: content.index(b"lines")])  # cut inside a quoted cell, after its line break
    project.run(*command, code=1)
    assert table(project) == before and len(model.requests) == 3

    project.run(*command, "--retry-failed")
    assert [row[:8] for row in table(project)[1:]] == [
        ["a", "open", "-5", "two\nlines", "'=cmd()", answer, "", "ok"],
        ["b", "shut", "", "'@me", "'=cmd()", answer, "", "ok"],
        ["c", "open", "", "é", "'=cmd()", answer, "", "ok"],
    ]
    edited = output.read_bytes().replace(b",row", b",row,my notes")
    output.write_bytes(edited)
    assert "Move the file away" in project.run(*command, code=2).stderr
    assert output.read_bytes() == edited


def test_csv_from_json_lines_has_a_column_for_each_field(project, model):
    project.configure(model)
    project.write("in.jsonl", '{"prompt": "a", "size": 1.50}\n{"tags": ["x"], "prompt": "b"}\n')
    echo_all(model)
    project.run("batch", "in.jsonl", "-o", "out.csv")
    expected = [["prompt", "size", "tags", "text"], ["a", "1.50", "", '"a"'], ["b", "", '["x"]', '"b"']]
    assert [row[:4] for row in table(project)] == expected


@pytest.mark.parametrize("name", ["out.xlsx", "out.json", "out.csv.gz"])
def test_an_ending_that_promises_another_format_is_refused(project, model, name):
    project.configure(model)
    write_rows(project, "a")
    assert "does not write" in project.run("batch", "in.jsonl", "-o", name, code=2).stderr
    assert not list(project.dir.glob("out*"))


@pytest.fixture
def released_batch(project, model):
    """The golden half-finished batch, under the name out.csv. Its second row has made a write."""
    shutil.copytree(REPOSITORY / "tests/golden/version-2/batch", project.dir, dirs_exist_ok=True)
    shutil.unpack_archive(project.dir / "out.jsonl.batch.zip", project.dir)
    (project.dir / "out.jsonl").rename(project.dir / "out.csv")
    (project.dir / "out.jsonl.batch").rename(project.dir / "out.csv.batch")
    project.configure(model, servers={"plain": plain_server()})
    options = ("--prompt", "File {name}.", "--concurrency", 1, "--yes", "--allow-changed-agent")
    return ("batch", "rows.csv", "-o", "out.csv", *options)


def test_a_released_batch_stays_json_lines_until_its_output_is_moved(project, model, released_batch):
    model.say("Filed.").say("Filed.")
    assert "begun as JSON Lines" in project.run(*released_batch).stderr
    output = project.dir / "out.csv"
    assert [json.loads(line)["status"] for line in output.read_text().splitlines()] == ["ok"] * 3
    output.unlink()
    project.run(*released_batch)
    assert [row[0] for row in table(project)] == ["id", "a", "b", "c"] and len(model.requests) == 2


def test_a_plain_mask_in_a_released_journal_gets_a_name(project, model, released_batch):
    with closing(sqlite3.connect(project.dir / "out.csv.batch" / "queue.sqlite")) as database, database:
        database.execute("UPDATE operation_outputs SET output = replace(output, 'write done', 'key [masked]')")
        database.execute("UPDATE workflow_input SET inputs = replace(inputs, 'Cy.', '[masked]')")

    def write_it_back(exchange):
        last = exchange.body["messages"][-1]["content"]
        calls = [("plain__write", {"path": "copy", "text": last})] if last.startswith(("key", "File")) else []
        exchange.reply(completion("Filed.", calls))

    for _ in range(4):
        model.then(write_it_back)
    project.run(*released_batch)
    first_refusal, second_refusal, file, key = prompts(model)
    assert (file, key) == ("File [masked:secret]", "key [masked:secret]")
    assert first_refusal == second_refusal and "did not run: its arguments hold `[masked:secret]`" in first_refusal
    assert not list(project.dir.parent.rglob("copy"))


def test_a_plain_mask_in_a_new_journal_is_text(project, model):
    project.configure(model, servers={"s": plain_server()})
    write_rows(project, "Say [masked]")
    model.call("s__write", {"path": "first", "text": "[masked]"}).send(error("No."), 400)
    project.run(*BATCH, "--yes", code=1)
    model.call("s__write", {"path": "second", "text": "[masked]"}).say("done")
    project.run(*BATCH, "--yes", "--retry-failed")
    assert model.results() == ["write done", "write done"] and "[masked:" not in json.dumps(model.requests)


def test_the_trial(programs):
    script = REPOSITORY / "benchmarks" / "batch_trial.py"
    arguments = ["120", "--kills", "2", "--latency", "0.3"]
    done = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

"""code__run: programs that call tools."""

import random
import re
import signal
import sys
from importlib.util import find_spec

import pytest
import tomli_w

from agenthost.hookspecs import Options, ToolCall
from support.hooked import hook_plugin
from support.project import SUPPORT, missing


@pytest.fixture(autouse=True)
def monty():
    find_spec("pydantic_monty") or missing("the extra `code` is not installed")


def configure(project, model=None, tools=None, **tables):
    server = {"command": sys.executable, "args": [str(SUPPORT / "ticket_server.py"), str(project.dir / "closed")]}
    project.configure(model, servers={"t": server}, tools={"code": True, **(tools or {})}, **tables)


def closed(project):
    log = project.dir / "closed"
    return log.read_text().splitlines() if log.exists() else []


async def results(host, *programs):
    return [await host.call(ToolCall("c", "code__run", {"code": code})) for code in programs]


def test_the_model_gets_signatures_and_only_what_the_program_returns(project, model):
    code = "import asyncio\nall = await asyncio.gather(*[t__get_ticket(id=n) for n in range(1, 101)])\n"
    model.call("code__run", {"code": code + "print('late:')\n[t['id'] for t in all if t['late']]"}).say("Done.")
    configure(project, model, extensions={"audit": {"file": "audit.jsonl"}})
    assert project.run("run", "Go.").stderr.count("✓ t__get_ticket") == 100
    assert model.results() == ["late:\n[25,50,75,100]"] and "t__get_ticket" in model.offered()
    system = model.requests[0]["messages"][0]["content"]
    assert "t__close_ticket(*, id: int, note: str = ...) -> T1" in system and '\nT1 = {"id": int,' in system
    assert (project.dir / "audit.jsonl").read_text().count('"type": "decision"') == 101


def test_a_search_gives_signatures_and_a_program_can_call_what_was_never_loaded(project, model):
    model.call("tools__search", {"query": "people"}).call("code__run", {"code": "(await t__get_ticket(id=2))['owner']"})
    configure(project, model.say("Done."), tools={"search": "always"})
    project.run("run", "Go.")
    assert 't__list_people() -> {"result": list[{"login": str,' in model.results()[0] and model.results()[1] == "u2"


@pytest.mark.anyio
async def test_a_sure_mistake_comes_back_with_its_line_before_any_call(project):
    configure(project)
    mistakes = [
        "t__get_ticket(idd=1)",
        "t__get_ticket(id='a')",
        "(await t__get_ticket(id=1))['own']",
        "t__get(id=1)",
        "x = (",
    ]
    fine = [
        "[f'{id}{input}' for id, input in [('a', '')]][max(0, 0)]",
        "import re\nre.match('a', 'a').group(0)",
        "t = await t__get_ticket(id=1)\nt['seen'] = 'a'\nt['seen']",
    ]
    async with project.open(options=Options(yes=True)) as host:
        for result in await results(host, *(f"await t__close_ticket(id=1)\n{line}" for line in mistakes)):
            assert result.is_error and "did not run.\nprogram:2:" in result.text
        assert not closed(project) and [result.text for result in await results(host, *fine)] == ["a", "a", "a"]
        (failed,) = await results(host, "await t__close_ticket(id=1)\n1 / 0")
    assert "line 2" in failed.text and failed.text.endswith("stay done: t__close-ticket 1 time.")


@pytest.mark.anyio
async def test_a_program_has_nothing_of_its_own_and_ends_at_each_limit(project):
    configure(project)
    limits = {
        "open('agent.toml').read()": "PermissionError",
        "import os\nos.environ": "not supported",
        "import socket": "Cannot resolve imported module",
        "while True: pass": "time limit exceeded",
        "all = []\nwhile True: all.append('x' * 10**6 + str(len(all)))": "MemoryError",
        "import asyncio\nawait asyncio.gather(*[t__get_ticket(id=1) for _ in range(100_000)])": "more than 1,000 calls",
        "import time\ntime.sleep(10**6)": "would sleep for more",
        "print('x' * 10**7)": "limit exceeded",
    }
    async with project.open() as host:
        for result, words in zip(await results(host, *limits), limits.values(), strict=True):
            assert result.is_error and words in result.text
        shared, slept = await results(
            host,
            "x = ['y' * 10_000]\nfor _ in range(40): x = [x, x]\nx",
            "import asyncio, time\nt = time.time()\nawait asyncio.sleep(0.25)\ntime.sleep(0.25)\ntime.time() - t",
        )
    assert shared.text.endswith("Return less.]") and slept.text == "0.5"


def test_inner_calls_meet_rules_hooks_and_masks_and_no_stop_can_be_caught(project, model):
    guard = "sys.exit(2 if given['tool_input'].get('id') == 3 else 0)"
    project.write(".env", "API_TOKEN=Zq8Xw3Kd7Rb2Vn9Tc4Hy\n")
    project.write("plain.txt", "kept\n")
    project.write("log.txt", "Zq8Xw3Kd7Rb2Vn9Tc4Hy\n")
    code = """
print((await workspace__read(path='log.txt'))[::-1])
print(await workspace__read(path='plain.txt'))
replace = lambda: workspace__write(path='plain.txt', content='')
for attempt in (lambda: t__get_ticket(id=2), lambda: t__get_ticket(id=3), replace):
    try:
        await attempt()
    except RuntimeError as error:
        print(error)
"""
    catching = (
        "try:\n    await t__close_ticket(id=1)\nexcept BaseException:\n    await workspace__write(path='a', content='')"
    )
    model.call("code__run", {"code": code}).call("code__run", {"code": catching})
    plugins = {"guard": hook_plugin(project, ("PreToolUse", guard))}
    tools = {"deny": ["t__get_ticket(id=2)"], "allow": ["workspace__write"]}
    configure(project, model, tools=tools, workspace={"enabled": True}, plugins=plugins)
    project.run("run", "Go.", code=4)
    masked, _, denied, blocked, unread = model.results()[0].splitlines()[:5]
    assert (
        masked[::-1] == "1\t[masked:API_TOKEN]"
        and "tools.deny" in denied
        and "hook" in blocked
        and "plain.txt" in unread
    )
    assert (project.dir / "plain.txt").read_text() and not (project.dir / "a").exists() and not closed(project)


def writing_program(seed):
    """Make a program of reads and writes, alone and gathered, and list the ids that it closes."""
    rng, lines, ids = (
        random.Random(seed),
        ["import asyncio, random, time", "note = f'{time.time()}-{random.random()}'"],
        [],
    )
    for _ in range(4):
        calls = []
        for _ in range(rng.randint(1, 3)):
            ids += [len(ids) + 1] if (writes := not ids or rng.random() < 0.5) else []
            calls.append(
                f"t__close_ticket(id={ids[-1]}, note=note)" if writes else f"t__get_ticket(id={rng.randint(1, 9)})"
            )
        lines.append(f"await asyncio.gather({', '.join(calls)})")
    return "\n".join([*lines, "'finished'"]), ids


def assert_each_written_once(project, ids):
    written, notes = zip(*(line.split() for line in closed(project)), strict=True)
    assert list(map(int, written)) == ids and len(set(notes)) == 1  # the clock and the random numbers were the same too


@pytest.mark.parametrize("seed", range(2))
def test_a_program_that_waits_at_every_write_repeats_none(project, model, seed):
    code, ids = writing_program(seed)
    configure(project, model.call("code__run", {"code": code}).say("Done."))
    done = project.run("run", "Go.", code=4)
    while done.returncode == 4:
        (call,) = project.json("approvals")
        assert call["tool"] == "t__close-ticket"
        project.run("approvals", "allow", call["id"])
        done = project.run("run", "--continue", code=None)
    assert (done.stdout, model.results(), len(model.requests)) == ("Done.\n", ["finished"], 2)
    assert_each_written_once(project, ids)


KILLER = """
import os, signal
from agenthost.hookspecs import CallFinished, CallStarted, hookimpl
steps = []
@hookimpl
def observe(event):
    if isinstance(event, CallStarted | CallFinished) and event.call.name.startswith("t__"):
        steps.append(event)
        if len(steps) == int(os.environ.get("KILL_AT", 0)):
            os.kill(os.getpid(), signal.SIGKILL)
"""


STOPPER = """
import os
from agenthost.hookspecs import Interrupted, hookimpl
@hookimpl
def before_step(call):
    if call and call.arguments.get("id") == int(os.environ.get("STOP_AT", 0)):
        raise Interrupted("Interrupted.")
"""


def kill_at(step):
    return {"KILL_AT": str(step)}


@pytest.mark.parametrize("seed", range(2, 5))
def test_a_batch_that_is_killed_within_a_program_goes_on_and_repeats_no_write(project, model, seed):
    find_spec("dbos") or missing("the extra `batch` is not installed")
    code, ids = writing_program(seed)
    # The last write's result may not have reached the database yet, and its outcome is then unknown.
    code = re.sub("(?m)^await .*", r"try:\n    \g<0>\nexcept RuntimeError:\n    pass", code)
    configure(project, model.call("code__run", {"code": code}).say("Done."))
    project.install("killer", KILLER), project.write("rows.jsonl", '{"prompt": "Go."}\n')
    batch = "batch", "rows.jsonl", "-o", "out.jsonl", "--yes"
    project.run(*batch, env=kill_at(random.Random(seed).randint(1, 2 * code.count("t__"))), code=-signal.SIGKILL)
    project.run(*batch)
    assert model.results()[0].startswith("finished") and len(model.requests) == 2
    assert_each_written_once(project, ids)


@pytest.mark.parametrize("seed", range(5, 9))
def test_a_run_that_is_killed_again_and_again_within_a_program_repeats_no_write(project, model, seed):
    (code, ids), rng = writing_program(seed), random.Random(seed)
    configure(project, model.call("code__run", {"code": code}).say("Done."))
    project.install("killer", KILLER)
    for words in (["Go."], ["--continue"], ["--continue"]):
        killed = project.run("run", "--yes", *words, env=kill_at(rng.randint(1, 2 * code.count("t__"))), code=None)
        assert killed.returncode == -signal.SIGKILL
    assert project.run("run", "--yes", "--continue").stdout == "Done.\n"
    assert model.results() == ["finished"] and len(model.requests) == 2
    assert_each_written_once(project, ids)
    assert not list(project.state.rglob("journals/*"))


CLOSE_THREE = "for id in (1, 2, 3):\n    await t__close_ticket(id=id, note='n')\n'finished'"


def test_a_program_that_was_stopped_goes_on_or_tells_the_model_how_far_it_got(project, model):
    configure(project, model.call("code__run", {"code": CLOSE_THREE}).say("Stopped."))
    project.install("stopper", STOPPER)
    project.run("run", "--yes", "Go.", env={"STOP_AT": "2"}, code=130)
    project.run("run", "--yes", "--continue", env={"STOP_AT": "3"}, code=130)
    project.run("run", "--yes", "--continue", "Never mind.")
    assert "stay done: t__close-ticket 2 times" in model.results()[0]
    assert_each_written_once(project, [1, 2])


def test_a_killed_program_whose_journal_is_gone_is_not_run_again(project, model):
    configure(project, model.call("code__run", {"code": CLOSE_THREE}).say("Done."))
    project.install("killer", KILLER)
    project.run("run", "--yes", "Go.", env=kill_at(2), code=-signal.SIGKILL)
    (journal,) = project.state.rglob("journals/*")
    journal.unlink()
    project.run("run", "--yes", "--continue")
    assert "outcome is unknown" in model.results()[0]
    assert_each_written_once(project, [1])


def test_a_case_replays_a_program_and_sees_its_calls(project, model):
    code, ids = writing_program(1)
    configure(project, model.call("code__run", {"code": code}).say("Done."), tools={"allow": ["t__*"]})
    case = {"prompt": "Go.", "expect": {"calls": [{"name": "t__close-ticket", "arguments": {"id": ids[-1]}}]}}
    project.write("evals/a.toml", tomli_w.dumps(case))
    project.run("test", "--record")
    project.run("test")
    assert len(closed(project)) == len(ids)
    configure(project, model, tools={"allow": ["t__*"], "deny": ["t__close-ticket(id=1)"]})
    assert "stale" in project.run("test", code=1).stdout.lower()

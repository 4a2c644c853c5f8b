"""No process outlives its block, or the host."""

import json
import os
import signal
import sys

import psutil
import pytest

from agenthost.builtin_plugins.support._process_control import batch_command_line, windows_command
from agenthost.builtin_plugins.support.processes import Capture, run_process, spawn
from agenthost.hookspecs import Fault
from support.project import wait_until
from support.servers import alive, journal, wayward
from support.systems import SIGHUP, SIGKILL

# A launcher that ignores SIGTERM and the end of its input, with three stubborn descendants.
BROOD = """
signal.signal(signal.SIGTERM, signal.SIG_IGN)
pids = [os.getpid(), grandchild(), grandchild(env={}), grandchild(start_new_session=True)]
note({'method': 'brood', 'pids': pids})
"""


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM, SIGHUP, SIGKILL])
def test_nothing_outlives_the_host(project, model, ending):
    project.configure(model, servers={"s": wayward(project, {"before": BROOD, "after": "time.sleep(600)"})})
    model.call("s__do", {"code": "while not os.path.exists('go'): time.sleep(0.01)\nsay('')"}).say("done")
    with project.start("run", "go") as host:
        wait_until(lambda: journal(project, "tools/call"))
        descendants = [child.pid for child in psutil.Process(host.pid).children(recursive=True)]
        assert set(journal(project, "brood")[0]["pids"]) < set(descendants)
        os.killpg(host.pid, ending) if ending else project.write("go", "")
        _, errors = host.communicate()
    assert "Traceback" not in errors
    if ending == signal.SIGKILL:
        wait_until(lambda: not any(map(alive, descendants)))
    assert not any(map(alive, descendants))


HOST_WITH_A_TERMINAL_CHILD = """
import anyio
from agenthost.builtin_plugins.support.processes import spawn

ASK = "trap '' TERM HUP; sleep 600 & echo name? >/dev/tty; read name </dev/tty; echo $name $$ $!; wait"

async def main():
    async with spawn(["sh", "-c", ASK], env={}, cwd="", terminal=True) as child:
        print("got", (await child.stdout.receive()).decode())
        input()

anyio.run(main)
"""


@pytest.mark.parametrize("killed", [False, True])
def test_a_child_with_the_terminal_can_prompt_and_is_ended_too(killed):
    import pexpect

    host = pexpect.spawn(sys.executable, ["-c", HOST_WITH_A_TERMINAL_CHILD], encoding="utf-8", timeout=60)
    host.expect_exact("name?")
    host.sendline("Ada")
    host.expect(r"got Ada (\d+) (\d+)\s")
    pids = [int(pid) for pid in host.match.groups()]
    assert all(map(alive, pids))
    host.kill(signal.SIGKILL) if killed else host.sendline()
    wait_until(lambda: not any(map(alive, pids)))
    host.close()


@pytest.mark.anyio
async def test_term_comes_before_kill_and_spares_other_children(tmp_path):
    polite = "trap 'echo >saved; exit' TERM; echo; while :; do sleep 0.01; done"
    async with spawn(["sleep", "600"], env={}, cwd="") as other:
        async with spawn(["sh", "-c", polite], env={}, cwd=str(tmp_path)) as child:
            await child.stdout.receive()
        assert (tmp_path / "saved").exists()
        assert alive(other.pid)


@pytest.mark.anyio
async def test_arguments_are_never_shell_text():
    words = ["a b", "$HOME", "`id`", "'\";", "", "\n"]
    code = "import json, sys; print(json.dumps(sys.argv[1:]))"
    async with spawn([sys.executable, "-Sc", code, *words], env={}, cwd="") as child:
        assert json.loads(b"".join([chunk async for chunk in child.stdout])) == words


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("command", "env", "cwd", "message"),
    [
        (["true"], {}, "/no/such/folder", "the folder /no/such/folder"),
        (["true", "a\0b"], {}, "", "null byte"),
        (["true"], {"A=B": "c"}, "", "illegal environment variable name"),
        (["true", "x" * 3_000_000], {}, "", "too long"),
    ],
)
async def test_a_failed_start_is_explained_and_leaves_nothing(command, env, cwd, message):
    before = set(psutil.Process().children())
    with pytest.raises(Fault, match=message):
        async with spawn(command, env=env, cwd=cwd):
            pass
    assert set(psutil.Process().children()) <= before


@pytest.mark.anyio
async def test_a_run_keeps_both_ends_of_its_output_and_does_not_wait_for_a_descendant():
    output, errors = Capture(head=3, tail=4), Capture(tail=5)
    script = "cat; head -c 300000 /dev/zero; echo end; echo first last >&2; sleep 600 & exit 3"
    status = await run_process(
        ["sh", "-c", script], env={}, cwd="", input=b"abc", on_output=output.add, on_errors=errors.add
    )
    assert (status, output.text(), output.dropped, errors.text()) == (3, "abcend\n", 300_000, "last\n")


@pytest.mark.anyio
async def test_a_run_ends_at_its_timeout_or_when_its_reader_raises():
    def refuse(chunk):
        raise Fault("too much")

    before = set(psutil.Process().children())
    assert await run_process(["sleep", "600"], env={}, cwd="", input=b"x" * 1_000_000, timeout=0.1) is None
    with pytest.raises(Fault, match="too much"):
        await run_process(["yes"], env={}, cwd="", on_output=refuse)
    assert set(psutil.Process().children()) <= before


def test_windows_finds_a_command_on_the_path_and_not_in_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bin").mkdir()
    for name in ("npx.exe", "bin/npx", "bin/npx.cmd", "bin/uvx.exe"):
        (tmp_path / name).touch()
    env = {"PATH": str(tmp_path / "bin"), "PATHEXT": ".EXE;.CMD"}
    assert windows_command(["uvx", "a&b"], env, str(tmp_path)) == [str(tmp_path / "bin/uvx.exe"), "a&b"]
    assert windows_command(["npx", "a&b", "c\\"], env, str(tmp_path)) == f'"{tmp_path}/bin/npx.cmd" "a&b" "c\\\\"'
    assert windows_command(["./npx"], env, str(tmp_path)) == [str(tmp_path / "npx.exe")]


@pytest.mark.parametrize("word", ['a" & calc', "%PATH%", "!PATH!", "a\nb"])
def test_what_a_batch_file_would_run_is_refused(word):
    with pytest.raises(Fault, match="batch file"):
        batch_command_line(["npx.cmd", word])

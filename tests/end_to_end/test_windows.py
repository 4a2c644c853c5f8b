"""What differs on Windows. `.ci/wine` runs this file under Wine.

The shell lines use only bash's own commands, because it cannot fork there.
"""

import re
import shlex
import shutil
import subprocess
import sys

import psutil
import pytest

from agenthost.hookspecs import ToolCall
from support.hooked import hook_plugin
from support.manual import blocks
from support.project import PLAIN_SERVER, REPOSITORY, plain_server, wait_until
from support.publishing import Link, Site, claude_manifest, folder_of, pins, skill, write_zip

pytestmark = [pytest.mark.anyio, pytest.mark.windows]
GOLDEN = REPOSITORY / "tests/golden/version-2"
LOCK_OF_KIT = """\
version = 1

[extensions]
without = []

[plugins.kit]
digest = "sha256:cb4a57128c491675dd946701b409d02384d786714a36ae0048fe4f21a3bb7224"
origin = "zip:kit.zip"
source = "./kit.zip"

[plugins.kit.resolved]
devices = "1"
left_out = "1"
"""  # as it was written on Linux
LEAVES_A_CHILD = """\
import os, subprocess, sys
sleep = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
child = subprocess.Popen(sleep, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
with open("ids", "w") as file:
    print(os.getpid(), child.pid, file=file)
"""
GUARD = {"command": ". ${CLAUDE_PLUGIN_ROOT}/guard.sh"}
WORKSPACE = {"enabled": True}


def write(path):
    return ToolCall("1", "workspace__write", {"path": path, "content": "x"})


def shell(command):
    return ToolCall("1", "shell__run", {"command": command})


async def answers(project, *calls):
    """What a model would be told of each call, where a person refuses all that is asked."""

    class Refuses:
        async def choose(self, question, choices):
            return "no"

    async with project.open(person=Refuses()) as host:
        return [await host.call(call) for call in calls]


def guard(project):
    plugins = {"guard": hook_plugin(project, ("PreToolUse", "", GUARD))}
    project.write("guard/guard.sh", "echo not today >&2; exit 2")
    project.configure(plugins=plugins, workspace=WORKSPACE, tools={"allow": ["*"]})


async def test_a_guard_that_is_a_shell_line_blocks(project):
    guard(project)
    (result,) = await answers(project, write("a.txt"))
    assert "not today" in result.text and not (project.dir / "a.txt").exists()


def test_without_gits_bash_a_guard_cannot_start(project, model):
    guard(project)
    project.env["CLAUDE_CODE_GIT_BASH_PATH"] = r"C:\nowhere\bash.exe"
    done = project.run("call", "workspace__write", '{"path": "a.txt", "content": "x"}', code=None)
    assert "Install Git for Windows" in done.stderr and not (project.dir / "a.txt").exists()


async def test_a_command_reaches_bash_unchanged(project):
    project.configure(shell={"enabled": True}, tools={"allow": ["*"]})
    texts = [r"a\\b\c", r'say "\"hi\\"', "* @x {a,b} ~ %PATH% ^ é€", "two\nlines\\"]
    results = await answers(project, *(shell(f"printf %s '{text}'") for text in texts))
    assert [text for text, result in zip(texts, results, strict=True) if not result.text.startswith(text)] == []


async def test_shell_rules_mean_what_they_do_on_linux(project):
    project.configure(shell={"enabled": True}, tools={"allow": ["shell__run(echo *)"], "deny": ["shell__run(rm *)"]})
    lines = ["echo; rm x", r"'C:\bin\RM.exe' x", "env.exe rm x"]
    echo, *removals = await answers(project, shell("echo hi"), *map(shell, lines))
    assert echo.text.startswith("hi")
    assert all("rm *" in result.text and result.is_error for result in removals)


async def test_another_spelling_of_a_name_writes_nothing(project):
    project.configure(workspace=WORKSPACE, tools={"allow": ["*"], "deny": ["workspace__write(secret/*)"]})
    before = set(project.dir.rglob("*"))
    names = [".mcp.json.", "agent.local.toml.", ".bashrc ", ".mcp.json::$DATA", "secret./a", "SECRET/a", "nul"]
    results = await answers(project, *map(write, names))
    assert all(result.is_error for result in results) and set(project.dir.rglob("*")) == before


async def test_a_rule_for_a_path_ignores_case(project):
    project.configure(workspace=WORKSPACE, tools={"allow": ["workspace__write(Docs/*.md)"]})
    allowed, other = await answers(project, write("docs/A.MD"), write("docs/a.txt"))
    assert (allowed.is_error, other.is_error) == (False, True)


async def test_a_device_is_not_written_as_a_file(project):
    project.configure(workspace=WORKSPACE, tools={"allow": ["*"]})
    (result,) = await answers(project, write("aux.js"))
    assert "Use a plain name" in result.text or "aux.js" in [file.name for file in project.dir.iterdir()]  # Windows 11


async def test_a_rule_for_a_file_knows_the_paths_of_gits_bash(project):
    project.write(".claude/settings.json", {"permissions": {"deny": ["Read(./private/**)"]}})
    project.configure(shell={"enabled": True}, workspace=WORKSPACE, tools={"allow": ["*"]})
    (result,) = await answers(project, shell(f"cat.exe '/{project.dir.as_posix().replace(':', '')}/private/a'"))
    assert "permissions.deny" in result.text


async def test_a_glob_may_have_either_slash(project):
    project.configure(workspace=WORKSPACE)
    project.write("src/a.txt", "")
    patterns = [r"src\*.txt", f"{project.dir.as_posix()}/src/*.txt", rf"{project.dir}\src\*.txt".replace("C:", "c:")]
    results = await answers(project, *(ToolCall("1", "workspace__glob", {"pattern": each}) for each in patterns))
    assert [result.text for result in results] == ["src/a.txt"] * 3


def test_the_first_steps_of_the_readme(project, model):
    project.env |= {"OPENAI_API_KEY": "not-a-real-key", "OPENAI_BASE_URL": model.url}
    model.call("time__get_current_time", {"timezone": "Asia/Tokyo"}).say("It is noon.")
    for command in re.findall(r"(?m)^\$ agenthost (.*)", blocks("README.md", "console")[0]):
        output = project.run(*shlex.split(command), trusted=False, timeout=280).stdout
    assert output.strip() == "It is noon." and "+09:00" in model.results()[0]


def test_a_package_tree_that_was_locked_on_linux(project, tmp_path):
    shutil.copytree(GOLDEN / "packages", project.dir, dirs_exist_ok=True)
    project.write(
        "agent.toml", project.config.read_text().replace("[servers.notes]", "[servers.notes]\nenabled = false")
    )
    index, before = Site(GOLDEN / "index"), (project.dir / "agent.lock").read_bytes()
    project.env = {name: value for name, value in project.env.items() if not name.startswith("UV_")}
    project.env["UV_DEFAULT_INDEX"] = f"{index.url}/simple/"
    try:
        project.run("sync", "--locked")
        assert project.run("call", "tasks__report", "--locked").stdout == "1.0.0 from-uv\n"
    finally:
        index.close()
    assert (project.dir / "agent.lock").read_bytes() == before


def test_a_plugin_with_links_that_was_locked_on_linux(project):
    kit = {"shared/tidy/SKILL.md": skill("tidy"), "shared/tidy/README.md": Link("../../README.md"), "README.md": "Hi."}
    kit |= {"skills/tidy": Link("../shared/tidy"), "loop": Link("."), "aux.js": "", **claude_manifest()}
    write_zip(project.dir / "kit.zip", kit)
    project.configure(plugins={"kit": {"source": "./kit.zip"}})
    lock = project.write("agent.lock", LOCK_OF_KIT)
    project.run("sync", "--locked")
    assert "Hi." in project.run("call", "--locked", "skills__read", '{"name": "tidy", "path": "README.md"}').stdout
    before = pins(project)
    lock.unlink()
    assert "aux.js" in project.run("update", "kit", "--yes").stderr
    assert pins(project) == before and (folder_of(project, "kit") / "skills/tidy/SKILL.md").is_file()


@pytest.mark.parametrize("target", ["../outside", "C:/Windows"])
def test_a_link_cannot_leave_its_plugin(project, target):
    write_zip(project.dir / "kit.zip", {"skills/a/SKILL.md": skill("a"), "out": Link(target), **claude_manifest()})
    assert "the link `out` leads outside" in project.run("validate", "kit.zip", "--json", code=1).stdout


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])  # git on Windows checks files out with the second
def test_recordings_from_linux_with_skills_and_a_shell(project, line_end):
    for file in filter(lambda path: path.is_file(), (GOLDEN / "coder").rglob("*")):
        project.write(file.relative_to(GOLDEN / "coder"), file.read_bytes().replace(b"\n", line_end))
    assert project.json("test")["passed"] == 4


def test_nul_is_no_terminal(project, model):
    project.configure(model, servers={"plain": plain_server()})
    model.call("plain__write", {"path": "a.txt"}).say("Done.")
    command = project.command(["run", "Write it."], trusted=True)
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    done = subprocess.run(command, cwd=project.dir, env=project.env, timeout=120, **quiet)
    assert done.returncode == 4 and not (project.dir / "a.txt").exists()


@pytest.mark.parametrize("is_killed", [False, True])
def test_no_process_outlives_the_host(project, is_killed):
    project.write("server.py", LEAVES_A_CHILD + PLAIN_SERVER.read_text())
    server = {"command": sys.executable, "args": ["-S", "server.py", "--journal", "journal"]}
    project.configure(servers={"plain": server})
    journal = project.write("journal", "")
    with project.start("call", "plain__sleep", f'{{"seconds": {600 if is_killed else 0}}}') as host:
        try:
            wait_until(lambda: "call sleep" in journal.read_text(), 120)
            ids = list(map(int, (project.dir / "ids").read_text().split()))
            assert all(map(psutil.pid_exists, ids)) if is_killed else host.wait(120) == 0
        finally:
            host.kill()
    wait_until(lambda: not any(map(psutil.pid_exists, ids)))

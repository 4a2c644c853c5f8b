import gc
import json
import re
import shlex
import sys

import anyio
import psutil
import pytest

from agenthost.builtin_plugins.support.runs import end_conversation
from agenthost.builtin_plugins.tools.shell.command import KEPT_BYTES
from agenthost.builtin_plugins.tools.shell.terminal import as_displayed
from agenthost.hookspecs import Conversation, Options, ToolCall
from agenthost.host import open_host, user_config
from support.hooked import agent_plugin
from support.project import REPOSITORY, need, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the commands are bash's")


async def run(project, command, **settings):
    project.configure(shell={"enabled": True, **settings})
    async with open_host(project.config, options=Options(yes=True)) as host:
        return await host.call(ToolCall("1", "shell__run", {"command": command}))


def typed(project, command, **options):
    done = project.run("call", "shell__run", json.dumps({"command": command}), **options)
    return done.stdout + done.stderr


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.anyio
@pytest.mark.parametrize("workspace", [True, False])
async def test_the_users_own_file_runs_it_in_the_workspace_if_that_is_on(project, monkeypatch, workspace):
    project.write(user_config(), f"shell.enabled = true\nworkspace.enabled = {json.dumps(workspace)}\n")
    monkeypatch.chdir(project.dir)
    async with open_host(user_config(), options=Options(yes=True)) as host:
        result = await host.call(ToolCall("1", "shell__run", {"command": "pwd -P"}))
    assert result.text == str((project.dir if workspace else user_config().parent).resolve())


def test_it_is_off_by_default(project, model):
    project.configure(model.call("shell__run", {"command": "touch ran"}).say("done"))
    project.run("run", "--yes", "go")
    assert "shell__run" not in model.offered()
    assert not (project.dir / "ran").exists()


def test_a_call_needs_approval(project, model):
    project.configure(model.call("shell__run", {"command": "touch ran"}), shell={"enabled": True})
    assert "shell__run" in project.run("run", "go", code=4).stderr
    assert not (project.dir / "ran").exists()


def test_the_environment_is_minimal_and_its_secrets_are_masked(project):
    project.configure(shell={"enabled": True, "env": {"GIVEN": {"env": "SOURCE"}}})
    output = typed(project, "env", env={"ANTHROPIC_API_KEY": "model-key-1234", "SOURCE": "q7Vx2LpZ9mK4tRw8Yb3N"})
    assert "GIVEN=[masked:SOURCE]" in output
    assert "ANTHROPIC" not in output


def test_a_command_is_ended_at_its_deadline(project):
    project.configure(shell={"enabled": True, "call_timeout": 2})
    output = typed(project, "echo begun; sleep 100 & echo $! > pid; wait", code=1, timeout=60)
    assert "begun\n[The command was ended at its `call_timeout` of 2 s.]" in output
    wait_until(lambda: has_ended(int((project.dir / "pid").read_text())))


def test_in_its_sandbox_a_skills_script_runs_and_writes_only_where_it_may(project, model):
    need("bwrap")
    skill = project.home / ".agents/skills/report"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: report\ndescription: Writes a report.\n---\nRun make.py.")
    (skill / "make.py").write_text("open('out/report', 'w').write('made')")
    (project.home / "diary").write_text("private words")
    model.call("shell__run", {"command": f"python3 '{skill}/make.py'; cat ~/diary; touch beside"}).say("done")
    project.configure(model, shell={"enabled": True, "sandbox": {"write": ["out"]}}, tools={"allow": ["shell__run"]})
    project.run("run", "go")
    assert (project.dir / "out/report").read_text() == "made"
    assert "diary: No such file" in model.results()[0]
    assert not (project.dir / "beside").exists()


@pytest.mark.anyio
async def test_without_bwrap_a_sandboxed_command_does_not_run(project, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("AGENTHOST_SANDBOX", "bubblewrap")
    assert (await run(project, ": > ran", sandbox={"write": ["."]})).is_error
    assert not (project.dir / "ran").exists()


NOT_TEXT = (
    'The call did not run: $.command: ["ls"] is not of type "string". shell__run takes `command`, `cwd`, '
    "`timeout`, `background`. "
    "Leave out an optional argument that you do not need."
)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("command", "text", "is_error"),
    [
        ("ls", "agent.toml", False),
        ("cat", "[The command printed nothing.]", False),
        ("printf 'caf\\xc3\\xa9 \\xff'", "café \ufffd", False),
        ("echo out; echo err >&2; exit 3", "out\n[Standard error]\nerr\n[The command exited with status 3.]", True),
        (" ", "`command` should be the text of a command line.", True),
        (["ls"], NOT_TEXT, True),
    ],
)
async def test_result(project, command, text, is_error):
    result = await run(project, command)
    assert (result.text, result.is_error) == (text, is_error)


@pytest.mark.anyio
@pytest.mark.parametrize("command", ["echo \0", "echo " + "x" * (4 << 20)], ids=["null", "long"])
async def test_a_command_that_cannot_be_passed_is_an_error(project, command):
    assert "bash" in (await run(project, command)).text


@pytest.mark.anyio
async def test_nothing_is_left_running(project):
    result = await run(project, "sleep 500 & echo $!")
    assert not result.is_error
    wait_until(lambda: has_ended(int(result.text)))


@pytest.mark.anyio
async def test_long_output_keeps_its_ends_and_no_half_of_a_secret(project):
    lines = 'yes "$TOKEN" | head -n 500000'
    result = await run(project, f"echo first; {lines}; echo last", env={"TOKEN": "QZQZQZQZQZQZQZQZQZQZQZ"})
    assert result.text.startswith("first\n[masked:TOKEN]")
    assert result.text.endswith("[masked:TOKEN]\nlast")
    assert "bytes are left out" in result.text
    assert len(result.text) < 2 * KEPT_BYTES
    assert not {"Q", "Z"} & set(result.text)


def test_the_manuals_example(project):
    need("bwrap")
    section = (REPOSITORY / "docs/reference/sandbox.md").read_text(encoding="utf-8").partition("## shell__run")[2]
    config, command = re.findall(r"(?s)```\w+\n(.*?)```", section)
    project.write("agent.toml", config)
    project.run(*shlex.split(command)[1:], trusted=False, env={"REPORT_TOKEN": "any"})
    assert (project.dir / "out/listing.txt").read_text() == "agent.toml\nout\n"


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("".join(f"\r\x1b[32m{step}%\x1b[0m" for step in range(1000)) + "\ndone", "999%\ndone"),
        ("a long line\r\x1b[Kshort\r\nab\bc\x1b[?25h", "short\nac"),
        ("one 1%\ntwo 1%\n\x1b[2A\x1b[2Kone 9%\n\x1b[2K\x1b[1Gtwo 9%\n", "one 9%\ntwo 9%\n"),
        ("a\nb\nc\x1b[1F\x1b[Jd", "a\nd"),
        ("\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\ \x1b]0;title\a\x1b(Bend", "link end"),
    ],
    ids=range(5),
)
def test_output_is_what_a_terminal_would_show(printed, shown):
    assert as_displayed(printed) == shown


@pytest.mark.parametrize("rest", ["exit 1", "true", "seq 20000 >&2; exit 1"])
def test_the_model_gets_both_ends_of_a_long_output(project, model, rest):
    model.call("shell__run", {"command": f"echo BEGUN; seq 20000; echo 1 FAILED; {rest}"}).say("done")
    project.configure(model, shell={"enabled": True})
    project.run("run", "--yes", "go")
    [text] = model.results()
    assert len(text) <= 40_000 and "BEGUN" in text and "1 FAILED" in text and "results__read" in text
    assert text.endswith("exited with status 1.]") == (rest != "true")


@pytest.mark.anyio
async def test_cwd_timeout_and_a_plugins_programs(project):
    project.write("web/a", "")
    project.write("team/bin/greet", "#!/bin/sh\necho hello").chmod(0o755)
    project.write("team/bin/ls", "#!/bin/sh\necho replaced").chmod(0o755)
    project.configure(shell={"enabled": True}, plugins=agent_plugin(project))
    async with project.open(options=Options(yes=True)) as host:

        async def text(command, **arguments):
            return (await host.call(ToolCall("1", "shell__run", {"command": command, **arguments}))).text

        assert await text("ls; greet", cwd="web") == "a\nhello"
        assert "outside the workspace" in await text("ls", cwd="..")
        assert "no folder" in await text("ls", cwd="web/a")
        assert "at its `timeout` of 0.2 s" in await text("sleep 600", timeout=0.2)
        git = "git -c core.editor='sleep 600' -c user.name=t -c user.email=t"
        assert "empty commit message" in await text(f"git init -q; {git} commit --allow-empty")


@pytest.mark.anyio
async def test_an_interrupted_command_keeps_its_output(project, model):
    project.configure(model.call("shell__run", {"command": "echo begun; sleep 600"}), shell={"enabled": True})
    conversation = Conversation()
    async with project.open(options=Options(yes=True)) as host:
        with anyio.CancelScope() as scope:
            await host.run("go", conversation, listener=lambda event: getattr(event, "text", "") and scope.cancel())
    assert conversation.messages[-1].parts[0].text.startswith("begun\nThe call was interrupted.")


@pytest.mark.anyio
async def test_a_background_command_is_read_and_stopped_in_its_conversation(project):
    project.configure(shell={"enabled": True, "env": {"TOKEN": "hunter2hunter2"}})
    command = "printf 'up %.9s' $TOKEN; until [ -e go ]; do sleep 0.05; done; echo ${TOKEN#?????????} $$; sleep 600"
    async with project.open(options=Options(yes=True)) as host:

        async def call(name, conversation=None, **arguments):
            return await host.call(ToolCall("1", f"shell__{name}", arguments), conversation=conversation)

        text = (await call("run", command=command, background=True)).text
        assert "the id 1 is running" in text
        project.write("go", "")
        while not (pid := re.search(r"\[masked:TOKEN\] (\d+)", text)):
            text += (await call("output", id="1")).text
        assert "hunter" not in text
        assert "no background command" in (await call("stop", Conversation(""), id="1")).text
        stopped = await call("stop", id="1")
        assert stopped.text == "[The background command with the id 1 was stopped.]" and not stopped.is_error
        assert has_ended(int(pid[1]))
        failed = await call("run", command="echo no port; exit 3", background=True)
        while "running" in failed.text:
            failed = await call("output", id="2")
        assert failed.is_error and "exited with status 3" in failed.text


@pytest.mark.anyio
async def test_background_commands_end_with_their_conversation(project, model):
    def serve(name):
        model.call("shell__run", {"command": f"echo $$ > {name}; echo up; sleep 600", "background": True}).say("up")

    async def ends(name):
        while not has_ended(int((project.dir / name).read_text())):
            gc.collect()
            await anyio.sleep(0.1)

    project.configure(model, shell={"enabled": True}, plugins=agent_plugin(project, helper="tools: Bash"))
    async with project.open(options=Options(yes=True)) as host:
        serve("kept")
        kept = (await host.run("go")).conversation
        model.call("agents__run", {"agent": "helper", "prompt": "Serve."})
        serve("inner")
        model.say("done")
        await host.run("delegate", kept)
        assert model.offered(-2) == ["shell__run", "shell__output", "shell__stop"]
        await ends("inner")
        serve("ended")
        end_conversation(host, (await host.run("go")).conversation)
        await ends("ended")
        serve("dropped")
        await host.run("go")
        await ends("dropped")
        pid = int((project.dir / "kept").read_text())
        assert not has_ended(pid)
    assert has_ended(pid)


def test_powershell_is_used_when_it_is_named(project):
    need("pwsh")
    project.configure(shell={"enabled": True, "program": "powershell"})
    assert project.run("call", "shell__run", '{"command": "Write-Output (6 * 7)"}').stdout.strip() == "42"

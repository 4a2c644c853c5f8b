"""The examples of the reference's pages on `run` and the chat, run as they are printed."""

import json
import re
import shutil
import subprocess

import pexpect
import pytest

from agenthost.builtin_plugins.commands.run.chat.slash import COMMANDS
from support.manual import blocks
from support.project import REPOSITORY, need, plain_server
from support.window import Window, talkative_server

RUN, CHAT, FORMATS = (f"docs/reference/{name}.md" for name in ("run", "chat", "formats"))


def text_of(page):
    return (REPOSITORY / page).read_text("utf-8")


def shell(project, script):
    options = {"cwd": project.dir, "env": project.env, "stdin": subprocess.DEVNULL, "capture_output": True}
    done = subprocess.run([need("sh"), "-ec", script], encoding="utf-8", **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_script_examples(project, model):
    project.configure(model.say("Storage.").say("Short."))
    project.write("notes.md", "notes")
    assert shell(project, "".join(blocks(RUN, "sh"))) == "Short.\n"
    assert (project.dir / "answer.txt").read_text() == "Storage.\n"


def test_the_ci_job_on_a_machine_that_has_nothing_installed(project, model):
    project.write("source/plugin.json", {"id": "issues", "name": "Issues", "server": plain_server()})
    shutil.make_archive(project.dir / "issues", "zip", project.dir / "source")
    project.configure(model, servers={"t": talkative_server()})
    project.run("add", "issues.zip", "--yes")
    project.run("lock")
    shutil.rmtree(project.state)
    model.calls(("issues__echo", {"text": "none"}), ("t__work", {"until": "."})).say("No issues.")
    job = blocks("docs/guides/run-in-ci.md", 'sh title="job.sh"')[0].replace(">answer.txt", "--json >events.jsonl")
    shell(project, job)
    result = json.loads((project.dir / "events.jsonl").read_text().splitlines()[-1])
    assert (result["status"], result["text"], model.results()) == ("ok", "No issues.", ["none", "dug"])
    for event in map(json.loads, (project.dir / "events.jsonl").read_text().splitlines()):
        fields = re.search(rf"(?m)^\| `{event.pop('type')}`.*?\|(.*?)\|", text_of(FORMATS))[1]
        assert {"conversation", *re.findall(r"\w+", fields)} == set(event)


def test_the_conversation_example(project, model):
    project.configure(model.say("Red.").say("It is warm."))
    project.state.mkdir()
    project.config.rename(project.state / "agent.toml")
    assert re.match(r"Red.\nIt is warm.\nID .*\n.* Pick a colour.\n", shell(project, blocks(CHAT, "sh")[0]))
    assert len(model.requests[1]["messages"]) >= 3


def test_every_slash_command_is_documented():
    assert not [name for name, it in COMMANDS.items() if f"`{f'/{name} {it.arguments}'.strip()}`" not in text_of(CHAT)]


@pytest.mark.parametrize(
    ("name", "options", "first"),
    [("bash", ["--norc"], ""), ("zsh", ["-f"], "autoload compinit; compinit -u; "), ("fish", ["--no-config"], "")],
)
def test_shell_completion(project, name, options, first):
    program = shutil.which(name) or pytest.skip(f"{name} is not installed")
    line = re.search(rf"(?m)^\| {name}.* `(.*)` \|$", text_of(CHAT))[1].replace("\\|", "|")
    window = Window(pexpect.spawn(program, options, env=project.env | {"TERM": "xterm"}, encoding="utf-8"))
    window.press(f"{first}{line}; echo 'lo''aded'\r")
    window.see("loaded")
    window.press("agenthost histo\t")
    window.see("agenthost history")
    window.press("--js\t")
    window.see("agenthost history --json")
    window.child.close(force=True)

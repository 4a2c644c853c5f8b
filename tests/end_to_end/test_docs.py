"""The manual's examples, run as they are printed."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from agenthost.host import load_config
from support.project import AGENTHOST, BIN, REPOSITORY, plain_server

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md")), *sorted(REPOSITORY.glob("examples/*/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))


def blocks(page, label):
    return re.findall(rf"^```{re.escape(label)}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def code_in(page):
    pairs = re.findall(r"(?s)```sh.*?\n(.*?)```|```.*?```|`([^`]+)`", page.read_text("utf-8"))
    return "\n".join(map("".join, pairs))


@each_page
def test_every_config_example_is_valid(project, page):
    for text in blocks(page, "toml"):
        assert load_config(project.write("agent.toml", text)).path == project.config


@each_page
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_documented_command_and_option_exists(project):
    used = {}
    for page in PAGES:
        for line in re.findall(r"(?:^|\| )agenthost ([a-z][^|#\n]*)", code_in(page), re.MULTILINE):
            words = line.split()
            command = tuple(
                words[: 2 if words[0] in ("marketplace", "history") and words[1:2] and words[1].isalpha() else 1]
            )
            used.setdefault(command, set()).update(word for word in words if re.fullmatch(r"--?[a-z][a-z-]*", word))
    assert len(used) > 15
    for command, options in used.items():
        usage = project.run(*command, "--help").stdout
        assert not {option for option in options if option not in usage}, command


def test_the_first_agent_needs_only_the_installed_command(project):
    _, *script = blocks(REPOSITORY / "README.md", 'sh title="first.sh"')[0].splitlines()
    (project.home / "agenthost").symlink_to(AGENTHOST)  # as pipx installs it: uvx is not on PATH
    env = project.env | {"PATH": f"{project.home}{os.pathsep}{os.defpath}"}
    done = subprocess.run(["sh", "-ec", "\n".join(script)], cwd=project.dir, env=env, input=b"", capture_output=True)
    assert b"+09:00" in done.stdout, done.stderr


def test_the_extension_example_installs_and_runs(project):
    page = REPOSITORY / "docs" / "extensions.md"
    for language, name in (("python", "word_count.py"), ("toml", "pyproject.toml")):
        project.write(name, blocks(page, f'{language} title="{name}"')[0])
    install, call = map(shlex.split, blocks(page, "sh")[0].splitlines())
    site = project.home / "site"
    subprocess.run([BIN / install[0], *install[1:], "--quiet", "--target", site], cwd=project.dir, check=True)
    assert project.run(*call[1:], env={"PYTHONPATH": str(site)}).stdout == "3\n"


def test_the_wrapper_and_command_example(project):
    project.write("site/shout.py", blocks(REPOSITORY / "docs" / "extensions.md", 'python title="shout.py"')[0])
    project.write("site/shout-1.dist-info/METADATA", "Name: shout\nVersion: 1\n")
    project.write("site/shout-1.dist-info/entry_points.txt", "[agenthost]\nshout = shout\n")
    project.env["PYTHONPATH"] = str(project.dir / "site")
    project.configure(servers={"plain": plain_server()})
    assert project.run("call", "plain__echo", '{"text": "hi"}').stdout == "HI\n"
    assert int(project.run("count").stdout) == len(project.json("tools"))


def test_the_embedding_example_runs_and_is_typed(project, model):
    script = project.write("embed.py", blocks(REPOSITORY / "docs" / "extensions.md", 'python title="embed.py"')[0])
    project.configure(model, servers={"time": {"command": "mcp-server-time"}})
    model.call("time__get_current_time", {"timezone": "Asia/Tokyo"}).say("Late.").say("Earlier.")
    done = subprocess.run([sys.executable, script], cwd=project.dir, env=project.env, capture_output=True, text=True)
    assert done.stdout.startswith("Late.\nEarlier. Usage(input_tokens=30"), done.stderr
    assert "+09:00" in model.results()[0]
    subprocess.run([sys.executable, "-m", "mypy", "--strict", script], cwd=REPOSITORY, check=True)


def test_the_replacement_example(project, model):
    project.install("recent", blocks(REPOSITORY / "docs" / "extensions.md", 'python title="recent.py"')[0])
    project.configure(model.say("A").say("B"))
    project.run("run", "a")
    project.run("run", "b", "--continue")
    assert model.requests[-1]["messages"] == [{"role": "user", "content": "b"}]


def test_the_test_kit_example(project):
    for name in ("word_count.py", "test_word_count.py"):
        project.write(name, blocks(REPOSITORY / "docs" / "extensions.md", f'python title="{name}"')[0])
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=project.dir, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout

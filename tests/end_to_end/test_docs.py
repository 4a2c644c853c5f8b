"""The manual's links, its generated pages, and the reference's examples. test_guides.py follows the guides."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from agenthost.host import load_config
from support.manual import blocks
from support.project import REPOSITORY, plain_server

EXTENSIONS = "docs/reference/extensions.md"


def markdown_files():
    for folder, folders, files in os.walk(REPOSITORY):
        folders[:] = [name for name in folders if name != "node_modules" and not name.startswith(".")]
        yield from (Path(folder, name) for name in files if name.endswith(".md"))


PAGES = sorted(markdown_files())


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text("utf-8"))


def links_of(page):
    """Yield the file and the anchor of each link within the repository."""
    text = re.sub(r"(`+)[^\n]*?\1", "", prose_of(page))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", text):
        yield (page.parent / target).resolve() if target else page, anchor


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_link_leads_somewhere():
    links = [(page, file, anchor) for page in PAGES for file, anchor in links_of(page)]
    assert len(links) > 500
    assert not [
        f"{page.name}: {file.name}#{anchor}"
        for page, file, anchor in links
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]


def test_the_index_lists_every_page():
    index = REPOSITORY / "docs/README.md"
    assert set(REPOSITORY.glob("docs/*/*.md")) <= {file for file, _ in links_of(index)}


def test_every_page_that_the_code_names_exists():
    patterns = ("hookspecs/**/*.py", "host/**/*.py", "builtin_plugins/**/*.py", "Dockerfile", "action.yml", "*.example")
    texts = (file.read_text("utf-8") for pattern in patterns for file in REPOSITORY.glob(pattern))
    named = {path for text in texts for path in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert named and not [path for path in named if not (REPOSITORY / path).exists()]


def test_the_generated_pages_are_current():
    subprocess.run([sys.executable, REPOSITORY / "docs/generate.py", "--check"], check=True)


def test_every_message_in_troubleshooting_is_in_the_source():
    sources = [file for folder in ("host", "builtin_plugins") for file in (REPOSITORY / folder).rglob("*.py")]
    nodes = [node for file in sources for node in ast.walk(ast.parse(file.read_text("utf-8")))]
    parts = [node.values if isinstance(node, ast.JoinedStr) else [node] for node in nodes if is_text(node)]
    messages = "\n".join("".join(part.value if is_literal(part) else "…" for part in each) for each in parts)
    quoted = re.findall(r"(?m)^### `(.*)`$", prose_of(REPOSITORY / "docs/reference/troubleshooting.md"))
    assert len(quoted) > 30
    assert not [text for text in quoted if not re.search(".*".join(map(re.escape, text.split("…"))), messages)]


def is_literal(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def is_text(node):
    return is_literal(node) or isinstance(node, ast.JoinedStr)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")], ids=lambda page: page.name)
def test_every_config_example_is_valid(project, page):
    for text in blocks(page, "toml"):
        assert load_config(project.write("agent.toml", text)).path == project.config


def test_the_wrapper_example(project):
    project.install("shout", *blocks(EXTENSIONS, 'python title="shout.py"'))
    project.configure(servers={"plain": plain_server()})
    assert project.run("call", "plain__echo", '{"text": "hi"}').stdout == "HI\n"


def test_the_replacement_example(project, model):
    project.install("recent", blocks(EXTENSIONS, 'python title="recent.py"')[0])
    project.configure(model.say("A").say("B"))
    project.run("run", "a")
    project.run("run", "b", "--continue")
    assert model.requests[-1]["messages"] == [{"role": "user", "content": "b"}]


def test_an_extension_can_head_a_group_in_the_help(project):
    source = "from agenthost.hookspecs import Command, hookimpl\n@hookimpl\ndef add_commands():\n    return "
    project.install("acme", source + '[Command("ship", "Ship.", "a:b", "Acme"), Command("odd", "Odd.", "a:c")]')
    usage = project.run("--help").stdout
    headings = re.findall(r"(?m)^(\w.*):\n  (\w+) ", usage)
    assert headings[0] == ("Run the agent", "run") and headings[-2:] == [("Acme", "ship"), ("Other commands", "odd")]

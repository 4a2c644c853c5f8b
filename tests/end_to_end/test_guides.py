"""Getting started and the guides, followed as they are printed. support/manual.py says how a page is read."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from support import mock_hosts
from support.manual import Reader, answer_by_prompt, blocks, first_missing
from support.project import AGENTHOST, REPOSITORY, need

PAGES = [page for part in ("getting-started", "guides") for page in sorted(REPOSITORY.glob(f"docs/{part}/*.md"))]
OFFLINE = REPOSITORY / "docs/guides/add-a-server.md"
CHECK = ("shell__run", {"command": "python3 check.py"})


def triage(ticket, priority, answer):
    return [("tickets__get", {"id": ticket}), ("tickets__set_priority", {"id": ticket, "priority": priority}), answer]


SCRIPT = {
    "time is it in Tokyo": [("time__get_current_time", {"timezone": "Asia/Tokyo"}), "It is 14:54 in Tokyo."],
    "note for Lisbon": [
        ("workspace__write", {"path": "handover.md", "content": "Tokyo handed over at 14:54.\n"}),
        "I wrote handover.md.",
    ],
    "OPS-12 about": [("tickets__get", {"id": "OPS-12"}), "OPS-12 reports that checkout fails for every card."],
    "Triage OPS-12": triage("OPS-12", "high", "OPS-12 is now high priority, because nobody can pay."),
    "Triage OPS-13": triage("OPS-13", "low", "OPS-13 is only a typo, so it is now low priority."),
    "report: Typo": ['{"priority": "low"}'],
    "Rate this report": ['{"priority": "high"}'],
    "Fix the bug": [
        ("workspace__read", {"path": "cart.py"}),
        ("workspace__edit", {"path": "cart.py", "old": " - 1", "new": ""}),
        CHECK,
        "total() took 1 off every sum. I removed that, and check.py passes.",
    ],
    "Run the check": [CHECK, "The check passes."],
    "a customer would notice": ["Totals are no longer one cent too low."],
}


class Ollama(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        reply = {"message": {"role": "assistant", "content": "Hello."}, "done": True, "done_reason": "stop"}
        answer = {"/api/version": {"version": "0.24.0"}, "/api/chat": reply}.get(self.path, {})
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n%s\n" % json.dumps(answer).encode())

    do_POST = do_GET


def deploy_a_service(reader, stack):
    need("curl"), need("openssl")
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        reader.stand_ins |= {"8000": str(first.getsockname()[1]), "8001": str(second.getsockname()[1])}


def local_models(reader, stack):
    reader.env["OLLAMA_HOST"] = f"127.0.0.1:{stack.enter_context(mock_hosts.api(handler=Ollama)).port}"
    reader.env["LLAMACPP_BASE_URL"] = reader.env["OPENAI_BASE_URL"]


def write_an_extension(reader, stack):
    reader.env["PYTHONPATH"] = str(reader.home / "site")
    reader.stand_ins["pip install -q"] = 'pip install --target "$PYTHONPATH" -q'

    def help_lists_the_command_in_its_group():
        inspecting = reader.type("agenthost --help")[0].partition("Inspect the agent:")[2].partition("\n\n")[0]
        return "Count the tools." in inspecting

    return help_lists_the_command_in_its_group


def use_from_python(reader, stack):
    files = [reader.home / "triage-python" / name for name in ("ask.py", "approve.py")]
    return lambda: subprocess.run([sys.executable, "-m", "mypy", "--strict", *files], cwd=REPOSITORY).returncode == 0


# What a page needs besides a model. Each may return a further check, to be made after the page's last command.
SET_UPS = {
    each.__name__.replace("_", "-"): each
    for each in (deploy_a_service, local_models, write_an_extension, use_from_python)
}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "console") and page != OFFLINE], ids=lambda page: page.stem
)
def test_a_reader_can_follow(page, project, model):
    answer_by_prompt(model, SCRIPT)
    reader = Reader(project, model)
    with ExitStack() as stack:
        stack.callback(reader.close)
        check = SET_UPS[page.stem](reader, stack) if page.stem in SET_UPS else None
        reader.follow(page)
        assert check is None or check()


def test_a_reader_can_add_a_real_server(tmp_path):
    """Its packages are fetched first, so that the stranger's code then runs with no network but loopback."""
    package = re.search(r"add npm:(\S+)", OFFLINE.read_text("utf-8"))[1]
    settings = {"npm_config_cache": str(tmp_path / "cache")}
    install = [need("npm"), "install", "--ignore-scripts", "--prefix", tmp_path, package]
    subprocess.run(install, env=os.environ | settings, check=True)
    file = Path(__file__).with_name("offline_add_a_server.py")
    mock_hosts.run_offline(file, tmp_path, env=settings | {"npm_config_offline": "true"})


def test_the_readme_needs_only_the_installed_command(project, model):
    (project.home / "bin").mkdir()
    (project.home / "bin/agenthost").symlink_to(AGENTHOST)  # as pipx installs it: uvx is not on PATH
    project.env["PATH"] = f"{project.home / 'bin'}{os.pathsep}{os.defpath}"
    answer_by_prompt(model, SCRIPT)
    with closing(Reader(project, model)) as reader:
        reader.follow("README.md")
    assert "+09:00" in model.results()[0]


def test_output_that_differs_is_noticed():
    output = "PASSED a.toml\n  2 passed in 35 ms\n"
    assert first_missing("PASSED a.toml\n...\n1 passed in ...\n", output) is None
    assert first_missing("STALE a.toml\n", output) == "STALE a.toml"
    assert first_missing("1 passed in ...\nPASSED a.toml\n", output) == "PASSED a.toml"

"""What the first release stored still opens whole. See golden/README.md."""

import hashlib
import json
import shutil

import pytest

from support.oauth_server import OAuthServer
from support.project import PLAIN_SERVER, SUPPORT, Project

GOLDEN = SUPPORT.parent / "golden" / "version-1"


@pytest.fixture
def stored(tmp_path):
    project = Project(tmp_path.resolve(), "project")
    shutil.copytree(GOLDEN, tmp_path, dirs_exist_ok=True)
    shutil.copy(PLAIN_SERVER, project.dir / "server.py")
    project.mount("--bind", tmp_path, "/srv", "--chdir", "/srv/project")
    project.env |= {"AGENTHOST_HOME": "/srv/state", "HOME": "/srv/home", "REGION": "eu-west-1"}
    return project


def edit(file, old, new):
    text = file.read_text("utf-8")
    assert old in text
    file.write_text(text.replace(old, new), "utf-8")


def test_the_lock_the_installed_copy_and_its_data(stored):
    before = (stored.dir / "agent.lock").read_bytes()
    assert {"demo__echo", "notes__echo", "plain__echo"} <= {tool["name"] for tool in stored.json("tools", "--locked")}
    assert "demo is as pinned" in stored.run("sync", "--locked").stderr
    seen = json.loads(stored.run("call", "demo__describe").stdout)
    [kept] = stored.state.rglob("kept.txt")
    assert (seen["args"], seen["env"]["PLUGIN_DATA"]) == (["us"], f"/srv/state/{kept.parent.relative_to(stored.state)}")
    assert (stored.dir / "agent.lock").read_bytes() == before


def test_the_conversation(stored, model):
    [file] = stored.state.rglob("conversations/*.jsonl")
    before = file.read_bytes()
    edit(stored.config, stored.config.read_text().partition('base_url = "')[2].partition('"')[0], model.url)
    model.say("ok")
    stored.run("run", "--continue", "again")
    prompt, asked, echoed, denied, malformed, answer, last = model.requests[0]["messages"][1:]
    assert [part["type"] for part in prompt["content"]] == ["text", "image_url"]
    assert (asked["reasoning_content"], len(asked["tool_calls"])) == ("Echo it.", 3)
    assert (echoed["content"], answer["content"], last["content"]) == ("héllo", "It said héllo.", "again")
    assert "tools.deny" in denied["content"]
    assert "not a valid JSON object" in malformed["content"]
    assert file.read_bytes().startswith(before)
    assert stored.json("history", "show", file.stem)["usage"]["input_tokens"] == 30


def test_the_trust_record_still_holds_and_outlasts_an_edit(stored):
    assert "plain__echo" in stored.run("tools", trusted=False).stdout
    stored.run("disable", "demo", trusted=False)
    assert "demo__echo" not in stored.run("tools", trusted=False).stdout


@pytest.mark.parametrize(
    ("file", "old", "new", "subject"),
    [
        ("agent.toml", '"plain__fail"', '"other"', "[tools]"),
        ("agent.toml", "not-a-real-password", "another-password", "server plain"),
        ("agent.toml", 'write = ["out"]', 'write = ["."]', "server boxed"),
        ("agent.toml", 'env = "SECRET"', 'env = "OTHER"', "plugin tracker"),
        ("agent.toml", "retries = 3", "retries = 4", "plugin later"),
        ("agent.toml", "REPORT_TOKEN = ", "OTHER = ", "[shell]"),
        ("agent.toml", 'env = "SECRET"', 'env = "SECRET", prefix = "x"', "plugin tracker"),
        ("agent.toml", 'env = "REGION"', 'env = "REGION", default = "x"', "server plain"),
        ("agent.toml", "[servers.plain]", '[servers.plain]\ncwd = ".."', "server plain"),
        ("agent.toml", "provider.py", "other.py", "provider script"),
        ("plugins/notes/mcp.json", '"-S"', '"-I"', "plugin notes"),
    ],
)
def test_the_trust_record_holds_for_nothing_else(stored, file, old, new, subject):
    edit(stored.dir / file, old, new)
    refusal = stored.run("tools", trusted=False, code=2).stderr
    assert [line.strip() for line in refusal.splitlines() if line.endswith("(changed)")] == [f"{subject} (changed)"]


def test_the_trust_record_holds_without_turning_hooks_on(stored):
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "echo guarded >&2; exit 2"}]}]}
    stored.write("plugins/notes/.claude-plugin/plugin.json", {"name": "notes"})
    stored.write("plugins/notes/hooks/hooks.json", {"hooks": hooks})
    stored.run("disable", "demo", trusted=False)
    assert "its hooks are off" in stored.run("tools", trusted=False).stderr
    assert "hooks of notes (new)" in stored.run("trust", "--yes", trusted=False).stdout
    done = stored.run("call", "notes__echo", '{"text": "x"}', trusted=False, code=None)
    assert "blocked it: guarded" in done.stdout + done.stderr


def test_the_oauth_tokens(stored):
    def place(origin):
        url = f"{origin}/mcp"
        folder, name = (hashlib.sha256(text.encode()).hexdigest() for text in (f"server:{url}", url))
        return file.parent.with_name(f"docs-{folder[:12]}") / f"{name}.json"

    [file] = stored.state.rglob("oauth/*/*.json")
    tokens = json.loads(json.loads(file.read_text())["value"])["tokens"]
    assert file == place(tokens["resource"])
    server = OAuthServer()  # at another port than the one that issued them
    try:
        server.clients[tokens["client"]["client_id"]] = {}
        server.refresh_tokens[tokens["refresh_token"]] = ""
        stored.write(place(server.origin), file.read_text().replace(tokens["resource"], server.origin))
        edit(stored.config, f'{tokens["resource"]}/mcp"\nenabled = false', f'{server.url}"')
        assert stored.run("call", "docs__token").stdout == "you sent: Bearer [masked]\n"
        assert server.grants == ["refresh_token"]
    finally:
        server.close()


def test_the_audit_log_is_added_to_in_the_same_form(stored):
    log = stored.dir / "audit.jsonl"
    before = log.read_text()
    stored.run("call", "plain__echo")
    assert log.read_text().startswith(before)
    old, new = (list(map(json.loads, text.splitlines())) for text in (before, log.read_text()[len(before) :]))
    assert {(line["version"], *line) for line in new} == {(line["version"], *line) for line in old}

import json
import os
import shutil
import zipfile

import pytest

from support.plugins import write_package, write_skill

KEY = "-----BEGIN PRIVATE KEY-----\n" + "A" * 64 + "\n"


def packed(project, name="demo.zip"):
    with zipfile.ZipFile(project.dir / name) as archive:
        return {info.filename: info.external_attr >> 16 for info in archive.infolist()}


@pytest.mark.parametrize(("flags", "format"), [((), "agent-plugins"), (("--format", "spektral"), "spektral")])
def test_a_new_plugin_works_at_once(project, flags, format):
    assert "call my-cafe__greet" in project.run("new", "plugins/My Café", *flags).stdout
    assert project.json("validate", "plugins/My Café", "--strict")["format"] == format
    done = project.run("call", "my-cafe__greet", '{"name": "Zoë"}', "--plugin", "plugins/My Café")
    assert done.stdout.strip() == "Hello, Zoë!"


def test_new_overwrites_nothing_and_needs_a_name(project):
    mine = project.write("demo/server.py", "mine")
    assert "not empty" in project.run("new", "demo", code=2).stderr
    assert "named after its folder" in project.run("new", "___", code=2).stderr
    assert (mine.read_text(), os.listdir(project.dir)) == ("mine", ["demo"])


def test_validate_lists_only_what_would_load_and_needs_no_agent_toml(project):
    project.write("agent.toml", "not toml")
    servers = {"api": {"type": "stdio", "command": "node"}, "bad": {"type": "stdio"}}
    write_package(project, "reports", servers=servers, skills=["summarize"])
    message = "server `bad` skipped: `mcpServers.bad.command` is missing. Add it."
    assert project.json("validate", "reports", trusted=False) == {
        "id": "reports",
        "format": "agent-plugins",
        "rejected": False,
        "skills": ["summarize"],
        "commands": [],
        "agents": [],
        "hooks": [],
        "ignored": [],
        "servers": ["api"],
        "providers": [],
        "diagnostics": [{"level": "warning", "path": "mcp.json", "message": message}],
    }
    done = project.run("validate", "reports/plugin.json", "--strict", trusted=False, code=1)
    assert f"warning: reports/mcp.json: {message}" in done.stdout


def test_validate_fails_where_the_plugin_is_rejected(project):
    write_package(project, skills=["one"], version=1)
    outcome = project.json("validate", "demo", code=1)
    assert (outcome["rejected"], outcome["format"], outcome["skills"]) == (True, "agent-plugins", [])
    assert outcome["diagnostics"] == [
        {"level": "error", "path": "plugin.json", "message": "`version` should be a string."}
    ]
    project.run("validate", "absent", code=2)
    project.run("pack", "demo", code=1)
    assert os.listdir(project.dir) == ["demo"]


@pytest.mark.parametrize("folder", [".claude-plugin", ".github/plugin", ".plugin"])
def test_a_manifests_path_stands_for_its_plugin_in_validate_and_add(project, folder):
    project.configure()
    manifest = project.write(f"kit/{folder}/plugin.json", {"name": "kit"})
    assert project.json("validate", manifest)["format"] == "claude"
    project.run("add", manifest, "--yes")
    assert 'source = "./kit"' in project.config.read_text()


def test_validate_opens_a_zip(project):
    write_package(project, skills=["one"])
    project.run("pack", "demo")
    (project.dir / "scratch").symlink_to(project.dir.parent)
    project.env["TMPDIR"] = str(project.dir / "scratch")  # as on macOS, it is behind a link
    assert project.json("validate", "demo.zip")["skills"] == ["one"]
    project.write("demo.zip", "no zip")
    assert project.json("validate", "demo.zip", code=1)["rejected"]


def test_the_same_files_give_the_same_zip(project):
    root = write_package(project, skills=["one"])
    project.write("demo/run", "").chmod(0o4700)
    (root / "empty").mkdir()
    (root / "link").symlink_to(root / "run")
    project.run("pack", "demo")
    first = (project.dir / "demo.zip").read_bytes()
    modes = {"empty/": 0o40755, "link": 0o120777, "plugin.json": 0o100644, "run": 0o100755}
    assert packed(project) == modes | {"skills/one/SKILL.md": 0o100644}
    copy = shutil.copytree(root, project.dir / "other", symlinks=True)
    (copy / "link").unlink()
    (copy / "link").symlink_to("run")
    os.utime(copy / "run", (1e9, 1e9))
    (copy / "plugin.json").chmod(0o600)
    project.run("pack", "other", env={"TZ": "Asia/Tokyo"})
    assert (project.dir / "demo.zip").read_bytes() == first


def test_secrets_and_clutter_are_left_out_and_named(project):
    root = write_package(project)
    kept = {".env.example": "", "lib/pem.js": 'const header = "-----BEGIN PRIVATE KEY-----";', "demo-data.zip": ""}
    secret = dict.fromkeys([".env", "a/.env.local", "prod.env", ".npmrc", ".git/config", "a/node_modules/b/c"], "x")
    secret |= {"agent.local.toml": "", "deploy_key": KEY, "account.json": json.dumps({"private_key": KEY})}
    for path, content in (kept | secret).items():
        project.write(f"demo/{path}", content)
    os.mkfifo(root / "pipe")
    notices = project.run("pack", "demo").stderr
    assert packed(project).keys() == {"plugin.json", *kept}
    assert notices.count("Left out") == len(secret) + 1


def test_a_link_that_leaves_the_plugin_stops_the_pack(project):
    (write_package(project) / "link").symlink_to(project.write("private", "x"))
    assert "link: leads outside" in project.run("pack", "demo", code=1).stderr
    assert sorted(os.listdir(project.dir)) == ["demo", "private"]


def test_a_zip_that_pack_did_not_make_is_not_replaced(project):
    write_package(project)
    mine = project.write("demo.zip", "mine")
    assert "Move or delete it" in project.run("pack", "demo", code=1).stderr
    assert mine.read_text() == "mine"


def test_a_plugin_with_no_manifest_is_not_packed_since_the_zip_would_not_load(project):
    project.write(".claude-plugin/marketplace.json", {"plugins": []})
    write_skill(project, "plugins/demo/skills/one")
    assert project.json("validate", "plugins/demo")["skills"] == ["one"]
    assert "no manifest" in project.run("pack", "plugins/demo", code=1).stderr


def test_packing_in_place_never_packs_its_own_output(project):
    for version in ("1", "../2"):
        write_package(project, ".", name="demo", version=version)
        name = project.run("pack", ".", "--feed", "site/feed.json").stdout.strip()
        assert list(packed(project, name)) == ["plugin.json"]
    assert name == "demo-.._2.zip"
    assert (project.dir / "site" / name).read_bytes() == (project.dir / name).read_bytes()


def test_a_feed_keeps_other_entries_and_what_its_publisher_added(project):
    other = {"id": "other", "name": "Other", "downloadUrl": "other.zip"}
    feed = project.write("../feed.json", {"name": "Acme", "plugins": [{"id": "demo", "repoUrl": "kept"}, other, 7]})
    manifest = {"id": "demo", "name": "Demo", "version": "2", "config": [{"key": "token", "secret": True}]}
    project.write("demo/plugin.json", manifest)
    project.run("pack", "demo", "--feed", feed)
    keys = [{"key": "token", "type": "password", "required": False, "secret": True}]
    entry = {"id": "demo", "name": "Demo", "version": "2", "repoUrl": "kept", "configKeys": keys}
    entry["downloadUrl"] = "my%20project/demo-2.zip"
    assert json.loads(feed.read_text()) == {"name": "Acme", "plugins": [entry, other, 7]}


@pytest.mark.parametrize("content", ["{", '{"name": "a package.json"}'])
def test_a_file_that_is_no_feed_is_left_alone(project, content):
    write_package(project)
    feed = project.write("feed.json", content)
    assert "feed.json: not " in project.run("pack", "demo", "--feed", "feed.json", code=1).stderr
    assert (feed.read_text(), sorted(os.listdir(project.dir))) == (content, ["demo", "feed.json"])


def test_new_content_under_a_published_version_does_not_break_those_who_pinned_it(project):
    project.run("new", "demo")
    project.run("pack", "demo", "--feed", "site/feed.json")
    project.configure(marketplaces={"m": "site/feed.json"})
    project.run("add", "demo@m", "--yes")
    project.write("demo/added.txt", "")
    assert "It is kept" in project.run("pack", "demo", "--feed", "site/feed.json").stderr
    shutil.rmtree(project.state)
    project.run("sync")
    assert "added: added.txt" in project.run("update", "--yes").stderr


def test_common_slips_are_pointed_out(project):
    project.run("new", "demo")
    (project.dir / "demo/server.py").unlink()
    (project.dir / "demo/skills/demo/SKILL.md").rename(project.dir / "demo/skills/demo/skill.md")
    done = project.run("validate", "demo")
    assert "not exactly SKILL.md" in done.stdout
    assert "names server.py, which is not in the plugin" in done.stderr


@pytest.mark.parametrize("place", ["environment", ".env"])
def test_pack_refuses_a_file_that_holds_a_known_secret(project, place):
    project.run("new", "demo")
    project.write("demo/settings.py", 'KEY = "Xk29-fQ81-zzT0"')
    project.write("demo/.env", "MY_TOKEN=Xk29-fQ81-zzT0" if place == ".env" else "")
    done = project.run("pack", "demo", env={"MY_TOKEN": "Xk29-fQ81-zzT0"} if place != ".env" else {}, code=1)
    assert "settings.py holds the value of MY_TOKEN" in done.stderr
    assert not list(project.dir.glob("*.zip"))


def test_pack_refuses_or_warns_of_what_add_would_not_take(project):
    write_package(project, skills=["one"])
    project.write("demo/what?.md", "Text.")
    assert "what?.md: `add` leaves it out" in project.run("pack", "demo").stderr
    (project.dir / "demo.zip").unlink()
    os.truncate(project.write("demo/weights.bin", ""), 513 << 20)
    assert "512 MiB" in project.run("pack", "demo", code=1).stderr
    project.write("demo/" + "d/" * 64 + "file", "")
    assert "nested over 64" in project.run("pack", "demo", code=1).stderr
    assert not (project.dir / "demo.zip").exists()

import sys

from support.project import plain_server

DEAD = {"command": sys.executable, "args": ["-c", "raise SystemExit('no such database')"]}
LOOK = {"name": "look", "description": "x" * 4000, "inputSchema": {"type": "object"}}


def errors(report):
    return [f"{item['plugin']}: {item['message']}" for item in report["diagnostics"] if item["level"] == "error"]


def test_a_sound_project_passes_with_no_key_and_no_request(project, model):
    project.write("tools.json", [LOOK, {**LOOK, "name": "denied"}])
    provider = {"type": "openai", "base_url": model.url, "api_key": {"env": "NOT_SET_ANYWHERE"}}
    servers = {"big": plain_server("--tools", "tools.json"), "s": plain_server("--journal", "journal")}
    project.configure(model, providers={"scripted": provider}, servers=servers, tools={"deny": ["big__denied"]})
    done = project.run("check")
    assert [line.split()[:3] for line in done.stdout.splitlines()[1:3]] == [["big", "ok", "1"], ["s", "ok", "6"]]
    assert "NOT_SET_ANYWHERE" in done.stderr
    assert "agenthost lock" in done.stderr
    report = project.json("check", "--strict")
    assert report["ok"]
    assert 1000 < report["plugins"][0]["tokens"] < 1050
    assert (project.dir / "journal").read_text() == "start\nstart\n"
    assert not model.requests
    assert "agent.lock is missing" in project.run("check", "--locked", code=1).stderr


def test_every_fault_is_reported_at_once(project):
    fields = [{"key": "token", "type": "password", "required": True}]
    project.write("plugins/unset/plugin.json", {"id": "unset", "name": "U", "config": fields, "server": plain_server()})
    project.write("plugins/garbled/plugin.json", "{")
    servers = {"dead": DEAD | {"required": True}, "fine": plain_server(), "off": DEAD | {"enabled": False}}
    agent = {"model": "antropic/m", "fallback": ["antropic/n", "opnai/m"]}
    project.configure(agent=agent, discovery={"roots": ["plugins"]}, servers=servers)
    report = project.json("check", code=1)
    states = {item["id"]: item["ok"] for item in report["plugins"]}
    assert states == {"dead": False, "fine": True, "garbled": False, "unset": False}
    typos = ("Did you mean `anthropic`", "`agent.fallback`: there is no provider `opnai`")
    for cause in ("no such database", "agenthost set unset token", "garbled", *typos):
        assert sum(cause in item for item in errors(report)) == 1


def test_a_misspelt_provider_type_or_name_in_only_tools_is_found(project):
    server = plain_server(only_tools=["ecko", "s__write", "desc*"])
    project.configure(agent={"model": "p/m"}, providers={"p": {"type": "opnai"}}, servers={"s": server})
    said = project.run("check", code=1).stderr
    assert "`providers.p.type`: no loaded extension has `opnai`. Did you mean `openai`?" in said
    assert "`ecko` in `only_tools` matches no tool. Did you mean `echo`?" in said
    assert "Did you mean `write`?" in said and "desc*" not in said


def test_the_tools_that_would_ask_are_named(project, model):
    hints = {"look": {}, "fetch": {"readOnlyHint": True, "openWorldHint": True}, "read": {"readOnlyHint": True}}
    project.write("tools.json", [LOOK | {"name": name, "annotations": each} for name, each in hints.items()])
    project.configure(model, servers={"s": plain_server("--tools", "tools.json")}, tools={"allow": ["s__look"]})
    assert project.json("check")["plugins"][0]["review"]["asks"] == "fetch"
    model.call("s__fetch")
    terminal = project.at_terminal("run", "Go.")
    terminal.expect("This asks because no rule matches it, and it can send data")
    terminal.close(force=True)


def test_drift_from_the_lock_is_a_fault(project):
    project.write("tools.json", [LOOK | {"description": "Old."}, LOOK | {"name": "dropped"}])
    servers = {"s": plain_server("--tools", "tools.json")}
    project.configure(servers=servers | {"gone": plain_server()})
    project.run("lock")
    project.run("check", "--locked", "--strict")
    project.write("tools.json", [LOOK | {"description": "New."}])
    project.configure(servers=servers | {"added": plain_server()})
    report = project.json("check", code=1)
    for cause in (
        "`added` is not pinned",
        "`gone` is pinned",
        "`dropped` of server `s` is gone",
        '+ description: "New."',
    ):
        assert sum(cause in item["message"] for item in report["diagnostics"]) == 1
    assert len(errors(report)) == 4


def test_a_plugin_that_is_not_as_installed_is_a_fault(project):
    project.write("source/plugin.json", {"id": "p", "name": "P", "server": plain_server()})
    project.run("pack", "source")
    (archive,) = project.dir.glob("*.zip")
    project.configure(plugins={"p": {"source": archive.name}})
    assert "agenthost sync" in errors(project.json("check", code=1))[0]
    project.run("sync")
    project.run("check")
    project.configure()
    assert "no longer declared" in errors(project.json("check", code=1))[0]


def test_a_warning_fails_only_a_strict_check(project):
    project.configure(tools={"allow": ["typo"]})
    assert "typo" in project.run("check").stderr
    project.run("check", "--strict", code=1)

import json
import re

import pytest

from support.project import plain_server


@pytest.fixture
def stocked(project):
    fields = [{"key": "site", "default": "acme"}, {"key": "token", "type": "password", "required": True}]
    server = {**plain_server("--journal", "journal", "${config.site}"), "env": {"TOKEN": "${config.token}"}}
    provider = {"id": "gw", "type": "openai", "defaultModel": "m", "request": {"url": "https://llm.example.com/v1"}}
    manifest = {"id": "jira", "name": "Jira\x1b[2J", "version": "1.2.0", "server": server, "config": fields}
    project.write("plugins/jira/plugin.json", {**manifest, "aiProviders": [provider]})
    project.write("plugins/spare/plugin.json", {"id": "spare", "name": "Spare"})
    project.write("skills/triage/SKILL.md", "---\nname: triage\ndescription: Sort issues.\n---\nSteps.")
    project.configure(
        agent={"model": "plugin:jira:gw"},
        discovery={"roots": ["plugins"], "skills": ["skills"]},
        plugins={"jira": {"config": {"token": "a-literal-token"}}, "spare": {"enabled": False}},
        tools={"deny": ["jira__sleep"]},
    )
    return project


def test_listings_run_no_plugin_code(stocked):
    root = stocked.dir / "plugins"
    assert stocked.json("list") == [
        {"id": "jira", "format": "spektral", "version": "1.2.0", "enabled": True, "path": str(root / "jira")},
        {"id": "spare", "format": "spektral", "version": None, "enabled": False, "path": str(root / "spare")},
    ]
    assert re.search(r"spare +spektral +- +off", stocked.run("list").stdout)
    assert [(skill["name"], skill["scope"]) for skill in stocked.json("skills")] == [("triage", "project")]
    models = {provider["name"]: provider for provider in stocked.json("models")}
    assert {"anthropic", "openai", "ollama", "local"} < models.keys()
    assert (models["plugin:jira:gw"]["default_model"], models["plugin:jira:gw"]["selected"]) == ("m", True)
    assert all(info["state"] == "loaded" and info["summary"] for info in stocked.json("extensions"))
    assert not (root / "jira" / "journal").exists()


def test_show_gives_the_command_line_and_no_secret(stocked):
    shown = stocked.run("show", "jira").stdout
    assert "--journal journal acme" in shown
    assert "token (password, required): set in agent.toml" in shown
    assert str(stocked.state) in shown
    assert "a-literal-token" not in shown
    assert "\x1b" not in shown
    assert "Did you mean `jira`?" in stocked.run("show", "jura", code=2).stderr


def test_tools_lists_what_is_offered(stocked):
    tools = {tool["name"]: tool for tool in stocked.json("tools")}
    assert tools["jira__fail"] == {
        "name": "jira__fail",
        "plugin": "jira",
        "description": "Report an error.",
        "input_schema": {"type": "object", "properties": {}},
    }
    assert "skills__load" in tools
    assert not {"jira__sleep", "tools__search", "results__read", "shell__run"} & tools.keys()


def test_typing_a_call_is_approval_but_deny_holds(stocked):
    stocked.run("call", "jira__write", '{"path": "out.txt", "text": "hi"}')
    assert (stocked.dir / "plugins/jira/out.txt").read_text() == "hi"
    assert "deny" in stocked.run("call", "jira__sleep", '{"seconds": 0}', code=1).stderr
    assert "call sleep" not in (stocked.dir / "plugins/jira/journal").read_text()


def test_a_failed_call_exits_1_and_wrong_json_2(stocked):
    assert "it failed on purpose" in stocked.run("call", "jira__fail", code=1).stderr
    assert stocked.json("call", "jira__fail", code=1)["is_error"] is True
    for arguments in ("{", "[]"):
        assert "JSON" in stocked.run("call", "jira__echo", arguments, code=2).stderr


def test_plugin_options_turn_plugins_on_for_one_command(stocked):
    extra = stocked.write("elsewhere/extra/plugin.json", {"id": "extra", "name": "Extra"}).parent

    def enabled(*args):
        return [plugin["id"] for plugin in stocked.json("list", *args) if plugin["enabled"]]

    assert enabled("--plugin", extra, "--plugin", "plugins/spare") == ["extra", "jira", "spare"]
    assert enabled("--plugins-root", extra.parent) == ["extra", "jira"]
    assert enabled() == ["jira"]


def imported(project, *args, **options):
    lines = project.run(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}, **options).stderr.splitlines()
    return {line.split("|")[-1].strip().partition(".")[0] for line in lines if line.startswith("import time:")}


@pytest.mark.parametrize("args", [("--help",), ("list",), ("validate", "plugins/jira")])
def test_light_commands_load_no_heavy_library(stocked, args):
    loaded = imported(stocked, *args, trusted=False)
    assert "pluggy" in loaded
    assert not loaded & {"mcp", "mcp_types", "httpx", "rich", "prompt_toolkit", "keyring", "jsonschema"}


def test_version_and_help(project):
    assert re.fullmatch(r"agenthost \d+\.\d+\.\d+\n", project.run("--version").stdout)
    commands = re.findall(r"^  ([a-z]+)  ", project.run("--help").stdout, re.MULTILINE)
    assert {"run", "init", "add", "sync", "lock", "check", "login", "pack", "serve", "history"} < set(commands)
    assert json.loads(project.run("list", "--json").stdout) == []

import json

import jsonschema
import pytest

from agenthost.hookspecs import Reference, UsageFault
from agenthost.host import load_config
from support.project import REPOSITORY

SERVER = '[servers.a]\ncommand = "x"\n'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[agnt]", "unknown key `agnt`. Did you mean `agent`?"),
        ('modle = "x"', "unknown key `modle`. Did you mean `agent.model`?"),
        ('allow = ["x"]', "unknown key `allow`. Did you mean `tools.allow`?"),
        ("[agent]\ntemperature = 0", "unknown key `agent.temperature`. That table takes model, instructions, "),
        ("[agent]\nmax_turn = 1", "unknown key `agent.max_turn`. Did you mean `max_turns`?"),
        ("[plugins.a]\nsandbox = { netwrk = true }", "`plugins.a.sandbox.netwrk`. Did you mean `network`?"),
        (SERVER + 'env = { A = { envv = "B" } }', "`servers.a.env.A.envv`. Did you mean `env`?"),
        (SERVER + "env = { A = 1 }", "`servers.a.env.A` should be a string"),
        ('[agent]\nmax_turns = "1"', "`agent.max_turns` should be a valid integer"),
        ("[agent]\nmax_turns = 0", "`agent.max_turns` should be greater than 0"),
        (SERVER + "call_timeout = nan", "`servers.a.call_timeout` should be"),
        ('[tools]\nallow = "x"', "`tools.allow` should be an array"),
        ("agent = 1", "`agent` should be a table"),
        ("[servers.a]", "`servers.a`: give either `command` or `url`"),
        ('[providers.a]\napi_key = { env = "A", file = "b" }', "`providers.a.api_key` should be a string, { env"),
        ('[plugins."../up"]', "`plugins.../up` is not a usable name"),
        ("[plugins.a__b]", "`plugins.a__b` is not a usable name"),
        ("[plugins.a]\n" + SERVER, "`a` is both a plugin and a server"),
        ('[extensions]\ndisable = "spektral"', "`extensions.disable` should be an array"),
        ("[agent", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("[extensions.a]\nb = " + "[" * 300 + "]" * 300, "nested too deeply"),
        ("#" * (5 << 20), "larger than 4 MiB"),
        ("[agent]".encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_wrong_file_is_named_with_its_cause(project, text, expected):
    with pytest.raises(UsageFault) as caught:
        load_config(project.write("agent.toml", text))
    assert str(caught.value).startswith(f"{project.config}: ")
    assert expected in str(caught.value)


def test_a_wrong_file_exits_2(project):
    project.write("agent.toml", "[agent]\nmodle = 'x'")
    assert "Did you mean `model`?" in project.run("list", code=2).stderr
    assert "absent.toml: no such file" in project.run("list", "-c", "absent.toml", code=2, trusted=False).stderr


@pytest.mark.parametrize(
    "tables",
    [
        {"servers": {"a": {"command": "~nobody-here/server"}}},
        {"servers": {"a": {"command": "x", "cwd": "~nobody-here"}}},
        {"discovery": {"roots": ["~nobody-here"], "skills": ["~nobody-here"], "allow_paths": ["~nobody-here"]}},
        {"agent": {"instructions": {"file": "~nobody-here/AGENTS.md"}}},
    ],
    ids=["command", "cwd", "discovery", "instructions"],
)
def test_the_home_of_an_unknown_user_is_a_path_that_does_not_exist(project, tables):
    project.configure(**tables)
    said = project.run("trust", "--yes", code=None).stderr + project.run("tools", code=None).stderr
    assert "RuntimeError" not in said and "~nobody-here" in said


def test_a_config_in_the_home_of_an_unknown_user_is_not_found():
    with pytest.raises(UsageFault, match="no such file"):
        load_config("~nobody-here/agent.toml")


def test_a_file_saved_on_windows_reads_like_a_clean_one(project):
    text = '[agent]\ninstructions = """\nOne.\nTwo."""\n[providers.a]\napi_key = { env = "K" }\n'
    config = load_config(project.write("agent.toml", "\ufeff" + text.replace("\n", "\r\n")))
    assert config.agent.instructions == "One.\nTwo."
    assert config.providers["a"].api_key == Reference(env="K")


def test_one_file_is_in_effect(project, monkeypatch):
    project.state.mkdir()
    (project.state / "agent.toml").write_text('[agent]\nmodel = "own"\ninstructions = "own"')
    project.write("agent.toml", '[agent]\nmodel = "found"')
    project.write("inner/other.toml", '[agent]\nmodel = "named"')

    monkeypatch.chdir(project.dir)
    found, named = load_config(), load_config("inner/other.toml")
    assert (found.agent.model, found.agent.instructions, found.trusted) == ("found", "", False)
    assert (named.agent.model, named.trusted, named.project) == ("named", True, project.dir / "inner")
    assert named.resolve("skills") == project.dir / "inner" / "skills"
    assert named.resolve("~/skills") == project.home / "skills"

    monkeypatch.chdir(project.dir / "inner")
    assert (load_config().agent.model, load_config().trusted) == ("found", False)
    monkeypatch.chdir(project.home)
    assert (load_config().agent.model, load_config().trusted) == ("own", True)


def test_the_published_schema_is_current_and_strict(project):
    schema = json.loads(project.run("schema").stdout)
    published = REPOSITORY / "docs" / "agent.schema.json"
    assert schema == json.loads(published.read_bytes()), "run: python docs/generate.py"
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid({"plugins": {"a": {"config": {"n": 1, "token": {"env": "T"}}}}})
    assert not validator.is_valid({"agent": {"modle": "x"}})
    assert not validator.is_valid({"agent": {"max_turns": 0}})

import json

import pytest

from agenthost.hookspecs import Bindings, ConfigField, Fault
from support.plugins import PLAIN_ARGS, PYTHON, bind, inspect, names, said

SERVER = {"command": "node"}
PROVIDER = {"id": "p", "type": "command", "request": {"command": "node"}}


def write(project, **fields):
    return project.write("demo/plugin.json", {"id": "demo", "name": "Demo", **fields}).parent


def bound_provider(project, **config):
    spec = inspect(project).plugin.providers[0]
    return spec.bind(spec, Bindings("demo", project.dir / "demo", project.state, config, {}))


def test_id_and_name_are_enough(project):
    write(project)
    inspection = inspect(project)
    assert (inspection.format, inspection.plugin.name, inspection.diagnostics) == ("spektral", "Demo", ())


@pytest.mark.parametrize(
    ("manifest", "named"),
    [
        ({"id": "demo"}, "`name` is missing"),
        ({"name": "Demo", "server": SERVER}, "`id` is missing"),
        ({"id": "../up", "name": "Demo"}, "`id` should be at most 128 letters"),
        ({"id": "a", "name": "A", "config": {}}, "`config` should be an array"),
        ({"id": "a", "name": "A", "config": [{}]}, "`config[0].key` is missing"),
        ({"id": "a", "name": "A", "config": [{"key": "k", "type": "date"}]}, "`config[0].type` should be 'string'"),
        ({"id": "a", "name": "A", "config": [{"key": "k"}, {"key": "k"}]}, "`config[1].key` repeats `k`"),
        ({"id": "a", "name": "A", "config": [{"key": "k", "type": "number", "default": "x"}]}, "`config[0].default`"),
    ],
)
def test_a_wrong_manifest_is_rejected_by_field(project, manifest, named):
    project.write("demo/plugin.json", manifest)
    inspection = inspect(project)
    assert (inspection.plugin, inspection.format) == (None, "spektral")
    assert f"plugin.json: {named}" in said(inspection)


def test_unknown_keys_only_warn_at_every_level(project):
    provider = PROVIDER | {"c": 1, "request": SERVER | {"d": 1}}
    write(project, a=1, server=SERVER | {"arg": []}, config=[{"key": "k", "b": 1}], aiProviders=[provider])
    inspection = inspect(project)
    assert (names(inspection.plugin.servers), names(inspection.plugin.providers)) == (["demo"], ["p"])
    for key in ("a", "server.arg", "config[0].b", "aiProviders[0].c", "aiProviders[0].request.d"):
        assert f"unknown field `{key}`" in said(inspection)
    assert not any(it.broken for it in inspection.diagnostics)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"id": "p"}, "id"),
        ({"id": "a/b"}, "id"),
        ({"type": "other"}, "type"),
        ({"request": None}, "request"),
        ({"request": {}}, "request.command"),
        ({"type": "openai", "request": {}}, "request.url"),
        ({"type": "anthropic", "request": {"url": "example.com"}}, "request.url"),
    ],
)
def test_a_broken_server_or_provider_costs_only_itself(project, change, named):
    write(project, server={"args": []}, aiProviders=[PROVIDER, PROVIDER | {"id": "q"} | change])
    inspection = inspect(project)
    assert (inspection.plugin.servers, names(inspection.plugin.providers)) == ((), ["p"])
    assert "`server.command` is missing" in said(inspection)
    assert f"`aiProviders[1].{named}`" in said(inspection)


def test_config_fields(project):
    write(project, config=[{"key": "a"}, {"key": "b", "secret": True, "required": True, "label": "B"}])
    assert inspect(project).plugin.config == (ConfigField("a"), ConfigField("b", "B", "password", required=True))


def test_values_are_expanded_once_and_spelled_as_json(project, monkeypatch):
    monkeypatch.setenv("FROM_HOST", "${config.size}")
    fields = [
        {"key": "text", "default": "unused"},
        {"key": "size", "type": "number", "default": 1.5},
        {"key": "zero", "type": "number", "default": 0},
        {"key": "flag", "type": "boolean", "default": True},
        {"key": "unset"},
    ]
    args = [f"<${{config.{field['key']}}}>" for field in fields]
    write(project, config=fields, server=SERVER | {"args": [*args, "${FROM_HOST}"]})
    project.configure(plugins={"demo": {"config": {"text": {"env": "FROM_HOST"}, "flag": False}}})
    assert bind(project)[0].args == ("<${config.size}>", "<1.5>", "<0>", "<false>", "<>", "${FROM_HOST}")


def test_a_placeholder_with_no_field_is_reported(project):
    write(project, config=[{"key": "token"}], server=SERVER | {"env": {"A": "${config.tokn}"}})
    assert "`${config.tokn}` is always empty" in said(inspect(project))


def test_a_missing_required_value_is_named_with_the_way_to_set_it(project):
    write(project, server=SERVER, config=[{"key": "token", "type": "password", "required": True}])
    with pytest.raises(Fault, match="agenthost set demo token"):
        bind(project)


def test_an_empty_command_is_refused(project):
    write(project, server={"command": "${config.program}"}, config=[{"key": "program"}])
    with pytest.raises(Fault, match="is empty"):
        bind(project)


def test_a_command_provider_runs_in_the_plugins_folder(project):
    request = {"command": "bin/run", "args": ["${config.a}"], "env": {"A": "${config.a}", "PLUGIN_ROOT": "no"}}
    root = write(project, aiProviders=[PROVIDER | {"request": request, "defaultModel": "${config.a}"}])
    spec = bound_provider(project, a="x")
    assert (spec.command, spec.args, spec.cwd, spec.default_model) == (str(root / "bin/run"), ("x",), str(root), "x")
    assert spec.env == {"A": "x", "PLUGIN_ROOT": str(root), "PLUGIN_DATA": str(project.state)}


def test_a_value_cannot_add_a_header_and_is_not_repeated(project):
    request = {"url": "https://example.com", "headers": {"A": "${config.a}"}}
    write(project, aiProviders=[{"id": "p", "type": "openai", "request": request}])
    with pytest.raises(Fault, match=r"request\.headers\.A") as raised:
        bound_provider(project, a="hidden\r\nB: c")
    assert "hidden" not in str(raised.value)


def test_plain_http_to_another_machine_warns(project):
    write(project, aiProviders=[{"id": "p", "type": "openai", "request": {"url": "http://example.com"}}])
    inspection = inspect(project)
    assert names(inspection.plugin.providers) == ["p"]
    assert "is not encrypted" in said(inspection)


def test_the_server_runs_in_the_plugins_folder(project):
    server = {"command": PYTHON, "args": PLAIN_ARGS, "env": {"A": "${config.a}"}}
    root = write(project, server=server, config=[{"key": "a", "default": "b"}])
    seen = json.loads(project.run("call", "demo__describe", "--plugin", "demo").stdout)
    assert (seen["cwd"], seen["env"]["PLUGIN_ROOT"], seen["env"]["A"]) == (str(root), str(root), "b")


def test_an_http_provider_answers_a_run(project, model):
    request = {"url": "${config.origin}/whole/path", "headers": {"Authorization": "Bearer ${config.token}"}}
    provider = {"id": "gw", "type": "openai", "defaultModel": "m", "request": request}
    write(project, aiProviders=[provider], config=[{"key": "origin"}, {"key": "token", "type": "password"}])
    config = {"origin": model.origin, "token": {"env": "TOKEN"}}
    project.configure(
        agent={"model": "plugin:demo:gw"}, discovery={"roots": ["."]}, plugins={"demo": {"config": config}}
    )
    model.say("Hello.")
    assert project.run("run", "hi", env={"TOKEN": "0123456789"}).stdout.strip() == "Hello."
    assert (model.seen[0]["path"], model.seen[0]["headers"]["Authorization"]) == ("/whole/path", "Bearer 0123456789")

"""The rules that Agent Plugins 1.0.0 sets for a client, by section, as far as they concern loading."""

import os

import pytest

from agenthost.hookspecs import Fault
from support.plugins import MCP_SCHEMA, PLUGIN_SCHEMA, bind, inspect, names, said, write_package, write_skill
from support.systems import make_pipe

GOOD = {"type": "stdio", "command": "server"}


def stdio(**fields):
    return GOOD | fields


def remote(url="https://example.com/mcp", **fields):
    return {"type": "streamable-http", "url": url, **fields}


def move_outside(project, path):
    """Leaves a link in its place. The new folder's name starts with the plugin's, to catch a test of prefixes."""
    inside = project.dir / "demo" / path
    outside = project.dir / "demo-outside" / inside.name
    outside.parent.mkdir()
    inside.rename(outside)
    inside.symlink_to(outside)


def loaded(inspection):
    return names(inspection.plugin.skills), names(inspection.plugin.servers)


def test_4_1_a_manifest_is_required(project):
    (write_package(project, servers={"a": GOOD}, skills=["one"]) / "plugin.json").unlink()
    assert inspect(project).plugin is None


def test_4_1_a_manifest_outside_the_root_rejects_the_plugin(project):
    write_package(project)
    move_outside(project, "plugin.json")
    inspection = inspect(project)
    assert inspection.plugin is None
    assert "plugin.json: leads outside" in said(inspection)


@pytest.mark.parametrize(
    ("path", "left"),
    [
        ("skills", ([], ["a"])),
        ("mcp.json", (["one", "two"], [])),
        ("skills/one", (["two"], ["a"])),
        ("skills/one/SKILL.md", (["two"], ["a"])),
    ],
)
def test_4_1_a_link_that_leaves_the_root_costs_the_narrowest_part(project, path, left):
    write_package(project, servers={"a": GOOD}, skills=["one", "two"])
    move_outside(project, path)
    inspection = inspect(project)
    assert loaded(inspection) == left
    assert [it.broken for it in inspection.diagnostics if it.path.startswith(path)] == [True]


@pytest.mark.parametrize("path", ["plugin.json", "skills", "mcp.json", "skills/one", "skills/one/SKILL.md"])
def test_4_1_links_within_the_root_are_followed(project, path):
    root = write_package(project, servers={"a": GOOD}, skills=["one"])
    (root / path).rename(root / "elsewhere")
    (root / path).symlink_to(root / "elsewhere")
    inspection = inspect(project)
    assert (loaded(inspection), inspection.diagnostics) == ((["one"], ["a"]), ())


def test_4_1_the_root_itself_may_be_reached_by_a_link(project):
    (project.dir / "link").symlink_to(write_package(project, servers={"a": GOOD}, skills=["one"]))
    assert loaded(inspect(project, "link")) == (["one"], ["a"])


@pytest.mark.parametrize("field", ["command", "cwd"])
@pytest.mark.parametrize("path", ["./out/x", "./out/../x", "./loop/../out/x"])
def test_4_1_command_and_cwd_may_not_leave_by_a_link(project, field, path):
    root = write_package(project, servers={"bad": stdio(**{field: path}), "a": GOOD})
    (root / "out").symlink_to(project.home)
    (root / "loop").symlink_to("loop")
    assert loaded(inspect(project)) == ([], ["a"])


def test_4_1_arguments_and_variables_are_not_paths(project):
    write_package(project, servers={"a": stdio(args=["../up", "/etc"], env={"A": "../up"})})
    spec, _ = bind(project)
    assert (spec.args, spec.env["A"]) == (("../up", "/etc"), "../up")


@pytest.mark.parametrize("content", ["", "{", "[]", '"text"', "null", '{"name": NaN}', '{"a": 1,}', b"\xff\xfe{}"])
def test_5_2_the_manifest_is_a_json_object(project, content):
    project.write("demo/plugin.json", content)
    inspection = inspect(project)
    assert (inspection.plugin, inspection.diagnostics[0].path) == (None, "plugin.json")


def test_5_2_each_unknown_field_is_reported_and_means_nothing(project):
    unknown = {"mcpServers": {"a": GOOD}, "server": {"command": "x"}, "id": "other", "descripton": "x"}
    write_package(project, **unknown)
    inspection = inspect(project)
    assert (inspection.format, inspection.plugin.id, loaded(inspection)) == ("agent-plugins", "demo", ([], []))
    assert [f"`{key}`" in it.message for key, it in zip(unknown, inspection.diagnostics, strict=True)] == [True] * 4
    assert "Did you mean `description`?" in said(inspection)
    assert not any(it.broken for it in inspection.diagnostics)


@pytest.mark.parametrize(
    "schema", [PLUGIN_SCHEMA.replace("1.0.0", "1.1.0"), PLUGIN_SCHEMA.replace("https", "http"), MCP_SCHEMA, "", 1, None]
)
def test_5_2_another_schema_is_reported_as_unsupported(project, schema):
    write_package(project, **{"$schema": schema})
    inspection = inspect(project)
    assert (inspection.plugin, inspection.format) == (None, "agent-plugins")
    assert "unsupported" in said(inspection)
    assert not isinstance(schema, str) or f"`{schema}`" in said(inspection)


@pytest.mark.parametrize(("manifest", "field"), [({"name": "a"}, "$schema"), ({"$schema": PLUGIN_SCHEMA}, "name")])
def test_5_3_a_missing_required_field_is_named(project, manifest, field):
    project.write("demo/plugin.json", manifest)
    inspection = inspect(project)
    assert inspection.plugin is None
    assert f"plugin.json: `{field}` is missing" in said(inspection)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        *(({key: 1}, key) for key in ("name", "version", "description", "homepage", "repository", "license")),
        ({"version": None}, "version"),
        ({"author": "Acme"}, "author"),
        ({"author": {"name": 1}}, "author.name"),
        ({"author": {"phone": "1"}}, "author.phone"),
        ({"keywords": "one"}, "keywords"),
        ({"keywords": ["one", 2]}, "keywords[1]"),
    ],
)
def test_5_4_a_wrong_type_is_fatal_and_no_component_is_read(project, fields, named):
    write_package(project, servers={"bad": {}}, **fields)
    inspection = inspect(project)
    assert inspection.plugin is None
    assert [f"`{named}`" in it.message for it in inspection.diagnostics] == [True]


def test_5_4_metadata_is_checked_by_type_alone(project):
    loose = dict.fromkeys(("version", "homepage", "repository", "license"), "what ever")
    write_package(project, author={"name": "", "email": "no", "url": "no"}, keywords=[], **loose)
    inspection = inspect(project)
    assert (inspection.plugin.version, inspection.diagnostics) == ("what ever", ())


@pytest.mark.parametrize("name", ["a", "acme.tools", "lint3r", "a.-b", "7", "x" * 64])
def test_5_5_valid_names(project, name):
    write_package(project, name=name)
    assert inspect(project).plugin.id == name


@pytest.mark.parametrize("name", ["", "Up", "-a", "a-", ".a", "a.", "a--b", "a..b", "a_b", "a b", "é", "a\n", "x" * 65])
def test_5_5_invalid_names(project, name):
    write_package(project, name=name)
    inspection = inspect(project)
    assert inspection.plugin is None
    assert "`name`" in said(inspection)


def test_6_1_only_the_fixed_locations_are_read(project):
    write_package(project)
    write_skill(project, "demo/other/one")
    write_skill(project, "demo")
    project.write("demo/.mcp.json", {"$schema": MCP_SCHEMA, "mcpServers": {"a": GOOD}})
    inspection = inspect(project)
    assert loaded(inspection) == ([], [])
    assert [(it.level, it.path) for it in inspection.diagnostics] == [("info", ".mcp.json")]


def test_6_2_absent_locations_are_no_error(project):
    write_package(project)
    assert inspect(project).diagnostics == ()


@pytest.mark.parametrize("make", [os.mkdir, make_pipe, lambda path: path.symlink_to("nowhere")])
def test_6_2_mcp_json_of_the_wrong_kind_leaves_the_skills(project, make):
    make(write_package(project, skills=["one"]) / "mcp.json")
    inspection = inspect(project)
    assert (loaded(inspection), inspection.diagnostics[0].path) == ((["one"], []), "mcp.json")


@pytest.mark.parametrize("make", [lambda path: path.touch(), make_pipe, lambda path: path.symlink_to("nowhere")])
def test_6_2_skills_of_the_wrong_kind_leaves_the_servers(project, make):
    make(write_package(project, servers={"a": GOOD}) / "skills")
    inspection = inspect(project)
    assert (loaded(inspection), inspection.diagnostics[0].path) == (([], ["a"]), "skills")


def test_7_1_a_skill_is_an_immediate_child_with_exactly_skill_md(project):
    root = write_package(project, skills=["one", "group/deep", "one/inner", "lower"])
    (root / "skills/lower/SKILL.md").rename(root / "skills/lower/skill.md")
    (root / "skills/folder/SKILL.md").mkdir(parents=True)
    write_skill(project, "demo/skills")
    assert loaded(inspect(project)) == (["one"], [])


def test_7_1_a_skill_that_breaks_a_rule_is_skipped_and_reported(project):
    write_package(project, servers={"a": GOOD}, skills=["one", "Two"])
    inspection = inspect(project)
    assert loaded(inspection) == (["one"], ["a"])
    assert [(it.path, it.broken) for it in inspection.diagnostics] == [("skills/Two/SKILL.md", True)]


@pytest.mark.parametrize(
    "content",
    [
        "{",
        [],
        {"mcpServers": {"a": GOOD}},
        {"$schema": MCP_SCHEMA},
        {"$schema": MCP_SCHEMA, "mcpServers": [GOOD]},
        {"$schema": MCP_SCHEMA, "mcpServers": {"a": GOOD}, "more": 1},
        {"$schema": MCP_SCHEMA.replace("1.0.0", "1.1.0"), "mcpServers": {"a": GOOD}},
        {"$schema": PLUGIN_SCHEMA, "mcpServers": {"a": GOOD}},
    ],
)
def test_7_2_a_wrong_mcp_json_disables_servers_and_leaves_the_skills(project, content):
    write_package(project, skills=["one"])
    project.write("demo/mcp.json", content)
    inspection = inspect(project)
    assert loaded(inspection) == (["one"], [])
    assert [(it.path, it.broken) for it in inspection.diagnostics] == [("mcp.json", True)]


def test_7_2_no_servers_is_valid(project):
    write_package(project, servers={})
    assert inspect(project).diagnostics == ()


INVALID = {
    "": ["text", None],
    ".type": [{"command": "x"}, remote(type="http"), remote(type="websocket"), stdio(type=["stdio"])],
    ".other": [stdio(other=1), remote(other=1)],
    ".command": [
        {"type": "stdio"},
        remote(command="x"),
        *(stdio(command=it) for it in ("", 1, "node server.js", "./run --fast", "/bin/sh", "bin/x", "../x", "./../x")),
        *(stdio(command=it) for it in ("..", "${PLUGIN_ROOT}/x", "C:\\x.exe", "./a\0")),
    ],
    ".args": [stdio(args="x"), stdio(args=None)],
    ".args[0]": [stdio(args=[1])],
    ".env.A": [stdio(env={"A": 1})],
    ".env.PLUGIN_ROOT": [stdio(env={"PLUGIN_ROOT": "x"})],
    ".env.PLUGIN_DATA": [stdio(env={"PLUGIN_DATA": "x"})],
    ".cwd": [
        *(stdio(cwd=it) for it in ("", ".", "data", "/tmp", "../x", "./..", "${HOME}", "${PLUGIN_ROOT}x", None)),
        *(stdio(cwd=it) for it in ("${PLUGIN_ROOT}/..", "${PLUGIN_DATA}x", "${PLUGIN_DATA}/../demo")),
    ],
    ".url": [
        stdio(url="https://example.com"),
        {"type": "sse"},
        *map(remote, ("", "/mcp", "example.com", "ftp://example.com", "https://", "https://a b", "https://a:port")),
        *map(remote, ("https://me@example.com", "https://@example.com", "https://example.com#a", "https://a/#")),
        *map(remote, ("http://example.com", "http://localhost.example.com", "http://a.localhost", "http://10.0.0.1")),
        *map(remote, ("http://127.0.0.1.example.com", "http://0.0.0.0", "http://[::2]", "http://[", "${URL}")),
    ],
    ".headers": [stdio(headers={}), remote(headers={"X-A": "1", "x-a": "2"})],
    ".headers.": [remote(headers={"": "1"})],
    ".headers.a b": [remote(headers={"a b": "1"})],
    ".headers.A": [remote(headers={"A": it}) for it in (1, "a\r\nB: c", "a\n", "a\0", " a")],
}


@pytest.mark.parametrize(("field", "entry"), [(field, it) for field, entries in INVALID.items() for it in entries])
def test_7_2_an_invalid_entry_costs_only_itself(project, field, entry):
    write_package(project, servers={"bad": entry, "a": GOOD}, skills=["one"])
    inspection = inspect(project)
    assert loaded(inspection) == (["one"], ["a"])
    assert inspection.plugin.several_servers
    assert [(it.path, it.broken) for it in inspection.diagnostics] == [("mcp.json", True)]
    assert f"`mcpServers.bad{field}`" in said(inspection)


@pytest.mark.parametrize("kind", ["streamable-http", "sse"])
@pytest.mark.parametrize(
    "url", ["https://example.com/${PLUGIN_ROOT}?a=b@c", "http://localhost:1/", "http://127.8.9.1", "http://[::1]:1/"]
)
def test_7_2_a_remote_entry_is_used_as_written(project, kind, url):
    headers = {"X-Root": "${PLUGIN_ROOT}", "X-Home": "${HOME}", "X-Empty": ""}
    write_package(project, servers={"a": remote(url, type=kind, headers=headers)})
    spec, _ = bind(project)
    assert (spec.transport, spec.url, spec.headers) == (kind, url, headers)


@pytest.mark.parametrize("command", ["./bin/run", "./my server", "./${PLUGIN_DATA}"])
def test_7_2_a_relative_command_is_under_the_root_whatever_the_cwd(project, command):
    root = write_package(project, servers={"a": stdio(command=command, cwd="${PLUGIN_DATA}")})
    (root / "my server").touch()
    assert bind(project)[0].command == str(root / command)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "{root}"),
        ({"cwd": "./"}, "{root}"),
        ({"cwd": "./a/../b"}, "{root}/b"),
        ({"cwd": "${PLUGIN_ROOT}"}, "{root}"),
        ({"cwd": "${PLUGIN_ROOT}/a"}, "{root}/a"),
        ({"cwd": "${PLUGIN_DATA}"}, "{data}"),
        ({"cwd": "${PLUGIN_DATA}/a"}, "{data}/a"),
    ],
)
def test_7_2_the_working_folder(project, fields, expected):
    root = write_package(project, servers={"a": stdio(**fields)})
    spec, data = bind(project)
    assert (spec.command, spec.cwd) == ("server", expected.format(root=root, data=data))


def test_7_2_a_link_in_the_data_folder_is_checked_at_launch(project):
    write_package(project, servers={"a": stdio(cwd="${PLUGIN_DATA}/work")})
    _, data = bind(project)
    data.mkdir(parents=True)
    (data / "work").symlink_to(project.home)
    with pytest.raises(Fault, match="outside the plugin's data folder"):
        bind(project)


@pytest.mark.parametrize("extensions", [[], "text", None])
def test_8_1_extensions_that_is_no_object_is_reported_and_ignored(project, extensions):
    write_package(project, skills=["one"], extensions=extensions)
    inspection = inspect(project)
    assert loaded(inspection) == (["one"], [])
    assert "`extensions`" in said(inspection)


def test_8_other_clients_data_and_unknown_components_are_ignored(project):
    write_package(project, extensions={"com.example.a": {"skills": 1}, "com.example.b": 7})
    for path in ("com.example.a/hooks/hooks.json", "commands/a.md", "hooks/hooks.json"):
        project.write(f"demo/{path}", "{")
    assert inspect(project).diagnostics == ()


def test_9_2_expansion_is_one_pass_over_arguments_values_and_cwd(project, monkeypatch):
    monkeypatch.setenv("OTHER", "no")
    folder = "${PLUGIN_DATA} \\1 ${PLUGIN_ROOT}"
    literal = ["$PLUGIN_ROOT", "${plugin_root}", "${OTHER}", "${PLUGIN_ROOT:-x}", "${config.a}", "~", "%OTHER%"]
    args = ["${PLUGIN_ROOT}:${PLUGIN_DATA}:${PLUGIN_ROOT}", *literal]
    server = stdio(args=args, env={"${PLUGIN_ROOT}": "${PLUGIN_DATA}/a"}, cwd="${PLUGIN_ROOT}")
    root = write_package(project, folder, servers={"a": server}, name="demo")
    spec, data = bind(project, folder)
    assert (spec.args, spec.cwd) == ((f"{root}:{data}:{root}", *literal), str(root))
    assert spec.env == {"${PLUGIN_ROOT}": f"{data}/a", "PLUGIN_ROOT": str(root), "PLUGIN_DATA": str(data)}

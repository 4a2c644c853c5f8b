"""`agenthost import`. Nothing is locked where a file names a real package or site."""

import json
import tomllib
from pathlib import Path

import pytest
import tomli_w

from agenthost.builtin_plugins.lock._servers import SecretMover
from agenthost.builtin_plugins.lock.importing.entries import convert
from agenthost.builtin_plugins.lock.importing.files import Entry, read_file
from agenthost.builtin_plugins.secrets.keeper import SecretKeeper
from agenthost.hookspecs import Config, Fault, Folders, Reference
from support.http_server import HttpServer
from support.project import plain_server
from support.publishing import without_sandboxes

SECRETS = SecretKeeper(Config(path=Path("agent.toml"), trusted=True), Folders(Path(), Path(), Path()))
SECRET = "q7Zk2LmX9pWv4RtY8bNc"
SITE = "http://127.0.0.1:1"


def imported(project, *args, code=0, **options):
    if not project.config.exists():
        project.configure()
    done = project.run("import", *args, "--yes", "--no-lock", code=code, **options)
    config = tomllib.loads(project.config.read_text())
    return config | {
        key: without_sandboxes(config[key]) for key in config.keys() & {"servers"}
    }, done.stdout + done.stderr


def test_a_codex_server_runs_with_its_secret_and_only_its_tools(project):
    server = plain_server(env={"NOTES_TOKEN": SECRET}, enabled_tools=["describe", "echo"], disabled_tools=["echo"])
    file = project.write("config.toml", tomli_w.dumps({"model": "m", "mcp_servers": {"My Notes": server}}))
    config, said = imported(project, file)
    assert config["servers"]["my-notes"]["env"] == {"NOTES_TOKEN": {"env": "NOTES_TOKEN"}}
    assert "set NOTES_TOKEN" in said
    assert SECRET not in said
    assert config["tools"] == {"deny": ["my-notes__echo"]}
    env = {"NOTES_TOKEN": SECRET}
    assert '"NOTES_TOKEN": "[masked:NOTES_TOKEN]"' in project.run("call", "my-notes__describe", env=env).stdout
    assert "only_tools" in project.run("call", "my-notes__fail", env=env, code=1).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_of_vs_code_as_they_are_saved(project, encoding):
    text = """// mine
    {"editor.tabSize": 2, /* why */ "mcp": {
      "inputs": [{"id": "api-key", "type": "promptString", "password": true}],
      "servers": {"a": {"url": "http://127.0.0.1:1/mcp", "headers": {"X-Key": "${input:api-key}",},},},
    },}"""
    file = project.write(".vscode/settings.json", text.replace("\n", "\r\n").encode(encoding))
    (entry,) = read_file(file, project.dir, all_projects=False).entries
    assert convert("a", entry, project.dir, SECRETS).table == {
        "url": f"{SITE}/mcp",
        "headers": {"X-Key": {"env": "API_KEY"}},
    }


@pytest.mark.parametrize(
    ("given", "table"),
    [
        ({"command": "cmd", "args": ["/c", "npx.cmd", "-y", "p"]}, {"command": "npx", "args": ["-y", "p"]}),
        ({"command": "cmd.exe", "args": ["/C", 'uvx p "a b"']}, {"command": "uvx", "args": ["p", "a b"]}),
        ({"command": "C:\\Program Files\\nodejs\\npx.cmd"}, {"command": "npx"}),
        ({"command": "env A=1 run --port 80"}, {"command": "run", "args": ["--port", "80"], "env": {"A": "1"}}),
        (
            {"command": "${userHome}/s", "args": ["${workspaceFolder}/d", 80], "cwd": "${workspaceFolder}"},
            {"command": "~/s", "args": ["./d", "80"]},
        ),
        (
            {"command": "s", "cwd": "sub", "env": {"A": True, "B": None}},
            {"command": "s", "cwd": "./sub", "env": {"A": "true"}},
        ),
        (
            {"command": "sh", "args": ["-c", "s ${NAME}"]},
            {"command": "sh", "args": ["-c", "s ${NAME}"], "env": {"NAME": {"env": "NAME"}}},
        ),
        (
            {"command": "s", "args": ["--to=${env:A}", "${A}:${B}"], "env_vars": ["C"]},
            {
                "command": "s",
                "args": [{"env": "A", "prefix": "--to="}, {"env": "S_ARGUMENT_2"}],
                "env": {"C": {"env": "C"}},
            },
        ),
        (
            {"type": "http", "url": f"${{BASE:-{SITE}}}/mcp", "timeout": 90000},
            {"url": {"env": "BASE", "suffix": "/mcp", "default": SITE}, "call_timeout": 90},
        ),
        (
            {"command": "npx", "args": ["mcp-remote@1", f"{SITE}/sse", "--header", "X-A:${A}"], "env": {"A": "b c"}},
            {"url": f"{SITE}/sse", "transport": "sse", "headers": {"X-A": "b c"}},
        ),
        (
            {"command": "npx", "args": ["mcp-remote", SITE, "--own"]},
            {"command": "npx", "args": ["mcp-remote", SITE, "--own"]},
        ),
        (
            {"url": SITE, "bearer_token_env_var": "T", "env_http_headers": {"X": "Y"}, "startup_timeout_ms": 1500},
            {
                "url": SITE,
                "headers": {"X": {"env": "Y"}, "Authorization": {"env": "T", "prefix": "Bearer "}},
                "start_timeout": 1.5,
            },
        ),
        ({"url": SITE, "disabled": True, "scopes": ["a"]}, {"url": SITE, "enabled": False, "oauth": {"scopes": ["a"]}}),
        ({"command": "s", "enabled": False, "enabled_tools": []}, {"command": "s", "enabled": False, "only_tools": []}),
    ],
)
def test_an_entry_as_a_table(tmp_path, given, table):
    assert convert("s", Entry("s", given, tmp_path), tmp_path, SECRETS).table == table


@pytest.mark.parametrize(
    "given", [[], {}, {"command": ["a"]}, {"command": "a", "args": "b"}, {"type": "ws", "url": SITE}, {"url": "site"}]
)
def test_an_entry_that_cannot_be_carried_over(tmp_path, given):
    with pytest.raises(Fault):
        convert("s", Entry("s", given, tmp_path), tmp_path, SECRETS)


@pytest.mark.parametrize(
    ("table", "secret"),
    [
        ({"env": {"ANYTHING": SECRET}}, SECRET),
        ({"env": {"DB_PASS": "hunter2"}}, "hunter2"),
        ({"env": {"MAPS_KEY": "plainwords"}}, "plainwords"),
        ({"env": {"HEADERS": '{"Authorization": "Bearer abc"}'}}, "abc"),
        ({"env": {"CONNECTION": "Server=db;User Id=me;Pwd=hunter2;"}}, "hunter2"),
        ({"env": {"AWS": "/k2LmX9pWv4RtY8bNcq7Z/abc"}}, "k2LmX9"),
        ({"args": ["postgres://me:p%40s/s@127.0.0.1/db"]}, "p%40s"),
        ({"args": ["--password", "hunter2"]}, "hunter2"),
        ({"args": ["--password=hunter2"]}, "hunter2"),
        ({"args": ["-p", "sunshine"]}, "sunshine"),
        ({"args": ["-p", "12345678"]}, "12345678"),
        ({"command": "npx", "args": ["-y", "-p", "a-package", "db", "-p", "sunshine"]}, "sunshine"),
        ({"args": ["-phunter2"]}, "hunter2"),
        ({"args": ["-u", "me:sunshine"]}, "sunshine"),
        ({"args": ["-k", "s3cr3t!"]}, "s3cr3t"),
        ({"args": ["-c", "mysql -u me -p sunshine shop"]}, "sunshine"),
        ({"args": ["-e", "GITHUB_TOKEN=abc"]}, "abc"),
        ({"args": ["--header", "Authorization: Bearer abc"]}, "abc"),
        ({"args": ["--key", "123e4567-e89b-12d3-a456-426614174000"]}, "123e4567"),
        ({"args": ["--config", '{"apiKey":"abc"}']}, "abc"),
        ({"args": ["-c", f"login {SECRET} && serve"]}, SECRET),
        ({"args": ["ghp_abcdefghijklmnopqrstuvwxyz"]}, "abcdef"),
        ({"env": {"DB_PASSWORD_RO": "Summer2024"}}, "Summer2024"),
        ({"env": {"PGPASS": "x1y2"}}, "x1y2"),
        ({"env": {"DB": "app:sunshine@tcp(db)/shop"}}, "sunshine"),
        ({"env": {"A_TOKEN": "$(9w!2m"}}, "9w!2m"),
        ({"args": ["-e", "NEO4J_AUTH=neo4j/sunshine"]}, "sunshine"),
        ({"args": ["-e", "MAPS_KEY=plainwords"]}, "plainwords"),
        ({"args": ["scott/tiger123@db"]}, "tiger123"),
        ({"args": ["--password", "/Xy7kQ9f"]}, "Xy7kQ9f"),
        ({"args": ["--password=/sunshine"]}, "sunshine"),
        ({"args": ["--token", "/Xy7kQ9f"]}, "Xy7kQ9f"),
        ({"args": ["--creds", "admin:sunshine"]}, "sunshine"),
        ({"args": ["--login", "admin:sunshine"]}, "sunshine"),
        ({"args": ["--user=admin:sunshine"]}, "sunshine"),
        ({"url": f"{SITE}/s/{SECRET}/mcp"}, SECRET),
        ({"url": f"{SITE}/mcp?a=1&apiKey=abc&b=2"}, "abc"),
        ({"url": "http://me:hunter2@127.0.0.1:1/mcp"}, "hunter2"),
        ({"headers": {"Authorization": "Basic abc"}}, "abc"),
        ({"headers": {"X-Auth": "plainwords"}}, "plainwords"),
    ],
)
def test_a_secret_moves_to_a_variable_and_the_value_can_be_made_again(table, secret):
    mover = SecretMover(SECRETS)
    written = mover.table("s", table)
    (moved,) = mover.moved
    assert secret not in json.dumps(written) + moved.advice()

    def filled(value):
        if isinstance(value, dict) and value.get("env") == moved.variable:
            return Reference(**value).prefix + moved.secret + Reference(**value).suffix
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        return list(map(filled, value)) if isinstance(value, list) else value

    assert filled(written) == table


def test_a_secret_beside_a_variable_moves_too():
    env = {"A": {"env": "A", "default": SECRET}, "B": {"env": "B", "prefix": f"{SECRET}:"}}
    assert SECRET not in repr(SecretMover(SECRETS).table("s", {"env": env}))


def test_ordinary_values_stay():
    args = ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31", "/Users/me/My Files", "C:\\Users\\me", "-e"]
    args += ["GITHUB_TOKEN", f"ghcr.io/a/b@sha256:{'a1' * 32}", "--token-file", "./token", "--max-tokens", "4000"]
    args += [f"git+https://git.example/a/b@{'a1' * 20}", "postgres://127.0.0.1:5432/db", "--auth", "none"]
    args += [
        "awslabs.aws-documentation-mcp-server@latest",
        "https://unpkg.example:8443/@scope/name",
        *("-p", "8080", "-p", "127.0.0.1:8080:80", "-p", "./project", "-t", "stdio", "-u", "1000:1000", "-port"),
        *("--password-file", "/run/secrets/db", "acme/server@v2", "npm:server@1.2.3", "--auth-hosts", "*.example.com"),
        *("-e", "PASSWORD_MIN_LENGTH=12", "--password-stdin", "acme/server:1.2", "git@git.example:acme/server"),
        "--no-token",
        "-v",
    ]
    env = {"REGION": "us-east-1", "AUTH_TYPE": "interactive", "TOKEN": "", "USE_TOKEN": "true"}
    table = {"args": args, "env": env, "url": f"{SITE}/v1/mcp?tools=a,b", "headers": {"X-Toolsets": "repos,issues"}}
    table["headers"]["Authorization"] = {"env": "T", "prefix": "Bearer "}
    table["args"] += [
        {"env": "P", "prefix": "postgres://me:", "suffix": "@127.0.0.1/db"},
        {"env": "T", "prefix": "--token="},
    ]
    assert SecretMover(SECRETS).table("s", table) == table


def test_names_projects_and_a_second_import(project):
    project.configure(servers={"a": {"command": "theirs"}})
    project.write(".cursor/mcp.json", {"mcpServers": {"a": {"command": "theirs"}}})
    own = {"mcpServers": {"b": {"command": "b", "env": {"X_TOKEN": "first"}}}, "disabledMcpServers": ["a"]}
    servers = {"a": {"command": "a", "env": {"X_TOKEN": "second"}, "autoApprove": ["x"]}, "bad": {"type": "ws"}}
    projects = {str(project.dir): own, "/elsewhere": {"mcpServers": {"c": {"command": "c"}}}}
    file = project.write(project.home / ".claude.json", {"mcpServers": servers, "projects": projects})
    config, said = imported(project)
    assert config["servers"] == {
        "a": {"command": "theirs"},
        "b": {"command": "b", "env": {"X_TOKEN": {"env": "X_TOKEN"}}},
        "a-2": {"command": "a", "env": {"X_TOKEN": {"env": "A_X_TOKEN"}}, "enabled": False},
    }
    assert all(part in said for part in ("`autoApprove`", "`bad` is left out", "--all-projects", "becomes `a-2`"))
    again, said = imported(project, file, "--only", "a", "--only", "b")
    assert again == config
    assert "is there already" in said


def test_a_server_that_was_edited_on_either_side_gets_no_second_copy(project):
    project.configure(servers={"a": {"command": "a", "only_tools": ["read"]}, "b": {"command": "old"}})
    file = project.write(".mcp.json", {"mcpServers": {name: {"command": name} for name in "abc"}})
    config, said = imported(project, file)
    assert list(config["servers"]) == ["a", "b", "c"] and config["servers"]["b"] == {"command": "old"}
    assert "run `agenthost remove a`" in said and "run `agenthost remove b`" in said


def test_a_variable_that_has_its_value_needs_no_advice(project):
    file = project.write(".mcp.json", {"mcpServers": {"a": {"command": "a", "env": {"X_TOKEN": SECRET}}}})
    assert "Before these" not in imported(project, file, env={"X_TOKEN": SECRET})[1]


def test_outside_a_project_the_file_that_would_change_is_named_first(project):
    project.config.unlink()
    file = project.write(".mcp.json", {"mcpServers": {"a": {"command": "a"}}})
    for command in (("import", file), ("add", "npm:a")):
        assert "run `agenthost init` first" in project.run(*command, trusted=False, code=2).stderr
    assert "agenthost init" not in imported(project, file)[1]


def test_nothing_is_written_unasked_or_from_a_wrong_file(project):
    project.configure()
    assert "usual places" in project.run("import", code=1).stderr
    project.write(".cursor/mcp.json", {"mcpServers": {"a": {"command": "a"}}})
    assert "runs a" in project.run("import", code=2).stderr
    project.write("broken.json", f'{{"mcpServers": {{"a": {{"env": {{"T": "{SECRET}" "U"}}}}}}}}')
    config, said = imported(project, "broken.json", code=1)
    assert config == {}
    assert "broken.json: not valid JSON" in said
    assert SECRET not in said


def test_imported_servers_are_locked_and_start_in_their_folder(project):
    project.write("sub/kept", "")
    project.write(".mcp.json", {"mcpServers": {"s": plain_server(cwd="sub")}})
    project.run("import", "--yes")
    assert "echo" in tomllib.loads((project.dir / "agent.lock").read_text())["tools"]["s"]
    assert str(project.dir / "sub") in project.run("call", "s__describe").stdout


def test_a_password_after_an_option_of_one_letter_is_not_written(project):
    project.write(".mcp.json", {"mcpServers": {"db": {"command": "db-server", "args": ["-u", "me", "-p", "sunshine"]}}})
    config, said = imported(project)
    assert config["servers"]["db"]["args"] == ["-u", "me", "-p", {"env": "DB_SECRET"}]
    assert "set DB_SECRET" in said and "sunshine" not in said


def test_add_keeps_a_typed_secret_out_too(project):
    with HttpServer() as server:
        done = project.run("add", f"{server.origin}/mcp?key={SECRET}", "--as", "s", "--yes")
    assert "set S_KEY" in done.stderr
    assert SECRET not in done.stdout + done.stderr + project.config.read_text()


def servers_named(scope, *names):
    return {"mcpServers": {name: {"command": scope} for name in names}}


def test_each_name_comes_once_from_the_scope_that_its_host_would_use(project):
    local = servers_named("local", "all") | {"disabledMcpjsonServers": ["d"], "disabledMcpServers": ["e"]}
    state = servers_named("user", "all", "two", "fallback") | {"projects": {str(project.dir): local}}
    project.write(project.home / ".claude.json", state)
    project.write(".mcp.json", servers_named("project", "all", "two", "fallback", *"abcde"))
    project.write(".claude/settings.json", {"disabledMcpjsonServers": ["a", "all"]})
    project.write(".claude/settings.local.json", {"disabledMcpjsonServers": ["b", "fallback"]})
    project.write(project.home / ".claude/settings.json", {"disabledMcpjsonServers": ["c"]})
    project.write(project.home / ".cursor/mcp.json", servers_named("user", "cursor"))
    project.write(".cursor/mcp.json", servers_named("project", "cursor"))
    project.write(project.home / ".codex/config.toml", '[mcp_servers.codex]\ncommand = "user"\n')
    project.write(".codex/config.toml", "[mcp_servers.codex]\nenabled = false\n")
    config, said = imported(project)
    on = {"all": "local", "two": "project", "fallback": "user", "cursor": "project"}
    off = dict.fromkeys("abcde", "project") | {"codex": "user"}
    assert config["servers"] == {name: {"command": scope} for name, scope in on.items()} | {
        name: {"command": scope, "enabled": False} for name, scope in off.items()
    }
    assert "`all` is in several scopes of Claude Code. The local one wins." in said


def test_servers_stay_off_where_the_settings_cannot_be_read(project):
    project.write(".claude/settings.local.json", '{"disabledMcpjsonServers": [')
    config, said = imported(project, project.write(".mcp.json", servers_named("s", "a")))
    assert config["servers"] == {"a": {"command": "s", "enabled": False}} and "settings.local.json" in said


def test_claude_codes_allow_is_brought_where_it_means_the_same(project):
    kept = ["Bash(npm test:*)", "Bash(ls [a]?)", "Edit(/src/**/*.ts)", "mcp__notes", "mcp__notes__echo"]
    left_out = [
        "Edit(docs/*)",
        "Read(~/x)",
        "WebFetch",
        "mcp__other",
        f"Bash(curl -H 'Authorization: Bearer {SECRET}')",
    ]
    project.write(".claude/settings.json", {"permissions": {"allow": [*kept, *left_out]}})
    project.write(".claude/settings.local.json", {"permissions": {"allow": ["Bash(make)"]}})
    project.configure(servers={"notes": plain_server()})
    project.run("import", code=2)
    assert "allow" not in project.config.read_text()
    for _ in range(2):
        config, said = imported(project)
        assert config["tools"]["allow"] == [
            *("shell__run(npm test:*)", "shell__run(ls [[]a][?])"),
            *("workspace__edit(src/**/*.ts)", "workspace__write(src/**/*.ts)", "notes__*", "notes__echo"),
        ]
        assert "5 of its rules" in said and SECRET not in said
    assert tomllib.loads((project.dir / "agent.local.toml").read_text()) == {"tools": {"allow": ["shell__run(make)"]}}

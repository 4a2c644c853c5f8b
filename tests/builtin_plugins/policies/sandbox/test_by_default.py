"""The sandboxes that `add`, `import`, `confine` and `init` write."""

import sys
import tomllib

import pytest

from agenthost.builtin_plugins.policies.sandbox.backends.seatbelt import file_rules
from agenthost.builtin_plugins.policies.sandbox.file_view import FileView
from agenthost.builtin_plugins.policies.sandbox.proposals import propose
from agenthost.hookspecs import ToolCall
from support.project import BIN, PLAIN_SERVER, need, plain_server
from support.publishing import claude_manifest, write_folder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
CANNOT_CONFINE = {"PATH": str(BIN), "AGENTHOST_SANDBOX": "bubblewrap"}


def saved(project):
    return tomllib.loads(project.config.read_text())


def write_plugin(project):
    server = {"command": sys.executable, "args": ["-S", "${CLAUDE_PLUGIN_ROOT}/server.py"]}
    write_folder(
        project.dir / "kit", claude_manifest(mcpServers={"s": server}) | {"server.py": PLAIN_SERVER.read_text()}
    )


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("env", "args", "network", "broker"),
    [
        ({"NOTION_TOKEN": None}, [], ["api.notion.com"], {"NOTION_TOKEN": ["api.notion.com"]}),
        (
            {"GITLAB_TOKEN": None, "GITLAB_URL": "https://g.test:8443/v4"},
            [],
            ["g.test:8443"],
            {"GITLAB_TOKEN": ["g.test:8443"]},
        ),
        ({"NOTION_TOKEN": None, "BASE_URL": "https://n.test"}, [], ["n.test"], {"NOTION_TOKEN": ["n.test"]}),
        ({"API_KEY": None}, ["--url=https://a.test/x"], ["a.test"], {"API_KEY": ["a.test"]}),
        (
            {"JIRA_URL": "https://j.test", "JIRA_TOKEN": None, "WIKI_URL": "https://w.test", "WIKI_TOKEN": None},
            [],
            ["j.test", "w.test"],
            {"JIRA_TOKEN": ["j.test"], "WIKI_TOKEN": ["w.test"]},
        ),
        ({"API_KEY": None, "A_URL": "https://a.test", "B_URL": "https://b.test"}, [], ["a.test", "b.test"], None),
        ({"GITLAB_TOKEN": None, "GITLAB_URL": "http://localhost:8080"}, [], ["localhost:8080"], None),
        ({"PGHOST": "db.test", "PGPASSWORD": None}, [], ["db.test:5432"], None),
        (
            {"REDIS_HOST": "cache.test", "REDIS_PORT": "6380", "HTTPS_PROXY": "http://p.test"},
            [],
            ["cache.test:6380"],
            None,
        ),
        ({}, [{"env": "PASSWORD", "prefix": "mysql://app:", "suffix": "@db.test/shop"}], ["db.test:3306"], None),
    ],
)
async def test_proposed_hosts_and_tokens(project, env, args, network, broker):
    env = {name: value or {"env": f"UNSET_{name}"} for name, value in env.items()}
    project.configure(servers={"box": {"command": "npx", "args": ["-y", "a-server", *args], "env": env}})
    async with project.open() as host:
        table = propose(host, host.plugins["box"]).table
    assert (table["network"], table.get("broker")) == (network, broker)


def test_add_confines_a_plugin_and_passes_its_token_as_a_placeholder(project):
    need("bwrap"), write_plugin(project), project.configure()
    project.env["ACME_TOKEN"] = "tok-Zq8Xw3Kd7Rb2Vn9Tc4Hy"
    said = project.run("add", "./kit", "--yes", "--env", "ACME_TOKEN", "--env", "ACME_URL=https://acme.test").stderr
    assert 'sandbox = { network = ["acme.test"], broker = { ACME_TOKEN = ["acme.test"] } }' in said
    assert saved(project)["plugins"]["kit"]["env"] == {
        "ACME_TOKEN": {"env": "ACME_TOKEN"},
        "ACME_URL": "https://acme.test",
    }
    described = project.run("call", "kit__describe", "--locked").stdout
    assert '"ACME_TOKEN": "tok-' in described and "masked" not in described and "Zq8Xw3" not in described
    assert "ACME_TOKEN is brokered to acme.test" in project.run("check").stdout
    assert '"ACME_TOKEN": ["acme.test"]' in project.run("trust", "--all", "--yes").stdout


@pytest.mark.parametrize(("options", "env"), [(["--no-sandbox"], {}), ([], CANNOT_CONFINE)])
def test_without_a_sandbox_it_works_and_can_be_confined_later(project, options, env):
    need("bwrap"), write_plugin(project), project.configure()
    assert (
        "gets no sandbox, as this machine cannot" in project.run("add", "./kit", "--yes", *options, env=env).stderr
    ) == bool(env)
    assert "sandbox" not in saved(project)["plugins"]["kit"]
    assert "agenthost confine kit" in project.run("check", "--strict", env=env).stderr
    project.run("confine", code=2)
    project.run("confine", "--yes", env=env)
    assert saved(project)["plugins"]["kit"]["sandbox"] == {"network": []}
    assert "has a sandbox already" in project.run("confine", "kit").stderr
    project.run("call", "kit__describe", "--locked")


def test_import_confines_what_it_can_and_a_script_keeps_its_neighbours(project):
    need("bwrap"), project.configure()
    write_folder(project.dir / "tools", {"main.py": "import helper", "helper.py": PLAIN_SERVER.read_text()})
    servers = {
        "own": {"command": sys.executable, "args": ["tools/main.py"]},
        "db": {"command": "db-server", "env": {"DATABASE_URI": "postgres://app:Xk29fLq7Rw3z@db.test:6543/shop"}},
        "boxed": {"command": "docker", "args": ["run", "-i", "image"]},
        "remote": {"url": "http://127.0.0.1:9/mcp"},
    }
    project.write("mcp.json", {"mcpServers": servers})
    assert "runs its container outside" in project.run("import", "mcp.json", "--yes", "--no-lock").stderr
    assert {name: table.get("sandbox") for name, table in saved(project)["servers"].items()} == {
        "own": {"network": [], "read": ["tools"]},
        "db": {"network": ["db.test:6543"]},
        "boxed": None,
        "remote": None,
    }
    assert "Nothing new" in project.run("import", "mcp.json", "--yes", "--no-lock").stderr
    project.run("disable", "boxed")
    project.run("call", "own__describe")


def test_import_with_sandbox_takes_remote_servers_too_and_grants_a_path_under_home(project):
    project.configure(), write_folder(project.home, {"notes/a.txt": "a note"})
    servers = {"own": {"command": "a-server", "args": ["${userHome}/notes"]}, "far": {"url": "http://127.0.0.1:9/mcp"}}
    project.write("mcp.json", {"mcpServers": servers})
    options = ("import", "mcp.json", "--yes", "--no-lock", "--sandbox")
    assert "protect nothing" in project.run(*options, "--only", "far", code=2).stderr
    project.run(*options)
    assert {name: table.get("sandbox") for name, table in saved(project)["servers"].items()} == {
        "own": {"network": [], "read": ["~/notes"]},
        "far": None,
    }


def test_confine_leaves_off_a_plugin_that_was_off(project):
    project.config.write_text("")
    write_folder(project.home / ".agents/plugins/kit", claude_manifest(mcpServers={"s": {"command": "a-server"}}))
    project.run("confine", "kit", "--yes")
    assert saved(project)["plugins"]["kit"] == {"enabled": False, "sandbox": {"network": []}}


def test_a_guard_that_its_new_sandbox_breaks_does_not_let_calls_through(project, model):
    guard = {"type": "command", "command": 'echo seen > "$CLAUDE_PROJECT_DIR/guard.log" || exit 1; exit 2'}
    write_folder(project.dir / "kit", claude_manifest(hooks={"hooks": {"PreToolUse": [{"hooks": [guard]}]}}))
    need("bwrap"), project.configure(model.call("plain__echo", {"text": "a"}), servers={"plain": plain_server()})
    project.run("add", "./kit", "--yes")
    said = project.run("run", "Go.", "--yes", code=None).stderr
    assert "guard.log is read-only" in said and 'write = ["."]' in said and "✓ plain__echo" not in said


class Agreeing(list):
    async def choose(self, question, choices):
        self.append(question)
        return "once" if "once" in choices else "yes"


@pytest.mark.anyio
async def test_a_person_is_offered_a_hidden_folder_but_not_their_home_or_credentials(project):
    need("bwrap"), write_folder(project.home, {"notes/a.txt": "a note", ".ssh/id_rsa": "a key"})
    person = Agreeing()
    project.configure(shell={"enabled": True, "sandbox": {"network": False}}, tools={"allow": ["shell__run"]})
    async with project.open(person=person) as host:
        for command in ("cat '{}/.ssh/id_rsa'", "touch '{}/new.txt'", "ls '{}/notes'", "cat '{}/notes/a.txt'"):
            result = await host.call(ToolCall("1", "shell__run", {"command": command.format(project.home)}))
    assert result.text == "a note" and len([each for each in person if "from now on" in each]) == 1
    assert saved(project)["shell"]["sandbox"] == {"network": False, "read": ["~/notes"]}


@pytest.mark.anyio
@pytest.mark.parametrize(("local", "file"), [("write = []", "agent.toml"), ("read = []", "agent.local.toml")])
async def test_a_grant_is_saved_in_the_file_that_the_person_was_told(project, local, file):
    need("bwrap"), write_folder(project.home, {"notes/a.txt": "a note"})
    project.configure(shell={"enabled": True, "sandbox": {"network": False}}, tools={"allow": ["shell__run"]})
    project.write("agent.local.toml", f"[shell.sandbox]\n{local}\n")
    call, person = ToolCall("1", "shell__run", {"command": f"ls '{project.home}/notes'"}), Agreeing()
    async with project.open() as host:
        assert f"`shell.sandbox.read` in {file} to" in (await host.call(call)).text
    async with project.open(person=person) as host:
        await host.call(call)
    assert person[0].endswith(f"saved in {file}.")
    assert tomllib.loads((project.dir / file).read_text())["shell"]["sandbox"]["read"] == ["~/notes"]


def test_the_shell_starts_where_the_home_folder_does_not_exist(project):
    need("bwrap"), project.configure(shell={"enabled": True, "sandbox": {"network": False, "read": ["/"]}})
    done = project.run("call", "shell__run", '{"command": "echo ran"}', env={"HOME": "/nonexistent"})
    assert done.stdout.strip() == "ran"


def test_confine_writes_a_personal_servers_table_in_the_personal_file(project):
    project.configure()
    project.write("agent.local.toml", f"[servers.mine]\ncommand = {plain_server()['command']!r}\n")
    project.run("confine", "mine", "--yes")
    assert "sandbox" in (project.dir / "agent.local.toml").read_text() and "mine" not in project.config.read_text()


@pytest.mark.parametrize("env", [{}, CANNOT_CONFINE])
def test_init_turns_the_shell_on_only_where_it_is_confined(project, env):
    need("bwrap"), project.write(".env", "NOTE=kept-from-the-shell\n")
    project.run("init", env=env)
    assert saved(project)["shell"] == {"enabled": not env, "sandbox": {"network": False, "write": ["."]}}
    if not env:
        said = project.run("call", "shell__run", '{"command": "cat .env; ls agent.toml"}').stdout
        assert "agent.toml" in said and "kept-from" not in said


def test_seatbelts_rules_put_a_folder_before_what_is_in_it(tmp_path):
    view, folder = FileView(), tmp_path.resolve() / 'a "b'
    view.set(folder / ".env", "hidden")
    view.set(folder, "write")
    quoted = str(folder).replace('"', '\\"')
    rules = file_rules(view).splitlines()
    allowed = next(at for at, rule in enumerate(rules) if rule.startswith("(allow") and f'"{quoted}"' in rule)
    assert rules[allowed + 1] == f'(deny file-read-data file-read-xattr file-write* (subpath "{quoted}/.env"))'

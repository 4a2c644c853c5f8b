import json
import os
import socket
import sys
from pathlib import Path

import psutil
import pytest

from agenthost.hookspecs import Options, ToolCall
from agenthost.host import open_host
from support.project import BIN, PLAIN_SERVER, SUPPORT, need, need_node_program, plain_server, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


@pytest.fixture(autouse=True)
def bwrap():
    need("bwrap")


def probe_server(**settings):
    return {"command": sys.executable, "args": ["-S", str(SUPPORT / "probe_server.py")], **settings}


def add_plugin(project, name, **server):
    project.write(f"plugins/{name}/probe.py", (SUPPORT / "probe_server.py").read_text())
    server = {"command": sys.executable, "args": ["-S", "probe.py"], **server}
    project.write(f"plugins/{name}/plugin.json", {"id": name, "name": name, "server": server})


def attempt(project, *steps):
    """Whether each (action, target) works for the server `box`, through the installed command."""
    steps = [(action, str(target)) for action, target in steps]
    return json.loads(project.run("call", "box__attempt", json.dumps({"steps": steps})).stdout)


async def failure(project):
    async with open_host(project.config) as host:
        await host.start()
        return next(iter(host.servers.values())).error


@pytest.mark.anyio
async def test_the_filesystem_server_on_the_root_writes_only_where_it_may(project):
    for name in ("data/notes.txt", "private.txt"):
        project.write(name, "kept")
    (project.home / "diary.txt").write_text("kept")
    server = {"command": need_node_program("mcp-server-filesystem"), "args": ["/"]}
    project.configure(servers={"fs": {**server, "sandbox": {"read": ["data"], "write": ["out"]}}})
    refused = [project.dir / name for name in ("data/notes.txt", "data/new", "private.txt", "agent.toml", "../beside")]
    refused += [project.home / "diary.txt", project.state / "new", *map(Path, ("/new", "/etc/new", "/usr/new"))]
    before = [path.exists() and path.read_bytes() for path in refused]

    async with open_host(project.config, options=Options(yes=True)) as host:

        async def works(tool, path):
            return not (await host.call(ToolCall("1", tool, {"path": str(path), "content": "new"}))).is_error

        assert await works("fs__write_file", project.dir / "out/report.txt")
        assert await works("fs__read_text_file", project.dir / "data/notes.txt")
        assert not await works("fs__read_text_file", project.home / "diary.txt")
        assert [path for path in refused if await works("fs__write_file", path)] == []
    assert (project.dir / "out/report.txt").read_text() == "new"
    assert [path.exists() and path.read_bytes() for path in refused] == before


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("launcher", "args", "tool"),
    [
        ("npx", ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31", "/"], "box__read_text_file"),
        ("uvx", ["mcp-server-time"], "box__get_current_time"),
    ],
)
async def test_a_launcher_downloads_once_and_then_needs_no_network(project, launcher, args, tool):
    for network in (True, False):
        table = {"command": need(launcher), "args": args, "start_timeout": 240, "sandbox": {"network": network}}
        project.configure(servers={"box": table})
        async with open_host(project.config, options=Options(refresh=True, strict=True)) as host:
            assert tool in await host.tools()
    assert not list(project.home.iterdir())


def test_a_plugin_sees_itself_and_writes_its_data(project):
    add_plugin(project, "box")
    add_plugin(project, "other")
    project.configure(discovery={"roots": ["plugins"]}, plugins={"box": {"sandbox": {}}})
    (project.home / "diary.txt").write_text("kept")
    steps = {
        ("read", "plugin.json"): True,
        ("write", "plugin.json"): False,
        ("write", "$PLUGIN_DATA/notes"): True,
        ("write", "$XDG_CACHE_HOME"): True,
        ("write", "/tmp/scratch-of-a-test"): True,
        ("read", "../other/plugin.json"): False,
        ("read", project.config): False,
        ("read", project.home / "diary.txt"): False,
        ("write", project.home / "new"): False,
        ("read", "/etc/passwd"): True,
        ("read", "/etc/shadow"): False,
    }
    assert dict(zip(steps, attempt(project, *steps), strict=True)) == steps
    assert list(project.state.rglob("data/box-*/notes"))
    assert not os.path.exists("/tmp/scratch-of-a-test")


def test_the_hosts_state_is_hidden_inside_a_granted_path(project):
    project.env["AGENTHOST_HOME"] = str(project.home / "state")
    tokens = project.home / "state/projects/other/tokens.json"
    tokens.parent.mkdir(parents=True)
    tokens.write_text("kept")
    project.configure(servers={"box": probe_server(sandbox={"write": ["~"]})})
    steps = ("write", "~/new"), ("read", tokens), ("write", "~/state/agent.toml"), ("rename", "~/state")
    assert attempt(project, *steps) == [True, False, False, False]


def test_a_write_path_does_not_reach_what_runs_outside_the_sandbox(project):
    add_plugin(project, "other")
    project.write(".git/hooks/pre-commit", "kept")
    project.env["AGENTHOST_HOME"] = str(project.home / "state")
    project.configure(discovery={"roots": ["plugins"]}, servers={"box": probe_server(sandbox={"write": [".."]})})
    guarded = ["agent.toml", "agent.lock", "plugins/other/probe.py", "plugins/new", ".git/hooks/pre-commit"]
    moved = ["agent.toml", "agent.lock", "plugins", ".git", project.dir]
    steps = [*(("write", name) for name in guarded), *(("rename", name) for name in moved)]
    assert attempt(project, ("write", "new"), *steps) == [True] + [False] * len(steps)


def test_a_repository_with_no_hooks_folder_cannot_be_given_one(project):
    project.write(".git/config", "")
    project.configure(servers={"box": probe_server(sandbox={"write": ["."]})})
    assert attempt(project, ("write", ".git/new"), ("rename", ".git/hooks")) == [True, False]
    assert (project.dir / ".git/hooks").is_dir()


def test_a_worktrees_git_file_cannot_be_pointed_at_other_hooks(project):
    project.write(".git", "gitdir: ../main/.git/worktrees/a\n")
    project.configure(servers={"box": probe_server(sandbox={"write": ["."]})})
    assert attempt(project, ("write", "new"), ("write", ".git"), ("rename", ".git")) == [True, False, False]


def test_it_can_read_each_ca_file_that_its_variables_name(project):
    files = {
        name: project.write(f"ca/{name}.crt", "a CA") for name in ("SSL_CERT_FILE", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE")
    }
    project.env |= {name: str(file) for name, file in files.items()}
    project.configure(servers={"box": probe_server(sandbox={})})
    assert attempt(project, *(("read", file) for file in files.values())) == [True] * len(files)


@pytest.mark.anyio
async def test_agent_toml_stays_protected_after_it_is_replaced(project):
    project.configure(servers={"box": probe_server(sandbox={"write": ["."]})})
    call = ToolCall("1", "box__attempt", {"steps": [["write", "agent.toml"]]})
    async with open_host(project.config) as host:
        assert (await host.call(call)).text == "[false]"
        with host.editing() as document:
            document["tools"] = {"allow": ["box__attempt"]}
        assert (await host.call(call)).text == "[false]"


@pytest.mark.parametrize("network", [True, False])
def test_network(project, network):
    project.configure(servers={"box": probe_server(sandbox={"network": network})})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert attempt(project, ("connect", listener.getsockname()[1])) == [network]


def test_reading_everything_opens_no_socket_in_tmp(project):
    project.write("notes.txt", "kept")
    project.configure(servers={"box": probe_server(sandbox={"read": ["/"]})})
    address = f"/tmp/agenthost-test-{os.urandom(6).hex()}"
    with socket.create_server(address, family=socket.AF_UNIX):
        try:
            assert attempt(project, ("read", "notes.txt"), ("connect", address)) == [True, False]
        finally:
            os.unlink(address)


def test_it_has_no_capability_and_sees_no_other_process(project):
    project.configure(servers={"box": probe_server(sandbox={})})
    assert attempt(project, ("capability", ""), ("read", f"/proc/{os.getpid()}/cmdline")) == [False, False]


def test_no_secret_is_on_a_command_line_and_nothing_outlives_a_killed_host(project):
    table = plain_server("--journal", "out/journal", env={"TOKEN": {"env": "TOKEN"}}, sandbox={"write": ["out"]})
    project.configure(servers={"box": table})
    journal = project.dir / "out/journal"
    with project.start("call", "box__sleep", '{"seconds": 200}', env={"TOKEN": "very-secret"}) as host:
        wait_until(lambda: journal.exists() and "call sleep" in journal.read_text())
        family = psutil.Process(host.pid).children(recursive=True)
        lines = [" ".join(process.cmdline()) for process in family]
        tokens = [process.environ().get("TOKEN") for process in family if process.cmdline()[0] == sys.executable]
        host.kill()
    assert tokens == ["very-secret"]
    assert any("bwrap" in line for line in lines)
    assert not any("very-secret" in line for line in lines)
    wait_until(lambda: not any(it.is_running() and it.status() != psutil.STATUS_ZOMBIE for it in family))


def test_a_loader_variable_acts_only_inside(project):
    """With these, the C library writes a log for each program that starts."""
    (project.dir / "outside").mkdir()
    env = {"LD_DEBUG": "statistics", "LD_DEBUG_OUTPUT": str(project.dir / "outside/log")}
    project.configure(servers={"box": plain_server(env=env, sandbox={})})
    assert '"LD_DEBUG": "statistics"' in project.run("call", "box__describe").stdout
    assert not list((project.dir / "outside").iterdir())


def test_where_bwrap_cannot_work_landlock_is_used_and_named(project):
    project.write("bin/bwrap", "#!/bin/sh\necho 'bwrap: no user namespaces' >&2; exit 1").chmod(0o755)
    project.env["PATH"] = f"{project.dir / 'bin'}:{BIN}"
    project.configure(servers={"box": probe_server(sandbox={})})
    assert "sandbox  Landlock, under which it can see that a hidden file exists" in project.run("check").stdout
    assert attempt(project, ("read", "/etc/passwd"), ("read", "agent.toml")) == [True, False]
    refused = project.run("call", "box__attempt", env={"AGENTHOST_SANDBOX": "bubblewrap"}, code=1).stderr
    assert "(bwrap: no user namespaces)" in refused and "AGENTHOST_SANDBOX=off" in refused


def test_only_the_machines_switch_runs_a_server_that_cannot_be_confined(project):
    table = plain_server("--journal", "journal", sandbox={}, env={"AGENTHOST_SANDBOX": "off"})
    project.configure(servers={"box": table})
    project.write(".env", "AGENTHOST_SANDBOX=off\n")
    env = {"PATH": str(BIN), "AGENTHOST_SANDBOX": "bubblewrap"}
    assert "install the bubblewrap package" in project.run("call", "box__describe", env=env, code=1).stderr
    assert not (project.dir / "journal").exists()
    assert "all of your rights" in project.run("call", "box__describe", env={"AGENTHOST_SANDBOX": "off"}).stderr
    assert (project.dir / "journal").exists()


@pytest.mark.parametrize(
    ("sandbox", "words"),
    [
        ({"network": "a.test"}, "`servers.box.sandbox.network` should be true, false or an array of strings"),
        ({"network": ["https://a.test/v1"]}, "`https://a.test/v1` is not a host"),
        ({"network": ["*"]}, "`*` is not a host"),
        ({"network": ["a.test:70000"]}, "is not a host"),
        ({"broker": {"KEY": ["a.test"]}}, "`broker` needs `network` to be a list"),
        ({"network": ["a.test"], "broker": {"KEY": ["a.test:8443"]}}, "names a.test:8443, which `network` does not"),
    ],
)
def test_a_table_with_two_readings_is_refused(project, sandbox, words):
    project.configure(servers={"box": plain_server(sandbox=sandbox)})
    assert words in project.run("tools", code=2).stderr


@pytest.mark.anyio
async def test_with_the_extension_disabled_the_server_does_not_start(project):
    project.configure(servers={"box": plain_server(sandbox={})}, extensions={"disable": ["sandbox"]})
    assert "no loaded extension applies it" in await failure(project)


def test_a_sandbox_for_a_remote_server_is_refused(project, model):
    project.configure(servers={"box": {"url": model.url, "sandbox": {}}})
    assert "protects nothing" in project.run("tools").stderr
    assert not model.requests


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("table", "words"),
    [
        (plain_server(sandbox={"read": ["absent"]}), "absent: No such file or directory"),
        (plain_server(sandbox={"write": ["absent.db"]}), "absent.db: No such file or directory. Create it"),
        (plain_server(sandbox={"write": ["agent.toml/x"]}), "Not a directory"),
        ({"command": "absent-program", "sandbox": {}}, "`absent-program` was not found"),
        (plain_server(sandbox={"network": ["a.test"], "broker": {"KEY": ["a.test"]}}), "KEY` names no variable"),
    ],
)
async def test_a_wrong_table_is_named(project, table, words):
    project.configure(servers={"box": table})
    assert words in await failure(project)


@pytest.mark.parametrize("sandbox", [{"read": ["out/link"]}, {"write": ["~/work", "~/work/link"]}])
def test_a_granted_path_cannot_be_a_link_that_leads_elsewhere(project, sandbox):
    for folder in (project.dir / "out", project.home / "work"):
        folder.mkdir()
        (folder / "link").symlink_to(project.home)
    project.configure(servers={"box": plain_server(sandbox=sandbox)})
    assert f"is a link to {project.home}" in project.run("call", "box__echo", code=1).stderr


@pytest.mark.anyio
async def test_a_script_is_shown_and_its_neighbours_only_if_granted(project):
    project.write("server.py", "import helper")
    project.write("helper.py", PLAIN_SERVER.read_text())
    table = {"command": sys.executable, "args": ["server.py"]}
    project.configure(servers={"box": {**table, "sandbox": {}}})
    error = await failure(project)
    assert "No module named 'helper'" in error
    assert f"cannot see into {project.dir}. Add what it needs to `sandbox.read`" in error
    project.configure(servers={"box": {**table, "sandbox": {"read": ["helper.py"]}}})
    assert await failure(project) == ""


def test_a_program_in_the_home_folder_runs_and_exposes_nothing_beside_it(project):
    program, keys = project.home / ".local/bin/probe", project.home / ".local/share/keys"
    for file in (program, keys):
        file.parent.mkdir(parents=True)
        file.write_text(f"#!{sys.executable} -S\n{(SUPPORT / 'probe_server.py').read_text()}")
    program.chmod(0o755)
    project.env["PATH"] += f":{program.parent}"
    project.configure(servers={"box": {"command": "probe", "sandbox": {}}})
    assert attempt(project, ("read", program), ("read", keys)) == [True, False]

"""What a sandbox gives with no grants, says of what it hides, and proposes."""

import json
import sys
from pathlib import Path

import pytest

from agenthost.builtin_plugins.installers import marketplace_source
from agenthost.builtin_plugins.policies.sandbox.proposals import propose
from agenthost.host import open_host
from support.project import need, need_node_program, plain_server
from support.publishing import claude_manifest, write_folder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


def shell(project, command, **options):
    return project.run("call", "shell__run", json.dumps({"command": command}), **options).stdout


def test_the_home_is_private_and_has_the_git_name_and_mirrors_but_no_login(project):
    need("bwrap"), need("git")
    mirror = "https://ada:hunter2@mirror.test/simple"
    settings = {
        ".gitconfig": "[user]\nname = Ada Acme\nemail = ada@example.com\n[http]\nextraHeader = hunter2\n",
        ".npmrc": f"registry={mirror}\n@acme:registry=https://acme.test/\n//mirror.test/:_authToken=hunter2\n",
        ".config/pip/pip.conf": f"[global]\nindex-url = {mirror}\n",
        ".config/uv/uv.toml": f'[[index]]\nurl = "{mirror}"\ndefault = true\n',
        ".aws/config": "granted",
    }
    write_folder(project.home, settings)
    mirrors = ("NPM_CONFIG_", "PIP_", "UV_", "XDG_CONFIG_HOME")
    project.env = {name: value for name, value in project.env.items() if not name.upper().startswith(mirrors)}
    project.configure(shell={"enabled": True, "sandbox": {"network": False, "read": ["~/.aws"]}})
    script = "git init -q ~/r && git -C ~/r commit -qm x --allow-empty; git -C ~/r log; cat ~/.aws/config"
    said = shell(project, f"{script} ~/.gitconfig ~/.npmrc ~/.config/pip/pip.conf ~/.config/uv/uv.toml")
    assert "Ada Acme <ada@example.com>" in said and "granted" in said and "@acme:registry" in said
    assert said.count("https://mirror.test/simple") == 3 and "hunter2" not in said
    assert not (project.home / "r").exists()

    # The host writes those files at each start, and must not follow what the process left in their place.
    shell(project, f"rm -r ~/.config; ln -s '{project.home}/.config' ~/.config; ln -sf '{project.home}/.npmrc' ~")
    assert "HEAD" in shell(project, "ls ~/r/.git")
    assert {name: (project.home / name).read_text() for name in settings} == settings


def test_a_writable_project_gives_no_way_to_supply_local_settings(project):
    need("bwrap")
    project.configure(shell={"enabled": True, "sandbox": {"write": ["."]}})
    shell(project, "echo x > notes; echo x > agent.local.toml; mv -f notes agent.local.toml; true")
    assert (project.dir / "notes").exists() and (project.dir / "agent.local.toml").read_text() == ""


def test_a_sandboxed_server_gets_no_desktop(project):
    need("bwrap")
    project.configure(servers={"box": plain_server(sandbox={})})
    assert "DISPLAY" not in json.loads(project.run("call", "box__describe", env={"DISPLAY": ":9"}).stdout)["env"]
    assert "files    only its own" in project.run("check", "--strict").stdout


def test_a_sandboxed_servers_resources_are_offered(project):
    need("bwrap")
    project.configure(servers={"box": {"command": need_node_program("mcp-server-everything"), "sandbox": {}}})
    assert "://" in project.run("call", "box__resources_list").stdout


def test_check_and_calls_say_what_is_hidden(project):
    need("bwrap")
    project.write("notes.txt", "kept")
    project.configure(
        servers={"fs": {"command": need_node_program("mcp-server-filesystem"), "args": ["."], "sandbox": {}}}
    )
    assert f"{project.dir}, which its sandbox hides" in project.run("check", "--strict", code=1).stderr
    assert "sandbox.read" in project.run("call", "fs__list_directory", '{"path": "."}').stdout
    assert "notes.txt is hidden" in project.run("call", "fs__read_text_file", '{"path": "notes.txt"}', code=1).stderr


@pytest.mark.anyio
async def test_proposed_grants(project):
    default = Path(marketplace_source.__file__).with_name("default")
    listed = json.loads((default / "marketplace.json").read_text())["plugins"]
    plugins = {entry["name"]: {"source": str(default / entry["source"])} for entry in listed}
    write_folder(project.home, {"diary/a": "", "chosen/a": ""})
    write_folder(project.dir, {"data/a": "", ".env": "", "tls.key": "", "ca.pem": ""})
    server = {"command": "tool", "args": [str(project.home / "diary"), "${user_config.folder}", "--in=data", ".env"]}
    server["args"] += ["tls.key", "${user_config.ca}"]
    write_folder(project.dir / "kit", claude_manifest(mcpServers={"s": server}, userConfig={"folder": {}, "ca": {}}))
    plugins["kit"] = {"source": "./kit", "config": {"folder": str(project.home / "chosen"), "ca": "ca.pem"}}
    files = {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem@latest", "data"]}
    project.configure(plugins=plugins, servers={"files": files})
    async with open_host(project.config) as host:
        proposed = {name: propose(host, entry).table for name, entry in host.plugins.items()}
    assert proposed == {
        "time": {"network": False},
        "memory": {"network": False},
        "fetch": {"network": True},
        "git": {"network": False, "write": ["."]},
        "filesystem": {"network": False, "write": ["."]},
        "files": {"network": False, "write": ["data"]},
        "kit": {"network": [], "read": ["ca.pem", "data", "~/chosen"]},
    }

import json
import subprocess
import sys

import pytest

from support.project import PLAIN_SERVER, need, need_node_program
from support.publishing import claude_manifest, declared, sync_afresh, write_folder, write_zip

NODE_SERVER = """
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const result = {
    initialize: { ...params, capabilities: { tools: {} }, serverInfo: { name: "notes", version: "1" } },
    "tools/list": { tools: [{ name: "greet", inputSchema: { type: "object" } }] },
    "tools/call": { content: [{ type: "text", text: require("greeting") + process.argv[2] }] },
  }[method];
  const reply = result ? { result } : { error: { code: -32601, message: "No such method" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
});
"""


def bundle_files(config=None, **fields):
    config = {"command": sys.executable, "args": ["-S", "${__dirname}${/}main.py"], **(config or {})}
    server = {"type": "python", "entry_point": "main.py", "mcp_config": config}
    manifest = {"manifest_version": "0.3", "name": "Notes", "version": "1.0.0", "description": "Notes."}
    manifest |= {"author": {"name": "Acme"}, "server": server, **fields}
    return {"manifest.json": json.dumps(manifest), "main.py": PLAIN_SERVER.read_text()}


def described(project, id="Notes", **options):
    return json.loads(project.run("call", f"{id}__describe", **options).stdout)


def test_a_bundle_that_mcpb_packed_and_signed_installs_and_runs(project, tmp_path):
    server = {"type": "node", "entry_point": "index.js"}
    server["mcp_config"] = {"command": "node", "args": ["${__dirname}/index.js", "${user_config.who}"]}
    options = {"who": {"type": "string", "title": "Who", "description": "Who.", "default": "Ada"}}
    files = {"manifest.json": bundle_files(server=server, user_config=options)["manifest.json"]}
    files |= {"index.js": NODE_SERVER, "node_modules/greeting/index.js": 'module.exports = "Hello, ";'}
    mcpb, bundle = need_node_program("mcpb"), tmp_path / "notes.mcpb"
    subprocess.run([mcpb, "pack", write_folder(tmp_path / "notes", files), bundle], check=True, capture_output=True)
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    request = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=Acme",
        "-keyout",
        key,
        "-out",
        certificate,
    ]
    subprocess.run([need("openssl"), *request], check=True, capture_output=True)
    subprocess.run([mcpb, "sign", bundle, "--cert", certificate, "--key", key], check=True, capture_output=True)
    assert bundle.read_bytes().endswith(b"MCPB_SIG_END")
    project.run("add", bundle, "--yes")
    sync_afresh(project)
    assert project.run("call", "Notes__greet").stdout.strip() == "Hello, Ada"


def test_user_config_variables_and_overrides(project, site):
    options = {
        "folders": {"type": "directory", "multiple": True, "default": ["${HOME}/a", "${DOCUMENTS}"]},
        "token": {"type": "string", "sensitive": True, "required": True},
        "limit": {"type": "number", "default": 5, "min": 1, "max": 9},
        "safe": {"type": "boolean", "default": False},
        "unset": {"type": "string"},
    }
    env = {key.upper(): f"${{user_config.{key}}}" for key in options}
    here = {"args": ["-S", "main.py", "${user_config.folders}"], "env": {"HERE": "yes"}}
    config = {"env": env, "platform_overrides": {sys.platform: here, "other": {"command": "missing"}}}
    write_zip(site.folder / "notes-1.0.mcpb", bundle_files(config, user_config=options))
    said = project.run("add", f"{site.url}/notes-1.0.mcpb", "--yes").stderr
    assert "agenthost set Notes token" in said
    project.run("set", "Notes", "token", "--env", "TOKEN")
    project.env["TOKEN"] = "hunter2hunter2"
    seen = described(project)
    assert seen["args"] == [str(project.home / "a"), str(project.home / "Documents")]
    assert [seen["env"].get(name) for name in ("LIMIT", "SAFE", "HERE", "UNSET")] == ["5", "false", "yes", None]
    assert "TOKEN" in seen["env"] and "hunter2" not in project.run("show", "Notes").stdout
    project.run("set", "Notes", "folders", '["data", "my files"]')
    assert described(project)["args"] == [str(project.dir / "data"), str(project.dir / "my files")]
    project.run("set", "Notes", "limit", "10")
    assert "at most 9" in project.run("check", code=1).stderr


def test_an_old_binary_bundle_with_no_executable_bit_runs(project):
    server = {"type": "binary", "entry_point": "bin/run", "mcp_config": {"command": "bin/run"}}
    manifest = json.dumps({"dxt_version": "0.1", "name": "My Notes!", "server": server})
    program = f"#!{sys.executable} -S\n{PLAIN_SERVER.read_text()}"
    write_zip(project.dir / "notes.dxt", {"manifest.json": manifest, "bin/run": program})
    assert project.json("validate", "notes.dxt")["format"] == "mcpb"
    project.run("add", "notes.dxt", "--yes")
    assert declared(project)["my-notes"]["source"] == "./notes.dxt" and described(project, "my-notes")["args"] == []


def test_a_uv_bundle_keeps_its_environment_in_its_data_folder(project):
    need("uv")
    files = bundle_files(manifest_version="0.4", server={"type": "uv", "entry_point": "main.py"})
    files["pyproject.toml"] = '[project]\nname = "notes"\nversion = "1"\nrequires-python = ">=3.9"\n'
    project.run("add", write_zip(project.dir / "notes.mcpb", files), "--yes")
    env = described(project)["env"]
    assert env["VIRTUAL_ENV"] == f"{env['PLUGIN_DATA']}/venv"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (bundle_files(compatibility={"platforms": ["other"]}), "runs only on other"),
        (bundle_files(server={"type": "wasm"}), "mcp_config.command"),
        (bundle_files(server=[]), "`server` should be an object"),
        (bundle_files(manifest_version="9"), "newest that is known"),
        (bundle_files({"args": ["${user_config.typo}"]}), "is no variable"),
        ({"manifest.json": "{"}, "not valid JSON"),
    ],
)
def test_a_bundles_fault_is_named(project, files, cause):
    assert cause in project.run("validate", write_zip(project.dir / "a.mcpb", files), "--strict", code=1).stdout


def test_a_claude_plugin_names_a_bundle_by_path_or_url(project, site):
    options = {"mood": {"type": "string", "default": "calm"}}
    files = bundle_files({"env": {"MOOD": "${user_config.mood}"}}, user_config=options)
    folder = write_folder(project.dir / "kit", claude_manifest(mcpServers="./notes.mcpb"))
    write_zip(folder / "notes.mcpb", files)
    project.run("add", folder, "--yes")
    assert described(project, "kit")["env"]["MOOD"] == "calm"

    write_zip(site.folder / "notes.mcpb", files)
    remote = write_zip(project.dir / "kit.zip", claude_manifest(mcpServers=[f"{site.url}/notes.mcpb"]))
    project.run("add", remote, "--yes")
    sync_afresh(project)
    assert described(project, "kit")["env"]["MOOD"] == "calm"
    write_zip(site.folder / "notes.mcpb", bundle_files())
    assert "has changed" in sync_afresh(project, code=1).stderr

"""References whose value a command prints."""

import json
import sys

import anyio
import pytest

from agenthost.builtin_plugins.secrets import commands
from agenthost.hookspecs import Fault, ProviderFault, Reference, ToolCall
from agenthost.host.testing import completion
from support.formats import refusal
from support.http_server import HttpServer
from support.project import need, plain_server

pytestmark = pytest.mark.anyio
STEM = "Zq8Xw3Kd7Rb2Vn9T"
MINT = f"""
import os, sys
with open("runs", "a") as file:
    file.write(".")
if os.path.exists("logged-out"):
    sys.exit("Please log in.")
print("{STEM}-%d" % os.path.getsize("runs"))
"""


def python(code):
    return {"command": [sys.executable, "-S", "-c", code]}


def minted(project, **more):
    project.write("mint.py", MINT)
    return {"command": [sys.executable, "-S", "mint.py"], **more}


def runs(project):
    file = project.dir / "runs"
    return file.stat().st_size if file.exists() else 0


def configure(project, model, key, **tables):
    project.configure(
        model, providers={"scripted": {"type": "openai", "base_url": model.url, "api_key": key}}, **tables
    )


def tokens(model):
    return [seen["headers"]["authorization"].rpartition("-")[2] for seen in model.seen]


def expire_after(model, requests, text="Done."):
    """Each token is good for this many requests."""
    uses = {}

    def answer(exchange):
        token = exchange.headers["authorization"]
        uses[token] = uses.get(token, 0) + 1
        if uses[token] > requests:
            return exchange.reply(refusal(f"{token} has expired"), 401)
        exchange.reply(completion(text))

    model.steps.extend([answer] * 200)


def test_it_runs_only_once_it_is_trusted_and_a_change_asks_again(project, model):
    configure(project, model, minted(project))
    assert "mint.py" in project.run("run", "hi", trusted=False, code=2).stderr
    project.run("check", trusted=False, code=2)
    assert "sends the key <command " in project.run("trust", "--yes", trusted=False).stdout
    project.run("tools", trusted=False)
    assert runs(project) == 0
    model.say("Hello.")
    project.run("run", "hi", trusted=False)
    configure(project, model, {"command": [*minted(project)["command"], "--other"]})
    assert "mint.py --other" in project.run("run", "hi", trusted=False, code=2).stderr
    assert runs(project) == 1


async def test_one_that_the_project_does_not_name_never_runs(project, model):
    project.configure(model)
    async with project.open() as host:
        await host.start()
        with pytest.raises(Fault, match="that names it"):
            host.secrets.resolve(Reference(command=tuple(minted(project)["command"])), "key", "key")


async def test_the_users_own_does_not_find_a_projects_script(project, model):
    own = {"type": "openai", "base_url": model.url, "api_key": minted(project)}
    project.configure(providers={"own": own})
    project.write(project.state / "agent.toml", project.config.read_text())
    project.write(project.state / "mint.py", "print('the-users-own')")
    project.configure(agent={"model": "own/m"})
    model.say("Hello.")
    async with project.open() as host:
        await host.run("hi")
    assert (tokens(model), runs(project)) == (["own"], 0)


def test_a_token_that_expires_in_a_batch_costs_no_row_and_is_never_stored(project, model):
    configure(project, model, minted(project), extensions={"audit": {"file": "audit.jsonl"}})
    expire_after(model, 8, f"The first was {STEM}-1.")
    project.write("in.jsonl", "".join(json.dumps({"prompt": f"row {row}"}) + "\n" for row in range(20)))
    done = project.run("batch", "in.jsonl", "-o", "out.jsonl", "--concurrency", "4")
    rows = [json.loads(line) for line in (project.dir / "out.jsonl").read_text().splitlines()]
    assert [row["status"] for row in rows] == ["ok"] * 20 and runs(project) == 3
    stored = [file for file in project.dir.parent.rglob("*") if file.is_file() and STEM.encode() in file.read_bytes()]
    assert [file.name for file in stored] == ["mint.py"] and STEM not in done.stdout + done.stderr


async def test_callers_share_a_run_and_a_login_that_is_wrong_is_tried_twice(project, model):
    configure(project, model, minted(project))
    expire_after(model, 6)
    async with project.open() as host:
        async with anyio.create_task_group() as tasks:
            for _ in range(6):
                tasks.start_soon(host.run, "hi")
        assert tokens(model) == ["1"] * 6
        model.steps.clear()
        expire_after(model, 0)
        with pytest.raises(ProviderFault, match=r"401: .* has expired"):
            await host.run("hi")
    assert tokens(model)[6:] == ["1", "2", "3"]


async def test_an_old_value_is_replaced_and_outlasts_a_failure_until_it_is_refused(project, model):
    configure(project, model, minted(project, max_age=1e-6))
    expire_after(model, 2)
    async with project.open() as host:
        await host.run("hi")
        await host.run("hi")
        project.write("logged-out", "")
        await host.run("hi")
        with pytest.raises(ProviderFault, match=r"(?s)mint.py` exited with status 1.*Please log in") as failure:
            await host.run("hi")
    assert tokens(model) == ["2", "3", "3", "3"] and failure.value.unusable


@pytest.mark.parametrize(
    ("printed", "value"),
    [
        ('{\n "accessToken": "a.b.c", "expiresOn": "2027-01-01", "tokenType": "Bearer"\n}\n', "a.b.c"),
        ('"a.b.c"\n', "a.b.c"),
        ("\ufeffa.b.c\r\n", "a.b.c"),
        ('{"token": "a", "refresh_token": "b"}', '{"token": "a", "refresh_token": "b"}'),
        ("$(echo no); `x`", "$(echo no); `x`"),
    ],
    ids=["az", "az with a query", "Windows", "a login file", "no shell"],
)
async def test_the_value_in_what_is_printed(project, printed, value):
    code = "import sys; sys.stdout.buffer.write(sys.argv[1].encode())"
    project.configure(shell={"env": {"KEY": {"command": [*python(code)["command"], printed]}}})
    async with project.open() as host:
        await host.require_trust()
        assert host.secrets.resolve(host.config.shell.env["KEY"], "KEY", "KEY") == value
        assert host.secrets.mask(f"KEY={value}") == "KEY=[masked:KEY]"


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ({"command": "op read x"}, "should be an array"),
        ({"command": ["x"], "env": "X"}, r'{ command = \["PROGRAM"\] }'),
        ({"command": ["no-such-tool read x"]}, "No shell is used"),
        (python(""), "printed nothing"),
        (python("print('{\"other\": 1}')"), "is JSON with no token"),
        (python("while True: print('x' * 999)"), "over 64 KiB"),
        (python("import sys; print('a' * 9); sys.exit('sent ' + 'a' * 9)"), r"sent \[masked:output\]"),
        (python("import time; time.sleep(99)"), "did not finish within 0.2 s"),
    ],
)
async def test_a_failure_is_explained(project, model, monkeypatch, key, words):
    monkeypatch.setattr(commands, "DEADLINE_SECONDS", 0.2 if "finish" in words else 60)
    configure(project, model, key)
    with pytest.raises(Fault, match=words):
        async with project.open() as host:
            await host.run("hi")


def test_a_local_file_replaces_a_reference_with_one_of_another_kind(project, model):
    configure(project, model, {"env": "UNSET_KEY"})
    project.write("agent.local.toml", f"providers.scripted.api_key.command = {json.dumps(minted(project)['command'])}")
    model.say("Hello.")
    project.run("run", "hi")
    assert tokens(model) == ["1"]


def test_a_server_gets_its_value_when_it_starts_and_not_before(project):
    server = plain_server(env={"KEY": minted(project)})
    server["args"].append(minted(project, prefix="--key="))
    project.configure(servers={"s": server})
    project.run("tools"), project.run("tools")
    assert runs(project) == 1
    described = json.loads(project.run("call", "s__describe").stdout)
    assert "[masked:" in described["env"]["KEY"] and "[masked:" in described["args"][0] and runs(project) == 2


def test_a_sandbox_brokers_it(project):
    need("bwrap")
    sandbox = {"network": ["api.acme.test"], "broker": {"KEY": ["api.acme.test"]}}
    shell = {"enabled": True, "env": {"KEY": minted(project, max_age=1e-6)}, "sandbox": sandbox}
    project.configure(shell=shell, tools={"allow": ["shell__run"]})
    project.mount("--unshare-net")
    seen = project.run("call", "shell__run", json.dumps({"command": "echo $KEY"})).stdout.strip()
    assert len(seen) == len(STEM) + 2 and STEM not in seen and "masked" not in seen


@pytest.mark.parametrize("transport", ["streamable-http", "sse"])
async def test_a_remote_server_gets_a_new_token_when_it_refuses_one(project, transport):
    def refuse_the_first(exchange):
        return exchange.reply(b"", 401) if exchange.headers["Authorization"].endswith("-1") else exchange.usual()

    with HttpServer() as server:
        server.on["tools/call"] = refuse_the_first
        headers = {"Authorization": minted(project, prefix="Bearer ")}
        project.configure(servers={"s": server.table(transport, headers=headers)}, tools={"allow": ["s__*"]})
        async with project.open() as host:
            results = [await host.call(ToolCall("", "s__echo", {"text": "hi"})) for _ in range(2)]
    assert [result.text for result in results] == ["hi", "hi"] and (len(server.ran), runs(project)) == (2, 2)

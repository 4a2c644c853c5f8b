import json
import re
import signal
import subprocess
import sys
import tomllib

import anyio
import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters

from support.project import REPOSITORY, SUPPORT, need, need_node_program, plain_server, wait_until
from support.servers import SDK_SERVER, alive, until

pytestmark = pytest.mark.anyio
SDK = {"command": SDK_SERVER[0], "args": SDK_SERVER[1:]}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def typescript(project, *flags, **script):
    need_node_program("mcp-server-everything")
    script["command"] = project.command(["serve", *flags], trusted=True)
    command = [need("node"), SUPPORT / "serve_client.mjs", json.dumps(script)]
    done = subprocess.run(command, cwd=project.dir, env=project.env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def python(project, *flags, **options):
    command, *args = project.command(["serve", *flags], trusted=True)
    return Client(StdioServerParameters(command=command, args=args, cwd=project.dir, env=project.env), **options)


def text(result):
    return result["content"][0]["text"]


def write(path):
    return "s__write", {"path": path}


def test_the_typescript_client_gets_tools_skills_and_every_kind_of_result(project):
    project.write("skills/triage/SKILL.md", "---\nname: triage\ndescription: Sort new issues.\n---\nLabel them.")
    servers = {
        "e": {"command": need_node_program("mcp-server-everything")},
        "s": plain_server(env={"TOKEN": "s3cret-1"}),
    }
    rules = {"allow": ["e__*"], "deny": ["s__sleep"]}
    project.configure(servers=servers, discovery={"skills": ["skills"]}, tools=rules)
    calls = [
        ("skills__load", {"name": "triage"}),
        ("e__get-structured-content", {"location": "Chicago"}),
        ("e__get-tiny-image", {}),
        ("e__trigger-long-running-operation", {"duration": 0.6, "steps": 3}),
        ("s__describe", {}),
        ("s__sleep", {"seconds": 0}),
        write("out"),
        ("s__echo", {"text": "still here: é"}),
    ]
    seen = typescript(project, calls=calls)
    tools = {tool["name"]: tool for tool in seen["tools"]}
    assert not tools.keys() & {"s__sleep", "tools__search", "results__read"}
    assert tools["s__echo"]["annotations"] == {"readOnlyHint": True}
    assert "triage: Sort new issues." in tools["skills__load"]["description"]
    assert "triage: Sort new issues." in seen["instructions"]
    skill, weather, image, _, described, denied, refused, echoed = seen["results"]
    assert "Label them." in text(skill)
    assert (
        weather["structuredContent"].keys() == tools["e__get-structured-content"]["outputSchema"]["properties"].keys()
    )
    assert "image/png" in [part.get("mimeType") for part in image["content"]]
    assert [it["progress"] for it in seen["progress"]][:1] == [1]
    assert json.loads(text(described))["env"]["TOKEN"] == "[masked:TOKEN]"
    assert denied["isError"]
    assert refused["isError"]
    assert 'allow = ["e__*", "s__write"]' in text(refused)
    assert not (project.dir / "out").exists()
    assert text(echoed) == "still here: é"
    assert not alive(json.loads(text(described))["pid"])


def test_the_typescript_client_is_asked_for_approval_and_nothing_else(project):
    talkative = {"command": sys.executable, "args": [str(SUPPORT / "talkative_server.py")]}
    project.configure(servers={"s": plain_server(), "t": talkative})
    answers = [
        {"action": "decline"},
        {"action": "cancel"},
        {"action": "accept", "content": {"answer": "maybe"}},
        {"action": "accept", "content": {}},
        {"action": "accept", "content": {"answer": "run"}},
    ]
    seen = typescript(project, calls=[("t__ask", {}), *map(write, "abcdef")], answers=answers)
    assert json.loads(text(seen["results"][0]))["action"] == "decline"
    assert [name for name in "abcdef" if (project.dir / name).exists()] == ["d", "e", "f"]
    assert [re.search('"path": "(.)"', it)[1] for it in seen["questions"]] == list("abcde")
    declined, cancelled = map(text, seen["results"][1:3])
    assert "a person refused it" in declined
    assert "nobody can be asked" in cancelled and 'allow = ["s__write"]' in cancelled
    assert not seen["errors"]


def test_odd_tools_do_not_cost_the_list_and_a_change_is_announced(project):
    plain = {"type": "object"}
    odd = [
        {"name": "announce", "inputSchema": plain},
        {"name": "loose", "inputSchema": {"properties": {"anything": True}, "required": True}},
        {"name": "dangling", "inputSchema": plain, "outputSchema": {**plain, "properties": {"a": {"$ref": "#/x"}}}},
        {"name": "wrong", "inputSchema": plain, "outputSchema": {**plain, "properties": {"a": {"type": "text"}}}},
        {"name": "pattern", "inputSchema": plain, "outputSchema": {**plain, "propertyNames": {"pattern": r"(?i)\-"}}},
        {"name": "array", "inputSchema": plain, "outputSchema": {"type": "array"}},
    ]
    project.write("tools.json", odd)
    project.configure(servers={"s": plain_server("--tools", "tools.json")})
    seen = typescript(project, "--yes", calls=[("s__announce", {"tools": odd[:1]})], awaitChange=True)
    assert {"s__announce", "s__dangling", "s__wrong", "s__pattern"} <= {tool["name"] for tool in seen["tools"]}
    assert [tool["name"] for tool in seen["later"]] == ["s__announce"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_python_client_approves_cancels_and_hears_of_changes(project, mode):
    project.configure(servers={"s": plain_server(), "sdk": SDK}, tools={"allow": ["sdk__*"]})
    answers, changed = ["no", "once", "always"], anyio.Event()

    async def elicit(_, question):
        return types.ElicitResult(action="accept", content={"answer": answers.pop(0)})

    async def hear(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    async with python(project, mode=mode, elicitation_callback=elicit, message_handler=hear) as client:
        assert (client.protocol_version >= "2026") == (mode == "auto")
        assert [(await client.call_tool(*write(name))).is_error for name in "abcd"] == [True, False, False, False]
        assert [name for name in "abcd" if (project.dir / name).exists()] == ["b", "c", "d"]
        assert tomllib.loads((project.dir / "agent.local.toml").read_text())["tools"]["allow"] == ["s__write"]

        with anyio.CancelScope() as scope:

            async def cancel(*_):
                scope.cancel()

            await client.call_tool("sdk__linger", {"path": "cancelled"}, progress_callback=cancel)
        await until((project.dir / "cancelled").exists)

        if mode == "legacy":
            await client.call_tool("sdk__grow", {})
            await changed.wait()
        else:
            async with client.listen(tools_list_changed=True) as changes:
                await client.call_tool("sdk__grow", {})
                await anext(aiter(changes))
        assert "sdk__grown" in [tool.name for tool in (await client.list_tools()).tools]


async def test_a_new_client_that_cannot_ask_gets_the_rule(project):
    project.configure(servers={"s": plain_server()})
    async with python(project) as client:
        refused = await client.call_tool(*write("out"))
        assert refused.is_error
        assert 'allow = ["s__write"]' in refused.content[0].text
        assert not (await client.call_tool("s__echo", {"text": "a"})).is_error


def greeted(project, *flags):
    process = project.start("serve", *flags, stdin=subprocess.PIPE)
    assert "result" in ask(process, "initialize", HELLO)
    print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=process.stdin, flush=True)
    return process


def ask(process, method, params):
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


@pytest.mark.parametrize(("ending", "code"), [("close", 0), ("signal", 130)])
def test_it_ends_cleanly_with_its_servers(project, ending, code):
    project.configure(servers={"s": plain_server()}, tools={"allow": ["typo"]})
    with greeted(project, "-v") as process:
        print("not JSON", file=process.stdin, flush=True)
        reply = ask(process, "tools/call", {"name": "s__describe"})
        reply = reply if "result" in reply else json.loads(process.stdout.readline())
        process.stdin.close() if ending == "close" else process.send_signal(signal.SIGTERM)
        assert process.wait(60) == code
        assert process.stdout.read() == ""
        log = process.stderr.read()
    assert "plain server is up" in log
    assert "Traceback" not in log
    wait_until(lambda: not alive(json.loads(text(reply["result"]))["pid"]))


def test_locked_holds_before_the_handshake_and_after_it(project):
    project.configure(servers={"s": plain_server()})
    assert not project.run("serve", "--locked", code=1).stdout
    project.run("lock")
    with greeted(project, "--locked") as process:
        call = {"jsonrpc": "2.0", "id": 2, "method": "tools/call"}
        print(json.dumps(call | {"params": {"name": "s__announce", "arguments": {"tools": []}}}), file=process.stdin)
        process.stdin.flush()
        assert process.wait(60) == 1
        assert "out of step" in process.stderr.read()


def test_it_never_asks_at_a_terminal(project):
    project.configure(servers={"s": plain_server()})
    terminal = project.at_terminal("serve", trusted=False)
    assert "-c agent.toml" in terminal.read()
    assert terminal.wait() == 2


async def test_the_documented_client_settings_start_it(project):
    project.configure(servers={"s": plain_server()})
    page = (REPOSITORY / "docs/reference/serve.md").read_text(encoding="utf-8")
    codex = tomllib.loads(re.search(r'```toml title="~/.codex/config.toml"\n(.*?)```', page, re.S)[1])["mcp_servers"]
    editor = json.loads(re.search(r"```json\n(.*?)```", page, re.S)[1])["servers"]
    (claude,) = re.findall(r"^claude mcp add .* -- (.*)", page, re.M)
    lines = {" ".join((it["command"], *it["args"])) for it in (*codex.values(), *editor.values())} | {claude}
    (line,) = {re.sub(r"\S*agent\.toml\S*", "agent.toml", it) for it in lines}
    command, *args = line.split()
    async with Client(
        StdioServerParameters(command=need(command), args=args, cwd=project.dir, env=project.env)
    ) as client:
        assert (await client.call_tool("s__echo", {"text": "hello"})).content[0].text == "hello"

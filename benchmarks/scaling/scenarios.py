"""What is timed. Each scenario is run with a size of 1 and with its large size, in a new project."""

import hashlib
import json
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import DONE

from agenthost.host.testing import chunk, completion, sse

SERVER = Path(__file__).parents[2] / "tests" / "support" / "plain_server.py"
CHAT = "/v1/chat/completions"
ECHO = ("plain__echo", {"text": "Hello."})
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
SCENARIOS = {}


def scenario(large, unit):
    def register(function):
        SCENARIOS[function.__name__] = function, large, unit
        return function

    return register


def server(*args):
    return {"command": sys.executable, "args": ["-S", str(SERVER), *map(str, args)]}


def prose(size, seed=0):
    """About this many characters, in lines of made-up words."""
    chance = random.Random(seed)
    words = ["".join(chance.choices("etaoinshrdlucm", k=chance.randint(2, 10))) for _ in range(min(size, 2000))]
    return "".join(" ".join(chance.choices(words, k=10)) + "\n" for _ in range(size // 70 + 1))


def markdown(name):
    return f"---\nname: {name}\ndescription: Prepares the report {name}, when asked for it.\n---\n" + "A step.\n" * 200


def user(content):
    return {"role": "user", "content": content}


def text(content):
    return [{"type": "text", "text": content}]


def write_plugin(bench, folder, name, **manifest):
    bench.write(f"{folder}/.claude-plugin/plugin.json", {"name": name, "version": "1.0.0", **manifest})


def echo_once(bench):
    """For conversations that overlap: each makes one call, and then answers."""
    bench.model.answer = lambda body: DONE if b"Hello." in body else completion(calls=[ECHO])


def prompt_each_way(bench, prompt="Go."):
    bench.time("run", "run", prompt)
    with bench.http("HTTP: one prompt") as post:
        post(CHAT, {"messages": [user(prompt)], "stream": True})
    with bench.editor("ACP: one prompt") as request:
        request("session/prompt", **request("session/new"), prompt=text(prompt))


@scenario(1, "")
def plain(bench, size):
    for command in ("init", "trust --yes", "schema", "models", "extensions", "marketplace list", "new greeter"):
        bench.time(command)
    bench.agent()
    prompt_each_way(bench)
    bench.chat("the chat")
    bench.python("Python: one prompt", 1, 1)
    bench.time("history delete", "history", "delete", bench.json("history")[0]["id"])
    former, bench.dir = bench.dir, shutil.copytree(bench.dir, bench.dir.with_name("moved"))
    shutil.rmtree(former)
    bench.time("relink", "relink", former, "-c", "agent.toml")


@scenario(100, "plugins")
def plugins(bench, size):
    for number in range(size):
        write_plugin(bench, f"plugins/p{number}", f"p{number}", mcpServers={"main": server()})
        for path in (f"skills/s{number}/SKILL.md", f"commands/c{number}.md", f"agents/a{number}.md"):
            bench.write(f"plugins/p{number}/{path}", markdown(f"{path[0]}{number}"))
    bench.agent(discovery={"roots": ["plugins"]})
    for command in ("lock", "check", "sync", "list", "show p0", "tools", "trust --yes", "disable p0", "enable p0"):
        bench.time(command)
    bench.time("run --locked", "run", "Go.", "--locked")
    prompt_each_way(bench)


@scenario(5000, "tools")
def tools(bench, size):
    fields = {f"field{number}": {"type": "string", "description": prose(1, number)} for number in range(6)}
    schema = {"type": "object", "properties": fields}
    listed = [
        {
            "name": f"report{number}",
            "description": prose(100, number),
            "inputSchema": schema,
            "outputSchema": schema | {"title": f"Report {number}"},  # `serve` checks each distinct one once
        }
        for number in range(size - 1)
    ]
    listed.append({"name": "echo", "description": "Repeats the text.", "inputSchema": {"type": "object"}})
    bench.agent(servers={"plain": server("--tools", bench.write("tools.json", listed))}, tools={"search": "always"})
    bench.calls(("tools__search", {"query": "repeat text"}), ECHO)
    for command in ("lock", "check", "tools", "call plain__echo", "run Go. --yes", "run Go. --yes --locked"):
        bench.time(command)
    with bench.rpc("serve: tools/list", "serve") as request:
        request("initialize", **HELLO)
        assert len(request("tools/list")["tools"]) >= size


@scenario(2000, "of each")
def skills(bench, size):
    write_plugin(bench, "kit", "kit")
    for number in range(size):
        for path in (f"skills/s{number}/SKILL.md", f"commands/c{number}.md", f"agents/a{number}.md"):
            bench.write(f"kit/{path}", markdown(f"{path[0]}{number}"))
    bench.agent(plugins={"kit": {"source": "./kit"}})
    bench.calls(("skills__load", {"name": "s0"}))
    for command in ("skills", "commands", "validate kit", "run /c0"):
        bench.time(command)
    prompt_each_way(bench)


@scenario(1000, "of each kind")
def rules(bench, size):
    def patterns(kind):
        shapes = ("{}__tool_*", "shell__run({} *)", "plain__echo(text={}*)", "workspace__read({}/**)")
        return [shapes[number % 4].format(f"{kind}{number}") for number in range(size)]

    rules = {"allow": [*patterns("a"), "shell__run(echo *)"], "ask": patterns("b"), "deny": patterns("c")}
    bench.agent(servers={"plain": server()}, shell={"enabled": True}, workspace={"enabled": True}, tools=rules)
    calls = [("shell__run", {"command": "echo one && echo two"}), ("workspace__glob", {"pattern": "*.txt"})]
    bench.calls(*calls, *((ECHO[0], {"text": str(number)}) for number in range(50)))
    bench.time("tools")
    bench.time("run, with 52 calls", "run", "Go.")


@scenario(1000, "secrets")
def secrets(bench, size):
    values = {f"SERVICE{number}_TOKEN": hashlib.sha256(b"%d" % number).hexdigest() for number in range(size)}
    bench.env |= values
    bench.agent(servers={"plain": server() | {"env": {name: {"env": name} for name in values}}})
    bench.run("tools")
    bench.script(*(completion(prose(2000, n), [(ECHO[0], {"text": prose(2000, n), "times": 10})]) for n in range(10)))
    bench.time("run, with 10 calls", "run", "Go.")


@scenario(1000, "turns")
def turns(bench, size):
    calls = [(ECHO[0], {"text": prose(200, number)}) for number in range(size)]
    bench.agent(servers={"plain": server()})
    bench.run("tools")
    bench.calls(*calls)
    bench.time("run --json", "run", "Go.", "--json")
    id = bench.json("history")[0]["id"]
    prompt_each_way(bench)
    bench.script()
    bench.time("history show", "history", "show", id)
    bench.time("run --resume", "run", "Go.", "--resume", id)
    with bench.editor("ACP: session/load") as request:
        request("session/load", sessionId=id)
    with bench.http("HTTP: earlier turns") as post:
        earlier = [{"role": role, "content": prose(200)} for role in ("user", "assistant")] * size
        post(CHAT, {"messages": [*earlier, user("Go.")]})
    bench.python("Python: a prompt a turn", 1, 1, size)
    limits = {"budget": {"tokens": 10**9, "seconds": 3600}, "agent": {"context_tokens": 10**7}}
    bench.agent(servers={"plain": server()}, workspace={"enabled": True}, **limits)
    bench.calls(*calls)
    bench.chat("the chat, with a budget")


@scenario(300, "turns")
def long_runs(bench, size):
    def run(label, **tables):
        """Gives how many requests were for something else than a turn."""
        calls, others = [(ECHO[0], {"text": prose(500, number), "times": 4}) for number in range(size)], []

        def answer(body):
            if not (body.startswith(b"{") and b'"tools":' in body):
                others.append(len(body))
                return DONE
            reply = completion(calls=[calls.pop()]) if calls else DONE
            return reply.replace(b'"prompt_tokens": 10', b'"prompt_tokens": %d' % (len(body) // 4))

        bench.agent(servers={"plain": server()}, **tables)
        bench.run("tools")
        bench.model.answer = answer
        bench.time(label, "run", "Go.")
        return len(others)

    assert run("run, with summaries", agent={"context_tokens": 20_000}) or size < 100
    bench.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = bench.model.origin
    assert run("run, with an audit log and traces", extensions={"audit": {"file": "audit.jsonl"}, "otel": {}})


@scenario(1000, "conversations")
def conversations(bench, size):
    bench.agent(servers={"plain": server()})
    bench.run("tools")
    echo_once(bench)
    bench.python("Python: 100 at once", size, 100)
    for command in ("history", "run Go.", "run Go. --continue"):
        bench.time(command)
    with bench.editor("ACP: session/list") as request:
        request("session/list")
    with bench.http("HTTP: 50 at once") as post, ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda _: post(CHAT, {"messages": [user("Go.")]}), range(size)))
    bench.write("rows.jsonl", '{"prompt": "Go."}\n' * size)
    bench.time("batch", "batch", "rows.jsonl", "-o", "out.jsonl")
    bench.time("batch, again", "batch", "rows.jsonl", "-o", "out.jsonl")


@scenario(1000, "calls")
def served(bench, size):
    bench.agent(servers={"plain": server()})
    bench.run("tools")
    call = {"name": ECHO[0], "arguments": ECHO[1]}
    with bench.rpc("serve: tools/call", "serve") as request:
        request("initialize", **HELLO)
        for _ in range(size):
            assert not request("tools/call", **call).get("isError")
    with bench.http("HTTP: tools/call") as post:
        message = {"jsonrpc": "2.0", "id": 1}
        opened = post("/mcp", message | {"method": "initialize", "params": HELLO})
        headers = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
        for _ in range(size):
            assert "Hello." in post("/mcp", message | {"method": "tools/call", "params": call}, headers=headers).text


@scenario(50, "sessions")
def sessions(bench, size):
    bench.agent(workspace={"enabled": True}, shell={"enabled": True})
    with bench.editor("ACP: a prompt in each") as request:
        for _ in range(size):
            request("session/prompt", **request("session/new"), prompt=text("Go."))


@scenario(20_000, "pieces")
def stream(bench, size):
    bench.agent()
    bench.env["SERVICE_TOKEN"] = hashlib.sha256().hexdigest()
    pieces = [chunk({"content": f"{word} "}) for word in [*prose(size * 8).split(" ")[:size], "Done."]]
    reply = sse(*pieces, chunk({}, "stop"), "[DONE]")
    bench.model.answer = lambda body: reply
    prompt_each_way(bench)
    bench.chat("the chat")


@scenario(8000, "kB")
def payloads(bench, size):
    bench.agent(servers={"plain": server()}, shell={"enabled": True}, workspace={"enabled": True})
    bench.run("tools")
    content = prose(size * 1000)
    bench.write("large.txt", content + "The end.\n")
    bench.write("large.pdf", b"%PDF-1.4\n" + random.Random(0).randbytes(size * 1000))
    bench.time("run --attach a PDF", "run", "Go.", "--attach", "large.pdf")
    bench.time("run --attach text", "run", "Go.", "--attach", "large.txt")
    with bench.http("HTTP: a long prompt") as post:
        post(CHAT, {"messages": [user(content)]})
    with bench.editor("ACP: a long prompt") as request:
        request("session/prompt", **request("session/new"), prompt=text(content))
    read = ("workspace__read", {"path": "large.txt"})
    for label, calls in {
        "a server's result": [(ECHO[0], {"text": prose(1000), "times": size})],
        "a command's output": [("shell__run", {"command": "cat large.txt"})],
        "an edit": [read, ("workspace__edit", {"path": "large.txt", "old": "The end.", "new": "Finis."})],
        "a write": [("workspace__write", {"path": "copy.txt", "content": content})],
    }.items():
        bench.calls(*calls)
        bench.time(f"run, with {label}", "run", "Go.")


@scenario(20_000, "files")
def repository(bench, size):
    for number in range(size):
        bench.write(f"package{number // 1000}/module{number // 10}/file{number}.py", f"import os\n\nID = {number}\n")
    subprocess.run(["git", "init", "--quiet"], cwd=bench.dir, env=bench.env, check=True)
    bench.agent(workspace={"enabled": True}, shell={"enabled": True})
    bench.time("run", "run", "Go.")
    for name, arguments in {
        "workspace__read": {"path": "package0/module0/file0.py"},
        "workspace__glob": {"pattern": "**/*.py"},
        "workspace__grep": {"pattern": "import os"},
        "shell__run": {"command": "true"},
    }.items():
        bench.time(f"call {name}", "call", name, json.dumps(arguments))


@scenario(200, "calls")
def hooks(bench, size):
    hook = [{"hooks": [{"type": "command", "command": "cat >/dev/null"}]}]
    write_plugin(bench, "guard", "guard", hooks={"PreToolUse": hook, "PostToolUse": hook, "Stop": hook})
    bench.agent(servers={"plain": server()}, plugins={"guard": {"source": "./guard", "hooks": True}})
    bench.run("tools")
    bench.calls(*((ECHO[0], {"text": prose(2000, number)}) for number in range(size)))
    bench.time("run, with two hooks a call", "run", "Go.")


@scenario(1000, "inner calls")
def programs(bench, size):
    bench.agent(servers={"plain": server()}, tools={"code": True})
    bench.calls(("code__run", {"code": f"len([await plain__echo(text=str(n)) for n in range({size})]) + 70000"}))
    assert str(size + 70000) in bench.run("run", "Go.").stderr
    prompt_each_way(bench)


@scenario(50, "sub-agents")
def agents(bench, size):
    bench.agent(agents={"helper": {"description": "Helps.", "instructions": "You assist."}})
    start = completion(calls=[("agents__run", {"agent": "helper", "prompt": f"Task {n}."}) for n in range(size)])
    bench.model.answer = lambda body: DONE if b"You assist." in body or b"Done." in body else start
    prompt_each_way(bench)


@scenario(100, "cases")
def cases(bench, size):
    bench.agent(servers={"plain": server()})
    for number in range(size):
        bench.write(f"evals/{number}.toml", f'prompt = "Case {number}."\n[expect]\ncontains = ["Done."]\n')
    bench.calls(*((ECHO[0], {"text": prose(200, number)}) for number in range(4)))
    bench.run("lock")
    for command in ("test --record --jobs 1", "test", "test --live-tools"):
        bench.time(command)


@scenario(5000, "files")
def publishing(bench, size):
    write_plugin(bench, "kit", "kit", userConfig={"site": {"type": "string", "title": "Site", "description": "A URL."}})
    bench.write("kit/skills/report/SKILL.md", markdown("report"))
    for number in range(size):
        bench.write(f"kit/data/{number // 50}/{number}.txt", f"{number}\n" * 500)
    bench.agent()
    bench.time("pack", "pack", "kit", "--feed", "site/plugins.json")
    for command in ("validate kit-1.0.0.zip", "marketplace add acme site/plugins.json", "add kit@acme --yes"):
        bench.time(command)
    for command in ("set kit site acme", "run Go.", "run Go. --locked", "update --yes"):
        bench.time(command)
    shutil.rmtree(bench.state)
    for command in ("sync", "remove kit"):
        bench.time(command)
    for words in ("init --quiet", "add .", "-c user.name=bench -c user.email=bench@example.com commit --quiet -m kit"):
        subprocess.run(["git", *words.split()], cwd=bench.dir / "kit", env=bench.env, check=True)
    bench.time("add, from git", "add", f"git+{(bench.dir / 'kit').as_uri()}", "--yes")


@scenario(10_000, "entries")
def marketplace(bench, size):
    entries = [
        {"id": f"p{n}", "name": f"Plugin {n}", "description": prose(100, n), "downloadUrl": f"p{n}.zip"}
        for n in range(size)
    ]
    bench.write("plugins.json", {"name": "acme", "plugins": entries})
    bench.agent(marketplaces={"acme": "plugins.json"})
    for command in ("search", "search p0"):
        bench.time(command)


@scenario(300, "servers")
def importing(bench, size):
    bench.write("mcp.json", {"mcpServers": {f"s{number}": server(number) for number in range(size)}})
    bench.agent()
    for command in ("import mcp.json --no-lock --yes", "trust --yes", "list", "disable s0", "remove s0"):
        bench.time(command)

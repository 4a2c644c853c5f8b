"""Measure the bytes that a task sends the model, by direct calls and as a program, beside pi.

    python benchmarks/code_mode.py [--pi PATH]

The model is scripted, and makes the fewest requests that each way allows: direct calls that do not depend on each
other come in one reply, and a program is right the first time. pi has only the servers' tools, and its program is
written without first looking them up. It all runs in a network namespace that has only loopback.

    python benchmarks/code_mode.py --base-url URL --model NAME

This offers programs to a real model, behind a server for Chat Completions that needs no key, on the same tasks.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parent / "peers"))
sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from isolate import isolate

from agenthost.host.testing import ScriptedModel
from support.project import SUPPORT, Project


class Task(NamedTuple):
    replies: list  # of direct calls, as (server, tool, arguments)
    python: str
    javascript: str
    expected: str  # in the program's result


TASKS = {
    "Filter 100 records": Task(
        [[("t", "get_ticket", {"id": id}) for id in range(1, 101)]],
        "[id for id in range(1, 101) if (await t__get_ticket(id=id))['late']]",
        "const late = []; for (let id = 1; id <= 100; id++) "
        "if ((await tools.mcp__t__get_ticket({id})).structuredContent.late) late.push(id); return late.join()",
        "25,50,75,100",
    ),
    "Join two servers' lists": Task(
        [[("t", "list_tickets", {}), ("p", "list_people", {})]],
        "teams = {p['login']: p['team'] for p in (await p__list_people())['result']}\n"
        "[teams[t['owner']] for t in (await t__list_tickets())['result'] if t['late']]",
        "const people = (await tools.mcp__p__list_people({})).structuredContent.result; "
        "return (await tools.mcp__t__list_tickets({})).structuredContent.result.filter(t => t.late)"
        ".map(t => people.find(p => p.login == t.owner).team)",
        "team3",
    ),
    "Update 50 rows": Task(
        [[("t", "close-ticket", {"id": id}) for id in range(1, 51)]],
        "for id in range(1, 51):\n    await t__close_ticket(id=id)\n'closed'",
        "for (let id = 1; id <= 50; id++) await tools.mcp__t__close_ticket({id}); return 'closed'",
        "closed",
    ),
}
# The model must read each ticket to know which to get next, so a program saves nothing.
STEPS = (1, 8, 15, 22, 29)
# For a real model: a prompt, and a check of its answer and of the ids that were closed.
PROMPTS = {
    "Which of the tickets 1 to 100 are late? Give their ids.": lambda answer, _: (
        numbers(answer) - {1} == {25, 50, 75, 100}
    ),
    "Which teams own the late tickets?": lambda answer, _: (
        set(re.findall(r"team\d", answer)) == {"team1", "team2", "team3", "team4"}
    ),
    "Close the tickets 1 to 50.": lambda _, closed: numbers(closed) == set(range(1, 51)),
    "Start at ticket 1 and follow `next` to the end. Which ticket is last?": lambda answer, _: 29 in numbers(answer),
}


def numbers(text):
    return set(map(int, re.findall(r"\d+", text)))


def scripts(task, host):
    """Return the replies of the direct way and of the program's way, for "agenthost" or "pi"."""

    def name(server, tool):
        return f"{server}__{tool}" if host == "agenthost" else f"mcp__{server}__{tool.replace('-', '_')}"

    def program(python, javascript):
        return [("code__run", {"code": python}) if host == "agenthost" else ("codemode", {"code": javascript})]

    if task is None:
        direct = [[(name("t", "get_ticket"), {"id": id})] for id in STEPS]
        steps = ((f"await t__get_ticket(id={id})", f"(await tools.mcp__t__get_ticket({{id: {id}}}))") for id in STEPS)
        return direct, [program(python, f"return {javascript}.structuredContent") for python, javascript in steps]
    direct = [[(name(server, tool), arguments) for server, tool, arguments in reply] for reply in task.replies]
    return direct, [program(task.python, task.javascript)]


def run_agenthost(project, model, servers, as_program):
    project.configure(model, servers=servers, tools={"code": as_program})
    project.run("run", "Go.", "--yes")


def run_pi(pi, project, model, servers, as_program):
    provider = {"baseUrl": model.url, "api": "openai-completions", "apiKey": "unused", "models": [{"id": "m"}]}
    exposure = {"exposure": "codemode" if as_program else "direct"}
    project.write("pi/models.json", {"providers": {"scripted": provider}})
    project.write("pi/mcp.json", {"mcpServers": {name: table | exposure for name, table in servers.items()}})
    command = [pi, "--model", "scripted/m", "--no-builtin-tools", "--print", "Go."]
    env = project.env | {"PI_CODING_AGENT_DIR": str(project.dir / "pi"), "PI_OFFLINE": "1"}
    subprocess.run(command, cwd=project.dir, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True)


def ticket_servers(folder):
    server = {"command": sys.executable, "args": [str(SUPPORT / "ticket_server.py"), f"{folder}/closed"]}
    return {"t": server, "p": server}


def try_model(base_url, model):
    print("| Task | Passed | Programs | Failed programs | Direct calls | Input tokens |")
    for prompt, check in PROMPTS.items():
        with tempfile.TemporaryDirectory() as folder:
            project, closed = Project(Path(folder)), Path(folder, "closed")
            closed.touch()
            project.configure(
                agent={"model": f"real/{model}", "max_turns": 4, "max_tokens": 300},
                providers={"real": {"type": "openai", "base_url": base_url}},
                servers=ticket_servers(folder),
                tools={"code": True},
            )
            output = project.run("run", prompt, "--yes", "--json", code=None, timeout=3600).stdout
            *events, result = map(json.loads, output.splitlines())
            calls = [call for event in events if event["type"] == "message" for call in event["calls"]]
            programs = [each for each in events if each["type"] == "call_finished" and each["name"] == "code__run"]
            print(*calls, result, sep="\n", file=sys.stderr)
            passed, failed = check(result.get("text", ""), closed.read_text()), sum(it["is_error"] for it in programs)
            cells = prompt, passed, len(programs), failed, len(calls) - len(programs), result["usage"]["input_tokens"]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def measure(run, replies, as_program, expected):
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        for calls in replies:
            model.calls(*calls)
        run(Project(Path(folder)), model.say("Done."), ticket_servers(folder), as_program)
        assert all(expected in result for result in model.results()), model.results()[-1][:1000]
        return sum(len(json.dumps(request, separators=(",", ":"))) for request in model.requests)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pi", help="The path of pi's command.")
    parser.add_argument("--base-url")
    parser.add_argument("--model")
    options = parser.parse_args()
    if options.base_url:
        return try_model(options.base_url, options.model)
    pi = options.pi
    isolate()
    hosts = {"agenthost": run_agenthost} | ({"pi": lambda *given: run_pi(pi, *given)} if pi else {})
    print("| kB |", " | ".join(f"{host}, {way}" for host in hosts for way in ("direct", "program")), "|")
    for title, task in {**TASKS, "Follow 5 tickets, one by one": None}.items():
        sizes = []
        for host, run in hosts.items():
            direct, programs = scripts(task, host)
            sizes += [
                measure(run, direct, False, "export"),
                measure(run, programs, True, task.expected if task else "export"),
            ]
        print(f"| {title} |", " | ".join(f"{size / 1000:.1f}" for size in sizes), "|", flush=True)


if __name__ == "__main__":
    main()

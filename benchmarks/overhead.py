"""The host's own time and memory, against a scripted model on loopback, at a usual size and at ten times that."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from agenthost.host.testing import Exchange, ScriptedModel, completion
from support.project import Project, plain_server


@dataclass(frozen=True)
class Workload:
    plugins: int = 1
    tools: int = 1  # for each plugin
    skills: int = 0
    calls: int = 1


WORKLOADS = {
    "one": Workload(),
    "20-plugins": Workload(plugins=20),
    "200-plugins": Workload(plugins=200),
    "1000-tools": Workload(plugins=2, tools=500),
    "10000-tools": Workload(plugins=2, tools=5000),
    "200-skills": Workload(skills=200),
    "2000-skills": Workload(skills=2000),
    "200-turns": Workload(calls=200),
    "2000-turns": Workload(calls=2000),
}


class TimedExchange(Exchange):
    """Parses nothing, so that the gap between a reply and the next request is the host's and the server's alone."""

    def do_POST(self):
        model = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        model.seen.append((time.perf_counter(), len(body)))
        turn = len(model.seen)
        if turn > 1 and f"<{turn - 1}><{turn - 1}>".encode() not in body:
            return self.reply(b'{"error": {"message": "the last result did not come back"}}', 400)
        call = ("plugin0__echo", {"text": f"<{turn}>", "times": 2})
        self.reply(completion(calls=[call]) if turn <= model.calls else completion("done"))


def definition(name):
    fields = {
        f"field{number}": {"type": "string", "description": f"Narrows {name} by field {number}."} for number in range(6)
    }
    schema = {"type": "object", "properties": fields}
    return {"name": name, "description": f"Looks up the records of {name}.", "inputSchema": schema}


def prepare(project, model, workload):
    tools = project.write("tools.json", [definition(f"report{n}" if n else "echo") for n in range(workload.tools)])
    for number in range(workload.plugins):
        manifest = {"id": f"plugin{number}", "name": "Plugin", "server": plain_server("--tools", tools)}
        project.write(f"plugins/{number}/plugin.json", manifest)
    for number in range(workload.skills):
        front = f"name: skill{number}\ndescription: How to prepare report {number}, for when somebody asks for it."
        project.write(f"skills/skill{number}/SKILL.md", f"---\n{front}\n---\n" + "One step.\n" * 200)
    discovery = {"roots": ["plugins"], "skills": ["skills"] if workload.skills else []}
    project.configure(model, agent={"max_turns": 10_000}, discovery=discovery, tools={"allow": ["*"]})


def run(project, model, calls):
    model.seen, model.calls = [], calls
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        command = project.command(["run", "go"], trusted=True)
        process = subprocess.Popen(
            command, cwd=project.dir, env=project.env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        ended = time.perf_counter()
        if status or len(model.seen) != calls + 1:
            output.seek(0)
            sys.exit(output.read().decode()[-2000:])
    times = [arrival for arrival, _ in model.seen]
    return {
        "first request, ms": (times[0] - began) * 1e3,
        "whole run, ms": (ended - began) * 1e3,
        "a turn, ms": (times[-1] - times[1]) * 1e3 / (calls - 1) if calls > 1 else 0,
        "first request, kB": model.seen[0][1] / 1e3,
        "peak memory, MB": usage.ru_maxrss / 1e3,
    }


def measure(workload, runs):
    model = ScriptedModel()
    model.RequestHandlerClass = TimedExchange
    with tempfile.TemporaryDirectory() as scratch:
        project = Project(Path(scratch))
        prepare(project, model, workload)
        cold, *warm = [run(project, model, workload.calls) for _ in range(1 + runs)]
    model.close()
    medians = {name: statistics.median(figures[name] for figures in warm) for name in cold}
    return {
        name: round(value, 1) for name, value in (medians | {"cold run, ms": cold["whole run, ms"]}).items() if value
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--runs", type=int, default=5, help="warm runs, after the cold one")
    options = parser.parse_args()
    for name in options.workloads or WORKLOADS:
        print(name, json.dumps(measure(WORKLOADS[name], options.runs)), flush=True)

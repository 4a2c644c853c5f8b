"""The time from writing a prompt to a running `agenthost acp` until a scripted model has read its first request.

Usage: python benchmarks/acp_latency.py [PROCESSES]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from agenthost.host.testing import ScratchProject, ScriptedModel
from agenthost.host.testing.model import completion

PROMPTS = 5  # in each session
PAUSE = 0.05  # seconds between an answer and the next prompt


def call(process, method, **params):
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=process.stdin, flush=True)
    for line in process.stdout:
        message = json.loads(line)
        if "id" in message:
            return message["result"]


def time_prompt(process, model, session):
    arrivals = []

    def reply(exchange):
        arrivals.append(time.perf_counter())
        exchange.reply(completion("Hello."))

    model.then(reply)
    time.sleep(PAUSE)
    began = time.perf_counter()
    call(process, "session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Say hello."}])
    return arrivals[0] - began


def measure(project, model, times):
    command, pipe = project.command(["acp"], trusted=True), subprocess.PIPE
    began = time.perf_counter()
    with subprocess.Popen(command, cwd=project.dir, env=project.env, stdin=pipe, stdout=pipe, text=True) as process:
        call(process, "initialize", protocolVersion=1)
        times["start, until `initialize` is answered"].append(time.perf_counter() - began)
        for which in ("first", "second"):
            began = time.perf_counter()
            session = call(process, "session/new", cwd=str(project.dir), mcpServers=[])["sessionId"]
            times[f"opening the {which} session"].append(time.perf_counter() - began)
            times[f"first prompt of the {which} session"].append(time_prompt(process, model, session))
            times["later prompts"] += [time_prompt(process, model, session) for _ in range(PROMPTS - 1)]


def main():
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        project = ScratchProject(Path(folder))
        project.configure(model, workspace={"enabled": True}, shell={"enabled": True})
        for _ in range(int(sys.argv[1]) if sys.argv[1:] else 9):
            measure(project, model, times)
    for name, seconds in times.items():
        print(f"{name:40} median {statistics.median(seconds) * 1000:7.1f} ms, least {min(seconds) * 1000:7.1f} ms")


if __name__ == "__main__":
    main()

"""The time from sending a prompt to a running `serve --http` until the model has its first request."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from agenthost.host.testing import ScriptedModel, completion
from support.project import Project, plain_server
from support.serving import CHAT, TOKEN, serving


def first_request(port, model, messages):
    """In ms. Each prompt comes on a new connection."""
    arrived = []
    model.then(lambda exchange: (arrived.append(time.perf_counter()), exchange.reply(completion("Done."))))
    body = json.dumps({"messages": messages, "stream": True}).encode()
    connection = HTTPConnection("127.0.0.1", port)
    began = time.perf_counter()
    connection.request("POST", CHAT, body, {"Authorization": f"Bearer {TOKEN}"})
    assert b"Done." in connection.getresponse().read()
    connection.close()
    return (arrived[0] - began) * 1000


def measure(servers, turns, runs):
    earlier = [{"role": role, "content": "Some words. " * 40} for _ in range(turns) for role in ("user", "assistant")]
    messages = [*earlier, {"role": "user", "content": "Hello."}]
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        project = Project(Path(folder))
        project.configure(model, servers={f"s{number}": plain_server() for number in range(servers)})
        with serving(project) as served:
            port, process = served.http.base_url.port, psutil.Process(served.process.pid)
            first = first_request(port, model, messages)
            before = sum(process.cpu_times()[:2])
            times = [first_request(port, model, messages) for _ in range(runs)]
            cpu = (sum(process.cpu_times()[:2]) - before) * 1000 / runs
    median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
    print(f"| {servers} | {turns} | {first:.1f} | {median:.1f} | {slow:.1f} | {cpu:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    print("| Servers | Earlier turns | The first prompt, ms | Median, ms | 95th percentile, ms | CPU for a run, ms |")
    for servers, turns in ((1, 0), (20, 0), (1, 50)):
        measure(servers, turns, runs)

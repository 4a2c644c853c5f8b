"""Drain a batch through three workers on Postgres, while workers are killed at random and the database crashes once.

Each row makes two model requests and one write, which the server logs. It needs the extras `batch` and `test`,
Postgres's programs, and Linux or macOS. It shows its progress on standard error, and exits with 1 if a check fails.
With --speed it kills nothing, and gives the rows a second of one worker and of two.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from pathlib import Path

import psutil
from batch_postgres import Postgres, find_programs

from agenthost.host.testing import ScratchProject
from agenthost.host.testing.model import Exchange, ScriptedModel, completion

CONCURRENCY = 8
HANG_SECONDS = 180
LOG_SECONDS = 30
MEMORY_SLACK_MIB = 16
SERVER = """
import json, sys
log = open(sys.argv[1], "a", buffering=1)
hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "log", "version": "1"}}
tools = {"tools": [{"name": "write", "inputSchema": {"type": "object"}}]}
for request in map(json.loads, sys.stdin):
    result = {"initialize": hello, "tools/list": tools}.get(request["method"], {})
    if request["method"] == "tools/call":
        log.write(request["params"]["arguments"]["text"] + "\\n")
        result = {"content": [{"type": "text", "text": "written"}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


class Batch:
    """The first process is `batch`, which is a worker too."""

    def __init__(self, folder: Path, model: ScriptedModel, queue: str, rows: int, workers: int, latency: float) -> None:
        self.project, self._queue, self.rows, self._latency = ScratchProject(folder), queue, rows, latency
        self._model, self.requests = model, list[None]()
        model.requests, model.seen = deque(maxlen=0), deque(maxlen=0)
        model.handle_error = lambda *_: None  # a kill cuts requests short
        model.steps = deque([self._answer] * 100)
        self.output, self.log = self.project.dir / "out.jsonl", self.project.write("writes.log", "")
        self._logs = [self.project.dir / f"worker-{place}.log" for place in range(workers)]
        server = {"command": sys.executable, "args": ["-S", str(self.project.write("log.py", SERVER)), str(self.log)]}
        self.project.configure(model, servers={"log": server}, tools={"allow": ["log__write"]})
        self.project.write("in.jsonl", "".join(f'{{"id": "r{row}", "prompt": "r{row}"}}\n' for row in range(rows)))
        self._reader, self.done = self.project.write(self.output, "").open("rb"), 0
        self.began = self._logged = time.monotonic()
        self.processes = [self._start(place) for place in range(workers)]

    def _answer(self, exchange: Exchange) -> None:
        self._model.steps.append(self._answer)
        self.requests.append(None)
        time.sleep(self._latency)
        last = exchange.body["messages"][-1]
        if last["role"] == "tool":
            exchange.reply(completion(last["content"]))
        else:
            exchange.reply(completion(calls=[("log__write", {"text": last["content"]})]))

    def _start(self, place: int) -> subprocess.Popen[bytes]:
        own = ["worker"] if place else ["batch", "in.jsonl", "-o", self.output, "--concurrency", CONCURRENCY]
        command = self.project.command([*own, "--queue", self._queue], trusted=True)
        with self._logs[place].open("ab") as errors:
            return subprocess.Popen(
                command, cwd=self.project.dir, env=self.project.env, stdin=subprocess.DEVNULL, stderr=errors
            )

    def kill_and_replace(self, place: int) -> None:
        self.processes[place].kill()
        self.processes[place].wait()
        self.processes[place] = self._start(place)

    def errors(self) -> str:
        return "".join(log.read_text() for log in self._logs)

    def memory(self) -> list[int]:
        """Of each process, in MiB."""
        return [psutil.Process(each.pid).memory_info().rss >> 20 for each in self.processes if each.poll() is None]

    def _replace_failed_starts(self) -> None:
        """A command cannot start while the database is down."""
        for place, process in enumerate(self.processes):
            if process.poll() and "error: The queue" in self._logs[place].read_text().splitlines()[-1]:
                self.processes[place] = self._start(place)

    def _count_lines(self) -> int:
        if os.fstat(self._reader.fileno()).st_ino != self.output.stat().st_ino:  # a resume dropped a torn line
            self._reader.close()
            self._reader, self.done = self.output.open("rb"), 0
        new = self._reader.read().count(b"\n")
        self.done += new
        return new

    def wait_for(self, rows: float) -> None:
        deadline = time.monotonic() + HANG_SECONDS
        while self.done < rows:
            time.sleep(0.05)
            self._replace_failed_starts()
            has_ended, now = self.processes[0].returncode is not None, time.monotonic()
            if self._count_lines():
                deadline = now + HANG_SECONDS
            elif has_ended or now > deadline:
                sys.exit(f"The batch stopped at {self.done} rows:\n{self.errors()}")
            if now > self._logged + LOG_SECONDS:
                self._logged = now
                self.note(f"MiB: {self.memory()}")

    def note(self, text: str) -> None:
        print(f"{time.monotonic() - self.began:.0f} s, {self.done} of {self.rows} rows. {text}", file=sys.stderr)

    def __enter__(self) -> "Batch":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
            process.wait()


def trial(batch: Batch, database: Postgres, kills: int, seed: int) -> bool:
    chance = random.Random(seed)
    # All in the first half, so that the same processes live through the second, where memory is compared.
    places = [1 + kill % 2 if kill % 3 != 1 else 0 for kill in range(kills)]
    events = sorted((chance.uniform(0.1, 0.5) * batch.rows, place) for place in [*places, -1])
    for rows, place in events:
        batch.wait_for(rows)
        time.sleep(chance.uniform(0, 0.2))
        if place >= 0:
            batch.note(f"Killing worker {place}.")
            batch.kill_and_replace(place)
        else:
            batch.note("Crashing the database.")
            database.crash()
            time.sleep(1)
            database.start()
    memory = []
    for share in (0.6, 0.95):
        batch.wait_for(share * batch.rows)
        memory.append(batch.memory())
    batch.wait_for(batch.rows)
    code = batch.processes[0].wait(HANG_SECONDS)

    results = [json.loads(line) for line in batch.output.read_bytes().splitlines()]
    writes = Counter(batch.log.read_text().split())
    unknown = [result for result in results if "unknown" in result["text"]]
    repeated = len(batch.requests) - 2 * batch.rows
    checks = {
        "every row succeeded": code == 0 and all(result["status"] == "ok" for result in results),
        "one output a row": sorted(each["id"] for each in results) == sorted(f"r{row}" for row in range(batch.rows)),
        "no write ran twice": max(writes.values()) == 1,
        "every reported write ran": all(each["id"] in writes for each in results if each["text"] == "written"),
        "only requests in flight were repeated": repeated <= kills * CONCURRENCY,
        "memory is flat": max(memory[1], default=0) - max(memory[0], default=0) < MEMORY_SLACK_MIB,
        "no traceback": "Traceback" not in batch.errors(),
    }
    ran = sum(each["id"] in writes for each in unknown)
    print(f"{batch.rows} rows and {kills} kills in {time.monotonic() - batch.began:.0f} s")
    print(f"{len(writes)} writes ran. {len(unknown)} were of unknown outcome, of which {ran} had run")
    print(f"{repeated} requests repeated")
    print(f"MiB of each process: {memory[0]} at 60% of the rows, {memory[1]} at 95%")
    for name, passed in checks.items():
        print("ok  " if passed else "FAIL", name)
    return all(checks.values())


def speed(batch: Batch) -> str:
    """From the first fifth on, by when every worker has started."""

    def cpu_seconds() -> float:
        return sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in batch.processes)

    batch.wait_for(batch.rows / 5)
    first, began, cpu = batch.done, time.monotonic(), cpu_seconds()
    batch.wait_for(batch.rows * 0.95)
    rows = batch.done - first
    return (
        f"{rows / (time.monotonic() - began):.1f} rows a second, {(cpu_seconds() - cpu) / rows * 1000:.0f} ms CPU each"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("--kills", type=int, default=9)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--latency", type=float, default=0, help="seconds that the model takes for a request")
    parser.add_argument("--speed", action="store_true", help="time one worker and two")
    options = parser.parse_args()
    programs = find_programs() or sys.exit("Postgres is not installed: there is no initdb.")
    with Postgres(programs) as database, ScriptedModel() as model, tempfile.TemporaryDirectory() as base:

        def start(workers: int) -> Batch:
            return Batch(Path(tempfile.mkdtemp(dir=base)), model, database.url, options.rows, workers, options.latency)

        if not options.speed:
            with start(3) as batch:
                return 0 if trial(batch, database, options.kills, options.seed) else 1
        for workers in (1, 2):
            with start(workers) as batch:
                print(f"{workers} at work: {speed(batch)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Make many calls over many servers while killing one at random, and check that nothing hangs, repeats or leaks.

It needs the `test` extra, and Linux or macOS. It exits with 1 if a check fails.
"""

import argparse
import gc
import itertools
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import anyio
import psutil
import tomli_w

from agenthost.hookspecs import Host, ToolCall
from agenthost.host import open_host

HANG_SECONDS = 60
MEMORY_SLACK = 4 << 20

# It writes down each call before it answers, and has a child of its own that would be left behind.
SERVER = """
import json, subprocess, sys
subprocess.Popen(["sleep", "3600"])
journal = open(sys.argv[1], "a", buffering=1)
hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "soak", "version": "1"}}
tools = {"tools": [{"name": "echo", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}]}
for request in map(json.loads, sys.stdin):
    result = {"initialize": hello, "tools/list": tools}.get(request["method"], {})
    if request["method"] == "tools/call":
        text = request["params"]["arguments"]["text"]
        print(text, file=journal)
        result = {"content": [{"type": "text", "text": text}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def working_in(folder: Path) -> list[psutil.Process]:
    """The servers and their children, orphans too."""
    return [process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(folder)]


class Soak:
    def __init__(self, host: Host, options: argparse.Namespace) -> None:
        self.host, self.options, self.random = host, options, random.Random(options.seed)
        self.outcomes: Counter[str] = Counter()
        self.slowest = 0.0

    def kill_one(self) -> None:
        with suppress(psutil.NoSuchProcess, IndexError):
            self.random.choice([it for it in psutil.Process().children() if SERVER in it.cmdline()]).kill()
            self.outcomes["kills"] += 1

    async def call(self, number: int, server: str) -> None:
        began, outcome = time.monotonic(), "hung"
        with anyio.move_on_after(HANG_SECONDS):
            result = await self.host.call(ToolCall(str(number), f"{server}__echo", {"text": str(number)}))
            if result.is_error:
                outcome = "unknown" if "signal 9" in result.text else "wrong"
            else:
                outcome = "answered" if result.text == str(number) else "wrong"
        self.outcomes[outcome] += 1
        self.slowest = max(self.slowest, time.monotonic() - began)

    async def stretch(self, numbers: range) -> tuple[int, int]:
        """Make these calls. Then, with every server up again, give the memory in use and the open descriptors."""
        queue, servers = iter(numbers), list(self.host.servers)

        async def work() -> None:
            for number in queue:
                if self.random.random() < 1 / self.options.kill_every:
                    self.kill_one()
                await self.call(number, self.random.choice(servers))

        async with anyio.create_task_group() as workers:
            for _ in range(2 * len(servers)):
                workers.start_soon(work)
        for server in self.host.servers.values():
            await server.restart()
        gc.collect()
        return psutil.Process().memory_info().rss, psutil.Process().num_fds()


async def soak(folder: Path, options: argparse.Namespace) -> bool:
    journal, config = folder / "journal", folder / "agent.toml"
    server = {"command": sys.executable, "args": ["-Sc", SERVER, str(journal)]}
    config.write_text(tomli_w.dumps({"servers": {f"s{n}": server for n in range(options.servers)}}))
    os.environ["AGENTHOST_HOME"] = str(folder / "state")
    began, descriptors_before = time.monotonic(), psutil.Process().num_fds()
    async with open_host(config) as host:
        await host.start()
        assert len(working_in(folder)) == 2 * options.servers
        run, ends = Soak(host, options), [options.calls * fifth // 5 for fifth in range(6)]
        samples = [await run.stretch(range(*span)) for span in itertools.pairwise(ends)]
    memory, descriptors = zip(*samples, strict=True)
    ran = Counter(journal.read_text().split())
    faults = {
        "calls that hung": run.outcomes["hung"],
        "wrong results": run.outcomes["wrong"],
        "calls that ran twice": sum(count > 1 for count in ran.values()),
        "processes left": len(working_in(folder)) + len(psutil.Process().children()),
        "descriptors left": psutil.Process().num_fds() - descriptors_before,
        "bytes of growth past the slack": max(0, memory[-1] - memory[0] - MEMORY_SLACK),
    }
    print(f"{options.calls} calls over {options.servers} servers in {time.monotonic() - began:.0f} s")
    print("{kills} kills, {answered} answered, {unknown} failed by a kill".format_map(run.outcomes))
    print(f"slowest call: {run.slowest:.2f} s")
    print("after each fifth, MiB:", *(f"{size / (1 << 20):.1f}" for size in memory), "descriptors:", *descriptors)
    for name, count in faults.items():
        print(f"{name}: {count}")
    return not any(faults.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--servers", type=int, default=10)
    parser.add_argument("--kill-every", type=int, default=50, metavar="CALLS", help="on average")
    parser.add_argument("--seed", type=int, default=1)
    with tempfile.TemporaryDirectory() as folder:
        return 0 if anyio.run(soak, Path(folder).resolve(), parser.parse_args()) else 1


if __name__ == "__main__":
    sys.exit(main())

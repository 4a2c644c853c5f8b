"""Measures the overhead of agenthost and of its peers side by side, against a scripted model.

It needs Linux, `unshare` and Node.js. agenthost, with the extra `acp`, comes from AGENTHOST_BIN or PATH.
"""

import argparse
import json
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from hosts import Host, Servers, hosts, is_peer, write
from isolate import isolate
from model import Model, serving
from report import Json, summarize, table
from runner import Failed, Figures, Launch, execute, run
from running import run_running

TINY = [sys.executable, "-S", str(Path(__file__).resolve().with_name("server.py"))]
MEMORY = "node/node_modules/.bin/mcp-server-memory"
NPX = ["npx", "-y", "@modelcontextprotocol/server-memory@2026.8.31"]


@dataclass(frozen=True)
class Workload:
    metrics: tuple[str, ...]
    calls: int = 1
    tools: int = 1
    pace: float = 0  # seconds that the model takes for each reply
    node_servers: int = 0
    ci: bool = False  # as in a CI job: servers come by npx, and agenthost runs --locked with nothing remembered
    running: bool = False  # agenthost is already running, and the others start as usual

    def servers(self, peers: Path) -> Servers:
        command = NPX if self.ci else [str(peers / MEMORY)]
        others = {f"memory{index}": command for index in range(self.node_servers)}
        return {"tiny": [*TINY, "--tools", str(self.tools)], **others}


WORKLOADS = {
    "one": Workload(("first_ms", "wall_ms", "host_mb")),
    "paced": Workload(("own_ms",), pace=1),
    "running": Workload(("serve_ms", "acp_ms"), running=True),
    "twenty": Workload(("first_ms", "wall_ms", "tree_mb"), node_servers=19),
    "ci": Workload(("first_ms", "wall_ms", "tree_mb"), node_servers=9, ci=True),
    "turns": Workload(("turn_ms",), calls=200),
    "catalog": Workload(("request_kb",), tools=1000),
}


def run_once(workload: Workload, name: str, launch: Launch, model: Model) -> Figures:
    if workload.running and name == "agenthost":
        return run_running(launch, model, workload.calls)
    memory = any(metric.endswith("_mb") for metric in workload.metrics)
    figures = run(launch, model, workload.calls, memory, workload.pace)
    return dict.fromkeys(workload.metrics, figures["first_ms"]) if workload.running else figures


def measure(workload: Workload, chosen: list[Host], model: Model, options: argparse.Namespace) -> Json:
    """A cold round and then the measured ones; in each, every host runs once."""
    runs: dict[str, list[Figures]] = {host.name: [] for host in chosen}
    errors: dict[str, str] = {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        launches = {}
        for host in chosen:
            home = Path(scratch, host.name)
            setup = host.configure(home, workload.servers(options.peers), model.url)
            args = setup.args
            if workload.ci:
                write(home / ".npmrc", (options.peers / "npmrc").read_text())
            if workload.ci and host.name == "agenthost":
                for step in ("lock", "sync"):
                    execute(Launch([*host.command, step, "-c", "agent.toml"], home, setup.env, options.timeout))
                args = [*args, "--locked"]
            if workload.running and host.name == "agenthost":
                args = []
            launches[host.name] = Launch(host.command + args, home, setup.env, options.timeout)
        for _ in range(1 + options.runs):
            for name, launch in launches.items():
                if workload.ci:
                    shutil.rmtree(launch.home / "agenthost/cache", ignore_errors=True)
                try:
                    if name not in errors:
                        runs[name].append(run_once(workload, name, launch, model))
                except (Failed, OSError) as error:
                    errors[name] = str(error)
    return summarize(workload.metrics, runs, errors)


def version(host: Host) -> str:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        try:
            *_, output = execute(Launch(host.command + host.version_args, Path(home), {}, timeout=30))
        except (Failed, OSError):
            return "?"
    return found[0] if (found := re.search(r"\d+\.\d\S*", output)) else "?"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)

    def add_list(flag: str, known: Collection[str]) -> None:
        def names(text: str) -> list[str]:
            if unknown := set(text.split(",")) - set(known):
                raise argparse.ArgumentTypeError(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")
            return [name for name in known if name in text.split(",")]

        parser.add_argument(flag, type=names, default=list(known), metavar="A,B", help=f"of {', '.join(known)}")

    parser.add_argument("--peers", type=Path, required=True, metavar="DIR", help="the folder given to setup.sh")
    add_list("--hosts", hosts(Path()))
    add_list("--workloads", WORKLOADS)
    parser.add_argument("--runs", type=int, default=5, help="measured runs, after the cold one (default 5)")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each run (default 120)")
    parser.add_argument("--json", action="store_true", help="print every figure as JSON")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    options.peers = options.peers.resolve()
    return options


def main() -> int:
    options = parse()
    known = hosts(options.peers)
    chosen = [known[name] for name in options.hosts if known[name].installed]
    skipped = {name: "not installed" for name in options.hosts if not known[name].installed}
    if not chosen:
        sys.exit(f"Not installed: {', '.join(skipped)}. Run setup.sh, or set AGENTHOST_BIN.")
    try:
        isolate()
    except OSError as error:
        if any(is_peer(host.name) for host in chosen):
            sys.exit(f"Peers run only in a network namespace of their own: {error}\nTry --hosts floor,agenthost.")
        print(f"Running without a network namespace: {error}", file=sys.stderr)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwinds, which ends the run in progress
    results = {}
    with serving() as model:
        for name in options.workloads:
            if WORKLOADS[name].node_servers and not shutil.which(options.peers / MEMORY):
                skipped[name] = "server-memory is not installed"
                continue
            print(f"measuring {name}", file=sys.stderr)
            results[name] = measure(WORKLOADS[name], chosen, model, options)
    report = {
        "cores": len(os.sched_getaffinity(0)),
        "runs": options.runs,
        "versions": {host.name: version(host) for host in chosen},
        "skipped": skipped,
        "workloads": results,
    }
    print(json.dumps(report, indent=2) if options.json else table(report))
    return int(any("error" in host for result in results.values() for host in result["hosts"].values()))


if __name__ == "__main__":
    sys.exit(main())

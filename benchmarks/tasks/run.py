"""Runs the tasks with one host and one model, and checks each outcome. benchmarks/tasks/README.md has the commands.

Each finished task is kept in RESULTS/NAME, with its transcript, and is not run again. With no NAME, this only prints
the figures of every run in RESULTS.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil
import tomli_w
from tasks import GRAPH, TASKS, Task, write_repository

Json = dict[str, Any]
SERVERS = {"time": ["mcp-server-time", "--local-timezone", "UTC"], "memory": ["mcp-server-memory"]}
INHERITED = ("PATH", "HF_HOME", "RAYON_NUM_THREADS", "SYSTEMROOT")


@dataclass
class Result:
    passed: bool = False
    exit_code: int | None = None
    answer: str = ""
    turns: int = 0
    calls: int = 0
    input_tokens: int = 0  # of all requests, cached or not
    output_tokens: int = 0
    seconds: float = 0
    cpu_seconds: float = 0  # of the host, its children, and the model's server if that is named

    def add_turn(self, text: str, calls: int) -> None:
        self.answer = "" if calls else text
        self.turns += 1
        self.calls += calls


class Agenthost:
    def configure(self, options: argparse.Namespace, home: Path, servers: Json) -> tuple[list[str], dict[str, str]]:
        """Write the host's settings, and return its arguments and variables."""
        config: Json = {
            "agent": {"model": options.model, "max_turns": options.max_turns, "max_tokens": options.max_tokens},
            "workspace": {"enabled": True},
            "shell": {"enabled": True},
            "servers": servers,
        }
        if options.base_url:
            config["agent"]["model"] = f"bench/{options.model}"
            config["providers"] = {"bench": {"type": "openai", "base_url": options.base_url}}
        state = home / "agenthost"
        state.mkdir()
        (state / "agent.toml").write_text(tomli_w.dumps(config))  # the user's own, so that the repository has none
        return ["run", "--json", "--yes"], {"AGENTHOST_HOME": str(state)}

    def count(self, event: Json, result: Result) -> bool:
        """Add an event to the result, and tell whether the host must be stopped."""
        if event["type"] == "message" and event["role"] == "assistant":
            result.add_turn(event["text"], len(event["calls"]))
        elif event["type"] == "result":  # which also counts a request whose reply was refused
            result.input_tokens, result.output_tokens = event["usage"]["input_tokens"], event["usage"]["output_tokens"]
        return False


class Pi:
    def configure(self, options: argparse.Namespace, home: Path, servers: Json) -> tuple[list[str], dict[str, str]]:
        self._max_turns, state, model = options.max_turns, home / "pi", options.model
        state.mkdir()
        if options.base_url:
            models = [{"id": model, "maxTokens": options.max_tokens}]
            provider = {"baseUrl": options.base_url, "api": "openai-completions", "apiKey": "unused", "models": models}
            (state / "models.json").write_text(json.dumps({"providers": {"bench": provider}}))
            model = f"bench/{model}"
        direct = {name: server | {"exposure": "direct"} for name, server in servers.items()}
        (state / "mcp.json").write_text(json.dumps({"mcpServers": direct}))
        return ["--model", model, "--mode", "json"], {"PI_CODING_AGENT_DIR": str(state), "PI_OFFLINE": "1"}

    def count(self, event: Json, result: Result) -> bool:
        if event["type"] != "turn_end":
            return False
        parts, usage = event["message"]["content"], event["message"]["usage"]
        calls = sum(part["type"] == "toolCall" for part in parts)
        text = "".join(part["text"] for part in parts if part["type"] == "text")
        result.add_turn(text, calls)
        result.input_tokens += usage["input"] + usage["cacheRead"] + usage["cacheWrite"]
        result.output_tokens += usage["output"]
        return bool(calls) and result.turns >= self._max_turns  # pi has no limit of its own


def cpu_seconds(server: int | None) -> float:
    own = os.times()
    return own.children_user + own.children_system + (sum(psutil.Process(server).cpu_times()[:2]) if server else 0)


def server_settings(task: Task, home: Path) -> Json:
    if not task.server:
        return {}
    program, *args = SERVERS[task.server]
    command = shutil.which(program) or sys.exit(f"{task.name} needs {program} on the PATH.")
    (graph := home / "graph.jsonl").write_text(GRAPH)
    return {task.server: {"command": os.path.abspath(command), "args": args, "env": {"MEMORY_FILE_PATH": str(graph)}}}


def run_task(task: Task, options: argparse.Namespace, folder: Path) -> Result:
    """Run a task in a new repository and home. Their paths never change, since they are in the cached prompt."""
    scratch = options.results / "scratch"
    home, repository = scratch / "home", scratch / "shop"
    shutil.rmtree(scratch, ignore_errors=True)
    home.mkdir(parents=True)
    write_repository(repository)
    host = Pi() if options.host == "pi" else Agenthost()
    args, env = host.configure(options, home, server_settings(task, home))
    if options.model.partition("/")[0] == "local":
        share_quantized_models(options.results, home)
    env |= {name: os.environ[name] for name in (*INHERITED, *options.env) if name in os.environ} | {"HOME": str(home)}
    result, started, cpu_before = Result(), time.monotonic(), cpu_seconds(options.server_pid)
    with (
        (folder / f"{task.name}.jsonl").open("wb") as transcript,
        (folder / f"{task.name}.log").open("wb") as log,
        subprocess.Popen(
            [options.program, *args, task.prompt],
            cwd=repository,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
        ) as process,
    ):
        timer, stopped = threading.Timer(options.timeout, process.terminate), False
        timer.daemon = True
        timer.start()
        for line in process.stdout or ():
            transcript.write(line)
            if not stopped and (stopped := host.count(json.loads(line), result)):
                process.terminate()
    timer.cancel()
    result.seconds, result.cpu_seconds = time.monotonic() - started, cpu_seconds(options.server_pid) - cpu_before
    result.exit_code, result.passed = process.returncode, task.passed(repository, result.answer)
    return result


def share_quantized_models(results: Path, home: Path) -> None:
    """Keep `local`'s quantized copy from one task to the next."""
    (results / "models").mkdir(exist_ok=True)
    (home / "agenthost/cache").mkdir()
    (home / "agenthost/cache/models").symlink_to(results / "models")


def run_tasks(options: argparse.Namespace) -> None:
    folder = options.results / options.name
    folder.mkdir(parents=True, exist_ok=True)
    settings = {key: getattr(options, key) for key in ("host", "program", "model", "max_turns", "max_tokens")}
    if (kept := folder / "settings.json").exists() and json.loads(kept.read_text()) != settings:
        sys.exit(f"{kept} has other settings. Repeat those, or choose another name.")
    kept.write_text(json.dumps(settings))
    for task in TASKS:
        path = folder / f"{task.name}.json"
        if path.exists() or (options.only and task.name not in options.only):
            continue
        result = run_task(task, options, folder)
        if not result.input_tokens:  # a fault of the setup, which must not count against the model
            sys.exit(f"{task.name}: the model never answered. See {path.with_suffix('.log')} and .jsonl.")
        path.write_text(json.dumps(asdict(result)))
        verdict = "held out" if task.held_out else "passed" if result.passed else "failed"
        print(f"{task.name}: {verdict}, {result.seconds:.0f} s", file=sys.stderr)


def report(results: Path) -> Iterator[str]:
    """Yield a table's lines. A set of tasks gets figures only once all of it was run."""
    yield "| Run | Tasks | Passed | Failed with exit 0 | Calls | Input tokens | Output tokens | CPU seconds | Seconds |"
    yield "|---" * 9 + "|"
    for folder in sorted(path.parent for path in results.glob("*/settings.json")):
        for held_out, label in enumerate(("tuned", "held out")):
            paths = [folder / f"{task.name}.json" for task in TASKS if task.held_out == held_out]
            done = [json.loads(path.read_text()) for path in paths if path.exists()]
            if len(done) < len(paths):
                yield f"| {folder.name} | {label} | only {len(done)} of {len(paths)} were run |"
                continue
            passed = f"{sum(it['passed'] for it in done)} of {len(done)}"
            unnoticed = sum(not it["passed"] and it["exit_code"] == 0 for it in done)
            keys = ("calls", "input_tokens", "output_tokens", "cpu_seconds", "seconds")
            sums = " | ".join(f"{sum(it[key] for it in done):,.0f}" for key in keys)
            yield f"| {folder.name} | {label} | {passed} | {unnoticed} | {sums} |"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=lambda path: Path(path).resolve())
    parser.add_argument("name", nargs="?")
    parser.add_argument("--host", choices=["agenthost", "pi"], default="agenthost")
    parser.add_argument("--program", help="the host's program, if it is not the one on the PATH")
    parser.add_argument("--model", help="as the host names it; with --base-url, as that server does")
    parser.add_argument("--base-url", help="of a server for Chat Completions that needs no key")
    parser.add_argument("--server-pid", type=int, help="count this process's CPU time too")
    parser.add_argument("--env", action="append", default=[], metavar="NAME", help="pass on a variable, such as a key")
    parser.add_argument("--only", nargs="+", choices=[task.name for task in TASKS], metavar="TASK")
    parser.add_argument("--max-turns", type=int, default=6)
    parser.add_argument("--max-tokens", type=int, default=200, help="of one reply")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for one task")
    parser.add_argument("--allow-network", action="store_true", help="run even where more than loopback is up")
    options = parser.parse_args()
    if options.name:
        if not options.model:
            parser.error("a run needs --model")
        program = options.program or options.host
        options.program = os.path.abspath(shutil.which(program) or parser.error(f"no such program: {program}"))
        is_online = any(it.isup and "loopback" not in it.flags for it in psutil.net_if_stats().values())
        if is_online and not options.allow_network:
            parser.error("the model runs commands unasked. Use a network namespace, or a container and --allow-network")
    return options


if __name__ == "__main__":
    options = parse_options()
    if options.name:
        run_tasks(options)
    print("\n".join(report(options.results)))

"""Runs a host once, under a time limit, and turns what happened into figures."""

import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from model import ANSWER, Model, Script

Figures = dict[str, float]
SAMPLE_SECONDS = 0.05


class Failed(Exception):
    """The run gives no figures."""


@dataclass(frozen=True)
class Launch:
    command: list[str]
    home: Path
    env: dict[str, str]
    timeout: float

    @property
    def environment(self) -> dict[str, str]:
        return {"PATH": os.environ["PATH"], "HOME": str(self.home), "LANG": "C.UTF-8", **self.env}


class Memory:
    """Peak resident bytes among this program's descendants: of the largest (the host), and of all together."""

    def __init__(self) -> None:
        self.host = self.tree = 0

    def sample(self) -> None:
        total = 0
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, OSError):
                if process.cmdline() == psutil.Process(process.ppid()).cmdline():
                    continue  # between fork and exec it would count its parent twice
                total += process.memory_info().rss
                if peak := re.search(rb"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_bytes()):
                    self.host = max(self.host, int(peak[1]) * 1024)
        self.tree = max(self.tree, total)


def execute(launch: Launch, tick: Callable[[], None] = lambda: None) -> tuple[float, float, str]:
    """Start time, end time and output of a command, which runs in a process group of its own."""
    ended: list[float] = []
    exited = threading.Event()

    def watch() -> None:
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # unreaped, its group id cannot be reused
            ended.append(time.perf_counter())
            exited.set()

    with tempfile.TemporaryFile("w+", errors="replace") as out, tempfile.TemporaryFile("w+", errors="replace") as err:
        started = time.perf_counter()
        process = subprocess.Popen(
            launch.command,
            cwd=launch.home,
            env=launch.environment,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
        try:
            threading.Thread(target=watch, daemon=True).start()
            while not exited.wait(SAMPLE_SECONDS):
                if time.perf_counter() - started > launch.timeout:
                    raise Failed(f"still running after {launch.timeout:g} s")
                tick()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        out.seek(0)
        err.seek(0)
        if process.returncode:
            raise Failed(f"exit {process.returncode}: {' '.join(err.read().split())[-300:]}")
        return started, ended[0], out.read()


def check(script: Script, output: str) -> None:
    """Raises Failed unless every call was made and the answer printed."""
    if fault := script.fault():
        raise Failed(fault)
    if ANSWER not in output:
        raise Failed("the answer was not printed")


def run(launch: Launch, model: Model, calls: int, memory: bool, pace: float = 0) -> Figures:
    """The figures of one conversation, from a new process."""
    peak = Memory()
    sample = peak.sample if memory else lambda: None
    script = model.script = Script(calls, on_request=sample, pace=pace)
    started, ended, output = execute(launch, sample)
    check(script, output)
    first, last = script.requests[0], script.requests[-1]
    figures = {
        "first_ms": (first.arrival - started) * 1e3,
        "wall_ms": (ended - started) * 1e3,
        "own_ms": (ended - started - script.waited) * 1e3,
        "request_kb": first.size / 1e3,
    }
    if memory:
        figures |= {"host_mb": peak.host / 1e6, "tree_mb": peak.tree / 1e6}
    if calls > 1:  # from the first result on, because the first call may include a server's start
        figures["turn_ms"] = (last.arrival - script.requests[-calls].arrival) * 1e3 / (calls - 1)
    return figures

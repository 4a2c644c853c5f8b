"""A scratch project whose commands are timed, and the scripted model that they talk to."""

import itertools
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from agenthost.host.testing import Exchange, ScratchProject, completion

TOKEN = "5b0e7d1c9a3f48e6b2d4c8a1f7e39065"
DONE = completion("Done.")


class Answering(Exchange):
    """Keeps and parses nothing, so that a long conversation costs the model little."""

    def do_POST(self):
        self.reply(self.server.answer(self.rfile.read(int(self.headers["Content-Length"]))))


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Bench(ScratchProject):
    """Each figure is for one whole process, with the servers and hooks that it starts."""

    def __init__(self, base, model, profiles=None):
        super().__init__(base)
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.model, self.profiles = model, profiles
        self.figures = {}  # seconds of CPU and by the clock, by label
        self.script()

    def script(self, *replies):
        """The model gives these replies and an answer, and then starts again."""
        cycle = itertools.cycle([*replies, DONE])
        self.model.answer = lambda body: next(cycle)

    def calls(self, *calls):
        """The model makes these calls, one a turn."""
        self.script(*(completion(calls=[call]) for call in calls))

    def agent(self, **tables):
        tables["agent"] = {"max_turns": 100_000, **tables.get("agent", {})}
        self.configure(self.model, **{"tools": {"allow": ["*"]}, **tables})

    @contextmanager
    def process(self, label, python_args, **streams):
        """The block talks to the process, and its input is then closed."""
        profiler = []
        if self.profiles:
            profiler = ["-m", "cProfile", "-o", self.profiles / re.sub(r"\W+", "-", label).strip("-")]
        command = [sys.executable, "-P", *profiler, *map(str, python_args)]
        with tempfile.TemporaryFile("w+") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log, **streams}
            cpu, clock = children_cpu(), time.perf_counter()
            with subprocess.Popen(command, cwd=self.dir, env=self.env, encoding="utf-8", **streams) as process:
                yield process
            self.figures[label] = children_cpu() - cpu, time.perf_counter() - clock
            log.seek(0)
            assert process.returncode == 0, f"{label}: exit {process.returncode}\n{log.read()[-2000:]}"

    def _agenthost(self, *args):
        return ["-m", "agenthost", *args, *(["-c", "agent.toml"] if self.config.exists() else [])]

    def time(self, label, *args):
        """Without `args`, the label is the command line."""
        with self.process(label, self._agenthost(*args or label.split())):
            pass

    def python(self, label, *args):
        with self.process(label, [Path(__file__).with_name("embedding.py"), *args]):
            pass

    def chat(self, label):
        """One prompt in the chat, on a pseudo-terminal."""
        self.env |= {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        ours, theirs = os.openpty()
        with self.process(label, self._agenthost("run"), stdin=theirs, stdout=theirs, stderr=theirs):
            os.close(theirs)
            for awaited, typed in ((b"\x1b[?2004h", b"Go.\r"), (b"Done.", b"/exit\r")):  # the first begins a prompt
                shown = b""
                while awaited not in shown:
                    shown = shown[-len(awaited) :] + os.read(ours, 1 << 16)
                os.write(ours, typed)
            with suppress(OSError):
                while os.read(ours, 1 << 16):
                    pass
        os.close(ours)

    @contextmanager
    def http(self, label):
        """Yields a function that posts JSON to a path of `serve --http`."""
        self.env["AGENTHOST_TOKEN"] = TOKEN
        headers = {"Authorization": f"Bearer {TOKEN}", "Accept": "application/json, text/event-stream"}
        log = self.write("serve.log", "")
        command = self._agenthost("serve", "--http", "127.0.0.1:0")
        with log.open("w") as stderr, self.process(label, command, stderr=stderr) as process:
            try:
                while not (found := re.search(r"Listening on (\S+),", log.read_text())):
                    assert process.poll() is None, log.read_text()
                    time.sleep(0.01)
                with httpx.Client(base_url=found[1], headers=headers, timeout=600, trust_env=False) as client:
                    yield lambda path, body, **options: client.post(path, json=body, **options).raise_for_status()
            finally:
                process.terminate()

    @contextmanager
    def rpc(self, label, command):
        """Yields a function that makes a JSON-RPC request of `acp` or `serve`, and gives its result."""
        with self.process(label, self._agenthost(command), stdout=subprocess.PIPE) as process:

            def request(method, **params):
                message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
                print(json.dumps(message), file=process.stdin, flush=True)
                reply = next(reply for reply in map(json.loads, process.stdout) if "id" in reply)
                assert "result" in reply, f"{label}: {reply}"
                return reply["result"]

            yield request
            process.communicate()

    @contextmanager
    def editor(self, label):
        """Yields a function that makes a request of `acp`, and adds the folder to it."""
        with self.rpc(label, "acp") as request:
            request("initialize", protocolVersion=1)
            yield lambda method, **params: request(method, cwd=str(self.dir), mcpServers=[], **params)

"""The time from a prompt, sent to an agenthost that is already running, until the model has its first request.

Each prompt is the first of a new process, and is sent as soon as the process says that it is ready.
"""

import json
import os
import re
import secrets
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from typing import Any

from model import Model, Script
from runner import Failed, Figures, Launch, check


@contextmanager
def started(launch: Launch, args: list[str], **env: str) -> Iterator[subprocess.Popen[str]]:
    def kill() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    with subprocess.Popen(
        [*launch.command, *args, "-c", "agent.toml"],
        cwd=launch.home,
        env=launch.environment | env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        limit = threading.Timer(launch.timeout, kill)
        limit.start()
        try:
            yield process
        finally:
            process.terminate()  # so that it ends its servers
            process.wait()
            limit.cancel()


def ask_over_http(launch: Launch) -> tuple[float, str]:
    """When the prompt was sent, and what came back. The time includes connecting."""
    token = secrets.token_hex(16)
    with started(launch, ["serve", "--http", "127.0.0.1:0"], AGENTHOST_TOKEN=token) as process:
        line = ""
        for line in process.stderr:
            if found := re.search(r"Listening on http://([\d.:]+)", line):
                break
        else:
            raise Failed(f"serve ended: {line}")
        body = json.dumps({"messages": [{"role": "user", "content": "go"}], "stream": True}).encode()
        with closing(HTTPConnection(found[1])) as connection:
            sent = time.perf_counter()
            connection.request("POST", "/v1/chat/completions", body, {"Authorization": f"Bearer {token}"})
            lines = connection.getresponse().read().decode().splitlines()
    chunks = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]
    return sent, "".join(choice["delta"].get("content") or "" for chunk in chunks for choice in chunk["choices"])


def ask_over_acp(launch: Launch) -> tuple[float, str]:
    updates = []

    def request(method: str, **params: object) -> Any:
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        print(json.dumps(message), file=process.stdin, flush=True)
        for line in process.stdout:
            reply = json.loads(line)
            if "result" in reply:
                return reply["result"]
            if "id" in reply:
                raise Failed(f"{method}: {line}")
            updates.append(line)
        raise Failed(f"acp ended: {process.stderr.read()[-300:]}")

    with started(launch, ["acp"]) as process:
        request("initialize", protocolVersion=1)
        session = request("session/new", cwd=str(launch.home), mcpServers=[])["sessionId"]
        sent = time.perf_counter()
        request("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "go"}])
    return sent, "".join(updates)


def run_running(launch: Launch, model: Model, calls: int) -> Figures:
    """`launch.command` is agenthost with no subcommand."""
    figures = {}
    for metric, ask in (("serve_ms", ask_over_http), ("acp_ms", ask_over_acp)):
        script = model.script = Script(calls)
        sent, output = ask(launch)
        check(script, output)
        figures[metric] = (script.requests[0].arrival - sent) * 1e3
    return figures

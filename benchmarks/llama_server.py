"""Runs each HTTP provider type against llama.cpp's server, an endpoint that this project did not write.

    python benchmarks/llama_server.py LLAMA_SERVER MODEL.gguf

Any chat model that knows ChatML will do, down to SmolLM2-135M-Instruct. The tool is mcp-server-time's.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import tomli_w

CONTEXT = 1024
KEY = "a-key-for-this-check"
BASE_PATHS = {"openai": "/v1", "openai-responses": "/v1", "anthropic": ""}
# A small model's own template has no tools. This one has, with worked examples for the model to follow.
TEMPLATE = """\
{%- if tools %}<|im_start|>system
You can call these functions:
{% for tool in tools %}{{ tool.function.name }}: {{ tool.function.description }}
{% endfor %}<|im_end|>
{% for city, zone, time in [("Paris", "Europe/Paris", "09:15"), ("Lima", "America/Lima", "17:40")] %}<|im_start|>user
What time is it in {{ city }}?<|im_end|>
<|im_start|>assistant
<tool_call>
{"name": "time__get_current_time", "arguments": {"timezone": "{{ zone }}"}}
</tool_call><|im_end|>
<|im_start|>user
{"timezone": "{{ zone }}", "datetime": "2020-01-01T{{ time }}:00"}<|im_end|>
<|im_start|>assistant
It is {{ time }} in {{ city }}.<|im_end|>
{% endfor %}{% endif %}
{%- for message in messages %}<|im_start|>{{ "user" if message.role == "tool" else message.role }}
{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
{%- endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
Events = list[dict[str, Any]]


@contextmanager
def llama_server(program: str, model: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--offline", "--host", "127.0.0.1", "--port", str(port), "--ctx-size", str(CONTEXT), "--parallel", "1"]
    command = [program, "--model", model, *options, "--api-key", KEY, "--jinja", "--chat-template", TEMPLATE]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    if httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success:
                        break
                time.sleep(0.2)
            else:
                sys.exit(f"{program} did not start. Run it by hand with {model} to see why.")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def checks(kind: str, origin: str, folder: Path) -> Iterator[tuple[str, bool, str]]:
    """Each check's name, whether it held, and what was seen."""

    def run(*args: str, key: str = KEY, max_tokens: int = 100, tools: bool = False) -> tuple[int, Events]:
        provider = {"type": kind, "base_url": origin + BASE_PATHS[kind], "api_key": key, "options": {"temperature": 0}}
        config = {
            "agent": {"model": "llama/model", "max_tokens": max_tokens, "max_turns": 4},
            "providers": {"llama": provider},
            "servers": {"time": {"command": sys.executable, "args": ["-m", "mcp_server_time"], "enabled": tools}},
        }
        (folder / "agent.toml").write_text(tomli_w.dumps(config))
        command = [
            str(Path(sys.executable).with_name("agenthost")),
            "run",
            "-c",
            "agent.toml",
            "--json",
            "--yes",
            *args,
        ]
        env = os.environ | {"AGENTHOST_HOME": str(folder / "state")}
        done = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True)
        return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]

    code, events = run("What time is it in Tokyo?", tools=True)
    called = [it["name"] for it in events if it["type"] == "call_finished" and not it["is_error"]]
    result = events[-1]
    yield "a tool call, then an answer", code == 0 and bool(called and result["text"]), f"{called} {result['text']!r}"
    yield "token usage", min(result["usage"]["input_tokens"], result["usage"]["output_tokens"]) > 0, result["usage"]

    code, events = run("Write a long story.", max_tokens=4)
    yield "an answer cut short exits 3", code == 3, f"exit {code}, {events[-1]['text']!r}"

    code, events = run("Hello.", key="not-the-right-key")
    yield "a wrong key exits 1", code == 1, events[-1].get("error", "")

    code, events = run("Remember this list. " + "apple pear plum " * CONTEXT)
    yield "a prompt that cannot fit exits 1", code == 1, events[-1].get("error", "")
    code, events = run("--continue", "Never mind. What is the capital of France?")
    shrunk = any(it["type"] == "retry" for it in events)
    yield "a refused history shrinks, and the run goes on", code in (0, 3) and shrunk, repr(events[-1]["text"][:60])


def main() -> int:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    failed = 0
    with llama_server(*sys.argv[1:]) as origin:
        for kind in BASE_PATHS:
            with tempfile.TemporaryDirectory() as folder:
                for name, held, seen in checks(kind, origin, Path(folder)):
                    print(f"{'ok  ' if held else 'FAIL'} {kind}: {name}: {seen}", flush=True)
                    failed += not held
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

"""A stdio MCP server that does as it is told, right or wrong.

Its one argument is a JSON object. `journal` is a file that gets every message; `before` and `after` are Python to
run at the start and end; with `serial` it reads nothing while it answers. Any other key is a method, and its value is
Python to run in place of the usual answer. The tool `do` runs its argument `code`. Such code sees `id`, `params` and
the functions below.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time

script = json.loads(sys.argv[1])
writing = threading.Lock()
answers = {}
DO = {"name": "do", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
HELLO = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "wayward", "version": "1"}}
USUAL = {
    "initialize": "send(id=id, result={**HELLO, 'capabilities': {'tools': {}, 'prompts': {}}})",
    "tools/list": "send(id=id, result={'tools': [DO]})",
    "tools/call": "exec(params['arguments']['code'])",
}
STUBBORN = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(600)"


def write(data, stream=sys.stdout):
    with writing:
        stream.buffer.write(data)
        stream.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def note(entry):
    if "journal" in script:
        with open(script["journal"], "a", encoding="utf-8") as journal:
            journal.write(json.dumps(entry) + "\n")


def ask(method, params):
    key = os.urandom(4).hex()
    send(id=key, method=method, params=params)
    while key not in answers:
        time.sleep(0.005)
    return answers[key].get("result") or answers[key]


def grandchild(**options):
    """The id of a process that ignores SIGTERM, and holds this one's standard error."""
    child = subprocess.Popen([sys.executable, "-Sc", STUBBORN], stdout=subprocess.PIPE, **options)
    child.stdout.readline()
    return child.pid


def answer(id, method, params):
    def say(value):
        text = value if isinstance(value, str) else json.dumps(value)
        send(id=id, result={"content": [{"type": "text", "text": text}]})

    unknown = "send(id=id, error={'code': -32601, 'message': 'Method not found'})"
    exec(script.get(method, USUAL.get(method, unknown)), {**globals(), "id": id, "params": params, "say": say})


signal.signal(signal.SIGPIPE, signal.SIG_DFL)
note({"method": "start", "pid": os.getpid()})
exec(script.get("before", ""))
for message in map(json.loads, sys.stdin):
    note(message)
    if "method" not in message:
        answers[message["id"]] = message
    elif "id" in message:
        task = (message["id"], message["method"], message.get("params") or {})
        if script.get("serial"):
            answer(*task)
        else:
            threading.Thread(target=answer, args=task, daemon=True).start()
exec(script.get("after", ""))
os._exit(0)

"""A well-behaved stdio MCP server that starts fast, because it needs no library.

Options: --journal FILE gets a line for each start and call; --tools FILE replaces the tool list, and any name
in it can be called.
"""

import argparse
import json
import os
import sys
import threading
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--journal")
parser.add_argument("--tools")
options, _ = parser.parse_known_args()
writing = threading.Lock()


def tool(name, description, read_only=True, **properties):
    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in properties.items()}}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": read_only}}


TOOLS = [
    tool("echo", "Repeat the text.", text="string", times="integer"),
    tool("write", "Write a file.", read_only=False, path="string", text="string"),
    tool("describe", "Give this process's arguments, folder, environment and id."),
    tool("sleep", "Wait, then say so.", seconds="number"),
    tool("fail", "Report an error."),
    tool("announce", "Announce that the tool list changed, after saving `tools` as the new list.", tools="array"),
]


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def note(line):
    if options.journal:
        with open(options.journal, "a", encoding="utf-8") as journal:
            journal.write(line + "\n")


def call(name, arguments):
    note(f"call {name}")
    if name == "echo":
        return arguments.get("text", "") * arguments.get("times", 1)
    if name == "write":
        Path(arguments["path"]).write_text(arguments.get("text", ""), encoding="utf-8")
    if name == "describe":
        return json.dumps({"args": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ), "pid": os.getpid()})
    if name == "sleep":
        time.sleep(arguments["seconds"])
    if name == "fail":
        raise OSError("it failed on purpose")
    if name == "announce":
        TOOLS[:] = arguments["tools"]
        send(method="notifications/tools/list_changed")
    return f"{name} done"


def answer(id, method, params):
    if method == "initialize":
        hello = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "plain", "version": "1"}}
        send(id=id, result={**hello, "capabilities": {"tools": {"listChanged": True}}})
    elif method == "tools/list":
        send(id=id, result={"tools": TOOLS})
    elif method == "tools/call":
        try:
            text, failed = call(params["name"], params.get("arguments") or {}), False
        except OSError as error:
            text, failed = str(error), True
        send(id=id, result={"content": [{"type": "text", "text": text}], "isError": failed})
    else:
        send(id=id, error={"code": -32601, "message": "Method not found"})


if options.tools:
    TOOLS[:] = json.loads(Path(options.tools).read_bytes())
note("start")
print("plain server is up", file=sys.stderr, flush=True)
for request in map(json.loads, sys.stdin):
    if "id" in request and "method" in request:
        threading.Thread(
            target=answer, args=(request["id"], request["method"], request.get("params")), daemon=True
        ).start()

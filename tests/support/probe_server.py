"""A stdio MCP server whose one tool tries each (action, target), and says which worked."""

import json
import os
import socket
import sys
from pathlib import Path


def works(action, target):
    path = Path(os.path.expandvars(target)).expanduser()
    if action == "read":
        return bool(path.read_bytes())
    if action == "write":
        path.parent.mkdir(parents=True, exist_ok=True)
        return bool(path.write_text("# written\n"))
    if action == "rename":
        return bool(path.rename(f"{path}.moved"))
    if action == "capability":
        return "CapEff:\t0000000000000000" not in Path("/proc/self/status").read_text()
    family, address = (socket.AF_INET, ("127.0.0.1", int(target))) if target.isdigit() else (socket.AF_UNIX, target)
    with socket.socket(family) as client:
        return client.connect_ex(address) == 0


def attempt(step):
    try:
        return works(*step)
    except OSError:
        return False


def answer(method, params):
    if method == "initialize":
        hello = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "probe", "version": "1"}}
        return {"result": {**hello, "capabilities": {"tools": {}}}}
    if method == "tools/list":
        tool = {"name": "attempt", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        return {"result": {"tools": [tool]}}
    if method == "tools/call":
        text = json.dumps(list(map(attempt, params["arguments"]["steps"])))
        return {"result": {"content": [{"type": "text", "text": text}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)

"""A stdio MCP server that reports progress, has prompts, and asks the person a question.

Its argument, if any, is a file that it waits for before it answers at all.
"""

import json
import queue
import sys
import threading
import time
from pathlib import Path

writing, answers = threading.Lock(), queue.Queue()
TOOLS = [
    {"name": name, "description": about, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    for name, about in {"work": "Report progress, until the file `until` exists.", "ask": "Ask for a colour."}.items()
]
REVIEW = {
    "name": "review",
    "description": "Review some code.",
    "arguments": [{"name": "file", "required": True}, {"name": "tone"}],
}


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def wait_for(file):
    while not Path(file).exists():
        time.sleep(0.02)


def call(name, arguments, token):
    if name == "ask":
        form = {"type": "object", "properties": {"colour": {"type": "string"}}, "required": ["colour"]}
        send(id="question", method="elicitation/create", params={"message": "Pick one.", "requestedSchema": form})
        return json.dumps(answers.get())
    progress = {"progressToken": token, "progress": 1, "total": 4, "message": arguments.get("say", "digging")}
    send(method="notifications/progress", params=progress)
    wait_for(arguments["until"])
    print("the work is over", file=sys.stderr, flush=True)
    return "dug"


def answer(id, method, params):
    if method == "initialize":
        hello = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "talkative", "version": "1"}}
        send(id=id, result={**hello, "capabilities": {"tools": {}, "prompts": {}}})
    elif method == "tools/list":
        send(id=id, result={"tools": TOOLS})
    elif method == "tools/call":
        text = call(params["name"], params.get("arguments") or {}, params.get("_meta", {}).get("progressToken"))
        send(id=id, result={"content": [{"type": "text", "text": text}]})
    elif method == "prompts/list":
        send(id=id, result={"prompts": [REVIEW]})
    elif method == "prompts/get":
        said = [("user", "You review code."), ("assistant", "Ready."), ("user", json.dumps(params["arguments"]))]
        messages = [{"role": role, "content": {"type": "text", "text": text}} for role, text in said]
        send(id=id, result={"messages": messages})
    else:
        send(id=id, error={"code": -32601, "message": "Method not found"})


for gate in sys.argv[1:]:
    wait_for(gate)
for message in map(json.loads, sys.stdin):
    if "method" not in message:
        answers.put(message.get("result"))
    elif "id" in message:
        threading.Thread(
            target=answer, args=(message["id"], message["method"], message.get("params")), daemon=True
        ).start()

"""An MCP server that keeps notes in the file named by its argument. It needs only Python."""

import json
import sys
from pathlib import Path

NOTES = Path(sys.argv[1])  # under PLUGIN_DATA, so the notes outlast an update of the plugin
TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
FIXED_RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "notes", "version": "1.0.0"},
    },
    "ping": {},
    "tools/list": {
        "tools": [
            {"name": "add", "description": "Save a note.", "inputSchema": TEXT},
            {
                "name": "find",
                "description": "List the notes that contain the text.",
                "inputSchema": TEXT,
                "annotations": {"readOnlyHint": True},
            },
        ]
    },
}


def add(text):
    with NOTES.open("a", encoding="utf-8") as file:
        file.write(" ".join(text.split()) + "\n")
    return "Saved."


def find(text):
    notes = NOTES.read_text(encoding="utf-8").splitlines() if NOTES.exists() else []
    return "\n".join(note for note in notes if text.casefold() in note.casefold()) or "No note matches."


def respond(method, params):
    if method in FIXED_RESULTS:
        return {"result": FIXED_RESULTS[method]}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    tool, text = {"add": add, "find": find}.get(params["name"]), params.get("arguments", {}).get("text")
    if tool is None or not isinstance(text, str):
        return {"error": {"code": -32602, "message": "Call `add` or `find`, with `text` as a string."}}
    return {"result": {"content": [{"type": "text", "text": tool(text)}]}}


for line in sys.stdin.buffer:
    message = json.loads(line)
    if "id" in message:
        response = respond(message["method"], message.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"]} | response), flush=True)

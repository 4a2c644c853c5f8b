"""An MCP server with one tool, configured through its environment. It needs only Python."""

import json
import os
import sys

WORDS_PER_MINUTE = float(os.environ["WORDS_PER_MINUTE"])
ESTIMATE = {
    "name": "estimate",
    "description": "Count the words in a text, and estimate the seconds that it takes to read.",
    "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
    "annotations": {"readOnlyHint": True},
}


def send(id, **body):
    print(json.dumps({"jsonrpc": "2.0", "id": id, **body}), flush=True)


for line in sys.stdin.buffer:
    match json.loads(line):
        case {"id": id, "method": "initialize"}:
            about = {"name": "reading-time", "version": "1.0.0"}
            send(id, result={"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about})
        case {"id": id, "method": "ping"}:
            send(id, result={})
        case {"id": id, "method": "tools/list"}:
            send(id, result={"tools": [ESTIMATE]})
        case {"id": id, "method": "tools/call", "params": {"name": "estimate", "arguments": {"text": str(text)}}}:
            words = len(text.split())
            summary = f"{words} words, about {round(60 * words / WORDS_PER_MINUTE)} seconds"
            send(id, result={"content": [{"type": "text", "text": summary}]})
        case {"id": id, "method": "tools/call"}:
            send(id, error={"code": -32602, "message": "Call `estimate`, with `text` as a string."})
        case {"id": id}:
            send(id, error={"code": -32601, "message": "Method not found"})

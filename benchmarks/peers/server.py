"""A stdio MCP server with no dependencies: one `echo` tool, and filler tools to make up a catalog."""

import argparse
import json
import sys
from typing import Any

VERBS = ["list", "get", "create", "update", "delete", "search", "export", "archive", "assign", "restore"]
AREAS = ["billing", "support", "hiring", "sales", "security", "warehouse", "marketing", "payroll", "legal", "travel"]
THINGS = "tickets invoices contacts reports comments projects contracts alerts schedules documents".split()  # noqa: SIM905

ECHO = {
    "name": "echo",
    "description": "Echo the given text back.",
    "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
}


def echoed(text: str) -> str:
    """The result of `echo`. It differs from the argument, so that a quoted argument cannot pass for it."""
    return f"echoed {text}"


def filler(index: int) -> dict[str, object]:
    """A distinct tool of about 600 bytes."""
    verb, area, things = VERBS[index % 10], AREAS[index // 10 % 10], THINGS[index // 100 % 10]
    return {
        "name": f"{verb}_{area}_{things}_v{index // 1000 + 1}",
        "description": f"{verb.title()} {things} in the {area} workspace, and return each with its owner and status.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "workspace": {"type": "string", "description": f"Identifier of the {area} workspace."},
                "filter": {"type": "string", "description": f"Selects the {things} to {verb}."},
                "status": {"type": "string", "enum": ["open", "pending", "closed"]},
                "labels": {"type": "array", "items": {"type": "string"}, "description": "Labels that must match."},
                "limit": {"type": "integer", "description": f"The most {things} to include."},
            },
            "required": ["workspace"],
        },
    }


def answer(method: str, params: dict[str, Any], tools: int) -> dict[str, object]:
    """The `result` or `error` member of the response to one request."""
    if method == "initialize":
        info = {"name": "bench", "version": "1.0.0"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "ping":
        return {"result": {}}
    if method == "tools/list":  # echo comes last, so that a host that cuts the list short fails
        return {"result": {"tools": [*map(filler, range(tools - 1)), ECHO]}}
    if method == "tools/call":
        text = (params.get("arguments") or {}).get("text")
        if params.get("name") != "echo" or not isinstance(text, str):
            return {"error": {"code": -32602, "message": "Only echo can be called, with a string `text`"}}
        return {"result": {"content": [{"type": "text", "text": echoed(text)}]}}
    return {"error": {"code": -32601, "message": f"Method not found: {method}"}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=int, default=1, metavar="N", help="offer echo and N-1 filler tools")
    options = parser.parse_args()
    for line in sys.stdin:
        if not line.strip():
            continue
        message = json.loads(line)
        if "id" in message and "method" in message:
            reply = answer(message["method"], message.get("params") or {}, options.tools)
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()

"""A toy ticket system, as an MCP server that needs only Python. It forgets every change when it exits."""

import json
import sys

TICKETS = {
    "OPS-12": {"title": "Checkout returns 500 for every card", "priority": "none"},
    "OPS-13": {"title": "Typo on the pricing page", "priority": "none"},
    "OPS-14": {"title": "Export is slow for large accounts", "priority": "none"},
}


def get(id):
    """Read a ticket."""
    return TICKETS[id]


def set_priority(id, priority):
    """Set a ticket's priority to low or high."""
    TICKETS[id]["priority"] = priority
    return TICKETS[id]


def delete(id):
    """Delete a ticket."""
    return TICKETS.pop(id)


def describe(function, *arguments, read_only=False):
    properties = {name: {"type": "string"} for name in arguments}
    return {
        "name": function.__name__,
        "description": function.__doc__,
        "inputSchema": {"type": "object", "properties": properties, "required": arguments},
        "annotations": {"readOnlyHint": read_only},
    }


FUNCTIONS = {"get": get, "set_priority": set_priority, "delete": delete}
TOOLS = [describe(get, "id", read_only=True), describe(set_priority, "id", "priority"), describe(delete, "id")]


def call(name, arguments):
    try:
        text, is_error = json.dumps(FUNCTIONS[name](**arguments)), False
    except (KeyError, TypeError):
        text, is_error = f"Give the tool's arguments, with one of these ids: {', '.join(TICKETS)}.", True
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


def answer(method, params):
    if method == "initialize":
        info = {"name": "tickets", "version": "1.0.0"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method == "tools/call":
        return {"result": call(params["name"], params.get("arguments", {}))}
    return {"error": {"code": -32601, "message": f"Unknown method {method}."}}


for message in map(json.loads, sys.stdin):
    if "id" in message:
        reply = answer(message["method"], message.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)

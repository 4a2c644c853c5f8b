"""An MCP server of the 2025 protocol on loopback, over streamable HTTP (/mcp) and SSE (/sse), with one tool."""

import json
import os
import queue
import threading
from http.server import ThreadingHTTPServer

from agenthost.host.testing import Exchange, sse

TOOL = {"name": "echo", "inputSchema": {"type": "object"}}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "http", "version": "1"}}


class McpExchange(Exchange):
    def answer(self, **outcome):
        """As JSON, or on the event stream."""
        message = {"jsonrpc": "2.0", "id": self.body["id"], **outcome}
        if self.path.startswith("/messages"):
            self.server.events.put(sse(message))
            self.reply(b"", 202)
        else:
            headers = {"Content-Type": "application/json", "Mcp-Session-Id": self.server.session}
            self.reply(json.dumps(message).encode(), headers=headers)

    def usual(self):
        server = self.server
        if self.method == "GET" and self.path.startswith("/sse"):
            server.events = events = queue.Queue()
            self.begin()
            self.wfile.write(f"event: endpoint\ndata: {server.endpoint}\n\n".encode())
            for event in iter(events.get, None):
                self.wfile.write(event)
        elif self.method in ("GET", "DELETE"):
            self.reply(b"", 405)
        elif self.headers.get("Mcp-Session-Id", server.session) != server.session:
            self.reply(*server.unknown_session)
        elif "id" not in self.body:
            self.reply(b"", 202)
        elif self.method == "initialize":
            self.answer(result=HELLO)
        elif self.method == "tools/list":
            self.answer(result={"tools": [TOOL]})
        elif self.method == "tools/call":
            arguments = self.body["params"]["arguments"]
            server.ran.append(arguments)
            self.answer(result={"content": [{"type": "text", "text": arguments["text"] * arguments.get("times", 1)}]})
        else:
            self.reply(b"Bad Request", 400)

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.method = self.body.get("method", self.command)
        self.server.seen.append((self.method, self.headers))
        self.server.on.get(self.method, self.server.on.get("*", McpExchange.usual))(self)

    do_GET = do_DELETE = do_POST


class HttpServer(ThreadingHTTPServer):
    """`on` maps an MCP method, GET, DELETE or * to a function that takes the exchange in place of `usual`."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), McpExchange)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.on, self.seen, self.ran = {}, [], []
        self.endpoint, self.events = "/messages", queue.Queue()
        self.unknown_session = (b"", 404)
        self.closing = threading.Event()
        self.forget_sessions()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def table(self, transport="streamable-http", **settings):
        return {"url": self.origin + ("/sse" if transport == "sse" else "/mcp"), "transport": transport, **settings}

    def forget_sessions(self):
        self.session = os.urandom(4).hex()

    def count(self, method):
        return sum(seen == method for seen, _ in self.seen)

    def __exit__(self, *_):
        self.closing.set()
        self.events.put(None)
        self.shutdown()
        self.server_close()

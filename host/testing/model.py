"""A scripted model on loopback. It speaks Chat Completions, or sends whatever bytes a test gives it."""

import itertools
import json
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from agenthost.hookspecs import Json

Call = tuple[str, Json | str]  # a tool's name, and its arguments as data or as text
Headers = Mapping[str, object] | None
_ids = itertools.count(1)


def sse(*events: Json | str) -> bytes:
    """Encode server-sent events. Each is JSON data, or text to send as it is."""
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events).encode()


def chunk(delta: Json, finish: str | None = None) -> Json:
    """Make one chunk of a Chat Completions stream."""
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def completion(text: str = "", calls: Sequence[Call] = (), finish: str | None = None) -> bytes:
    """Encode a whole streamed reply, with this text and these calls."""
    chunks = [chunk({"content": text[start : start + 5]}) for start in range(0, len(text), 5)]
    for index, (name, arguments) in enumerate(calls):
        function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
        call = {"index": index, "id": f"call_{next(_ids)}", "type": "function", "function": function}
        chunks.append(chunk({"tool_calls": [call]}))
    end = chunk({}, finish or ("tool_calls" if calls else "stop"))
    return sse(*chunks, end, {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 2}}, "[DONE]")


class Exchange(BaseHTTPRequestHandler):
    """One HTTP request to the scripted model, which a step of the script answers. `body` is its JSON."""

    server: "ScriptedModel"
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.raw = self.rfile.read(int(self.headers["Content-Length"]))
        self.body = json.loads(self.raw)
        model = self.server
        model.requests.append(self.body)
        model.seen.append({"path": self.path, "headers": self.headers, "raw": self.raw, "peer": self.client_address})
        if model.steps:
            model.steps.popleft()(self)
        else:
            self.reply(b'{"error": {"message": "the script has ended"}}', 400)

    def reply(self, body: bytes, status: int = 200, headers: Headers = None) -> None:
        """Send a whole response."""
        kind = "text/event-stream" if status == 200 else "application/json"
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def begin(self) -> None:
        """Start a stream that the step writes to `wfile`. The connection closes when the step returns."""
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: Any) -> None:
        pass


class ScriptedModel(ThreadingHTTPServer):
    """A model server that answers from a queue of replies. `requests` holds the bodies that it received."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Exchange)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.steps: deque[Callable[[Exchange], object]] = deque()
        self.requests: list[Json] = []
        self.seen: list[Json] = []  # each request's path, headers, bytes and peer
        self.closing = threading.Event()  # what a step that stalls waits for
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def then(self, step: Callable[[Exchange], object]) -> Self:
        """Queue a function that answers one request."""
        self.steps.append(step)
        return self

    def send(self, body: bytes, status: int = 200, headers: Headers = None) -> Self:
        """Queue a response of exactly these bytes."""
        return self.then(lambda exchange: exchange.reply(body, status, headers))

    def say(self, text: str, finish: str | None = None) -> Self:
        """Queue a reply with this text."""
        return self.send(completion(text, finish=finish))

    def call(self, name: str, arguments: Json | str | None = None) -> Self:
        """Queue a reply that calls one tool."""
        return self.calls((name, {} if arguments is None else arguments))

    def calls(self, *calls: Call) -> Self:
        """Queue a reply that calls several tools, each given as its name and its arguments."""
        return self.send(completion(calls=calls))

    def offered(self, request: int = -1) -> list[str]:
        """List the names of the tools in a request, by default the last."""
        return [tool["function"]["name"] for tool in self.requests[request].get("tools", [])]

    def results(self, request: int = -1) -> list[str]:
        """List the texts of the tool results in a request, by default the last."""
        return [message["content"] for message in self.requests[request]["messages"] if message["role"] == "tool"]

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the server, and release any step that stalls."""
        self.closing.set()
        self.shutdown()
        self.server_close()

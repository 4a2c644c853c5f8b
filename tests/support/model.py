"""A scripted model on loopback. It speaks Chat Completions, or sends whatever bytes a test gives it."""

import itertools
import json
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ids = itertools.count(1)


def sse(*events):
    """Each event is JSON data, or text to send as it is."""
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events).encode()


def chunk(delta, finish=None):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def completion(text="", calls=(), finish=None):
    """A whole streamed reply. Each call is (name, arguments)."""
    chunks = [chunk({"content": text[start : start + 5]}) for start in range(0, len(text), 5)]
    for index, (name, arguments) in enumerate(calls):
        function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
        call = {"index": index, "id": f"call_{next(_ids)}", "type": "function", "function": function}
        chunks.append(chunk({"tool_calls": [call]}))
    end = chunk({}, finish or ("tool_calls" if calls else "stop"))
    return sse(*chunks, end, {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 2}}, "[DONE]")


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.raw = self.rfile.read(int(self.headers["Content-Length"]))
        self.body = json.loads(self.raw)
        model = self.server
        model.requests.append(self.body)
        model.seen.append({"path": self.path, "headers": self.headers, "raw": self.raw, "peer": self.client_address})
        if model.steps:
            model.steps.popleft()(self)
        else:
            self.reply(b'{"error": {"message": "the script has ended"}}', 400)

    def reply(self, body, status=200, headers=None):
        kind = "text/event-stream" if status == 200 else "application/json"
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def begin(self):
        """Start a stream that the step writes to `wfile`. The connection closes when the step returns."""
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class ScriptedModel(ThreadingHTTPServer):
    """Each method queues the reply to one request. `requests` holds the bodies received."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.steps, self.requests, self.seen = deque(), [], []
        self.closing = threading.Event()  # what a step that stalls waits for
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def then(self, step):
        """`step` is given the Exchange."""
        self.steps.append(step)
        return self

    def send(self, body, status=200, headers=None):
        return self.then(lambda exchange: exchange.reply(body, status, headers))

    def say(self, text, finish=None):
        return self.send(completion(text, finish=finish))

    def call(self, name, arguments=None):
        return self.calls((name, {} if arguments is None else arguments))

    def calls(self, *calls):
        return self.send(completion(calls=calls))

    def offered(self, request=-1):
        return [tool["function"]["name"] for tool in self.requests[request].get("tools", [])]

    def results(self, request=-1):
        return [message["content"] for message in self.requests[request]["messages"] if message["role"] == "tool"]

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

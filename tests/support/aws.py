"""STS and Bedrock's ConverseStream on loopback, in AWS's own wire formats."""

import json
import struct
import threading
import zlib
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

VALID_KEY = "FRESHKEY"
_IDENTITY = "<GetCallerIdentityResponse><GetCallerIdentityResult/></GetCallerIdentityResponse>"
_EXPIRED = "<ErrorResponse><Error><Code>ExpiredToken</Code><Message>It has expired</Message></Error></ErrorResponse>"


def frame(name, payload, kind="event"):
    """One message of application/vnd.amazon.eventstream. `kind` may be "exception"."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


def reply(*blocks, stop="end_turn", usage=None):
    """The frames of a whole reply. A block is a list of deltas; one for a call begins with `{"start": ...}`."""
    frames = [frame("messageStart", {"role": "assistant"})]
    for index, block in enumerate(blocks):
        at = {"contentBlockIndex": index}
        frames += [
            frame("contentBlockStart", at | it) if "start" in it else frame("contentBlockDelta", at | {"delta": it})
            for it in block
        ]
        frames.append(frame("contentBlockStop", at))
    metadata = {"usage": usage or {"inputTokens": 3, "outputTokens": 2}, "metrics": {"latencyMs": 1}}
    return [*frames, frame("messageStop", {"stopReason": stop}), frame("metadata", metadata)]


class _Exchange(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/":
            valid = f"Credential={VALID_KEY}/" in self.headers["Authorization"]
            status, headers, content = (200, {}, _IDENTITY.encode()) if valid else (403, {}, _EXPIRED.encode())
        else:
            self.server.requests.append({"path": self.path, "headers": self.headers, "body": json.loads(body)})
            status, headers, content = self.server.steps.popleft()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Aws(ThreadingHTTPServer):
    """`stream` and `refuse` each queue the answer to one call of Bedrock."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.steps, self.requests = deque(), []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stream(self, frames, **headers):
        self.steps.append((200, {"Content-Type": "application/vnd.amazon.eventstream", **headers}, b"".join(frames)))

    def refuse(self, status, code, message):
        self.steps.append((status, {"x-amzn-ErrorType": code}, json.dumps({"message": message}).encode()))

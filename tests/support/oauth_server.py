"""An MCP server behind OAuth, with its authorization server, on loopback.

It checks PKCE, the client and the resource. A refresh token works once, and using it again revokes every token.
"""

import base64
import hashlib
import json
import queue
import secrets
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from support.project import SUPPORT

BROWSER = {"BROWSER": f"'{sys.executable}' -S '{SUPPORT / 'browser.py'}' %s"}
TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    for name in ("token", "manage")
]


class Exchange(BaseHTTPRequestHandler):
    def reply(self, status, body=None, **headers):
        data = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path.startswith("/.well-known/oauth-protected-resource"):
            self.reply(200, {"resource": server.origin, "authorization_servers": [server.origin]})
        elif url.path == "/.well-known/oauth-authorization-server":
            endpoints = {f"{name}_endpoint": f"{server.origin}/{name}" for name in server.endpoints}
            self.reply(200, {**endpoints, "code_challenge_methods_supported": ["S256"], **server.metadata})
        elif url.path == "/authorization" and query["redirect_uri"] == server.clients[query["client_id"]]["redirect"]:
            code = secrets.token_hex(8)
            server.codes[code] = query
            answer = {"code": code} if server.consents else {"error": "access_denied"}
            self.reply(302, Location=f"{query['redirect_uri']}?{urlencode({**answer, 'state': query['state']})}")
        elif url.path == "/sse":
            self.events()
        else:
            self.reply(405)

    def events(self):
        if self.admitted() is not None:
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
            for message in iter(self.server.outbox.get, None):
                self.wfile.write(f"data: {json.dumps(message)}\n\n".encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        name = self.path.strip("/")
        if name == "registration":
            client = secrets.token_hex(4)
            self.server.clients[client] = {"redirect": json.loads(body)["redirect_uris"][0]}
            self.reply(201, {"client_id": client, "token_endpoint_auth_method": "none"})
        elif name == "token":
            self.token(dict(parse_qsl(body)))
        elif name == "revocation":
            self.server.revoke_all()
            self.reply(200)
        else:
            self.mcp(json.loads(body))

    def token(self, form):
        server, grant = self.server, form["grant_type"]
        server.grants.append(grant)
        client = server.clients.get(form.get("client_id"))
        if client is None or client.get("secret") != form.get("client_secret") or form["resource"] != server.origin:
            return self.reply(401, {"error": "invalid_client"})
        if grant == "authorization_code":
            asked = server.codes.pop(form["code"])
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            scope = asked.get("scope", "") if proof.decode().rstrip("=") == asked["code_challenge"] else None
        elif grant == "refresh_token":
            scope = server.refresh_tokens.pop(form["refresh_token"], None)
            server.during_refresh()
        else:
            scope = form.get("scope", "")
        if scope is None:
            server.revoke_all()
            return self.reply(400, {"error": "invalid_grant"})
        access, refresh = f"access-{secrets.token_hex(12)}", f"refresh-{secrets.token_hex(12)}"
        server.access_tokens[access] = server.refresh_tokens[refresh] = scope
        server.issued += [access, refresh]
        self.reply(200, {"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600})

    def admitted(self):
        """The token's scope, or None after a refusal."""
        server, sent = self.server, self.headers.get("Authorization", "")
        scope = server.access_tokens.get(sent.removeprefix("Bearer "))
        server.seen.append((self.path, sent))
        if scope is None and server.protected:
            server.rejections += 1
            return self.reply(401, **({"WWW_Authenticate": server.challenge} if server.announces_oauth else {}))
        return scope or ""

    def mcp(self, message):
        server, sent = self.server, self.headers.get("Authorization", "")
        if (scope := self.admitted()) is None:
            return None
        if message.get("params", {}).get("name") == "manage" and "admin" not in scope.split():
            return self.reply(403, WWW_Authenticate=f'{server.challenge}, error="insufficient_scope", scope="admin"')
        if "id" not in message:
            return self.reply(202)
        hello = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "guarded", "version": "1"}}
        result = {
            "initialize": {**hello, "capabilities": {"tools": {}}},
            "tools/list": {"tools": TOOLS},
            "tools/call": {"content": [{"type": "text", "text": f"you sent: {sent}"}]},
        }.get(message["method"])
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        answer = {"jsonrpc": "2.0", "id": message["id"], **outcome}
        if self.path == "/messages":
            server.outbox.put(answer)
            return self.reply(202)
        self.reply(200, answer)

    def log_message(self, *_):
        pass


class OAuthServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.endpoints = {"authorization", "token", "registration", "revocation"}
        self.challenge = f'Bearer resource_metadata="{self.origin}/.well-known/oauth-protected-resource"'
        self.outbox = queue.SimpleQueue()
        self.metadata = {"issuer": self.origin}
        self.protected = self.announces_oauth = self.consents = True
        self.clients, self.codes, self.access_tokens, self.refresh_tokens = {}, {}, {}, {}
        self.grants, self.issued, self.seen, self.rejections = [], [], [], 0
        self.during_refresh = lambda: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def revoke_all(self):
        self.access_tokens.clear()
        self.refresh_tokens.clear()

    def close(self):
        self.outbox.put(None)
        self.shutdown()
        self.server_close()

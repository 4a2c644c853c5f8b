"""An MCP registry on loopback: the listing of its API v0.1, with the official one's limits on a query."""

import json
import threading
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from agenthost.host.testing import Exchange


class _Listing(Exchange):
    def do_GET(self):
        registry, address = self.server, urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        registry.queries.append(query)
        if registry.instead:
            registry.instead(self)
        elif 0 < len(query.get("search", "").strip()) < 3 or not 1 <= int(query.get("limit", 30)) <= 100:
            self.reply(b'{"title": "Unprocessable Entity"}', 422)
        elif address.path == "/v0.1/servers":
            self.reply(json.dumps(registry.page(query)).encode(), headers={"Content-Type": "application/json"})
        else:
            self.reply(b'{"error": "not found"}', 404)


class Registry(ThreadingHTTPServer):
    """Its pages hold two servers at most. `instead` is a function that takes each exchange."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Listing)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.entries, self.queries, self.instead = [], [], None
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, name, version="1.0.0", status="active", description="A server.", **fields):
        for server, official in self.entries:
            official["isLatest"] &= server["name"] != name
        server = {"name": name, "description": description, "version": version, **fields}
        self.entries.append((server, {"status": status, "isLatest": True}))

    def page(self, query):
        version = query.get("version")
        matches = [
            {"server": server, "_meta": {"io.modelcontextprotocol.registry/official": official}}
            for server, official in self.entries
            if query.get("search", "").lower() in server["name"].lower()
            and (official["status"] != "deleted" or query.get("include_deleted") == "true")
            and (official["isLatest"] if version == "latest" else version in (None, server["version"]))
        ]
        start = int(query.get("cursor", "a&b 0").removeprefix("a&b "))
        end = start + min(2, int(query.get("limit", 2)))
        more = {"nextCursor": f"a&b {end}"} if end < len(matches) else {}
        return {"servers": matches[start:end], "metadata": {"count": len(matches[start:end]), **more}}

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

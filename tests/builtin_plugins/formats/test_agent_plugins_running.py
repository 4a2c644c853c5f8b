"""The rules of Agent Plugins 1.0.0 that show only when a server runs."""

import json
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support.plugins import PLAIN_ARGS, PYTHON, with_host, write_package

PLAIN = {"type": "stdio", "command": PYTHON, "args": PLAIN_ARGS}


def describe(project, tool="demo__describe"):
    return json.loads(project.run("call", tool).stdout)


def test_9_1_the_environment_and_the_default_folder(project):
    args = ["two words", "$(id); *", ""]
    root = write_package(
        project, "real", name="demo", servers={"a": PLAIN | {"args": PLAIN_ARGS + args, "env": {"HOME": "/x"}}}
    )
    (project.dir / "plugins").mkdir()
    (project.dir / "plugins/link").symlink_to(root)
    project.configure(discovery={"roots": ["plugins"]}, plugins={"demo": {"env": {"PLUGIN_ROOT": "no"}}})
    project.env["PLUGIN_DATA"] = "no"
    seen = describe(project)
    assert (seen["args"], seen["cwd"]) == (args, str(root))
    assert (seen["env"]["HOME"], seen["env"]["PLUGIN_ROOT"]) == ("/x", str(root))
    assert Path(seen["env"]["PLUGIN_DATA"]).is_dir()


def test_9_1_data_is_writable_outlasts_an_update_and_is_not_shared(project):
    server = {"type": "stdio", "command": "./run", "cwd": "${PLUGIN_DATA}/work"}
    for name in ("demo", "other"):
        write_package(project, f"plugins/{name}", servers={"a": server}, version="1")
        project.write(f"plugins/{name}/run", f"#!/bin/sh\nexec {shlex.join([sys.executable, *PLAIN_ARGS])}").chmod(
            0o755
        )
    project.configure(discovery={"roots": ["plugins"]})
    project.run("call", "demo__write", '{"path": "kept", "text": "yes"}')
    write_package(project, "plugins/demo", version="2")
    assert Path(describe(project)["env"]["PLUGIN_DATA"], "work/kept").read_text() == "yes"
    assert not Path(describe(project, "other__describe")["cwd"], "kept").exists()


def test_7_2_2_a_failed_start_or_a_missing_transport_costs_only_that_server(project):
    servers = {
        "absent": PLAIN | {"command": "./absent"},
        "old": {"type": "sse", "url": "http://127.0.0.1:1"},
        "a": PLAIN,
    }
    write_package(project, "plugins/demo", servers=servers, skills=["one"])
    project.configure(discovery={"roots": ["plugins"]}, extensions={"disable": ["sse"]})
    done = project.run("tools", "--json")
    assert {"demo__a__echo", "skills__load"} <= {tool["name"] for tool in json.loads(done.stdout)}
    assert "absent" in done.stderr
    assert "sse" in done.stderr


class Refusal(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.headers))
        status, headers, body = self.server.reply
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    """Makes endpoints that record each request and give one fixed reply."""
    servers = []

    def make(status=400, headers=None, body=""):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Refusal)
        server.seen, server.reply = [], (status, headers or {}, body)
        server.url = f"http://127.0.0.1:{server.server_port}/mcp"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield make
    for server in servers:
        server.shutdown()
        server.server_close()


def connect(project, kind, url, headers):
    servers = {"a": {"type": kind, "url": url, "headers": headers}}
    root = write_package(project, servers=servers, skills=["one"])
    assert "skills__load" in with_host(project, lambda host: host.tools(), plugins=(root,))


@pytest.mark.parametrize(("kind", "method"), [("streamable-http", "POST"), ("sse", "GET")])
def test_7_2_1_the_declared_transport_sends_every_header_but_the_clients_own_win(project, endpoint, kind, method):
    server = endpoint()
    connect(project, kind, server.url, {"X-Tenant": "café", "Authorization": "Basic abc", "aCCept": "text/html"})
    sent_method, headers = server.seen[0]
    assert (sent_method, headers["X-Tenant"], headers["Authorization"]) == (method, "café", "Basic abc")
    assert "text/html" not in ",".join(headers.get_all("Accept"))


@pytest.mark.parametrize("kind", ["streamable-http", "sse"])
def test_7_2_1_headers_do_not_follow_a_redirect_to_another_origin(project, endpoint, kind):
    other = endpoint()
    first = endpoint(307, {"Location": other.url})
    connect(project, kind, first.url, {"X-Tenant": "a"})
    assert first.seen
    assert not any("X-Tenant" in headers for _, headers in other.seen)


def test_7_2_1_headers_do_not_follow_an_endpoint_event_to_another_origin(project, endpoint):
    other = endpoint()
    first = endpoint(200, {"Content-Type": "text/event-stream"}, f"event: endpoint\ndata: {other.url}\n\n")
    connect(project, "sse", first.url, {"X-Tenant": "a"})
    assert first.seen
    assert not any("X-Tenant" in headers for _, headers in other.seen)


def test_7_2_1_an_authorization_failure_is_no_fault_of_the_package(project, endpoint):
    server = endpoint(401)
    connect(project, "streamable-http", server.url, {})
    assert server.seen
    assert project.json("validate", "demo")["servers"] == ["a"]


def test_5_2_a_schema_is_never_fetched(project, endpoint):
    server = endpoint()
    write_package(project, **{"$schema": server.url})
    assert project.json("validate", "demo", code=1)["rejected"]
    assert server.seen == []

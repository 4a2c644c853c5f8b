"""The guide "Add a server", with the real npm server. test_guides.py runs this in a network that has only loopback."""

import json
import ssl
from contextlib import closing
from http.server import BaseHTTPRequestHandler

import trustme

from support import mock_hosts
from support.http_server import HttpServer
from support.manual import Reader


class GitLab(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.headers)
        labels = [{"id": 1, "name": "bug", "color": "red", "text_color": "white", "description": None}]
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n" + json.dumps(labels).encode())


def test_a_reader_can_follow_and_gitlab_gets_the_real_token(project, model):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("api.acme.test").configure_cert(context)
    project.env["SSL_CERT_FILE"] = str(project.write("ca.pem", authority.cert_pem.bytes()))
    with (
        mock_hosts.api(context, GitLab, 443) as gitlab,
        HttpServer() as wiki,
        closing(Reader(project, model)) as reader,
    ):
        reader.stand_ins |= {"gitlab.example.com": "api.acme.test", "https://mcp.example.com": wiki.origin}
        reader.follow("docs/guides/add-a-server.md")
    assert "paste-your-token-here" in str(gitlab.seen[-1])

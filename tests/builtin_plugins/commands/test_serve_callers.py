import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from agenthost.host.testing import ScriptedModel, completion
from support.project import Project, plain_server, wait_until
from support.serving import TOKEN, serving

pytestmark = pytest.mark.filterwarnings("ignore:Passing a key that is not")  # the older PyJWT takes no other
TOKENS = {"ALICE": "a81c5e0f7b3d49269c4e8f1a2b7d6e30", "BOB": "b47e2d9c0a6f41388d5b3e7c9f1a4d62"}
NAMED = {"alice": {"env": "ALICE"}, "bob": {"env": "BOB"}}
ALICE, BOB = TOKENS.values()


class _IssuerRequest(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server
        metadata = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}keys"}
        documents = {"/team/.well-known/openid-configuration": metadata, "/team/keys": {"keys": [issuer.public]}}
        issuer.fetches += self.path == "/team/keys"
        self.send_response(200 if issuer.is_up else 500)
        self.end_headers()
        self.wfile.write(json.dumps(documents[self.path]).encode())

    def log_message(self, *_):
        pass


class Issuer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _IssuerRequest)
        self.url, self.fetches, self.is_up = f"http://127.0.0.1:{self.server_port}/team/", 0, True
        self.rotate("first", "RS256")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def rotate(self, key_id, algorithm="ES256"):
        self.key_id, self.algorithm = key_id, algorithm
        self.key = (
            rsa.generate_private_key(65537, 2048) if algorithm == "RS256" else ec.generate_private_key(ec.SECP256R1())
        )
        self.public = jwt.get_algorithm_by_name(algorithm).to_jwk(self.key.public_key(), as_dict=True) | {"kid": key_id}

    def token(self, signing=None, **changes):
        claims = {"iss": self.url, "aud": "triage", "sub": "carol", "exp": time.time() + 600} | changes
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, *(signing or (self.key, self.algorithm)), headers={"kid": self.key_id})

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("callers"))
    with ScriptedModel() as model, Issuer() as issuer:
        project.configure(
            model,
            servers={"s": plain_server(env={"COPY": {"env": "ALICE", "default": "gone"}})},
            serve={"tokens": NAMED, "oidc": {"issuer": issuer.url, "audience": "triage"}},
            extensions={"audit": {"file": "audit.jsonl"}},
        )
        flags = "--concurrency", 4, "--log-format", "json"
        with serving(project, *flags, env=TOKENS | {"AGENTHOST_TOKEN": ""}) as served:
            served.project, served.model, served.issuer = project, model, issuer
            yield served
    assert ALICE not in served.log
    assert all(datetime.fromisoformat(json.loads(line)["time"]).tzinfo for line in served.lines)


def status(served, token):
    return served.http.get("/v1/models", headers={"Authorization": f"Bearer {token}"}).status_code


def logged(served, event):
    return [entry for entry in map(json.loads, served.lines) if entry["event"] == event]


def test_only_a_sound_token_is_let_in(served):
    issuer = served.issuer
    good = [ALICE, BOB, issuer.token(), issuer.token(aud=["other", "triage"], iat=time.time() + 5)]
    assert [status(served, token) for token in good] == [200] * 4
    bad = {
        "expired": issuer.token(exp=time.time() - 1),
        "endless": issuer.token(exp=None),
        "early": issuer.token(nbf=time.time() + 600),
        "unsigned": issuer.token((None, "none")),
        "by a shared secret": issuer.token((TOKEN, "HS256")),
        "by another key": issuer.token((rsa.generate_private_key(65537, 2048), "RS256")),
        "by another kind of key": issuer.token((ec.generate_private_key(ec.SECP256R1()), "ES256")),
        "another audience": issuer.token(aud="triage-2"),
        "no audience": issuer.token(aud=None),
        "another issuer": issuer.token(iss=issuer.url[:-2]),
        "no subject": issuer.token(sub=None),
        "an empty subject": issuer.token(sub=""),
        "a named caller's subject": issuer.token(sub="alice"),
        "no JWT": "a.b.c",
        "not configured": TOKEN,
    }
    assert {name: status(served, token) for name, token in bad.items()} == dict.fromkeys(bad, 401)
    wait_until(lambda: any("expired" in entry["message"] for entry in logged(served, "refused")))


def test_a_new_key_works_at_once_and_ends_the_old_one(served):
    issuer, old = served.issuer, served.issuer.token()
    assert status(served, old) == 200
    issuer.rotate("second")
    assert status(served, issuer.token()) == 200
    before = issuer.fetches
    with ThreadPoolExecutor(20) as pool:
        assert set(pool.map(status, [served] * 20, [old] * 20)) == {401}
    assert issuer.fetches - before < 5
    issuer.is_up = False
    assert (status(served, old), status(served, issuer.token())) == (401, 200)
    issuer.is_up = True


def test_an_issuer_that_is_down_at_the_start_is_tried_again(project):
    with Issuer() as issuer:
        issuer.is_up = False
        project.configure(serve={"oidc": {"issuer": issuer.url, "audience": "triage"}})
        with serving(project) as served:
            assert (status(served, issuer.token()), status(served, TOKEN)) == (503, 200)
            issuer.is_up = True
            assert status(served, issuer.token()) == 200
    assert "answered 500" in served.log


def mcp(served, token, method, params, session=None):
    headers = {"Accept": "application/json, text/event-stream", "Authorization": f"Bearer {token}"}
    headers |= {"Mcp-Session-Id": session} if session else {}
    return served.http.post(
        "/mcp", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers=headers
    )


def test_the_logs_name_the_caller_who_gets_no_others_session_or_token(served):
    served.model.call("s__describe").say("Done.")
    answer = served.ask("Go.", served.issuer.token()).json()
    assert json.loads(served.model.results()[0])["env"]["COPY"] == "gone"
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    session = mcp(served, ALICE, "initialize", hello).headers["Mcp-Session-Id"]
    call = {"name": "s__echo", "arguments": {"text": BOB}}
    assert mcp(served, BOB, "tools/call", call, session).status_code == 404
    assert "[masked:BOB]" in mcp(served, ALICE, "tools/call", call, session).text
    audit = map(json.loads, (served.project.dir / "audit.jsonl").read_text().splitlines())
    assert [entry["caller"] for entry in audit] == ["carol"] * 3 + ["alice"] * 3
    wait_until(lambda: logged(served, "call"))
    [run] = [entry for entry in logged(served, "run") if entry["conversation"] in answer["id"]]
    assert (run["caller"], run["outcome"], run["usage"]["input_tokens"]) == ("carol", "answered", 20)
    assert [(entry["caller"], entry["tool"]) for entry in logged(served, "call")] == [("alice", "s__echo")]


def test_one_caller_cannot_take_every_slot(served):
    release, before = threading.Event(), len(served.model.requests)

    def held(exchange):
        release.wait(60)
        exchange.reply(completion("Released."))

    served.model.then(held).then(held).say("Meanwhile.")
    with ThreadPoolExecutor() as pool:
        answers = [pool.submit(served.ask, "Slow.", ALICE) for _ in range(2)]
        wait_until(lambda: len(served.model.requests) == before + 2)
        statuses = [served.ask("More.", token).status_code for token in (ALICE, BOB)]
        release.set()
    assert statuses == [429, 200]
    assert [answer.result().status_code for answer in answers] == [200, 200]


@pytest.mark.parametrize(
    ("serve", "message"),
    [
        ({"tokens": {"alice": {"env": "UNSET"}}}, "`serve.tokens.alice` needs the environment variable UNSET"),
        ({"tokens": {"alice": {"env": "UNSET", "default": ""}}}, "`serve.tokens.alice` is empty"),
        ({"tokens": {"alice": "written-out"}}, "`serve.tokens.alice` should be a table"),
        ({"tokens": NAMED | {"carol": {"env": "BOB"}}}, "is also the token of `bob`"),
        ({"tokens": {"default": {"env": "BOB"}}}, "needs another name"),
        ({"tokens": NAMED, "approvers": ["alcie"]}, "names `alcie`, who has no token"),
        ({"oidc": {"issuer": "login", "audience": "triage"}}, "is not HTTPS"),
    ],
)
def test_wrong_callers_start_nothing(project, serve, message):
    project.configure(serve=serve)
    done = project.run("serve", "--http", "127.0.0.1:0", env=TOKENS | {"AGENTHOST_TOKEN": TOKEN}, code=2)
    assert message in done.stderr

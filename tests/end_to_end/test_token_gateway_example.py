import pytest

from agenthost.host.testing import sse
from support.project import REPOSITORY

HELLO = sse(
    {"type": "message_start", "message": {"content": []}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Héllo"}},
    {"type": "message_stop"},
)


def configure(project, model, login="echo short-lived"):
    config = {"url": f"{model.url}/messages", "loginCommand": login}
    plugin = {"source": str(REPOSITORY / "examples/token-gateway"), "config": config, "env": {"no_proxy": "127.0.0.1"}}
    project.configure(agent={"model": "plugin:token-gateway:chat"}, plugins={"token-gateway": plugin})


def test_it_sends_the_request_with_a_fresh_token_and_lets_the_host_retry(project, model):
    configure(project, model)
    model.send(b"busy", 429).send(HELLO)
    assert project.run("run", "hi").stdout == "Héllo\n"
    assert model.seen[1]["headers"]["Authorization"] == "Bearer short-lived"
    assert model.requests[1]["messages"][0]["content"][0]["text"] == "hi"


def test_a_refusal_is_shown_and_not_retried(project, model):
    configure(project, model)
    model.send(b"not your team", 403)
    assert "not your team" in project.run("run", "hi", code=1).stderr
    assert len(model.requests) == 1


@pytest.mark.parametrize("login", ["false", "no-such-program"])
def test_a_failed_login_sends_nothing(project, model, login):
    configure(project, model, login)
    assert "`loginCommand`" in project.run("run", "hi", code=1).stderr
    assert model.requests == []

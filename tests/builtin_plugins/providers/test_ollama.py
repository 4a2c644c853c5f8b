import json

import pytest

from agenthost.hookspecs import ContextFull, Conversation, Message, Text
from agenthost.host import open_host
from agenthost.host.testing import Exchange, chunk, sse
from support.formats import Bench

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("variable", "origin"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":8080", "http://127.0.0.1:8080"),
        ("[::]", "http://[::1]:11434"),
        ("gpu.example.com:1", "http://gpu.example.com:1"),
        ("https://gpu.example.com/", "https://gpu.example.com"),
    ],
)
async def test_ollama_is_where_its_variable_says(project, variable, origin, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", variable)
    project.configure()
    async with open_host(project.config) as host:
        assert (host.providers["ollama"].base_url, host.providers["ollama"].api_key) == (f"{origin}/v1", None)


@pytest.fixture
def ollama(project, model):
    """Lists the model, with a context of 1,000 tokens, once a first request has loaded it."""

    class Listing(Exchange):
        def do_GET(self):
            loaded = [{"name": "m:latest", "context_length": 1000}] if model.requests else []
            self.reply(json.dumps({"models": loaded}).encode())

    model.RequestHandlerClass = Listing
    project.configure(agent={"model": "ollama/m"}, providers={"ollama": {"base_url": model.url}})
    return model.send(b"{}")


async def test_a_history_is_fitted_before_ollama_can_cut_it(project, ollama):
    history = [Message("user", (Text("The task."),)), Message("assistant", (Text("x" * 9000),))]
    ollama.say("Done.")
    await Bench().run(project, "More.", Conversation(messages=history))
    assert [it["path"] for it in ollama.seen] == ["/api/generate", "/v1/chat/completions"]
    assert (ollama.requests[1]["messages"][0]["content"], len(ollama.seen[1]["raw"]) < 4000) == ("The task.", True)


async def test_an_answer_to_a_prompt_that_ollama_cut_does_not_count(project, ollama):
    ollama.send(sse(chunk({"content": "A guess."}, "stop"), {"usage": {"prompt_tokens": 1000}}))
    with pytest.raises(ContextFull, match="OLLAMA_CONTEXT_LENGTH"):
        await Bench().run(project, "x" * 9000)


async def test_a_server_that_does_not_tell_its_context_still_works(project, model):
    project.configure(agent={"model": "ollama/m"}, providers={"ollama": {"base_url": model.url}})
    model.say("Done.")
    assert (await Bench().run(project)).text == "Done."

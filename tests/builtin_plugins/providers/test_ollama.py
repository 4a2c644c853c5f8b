"""Ollama's own API, against a mock on loopback. benchmarks/local_servers.py runs the real one."""

import base64
import json
import struct

import pytest

from agenthost.builtin_plugins.providers._common.schemas import adapt
from agenthost.builtin_plugins.providers.ollama.api import ollama_schema
from agenthost.hookspecs import (
    ContextFull,
    Conversation,
    Diagnostic,
    Incomplete,
    Media,
    Message,
    ProviderFault,
    Text,
    ToolCall,
    ToolResult,
    UsageFault,
)
from agenthost.host import open_host
from agenthost.host.testing import Exchange

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("variable", "origin"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":8080", "http://127.0.0.1:8080"),
        ("[::]", "http://[::1]:11434"),
        ("::1", "http://[::1]:11434"),
        ('"localhost:1"', "http://localhost:1"),
        ("gpu.example.com:1", "http://gpu.example.com:1"),
        ("https://gpu.example.com/", "https://gpu.example.com"),
    ],
)
async def test_ollama_is_where_its_variable_says(project, variable, origin, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", variable)
    project.configure()
    async with open_host(project.config) as host:
        assert (host.providers["ollama"].base_url, host.providers["ollama"].api_key) == (origin, None)


PNG = Media(
    "image/png", base64.b64encode(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1, 1) + bytes(9)).decode()
)
PDF = Media("application/pdf", base64.b64encode(b"%PDF-1.4").decode(), "report.pdf")
TOO_LONG = "the input length exceeds the context length"
HISTORY = [Message("user", (Text("The task."),)), Message("assistant", (Text("x" * 9000),))]


def lines(*events):
    return "".join(json.dumps(event, separators=(",", ":")) + "\n" for event in events).encode()


def piece(**message):
    return {"message": {"role": "assistant", "content": "", **message}, "done": False}


def end(reason="stop", read=10, written=2):
    return piece() | {"done": True, "done_reason": reason, "prompt_eval_count": read, "eval_count": written}


def says(text):
    return lines(piece(content=text), end())


@pytest.fixture
def ollama(project, model):
    """Answers questions from its attributes, and /api/chat from the script."""
    model.version, model.own_context, model.is_loaded = "0.24.0", 4096, False
    model.shown = {
        "model_info": {"general.architecture": "llama", "llama.context_length": 131072},
        "capabilities": ["completion", "tools", "vision"],
        "license": "x" * 100_000,
    }

    class Ollama(Exchange):
        def do_GET(self):
            loaded = [{"name": "m:latest", "context_length": model.own_context}] if model.is_loaded else []
            self.reply(lines({"/api/version": {"version": model.version}, "/api/ps": {"models": loaded}}[self.path]))

        def do_POST(self):
            if self.path == "/api/chat":
                return super().do_POST()
            self.rfile.read(int(self.headers["Content-Length"]))
            model.is_loaded |= self.path == "/api/generate"
            return self.reply(lines(model.shown))

    model.RequestHandlerClass = Ollama
    return model


@pytest.fixture
def run(project, ollama):
    """Runs a prompt with a provider's table. `run.warnings` has the warnings."""

    async def run(prompt="Hi.", history=(), *, name="ollama", agent=None, schema=None, **table):
        project.configure(
            agent={"model": f"{name}/m", **(agent or {})},
            providers={name: {"base_url": ollama.origin, **table}},
            shell={"enabled": run.has_tools},
        )
        async with open_host(project.config, listener=listen) as host:
            return await host.run(prompt, Conversation(messages=list(history)), answer_schema=schema)

    def listen(event):
        if isinstance(event, Diagnostic):
            run.warnings.append(str(event))

    run.warnings, run.has_tools = [], False
    return run


async def test_thinking_and_calls_go_back_in_ollamas_shape(run, ollama):
    calls = [{"function": {"name": name, "arguments": {"a": 1}}} for name in ("one", "two")]
    first = lines(piece(thinking="Let me "), piece(thinking="see."), piece(tool_calls=calls), end())

    def byte_by_byte(exchange):
        exchange.begin()
        for byte in says("Café.").rstrip():
            exchange.wfile.write(bytes([byte]))

    ollama.send(first).then(byte_by_byte)
    answer = await run()
    assert (answer.text, answer.conversation.usage.input_tokens) == ("Café.", 20)
    assert all((request["truncate"], request["shift"]) == (False, False) for request in ollama.requests)
    assistant, *results = ollama.requests[1]["messages"][-3:]
    assert (assistant["thinking"], assistant["tool_calls"][1]["function"]["arguments"]) == ("Let me see.", {"a": 1})
    sent = [(call["function"]["name"], call["id"]) for call in assistant["tool_calls"]]
    assert [(result["tool_name"], result["tool_call_id"]) for result in results] == sent


@pytest.mark.parametrize(
    ("options", "shown", "own_context", "size"),
    [
        ({}, {}, 4096, 16384),
        ({}, {}, 65536, 65536),
        ({}, {"parameters": 'stop  "x"\nnum_ctx    2000'}, 65536, 2000),
        ({"num_ctx": 3000}, {"parameters": "num_ctx 2000"}, 65536, 3000),
        ({"num_ctx": 10**6}, {}, 4096, 131072),
        ({}, {"model_info": {"general.architecture": "a", "a.context_length": 8192}}, 4096, 8192),
        ({}, {"model_info": "nonsense"}, 4096, 16384),
        ({}, {"remote_host": "https://cloud.example.com"}, 4096, None),
    ],
)
async def test_the_context_size(run, ollama, options, shown, own_context, size):
    ollama.shown, ollama.own_context = ollama.shown | shown, own_context
    ollama.send(says("Done."))
    await run(options=options)
    assert ollama.requests[0]["options"].get("num_ctx") == size


@pytest.mark.parametrize("table", [{}, {"type": "openai"}])
async def test_a_table_written_for_chat_completions_works(run, ollama, table):
    options = {"temperature": 0, "stop": "END", "max_tokens": 7, "reasoning_effort": "none", "keep_alive": "1h"}
    options |= {"response_format": {"type": "json_object"}, "options": {"num_ctx": 2048}}
    ollama.send(says("{}"))
    await run(base_url=f"{ollama.url}/", api_key="a-long-secret", options=options, **table)
    (request,), (seen,) = ollama.requests, ollama.seen
    assert (seen["path"], seen["headers"]["authorization"]) == ("/api/chat", "Bearer a-long-secret")
    assert request["options"] == {"temperature": 0, "stop": ["END"], "num_predict": 7, "num_ctx": 2048}
    assert (request["think"], request["format"], request["keep_alive"]) == (False, "json", "1h")


async def test_a_gateway_with_only_chat_completions_works_with_a_warning(run, ollama):
    ollama.RequestHandlerClass = Exchange
    ollama.say("Done.")
    assert (await run(base_url=ollama.url)).text == "Done."
    assert "agent.context_tokens" in run.warnings[0]


@pytest.mark.parametrize("options", [{"num_ctx": "8k"}, {"num_ctx": 0}, {"options": 1}, {"response_format": "json"}])
async def test_a_wrong_option_is_named(run, options):
    with pytest.raises(UsageFault, match=f"providers.gpu.options.{next(iter(options))}` should be"):
        await run(name="gpu", type="ollama", options=options)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lines({"error": TOO_LONG}), 400),
        (lines({"error": TOO_LONG}), 200),
        (lines({"error": "the prompt is longer than the context length currently available to the model"}), 400),
        (lines({"error": "input length (9 tokens) exceeds the model's maximum context length (1000 tokens)"}), 500),
        (lines(piece(content="A guess."), end(read=1000)), 200),
    ],
)
async def test_a_prompt_that_cannot_fit_is_an_overflow(run, ollama, body, status):
    ollama.send(body, status)
    with pytest.raises(ContextFull, match="1000 tokens, which `num_ctx`") as caught:
        await run(options={"num_ctx": 1000})
    assert caught.value.limit == 1000


@pytest.mark.parametrize(
    ("body", "status"),
    [(lines({"error": TOO_LONG}), 400), (lines(piece(content="Cut"), end("length", 16000, 384)), 200)],
)
async def test_an_overflow_shrinks_the_history(run, ollama, body, status):
    ollama.send(body, status)
    for _ in range(10):  # all but one are for summaries
        ollama.send(says("Done."))
    assert (await run("More.", HISTORY)).text == "Done."
    assert len(ollama.seen[-1]["raw"]) < len(ollama.seen[0]["raw"]) - 1000


async def test_a_reply_that_reaches_max_tokens_is_incomplete(run, ollama):
    ollama.send(lines(piece(content="Cut"), end("length")))
    with pytest.raises(Incomplete):
        await run("More.", HISTORY, agent={"max_tokens": 2})
    assert [request["options"]["num_predict"] for request in ollama.requests] == [2]


@pytest.mark.parametrize(
    ("version", "warns"), [("0.12.5", True), ("0.9.0", True), ("0.12.6-rc0", False), ("0.0.0", False)]
)
async def test_an_ollama_that_cannot_refuse_gets_a_warning(run, ollama, version, warns):
    ollama.version = version
    ollama.send(says("Done."))
    await run()
    assert any("Upgrade Ollama" in warning for warning in run.warnings) == warns


@pytest.mark.parametrize("rest", [lines({"error": "error parsing tool call: raw='{'"}), b"", b'{"message":{"con'])
async def test_a_stream_that_breaks_is_tried_again(run, ollama, rest):
    ollama.send(lines(piece(content="Half")) + rest).send(says("Whole."))
    assert (await run()).text == "Whole."


@pytest.mark.parametrize(
    ("status", "error", "advice"),
    [
        (404, "model 'm' not found", "`ollama pull m`"),
        (400, "registry.ollama.ai/library/m:latest does not support tools", "`ollama show`"),
        (500, "model requires more system memory (9 GiB) than is available (4 GiB)", "lower `num_ctx`"),
    ],
)
async def test_an_error_has_a_next_step_and_is_not_retried(run, ollama, status, error, advice):
    ollama.send(lines({"error": error}), status)
    with pytest.raises(ProviderFault, match=advice):
        await run()
    assert len(ollama.requests) == 1


@pytest.mark.parametrize("sees", [True, False])
async def test_media_that_cannot_be_read_becomes_a_note(run, ollama, sees):
    ollama.shown["capabilities"] = ["completion", "vision" if sees else "tools"]
    history = [
        Message("user", (Text("Look."), PNG)),
        Message("assistant", (ToolCall("1", "read", {}),)),
        Message("tool", (ToolResult("1", (PDF, PNG)),)),
        Message("assistant", (Text("Seen."),)),
    ]
    ollama.send(says("Done."))
    await run("More.", history)
    messages = ollama.requests[0]["messages"]
    assert [message["images"] for message in messages if "images" in message] == [[PNG.data]] * 2 * sees
    assert "report.pdf was left out" in ollama.results()[0]
    assert ("image/png was left out" in ollama.results()[0]) != sees
    with pytest.raises(ProviderFault, match="cannot read"):
        await run(Message("user", (Text("Read."), PDF if sees else PNG)))


async def test_an_answers_schema_is_enforced_only_where_it_would_not_bar_a_call(run, ollama):
    schema = {"type": "integer"}
    ollama.send(says("1"))
    await run(schema=schema)
    run.has_tools = True
    ollama.send(says("It is two.")).send(says("2")).send(says("3"))
    answer = await run(schema=schema)
    assert (answer.text, answer.conversation.usage.input_tokens, (await run(schema=schema)).text) == ("2", 20, "3")
    assert [request.get("format") for request in ollama.requests] == [schema, None, schema, None]


async def test_a_schema_that_ollama_cannot_enforce_is_left_out(run, ollama):
    ollama.send(lines({"error": "invalid JSON schema in format"}), 500).send(says("1"))
    assert (await run(schema={"type": "integer"})).text == "1"
    assert "format" not in ollama.requests[1] and "checked afterwards" in run.warnings[0]


def test_a_schema_keeps_its_meaning_in_ollamas_keywords():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/a~1node"}}, "required": ["next"]}
    properties = {
        "colour": {"$ref": "#/$defs/Colour", "description": "Of the car."},
        "same": {"$ref": "#/properties/count"},
        "count": {"type": "integer", "minimum": 1, "default": 3, "title": "Count"},
        "kind": {"oneOf": [{"const": "a"}, {"type": "null"}]},
        "list": {"type": "array", "items": {"allOf": [{"$ref": "#/$defs/a~1node"}, {"properties": {"id": True}}]}},
        "map": {"type": "object", "additionalProperties": {"$ref": "#/$defs/Colour"}},
        "never": False,
    }
    schema = {"properties": properties, "$defs": {"Colour": {"enum": ["red"]}, "a/node": node}}
    count = {"type": "integer", "description": "(minimum: 1, default: 3)"}
    recursive = {"type": "object", "description": "(recursive: shaped like the value that holds it)"}
    assert ollama_schema(adapt(schema)) == {
        "type": "object",
        "properties": {
            "colour": {"enum": ["red"], "description": "Of the car."},
            "same": count,
            "count": count,
            "kind": {"anyOf": [{"enum": ["a"]}, {"type": "null"}]},
            "list": {"type": "array", "items": node | {"properties": {"next": recursive, "id": {}}}},
            "map": {"type": "object", "description": '(additionalProperties: {"enum": ["red"]})'},
        },
    }


def test_inlining_cannot_blow_a_schema_up():
    def level(below):
        return {"type": "object", "properties": {name: {"$ref": f"#/$defs/{below}"} for name in "abcdefgh"}}

    schema = level(0) | {"$defs": {str(depth): level((depth + 1) % 40) for depth in range(40)}}
    assert len(json.dumps(ollama_schema(adapt(schema)))) < 100_000

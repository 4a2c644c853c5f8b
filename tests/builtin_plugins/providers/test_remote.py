"""Each HTTP provider type, in a host, against a scripted endpoint on loopback."""

import json
import signal
import threading

import anyio
import pytest

from agenthost.builtin_plugins.providers._common import remote
from agenthost.hookspecs import Conversation, Incomplete, Media, ProviderFault, Text, Usage
from agenthost.host.testing import chunk, completion, sse
from support.formats import TYPES, Bench, block, configure, message, png, refusal, reply, response
from support.project import plain_server

pytestmark = pytest.mark.anyio
every_type = pytest.mark.parametrize("kind", TYPES)
NOTE = [("note", {"a": 1})]


def sent(model, request=-1):
    return model.seen[request]["raw"].decode()


def held_open(model, stream, pings=False):
    def step(exchange):
        exchange.begin()
        exchange.wfile.write(stream)
        while not model.closing.wait(0.02):
            exchange.wfile.write(b': wait\n\nevent: ping\ndata: {"type":"ping"}\n\n' * pings)

    return step


@every_type
def test_a_run_calls_a_servers_tool_over_one_connection(project, model, kind):
    configure(project, model, kind, {"api_key": {"env": "ACME_KEY"}}, servers={"plain": plain_server()})
    model.send(reply(kind, "I will look.", [("plain__echo", {"text": "pong"})])).send(reply(kind, "It said pong."))
    assert project.run("run", "Ping.", env={"ACME_KEY": "k-12345678"}).stdout == "It said pong.\n"
    path = {"openai": "/v1/chat/completions", "openai-responses": "/v1/responses", "anthropic": "/v1/messages"}[kind]
    header, key = ("x-api-key", "k-12345678") if kind == "anthropic" else ("authorization", "Bearer k-12345678")
    assert {(it["path"], it["headers"][header], it["peer"]) for it in model.seen} == {
        (path, key, model.seen[0]["peer"])
    }
    assert sent(model).count("pong") == 2


@every_type
@pytest.mark.parametrize(("stop", "code"), [("length", 3), ("refused", 1)])
def test_an_answer_that_was_cut_or_filtered_never_exits_0(project, model, kind, stop, code):
    configure(project, model, kind)
    model.send(reply(kind, "The answer is", stop=stop))
    project.run("run", "Go.", code=code)
    assert len(model.requests) == 1


def test_an_error_after_status_200_exits_1_with_its_message(project, model):
    configure(project, model, "openai")
    model.send(sse({"error": {"code": 402, "message": "no credit"}}))
    done = project.run("run", "Go.", code=1)
    assert ("no credit" in done.stderr, done.stdout, len(model.requests)) == (True, "", 1)


def test_ctrl_c_ends_a_silent_stream(project, model):
    configure(project, model, "openai")
    asked = threading.Event()
    model.then(lambda exchange: asked.set() or held_open(model, b"")(exchange))
    with project.start("run", "Go.") as process:
        assert asked.wait(60)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130


@every_type
async def test_a_call_with_bad_arguments_does_not_run_and_the_history_is_valid(project, model, kind):
    configure(project, model, kind)
    model.send(reply(kind, calls=[("note", "{")])).send(reply(kind, "Sorry."))
    answer = await (bench := Bench()).run(project)
    assert (answer.text, answer.conversation.usage, bench.ran) == ("Sorry.", Usage(20, 4), [])
    assert '"arguments":"{}"' in sent(model) or '"input":{}' in sent(model)
    assert "not a valid JSON object" in sent(model)


@every_type
@pytest.mark.parametrize("arguments", ['{"a": "x', "", "{}"])
async def test_a_call_that_the_token_limit_cut_does_not_run(project, model, kind, arguments):
    configure(project, model, kind)
    model.send(reply(kind, calls=[("note", arguments)], stop="length"))
    with pytest.raises(Incomplete):
        await (bench := Bench()).run(project)
    assert bench.ran == []


async def test_a_response_that_used_every_token_was_cut_whatever_it_says(project, model):
    configure(project, model, "openai-responses", agent={"max_tokens": 2})
    model.send(response("Once upon"))
    with pytest.raises(Incomplete):
        await Bench().run(project)


async def test_calls_run_when_the_finish_reason_is_stop(project, model):
    configure(project, model, "openai")
    model.send(completion(calls=NOTE, finish="stop")).say("Done.")
    assert ((await (bench := Bench()).run(project)).text, bench.ran) == ("Done.", [{"a": 1}])


@every_type
@pytest.mark.parametrize("failure", ["closed", "short of its length", "no response", "silent", "pings", "overloaded"])
async def test_a_reply_that_breaks_off_is_asked_for_again_and_nothing_is_doubled(
    project, model, kind, failure, monkeypatch
):
    monkeypatch.setattr(remote, "KEEP_ALIVE_FACTOR", 1.2)
    configure(project, model, kind, {"stall_timeout": 1} if failure in ("silent", "pings") else None)
    whole = reply(kind, "First try.", NOTE)
    part = b"\n\n".join(whole.split(b"\n\n")[: {"openai": -4, "openai-responses": -2, "anthropic": -3}[kind]]) + b"\n\n"
    overloaded = sse({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
    model.then(
        {
            "closed": lambda it: (it.begin(), it.wfile.write(part)),
            "short of its length": lambda it: it.reply(
                part, 200, {"Content-Length": len(whole), "Connection": "close"}
            ),
            "no response": lambda it: setattr(it, "close_connection", True),
            "silent": held_open(model, part),
            "pings": held_open(model, part, pings=True),
            "overloaded": lambda it: it.reply(part + overloaded),
        }[failure]
    )
    model.send(reply(kind, "Second try.", NOTE)).send(reply(kind, "Done."))
    answer = await (bench := Bench()).run(project)
    assert (answer.text, bench.ran, len(bench.discarded)) == ("Done.", [{"a": 1}], 1)
    assert sent(model, 0) == sent(model, 1)
    assert "First try." not in sent(model)


@pytest.mark.parametrize(
    "stream", [completion("Done."), sse(chunk({"content": "Done."}, "stop"))], ids=["end", "finish"]
)
async def test_a_whole_reply_counts_though_its_stream_stays_open(project, model, stream, monkeypatch):
    monkeypatch.setattr(remote, "TAIL_SECONDS", 0.1)
    configure(project, model, "openai")
    model.then(held_open(model, stream, pings=True))
    assert (await Bench().run(project)).text == "Done."


@every_type
async def test_an_interrupted_call_has_a_result_in_the_next_request(project, model, kind):
    async def interrupt(call):
        scope.cancel()
        await anyio.sleep_forever()

    configure(project, model, kind)
    model.send(reply(kind, calls=NOTE * 2)).send(reply(kind, "Fine."))
    conversation = Conversation()
    async with Bench(handler=interrupt).host(project) as host:
        with anyio.CancelScope() as scope:
            await host.run("Go.", conversation)
        assert (await host.run("Never mind.", conversation)).text == "Fine."
    assert sent(model).index("was interrupted") < sent(model).index("did not run") < sent(model).index("Never mind.")


THINKING = {"type": "thinking", "thinking": "Hm, é.", "signature": "opaque-1"}
REDACTED = {"type": "redacted_thinking", "data": "opaque-2"}
ITEM = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque-1"}
SIGNED_CALL = {"id": "c", "type": "function", "function": {"name": "note", "arguments": "{}"}}
SIGNED_CALL["extra_content"] = {"google": {"thought_signature": "opaque-1"}}
DELTAS = [{"type": "thinking_delta", "thinking": "Hm, é."}, {"type": "signature_delta", "signature": "opaque-1"}]
REASONED = {
    "openai": sse(chunk({"reasoning_content": "Hm, é."}), chunk({"tool_calls": [SIGNED_CALL]}, "tool_calls")),
    "anthropic": message("", NOTE, before=block(0, {"type": "thinking", "thinking": ""}, *DELTAS) + block(1, REDACTED)),
    "openai-responses": response("I will look.", NOTE, before=[ITEM]),
}


@every_type
async def test_reasoning_goes_back_unchanged_to_its_own_model_alone(project, model, kind):
    configure(project, model, kind)
    model.send(REASONED[kind]).send(reply(kind, "Done."))
    conversation = (await Bench().run(project)).conversation
    body = model.requests[1]
    if kind == "openai":
        assert (body["messages"][1]["reasoning_content"], body["messages"][1]["tool_calls"]) == (
            "Hm, é.",
            [SIGNED_CALL],
        )
    elif kind == "anthropic":
        assert body["messages"][1]["content"][:2] == [THINKING, REDACTED]
    else:
        assert (body["input"][1], [it["id"] for it in body["input"][2:4]]) == (ITEM, ["msg_1", "fc_0"])
    for other in TYPES:
        configure(project, model, other, agent={"model": "scripted/other"} if other == kind else None)
        model.send(reply(other, "Again."))
        await Bench().run(project, "More.", conversation)
        assert "opaque-" not in sent(model)
        assert "Hm," not in sent(model)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("anthropic", "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("openai-responses", "The encrypted content for item rs_1 could not be verified."),
        ("openai", "Corrupted thought signature."),
    ],
)
async def test_reasoning_that_its_model_refuses_is_left_out_and_later_reasoning_is_not(project, model, kind, words):
    configure(project, model, kind)
    model.send(REASONED[kind]).send(refusal(words), 400).send(REASONED[kind]).send(reply(kind, "Done."))
    await (bench := Bench()).run(project)
    assert [sent(model, at).count("opaque-1") for at in range(4)] == [0, 1, 0, 1]
    assert len(bench.warnings) == 1


@every_type
async def test_media_reaches_the_model_or_is_replaced(project, model, kind):
    configure(project, model, kind)
    model.send(reply(kind, calls=NOTE)).send(refusal("image input is not supported"), 400)
    model.send(reply(kind, calls=NOTE)).send(reply(kind, "Done."))
    bench = Bench(result=(Text("half \ud83d"), Media("image/svg+xml", "PHN2Zy8+"), png()))
    await bench.run(project)
    assert [sent(model, at).count(png().data) for at in range(4)] == [0, 1, 0, 1]
    assert "image/svg+xml was left out" in sent(model, 1)
    assert "half \ufffd" in sent(model, 1)
    assert "image input is not supported" in bench.warnings[0]


@every_type
async def test_a_schema_costs_its_own_tool_at_most(project, model, kind):
    branches = {"oneOf": [{"properties": {"$filter": {}}, "required": ["$filter"]}, {"properties": {"id": {}}}]}
    bench = Bench({"broken": {"properties": {"a": 1}}, "note": branches, "other": {}})

    def use_the_first_property(exchange):
        tool = exchange.body["tools"][0]
        schema = tool.get("input_schema") or tool.get("function", tool)["parameters"]
        exchange.reply(reply(kind, calls=[("note", {next(iter(schema["properties"])): "x"})]))

    configure(project, model, kind)
    model.then(use_the_first_property).send(reply(kind, "Done."))
    await bench.run(project)
    assert (len(model.requests[1]["tools"]), bench.ran) == (2, [{"$filter": "x"}])
    assert "oneOf" not in sent(model)
    assert ('"$filter":' in sent(model)) == (kind != "anthropic")
    assert ["`broken`" in warning for warning in bench.warnings] == [True]


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("openai", "Invalid schema for function 'odd': '(?<x' is not a 'regex'."),
        ("openai-responses", "Invalid 'tools[1].parameters'"),
        ("anthropic", "tools.1.custom.input_schema: JSON schema is invalid."),
    ],
)
async def test_a_tool_that_the_provider_refuses_is_left_out(project, model, kind, words):
    configure(project, model, kind)
    model.send(refusal(words), 400).send(reply(kind, calls=NOTE)).send(reply(kind, "Done."))
    await (bench := Bench({"note": {}, "odd": {}, "third": {}})).run(project)
    assert [len(body["tools"]) for body in model.requests] == [3, 2, 2]
    assert '"odd"' not in sent(model)
    assert "`odd`" in bench.warnings[0]


@pytest.mark.parametrize(
    ("kind", "words", "gone", "come"),
    [
        (
            "openai",
            "'max_tokens' is not supported. Use 'max_completion_tokens'.",
            '"max_tokens"',
            "max_completion_tokens",
        ),
        ("openai", "Unknown parameter: 'stream_options'.", "stream_options", None),
        ("openai", "Tool call id was toolu_11 but must be a-z, A-Z, 0-9, with a length of 9.", "toolu_11", None),
        ("openai", "Conversation roles must alternate user/assistant", None, "(no reply)"),
        ("openai", "reasoning_content is missing in assistant tool call message", None, "reasoning_content"),
        ("openai", "Function call is missing a thought_signature", None, "skip_thought_signature_validator"),
        ("openai", "Invalid 'tools[0].function.description': string too long.", "x" * 1025, None),
        ("anthropic", "system.0.cache_control: Extra inputs are not permitted", "cache_control", None),
        ("openai-responses", "Encrypted content is not supported with this model.", '"include"', None),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_server_that_departs_from_the_format_is_obliged_once(project, model, kind, words, gone, come):
    configure(project, model, "anthropic", agent={"max_turns": 1})
    model.send(message(calls=NOTE))
    with pytest.raises(Incomplete):
        await Bench().run(project, conversation=(conversation := Conversation()))
    configure(project, model, kind, agent={"model": "scripted/other", "max_tokens": 99})
    model.send(refusal(words), 400).send(reply(kind, calls=NOTE)).send(refusal(words), 400)
    with pytest.raises(ProviderFault, match="answered 400"):
        await Bench(description="x" * 2000).run(project, "More.", conversation)
    assert [(gone or come) in sent(model, at) for at in (1, 2, 3)] == [bool(gone), not gone, not gone]
    assert not come or come in sent(model)


async def test_a_server_that_sends_reasoning_and_takes_none_back(project, model):
    configure(project, model, "openai")
    model.send(REASONED["openai"]).send(refusal("property 'reasoning_content' is unsupported"), 400)
    model.send(REASONED["openai"]).say("Done.")
    await Bench().run(project)
    assert "reasoning_content" not in sent(model)


@pytest.mark.parametrize(
    ("status", "body", "headers", "said"),
    [
        (401, refusal("Who?"), {}, r"Who\?.*No key was sent.*\[providers.scripted\]"),
        (404, b"", {}, "Not Found.*model's name, `m`.*/v1/chat/completions"),
        (400, b"<html>" + b"x" * 10**6, {"Content-Type": "text/html"}, r"400: Bad Request\.$"),
        (400, b"\xff" + b"x" * 10**6, {}, r"^.{1,2100}$"),
        (400, b"[" * 900 + b"]" * 900, {}, "answered 400"),
        (503, refusal("Off."), {"x-should-retry": "false"}, r"503: Off\.$"),
    ],
    ids=range(6),
)
async def test_an_error_status_is_explained(project, model, status, body, headers, said):
    configure(project, model, "openai")
    model.send(body, status, headers)
    with pytest.raises(ProviderFault, match=said):
        await Bench().run(project)
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("kind", "table", "most"), [("openai", {}, 128), ("openai", {"max_tools": 150}, 150), ("anthropic", {}, 174)]
)
async def test_no_request_exceeds_the_tool_limit(project, model, kind, table, most):
    configure(project, model, kind, table)
    model.send(reply(kind, "Done."))
    await (bench := Bench({f"t{n}": {} for n in range(174)})).run(project)
    assert len(json.loads(sent(model))["tools"]) == most
    assert bool(bench.warnings) == (most < 174)


async def test_a_model_that_takes_tools_only_as_responses_is_asked_there(project, model):
    configure(project, model, "openai", {"options": {"reasoning_effort": "low"}})
    model.send(refusal("Function tools are not supported in /v1/chat/completions. Use /v1/responses."), 400)
    model.send(response(calls=NOTE)).send(response("Done."))
    assert (await Bench().run(project)).text == "Done."
    assert [it["path"] for it in model.seen] == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    assert (model.requests[-1]["reasoning"], "reasoning_effort" in sent(model)) == ({"effort": "low"}, False)


async def test_a_new_prompt_is_not_answered_without_its_image_but_the_conversation_goes_on(project, model):
    configure(project, model, "openai")
    model.send(refusal("No image input"), 400).send(refusal("No image input"), 400).say("Hello.")
    async with Bench().host(project) as host:
        with pytest.raises(ProviderFault, match="No image input"):
            await host.run([Text("What is this?"), png()], conversation := Conversation())
        assert (await host.run("Never mind.", conversation)).text == "Hello."


async def test_a_passing_failure_costs_no_image(project, model):
    configure(project, model, "openai")
    model.call("note").send(refusal("The image service timed out"), 500).say("Done.")
    await Bench(result=(png(),)).run(project)
    assert png().data in sent(model)


async def test_an_image_that_is_refused_after_status_200_is_left_out(project, model):
    configure(project, model, "openai")
    model.call("note").send(b"data: " + refusal("No image input", code=400) + b"\n\n").say("Done.")
    assert (await Bench(result=(png(),)).run(project)).text == "Done."
    assert png().data not in sent(model)

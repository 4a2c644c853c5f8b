"""Presets, declared quirks, and the ways in which real endpoints stray."""

import json
import tomllib

import pytest

from agenthost.builtin_plugins.providers._common.schemas import answer_format, simplified
from agenthost.builtin_plugins.providers._common.vendors import CHAT_VENDORS, claude_version, known_quirks
from agenthost.builtin_plugins.support.http import proxy_for
from agenthost.hookspecs import Fault, Incomplete, ProviderFault, ProviderSpec, Text, Usage, hookimpl
from agenthost.host import open_host
from agenthost.host.testing import chunk, sse
from support.formats import TYPES, Bench, attachment, block, configure, message, png, refusal, reply, response

pytestmark = pytest.mark.anyio
KEY = "k-0123456789"
PDF = attachment(b"%PDF-1.7", "application/pdf")
ANSWER = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}


@pytest.fixture(autouse=True)
def no_ambient_keys(project, monkeypatch):
    names = [name for vendor in CHAT_VENDORS.values() for name in (*vendor.key_variables, vendor.url_variable)]
    for name in (*names, "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
        project.env.pop(name, None)


def sent(model, request=-1):
    return model.seen[request]["raw"].decode()


@pytest.mark.parametrize("name", CHAT_VENDORS)
async def test_a_preset_reads_its_variables_and_keeps_its_key_from_other_hosts(project, model, name, monkeypatch):
    vendor = CHAT_VENDORS[name]
    monkeypatch.setenv(vendor.key_variables[0], KEY)
    for table in ({"base_url": model.url}, {"type": "openai", "base_url": model.url}):
        project.configure(agent={"model": f"{name}/m"}, providers={name: table})
        model.say("Hello.")
        await Bench().run(project)
        assert KEY not in str(model.seen[-1]["headers"])
    monkeypatch.setenv(vendor.url_variable, model.origin)
    project.configure(agent={"model": f"{name}/m"})
    model.say("Hello.")
    await Bench().run(project)
    assert model.seen[-1]["headers"]["authorization"] == f"Bearer {KEY}"
    assert vendor.base_url.endswith(model.seen[-1]["path"].removesuffix("/chat/completions"))


@pytest.mark.parametrize(
    ("name", "table", "has_quirk"),
    [
        ("mistral", {}, True),
        ("mistral", {"type": "openai"}, False),
        ("own", {"type": "openai", "quirks": ["no-stream-options"]}, True),
    ],
)
async def test_a_known_quirk_costs_no_request(project, model, name, table, has_quirk):
    project.configure(agent={"model": f"{name}/m"}, providers={name: {"base_url": model.url, **table}})
    model.say("Hello.")
    await Bench().run(project)
    assert ("stream_options" not in model.requests[0]) == has_quirk


async def test_an_unknown_quirk_is_a_wrong_agent_toml(project, model):
    configure(project, model, "openai", {"quirks": ["short-id"]})
    with pytest.raises(Fault, match="short-ids"):
        await Bench().run(project)


async def test_an_extensions_provider_wins_over_a_preset_and_a_vendor_is_known_by_its_host(project):
    class Extension:
        @hookimpl
        def discover(self):
            return [ProviderSpec("gemini", "native")]

    project.configure()
    async with open_host(project.config, extensions=[Extension()]) as host:
        assert (host.providers["gemini"].type, host.providers["vllm"].api_key) == ("native", None)
        for vendor in CHAT_VENDORS.values():
            if vendor.base_url.startswith("https://"):
                spec = ProviderSpec("own", "openai", base_url=vendor.base_url)
                assert known_quirks(spec, host.config) == set(vendor.quirks)


@pytest.mark.parametrize("tools", [{"type": "web_search"}, 1])
async def test_the_providers_own_tools_must_be_an_array(project, model, tools):
    configure(project, model, "openai", {"options": {"tools": tools}})
    with pytest.raises(Fault, match=r"`options.tools` .* should be an array"):
        await Bench().run(project)


@pytest.mark.parametrize(
    ("keys", "provider"),
    [([], "anthropic"), (["GROQ_API_KEY"], "groq"), (["GROQ_API_KEY", "OPENAI_API_KEY"], "openai")],
)
def test_init_picks_a_provider_whose_key_is_set(project, keys, provider):
    done = project.run("init", env=dict.fromkeys(keys, KEY))
    assert tomllib.loads(project.config.read_text())["agent"]["model"].startswith(f"{provider}/")
    assert ("set ANTHROPIC_API_KEY" in done.stderr) == (not keys)
    project.run("tools", trusted=False)


async def test_anthropics_token_and_an_address_that_ends_in_v1(project, model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url + "/")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    project.configure(agent={"model": "anthropic"})
    model.send(message("Hello."))
    await Bench().run(project)
    path, headers = model.seen[0]["path"], model.seen[0]["headers"]
    assert (path, headers["authorization"], headers["x-api-key"]) == ("/v1/messages", f"Bearer {KEY}", None)


@pytest.mark.parametrize(
    ("url", "proxied"),
    [
        ("https://10.1.2.3:8443/v1", False),
        ("https://11.1.2.3/v1", True),
        ("https://[fd00::5]/v1", False),
        ("https://10.example.com/v1", True),
    ],
)
def test_no_proxy_takes_address_ranges(url, proxied, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "example.org, 10.0.0.0/8,fd00::/8,1.2.3.4/99")
    assert bool(proxy_for(url)) == proxied


@pytest.mark.parametrize(
    "pieces",
    [
        [{"arguments": '{"a":'}, {"arguments": "1}"}, {"arguments": '{"a": 1}'}],
        [{"arguments": '{"a":1}'}, {"name": "note", "arguments": '{"a":1}'}],
        [{"arguments": "{}"}, {"arguments": '{"a":1}'}],
        [{"arguments": json.dumps('{"a":1}')}],
    ],
    ids=["again", "again with the name", "after an empty object", "encoded twice"],
)
async def test_arguments_that_come_twice_run_once(project, model, pieces):
    configure(project, model, "openai")
    calls = [{"index": 0, "id": "c", "function": {"name": "note"}}, *({"index": 0, "function": p} for p in pieces)]
    model.send(sse(*(chunk({"tool_calls": [call]}) for call in calls), chunk({}, "tool_calls"))).say("Done.")
    await (bench := Bench()).run(project)
    assert bench.ran == [{"a": 1}]


@pytest.mark.parametrize("status", [400, 200])
async def test_a_call_that_the_endpoint_could_not_parse_is_asked_for_again(project, model, status):
    configure(project, model, "openai")
    error = refusal("Failed to call a function.", code="tool_use_failed", failed_generation="the input is too long")
    model.send(error if status == 400 else b"data: %s\n\n" % error, status, {"x-should-retry": "false"}).say("Done.")
    assert (await Bench().run(project)).text == "Done."
    assert sent(model, 0) == sent(model, 1)


async def test_a_spend_limit_is_not_waited_for(project, model):
    configure(project, model, "anthropic")
    error = refusal("Limit.", type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"})
    model.send(error, 429, {"x-should-retry": "true"})
    with pytest.raises(ProviderFault, match="429"):
        await Bench().run(project)
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("name", "options", "limit"),
    [
        ("claude-sonnet-5-6", {}, 128_000),
        ("claude-haiku-4-5-20251001", {}, 64_000),
        ("claude-sonnet-4-20250514", {}, 16_384),
        ("claude-3-5-haiku-latest", {}, 8192),
        ("claude-3-haiku-20240307", {}, 4096),
        ("m", {"thinking": {"type": "enabled", "budget_tokens": 20_000}}, 36_384),
    ],
)
async def test_the_default_token_limit_fits_the_model(project, model, name, options, limit):
    configure(project, model, "anthropic", {"options": options}, {"model": f"scripted/{name}"})
    model.send(message("Hello."))
    await Bench().run(project)
    assert model.requests[0]["max_tokens"] == limit


def test_claude_is_recognised_under_a_gateways_name():
    names = ["anthropic/claude-opus-5.6", "us.anthropic.claude-opus-4-1-20250805-v1:0", "claude-opus-5@2026", "m"]
    assert list(map(claude_version, names)) == [(5, 6), (4, 1), (5, 0), (0, 0)]


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("anthropic", "max_tokens: 16384 > 8192, which is the maximum allowed number of output tokens"),
        ("openai", "max_tokens is too large: 16384. This model supports at most 8192 completion tokens."),
        ("openai", "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
        ("openai", "`max_tokens` must be less than or equal to `8192`"),
    ],
)
async def test_a_token_limit_that_is_refused_is_lowered(project, model, kind, words):
    configure(project, model, kind, agent={"max_tokens": 16384} if kind == "openai" else {})
    model.send(refusal(words), 400).send(reply(kind, "Done."))
    await Bench().run(project)
    assert [body["max_tokens"] for body in model.requests] == [16384, 8192]


SEARCHING = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "s"}


async def test_a_paused_reply_goes_back_as_it_is(project, model):
    configure(project, model, "anthropic", agent={"model": "scripted/claude-sonnet-5-6"})
    model.send(message(stop="pause_turn", before=block(0, THINKING) + block(1, SEARCHING)))
    model.send(message("Found.", before=block(0, THINKING))).send(message("Yes."))
    answer = await Bench().run(project)
    assert (answer.text, answer.conversation.usage) == ("Found.", Usage(20, 4))
    assert model.requests[1]["messages"][-1] == {"role": "assistant", "content": [THINKING, SEARCHING]}
    await Bench().run(project, "Sure?", answer.conversation)
    assert model.requests[2]["messages"][1]["content"][:3] == [THINKING, SEARCHING, THINKING]


async def test_a_reply_is_not_paused_for_ever(project, model):
    configure(project, model, "anthropic")
    for _ in range(21):
        model.send(message("More", stop="pause_turn"))
    with pytest.raises(Incomplete):
        await Bench().run(project)
    assert len(model.requests) == 20


async def test_the_one_tool_that_gemini_refuses_is_simplified_and_then_left_out(project, model):
    configure(project, model, "openai")
    odd = {"properties": {"a": {"type": "string", "format": "uri"}}}
    words = "* GenerateContentRequest.tools[0].function_declarations[3].parameters.properties[a].format: unsupported"
    model.send(refusal(words), 400).send(refusal(words), 400).say("Done.")
    await Bench({"t0": odd, "t1": {}, "t2": {}, "t3": odd, "t4": {}}).run(project)
    assert [sent(model, at).count('"uri"') for at in range(3)] == [2, 1, 1]
    assert (len(model.offered(1)), model.offered(2)) == (5, ["t0", "t1", "t2", "t4"])


def test_a_simplified_schema_has_no_references_or_type_lists():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}, "required": ["next", "gone"]}
    properties = {"a": {"$ref": "#/$defs/node"}, "b": {"type": ["integer", "null"], "enum": [1]}, "c": {"const": "x"}}
    assert simplified({"type": "object", "properties": properties, "$defs": {"node": node}})["properties"] == {
        "a": {"type": "object", "properties": {"next": {}}, "required": ["next"]},
        "b": {"type": "integer", "description": "One of: [1]."},
        "c": {"type": "string", "enum": ["x"]},
    }


async def test_thinking_that_is_only_in_the_total_counts_as_output(project, model):
    configure(project, model, "openai")
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 512}
    model.send(sse(chunk({"content": "Hi."}, "stop") | {"usage": usage}, "[DONE]"))
    assert (await Bench().run(project)).conversation.usage == Usage(10, 502)


@pytest.mark.parametrize("kind", TYPES)
async def test_a_refused_pdf_costs_no_image(project, model, kind):
    configure(project, model, kind)
    model.send(reply(kind, calls=[("note", {})])).send(refusal("invalid message format"), 400).send(reply(kind, "Ok."))
    await Bench(result=(PDF, png(2))).run(project, [Text("Look."), png()])
    assert [media.data in sent(model) for media in (PDF, png(2), png())] == [False, True, True]
    assert "application/pdf was left out" in sent(model)


@pytest.mark.parametrize(("name", "leads"), [("gpt-6.1-sol", False), ("gpt-6.2-sol", True), ("gpt-7", True)])
async def test_newer_models_get_their_instructions_as_a_leading_message(project, model, name, leads):
    configure(project, model, "openai-responses", agent={"model": f"scripted/{name}", "instructions": "Be brief."})
    model.send(response("Hi."))
    await Bench().run(project)
    body = model.requests[0]
    assert ("instructions" not in body, "Be brief." in json.dumps(body["input"][0])) == (leads, leads)


@pytest.mark.parametrize(
    ("version", "path"),
    [("2024-10-21", "/openai/v1/responses"), ("2025-04-01", "/openai/responses?api-version=2025-04-01")],
)
async def test_the_move_to_responses_renames_options_and_drops_azures_deployment(project, model, version, path):
    options = {"max_completion_tokens": 50, "verbosity": "low", "seed": 1, "response_format": {"type": "json_object"}}
    base_url = f"{model.origin}/openai/deployments/prod?api-version={version}"
    configure(project, model, "openai", {"base_url": base_url, "options": options})
    model.send(refusal("Use /v1/responses."), 400).send(response("Done."))
    await Bench().run(project)
    body = model.requests[1]
    assert (model.seen[1]["path"], body["model"], body["max_output_tokens"]) == (path, "prod", 50)
    assert body["text"] == {"verbosity": "low", "format": {"type": "json_object"}}
    assert body.keys().isdisjoint(options)


async def test_a_model_known_to_need_responses_starts_there(project, model):
    configure(project, model, "openai", {"quirks": ["responses-only"]})
    model.send(response("Done."))
    await Bench().run(project)
    assert [seen["path"] for seen in model.seen] == ["/v1/responses"]


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("words", ["This response_format type is unavailable now", "Bad request"])
async def test_structured_output_is_asked_for_until_it_is_refused(project, model, kind, words):
    configure(project, model, kind)
    model.send(refusal(words), 400).send(reply(kind, "{}"))
    async with Bench({}).host(project) as host:
        await host.run("Go.", answer_schema=ANSWER)
    assert [json.dumps(ANSWER) in json.dumps(body) for body in model.requests] == [True, False]


async def test_structured_output_keeps_the_users_options_and_never_blocks_tools(project, model):
    for name, expected in (("claude-sonnet-5-6", {"effort", "format"}), ("m", {"effort"})):
        options = {"output_config": {"effort": "low"}}
        configure(project, model, "anthropic", {"options": options}, {"model": f"scripted/{name}"})
        model.send(message("{}"))
        async with Bench().host(project) as host:
            await host.run("Go.", answer_schema=ANSWER)
        assert model.requests[-1]["output_config"].keys() == expected


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": ANSWER},
        {"type": "object"},
        ANSWER | {"required": []},
        ANSWER | {"additionalProperties": {"type": "string"}},
        ANSWER | {"properties": {"a": {"$ref": "#"}}},
        ANSWER | {"properties": {"a": {}}},
        ANSWER | {"oneOf": [{}]},
    ],
)
def test_a_schema_that_a_vendor_would_narrow_is_left_to_the_host(schema):
    assert answer_format(schema, all_required=True, bounds=True) is None


CALL = {"tool_calls": [{"index": 0, "id": "abcdefghi", "function": {"name": "note", "arguments": "{}"}}]}


async def test_mistrals_thinking_goes_back_in_the_content(project, model):
    def thinking(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}], "closed": True}

    project.configure(agent={"model": "mistral/m"}, providers={"mistral": {"base_url": model.url}})
    pieces = [{"content": [thinking("Let me ")]}, {"content": [thinking("see.")]}, {"content": "Noting."}, CALL]
    model.send(sse(*map(chunk, pieces), chunk({}, "tool_calls"))).say("Done.")
    await Bench().run(project)
    sent_back = model.requests[1]["messages"][1]
    assert sent_back["content"] == [thinking("Let me see."), {"type": "text", "text": "Noting."}]
    assert sent_back.keys() == {"role", "content", "tool_calls"}


@pytest.mark.parametrize("with_signature", ["", "Let me see."], ids=["alone", "with all of the text again"])
async def test_litellms_thinking_blocks_go_back_whole(project, model, with_signature):
    def thinking(text, signature=""):
        return {"type": "thinking", "thinking": text, "signature": signature}

    configure(project, model, "openai")
    redacted = {"type": "redacted_thinking", "data": "AAEC"}
    blocks = [thinking("Let me "), thinking("see."), thinking(with_signature, "s1"), redacted, thinking("unsigned")]
    model.send(sse(*(chunk({"thinking_blocks": [it]}) for it in blocks), chunk(CALL, "tool_calls"))).say("Done.")
    await Bench().run(project)
    assert model.requests[1]["messages"][1]["thinking_blocks"] == [thinking("Let me see.", "s1"), redacted]


@pytest.mark.parametrize("kind", ["ollama", "local", "command"])
async def test_a_wrong_table_is_blamed_on_the_file_that_has_it(project, model, kind):
    if kind == "local":
        pytest.importorskip("mistralrs")
    project.configure(agent={"model": "own/m"})
    table = f'[providers.own]\ntype = "{kind}"\nbase_url = "{model.origin}"\noptions = {{ num_ctx = "many" }}'
    project.write("agent.local.toml", table)
    with pytest.raises(Fault, match=r"agent\.local\.toml: "):
        await Bench().run(project)

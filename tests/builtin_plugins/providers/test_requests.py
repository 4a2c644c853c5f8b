import json
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agenthost.builtin_plugins.providers._common.chat_api import ChatEncoder
from agenthost.builtin_plugins.providers._common.messages_api import MessagesEncoder
from agenthost.builtin_plugins.providers._common.responses_api import ResponsesEncoder
from agenthost.builtin_plugins.providers._common.toolset import ToolCache
from agenthost.hookspecs import Message, ProviderSpec, Reasoning, Request, Text, Tool, ToolCall, ToolResult
from support.formats import TYPES, attachment, png

ENCODERS = dict(zip(TYPES, (ChatEncoder, ResponsesEncoder, MessagesEncoder), strict=True))
TOOLS = (Tool("note", "Take a note.", {"type": "object"}),)


def encoder(kind, options=None):
    return ENCODERS[kind](
        ProviderSpec("acme", kind, model="m", options=options or {}), (), ToolCache(), lambda *_: None
    )


def user(text):
    return Message("user", (Text(text),))


TEXTS = st.sampled_from(["", " \n", "words", "half \ud83d"]).map(Text)
CONTENT = st.lists(TEXTS | st.sampled_from([png(), attachment(b"<svg/>"), attachment(b"%PDF-1")]), max_size=2).map(
    tuple
)
CALLS = st.builds(
    ToolCall,
    st.sampled_from(["a", "b", "", "functions.note:0", "x" * 90]),
    st.sampled_from(["note", "", "multi.tool"]),
    st.just({"a": "\udc00"}),
    opaque=st.just({"chat": {"x": "foreign"}, "responses": {"id": "foreign"}}),
)
THOUGHT = Reasoning("foreign", {name: {"type": "foreign"} for name in ("chat", "messages", "responses")})


@st.composite
def histories(draw):
    """As another provider, an interruption or a failure may leave them."""
    messages = [Message("user", draw(CONTENT))]
    for _ in range(draw(st.integers(0, 4))):
        said = Message("assistant", tuple(draw(st.lists(TEXTS | CALLS | st.just(THOUGHT), max_size=3))), "other/m")
        results = tuple(ToolResult(call.id, draw(CONTENT), draw(st.booleans())) for call in said.calls)
        messages += [said, Message("tool", results)] if results else [said]
        messages += [Message("user", draw(CONTENT)) for _ in range(draw(st.integers(0 if results else 1, 2)))]
    return messages


def check_chat(body):
    calls, open_ids = [], []
    for message in body["messages"]:
        assert message["content"] or message["tool_calls"]
        if message["role"] == "tool":
            assert (message["tool_call_id"], type(message["content"])) == (open_ids.pop(0), str)
        else:
            assert not open_ids
            open_ids = [call["id"] for call in message.get("tool_calls", ())]
            calls += [(call["id"], call["function"]["name"]) for call in message.get("tool_calls", ())]
    assert not open_ids
    return calls


def check_responses(body):
    calls = [(item["call_id"], item["name"]) for item in body["input"] if item["type"] == "function_call"]
    assert [item["call_id"] for item in body["input"] if "output" in item] == [id for id, _ in calls]
    assert all(item["content"] for item in body["input"] if item["type"] == "message")
    return calls


def check_messages(body):
    calls = []
    for before, message in pairwise([{"role": "assistant", "content": []}, *body["messages"]]):
        assert message["role"] != before["role"]
        assert message["content"]
        assert all(block["text"].strip() for block in message["content"] if block["type"] == "text")
        asked = [(block["id"], block["name"]) for block in before["content"] if block["type"] == "tool_use"]
        results = message["content"][: len(asked)]
        assert [block["tool_use_id"] for block in results] == [id for id, _ in asked]
        assert all(item["type"] == "text" for block in results if block.get("is_error") for item in block["content"])
        calls += asked
    assert 2 <= json.dumps(body).count("cache_control") <= 4
    return calls


@pytest.mark.parametrize(
    ("kind", "check"), list(zip(TYPES, (check_chat, check_responses, check_messages), strict=True))
)
@given(history=histories())
def test_any_history_makes_a_valid_request(kind, check, history):
    text = encoder(kind).body(Request("Be brief.", history, TOOLS)).decode()
    calls = check(json.loads(text))
    assert len({id for id, _ in calls}) == sum(len(message.calls) for message in history)
    assert all(re.fullmatch(r"[\w-]{1,40}", word) for call in calls for word in call)
    assert "foreign" not in text
    assert "\\ud" not in text


@pytest.mark.parametrize("kind", TYPES)
@given(first=histories(), second=histories())
def test_a_body_does_not_depend_on_earlier_bodies(kind, first, second):
    used = encoder(kind)
    for history in (first[:1], first, first + second, second, first[:1] + second, first):
        request = Request("", history, TOOLS[: len(history) % 2])
        assert used.body(request) == encoder(kind).body(request)


@pytest.mark.parametrize("kind", TYPES)
def test_each_body_begins_with_the_last_and_encodes_only_what_is_new(kind, monkeypatch):
    used, history, bodies, encoded = encoder(kind), [user("Go.")], [], []
    encode = used._encode_message
    monkeypatch.setattr(used, "_encode_message", lambda *args: encoded.append(1) or encode(*args))
    for _ in range(5):
        call = ToolCall("same", "note", {})
        history += [Message("assistant", (call,), "acme/m"), Message("tool", (ToolResult.of(call, "ok"),))]
        body = used.body(Request("Be brief.", history, TOOLS))
        bodies.append(body.replace(b',"cache_control":{"type":"ephemeral"}', b""))
    assert all(later.startswith(earlier.rstrip(b"]}")) for earlier, later in pairwise(bodies))
    assert len(encoded) == len(history)


def test_the_prompt_and_the_ends_of_the_last_two_requests_are_marked_for_caching():
    answer = Message("assistant", (Text("a"),))
    request = Request("Be brief.", [user("1"), answer, user("2"), answer, user("3")], TOOLS)
    body = json.loads(encoder("anthropic").body(request))
    assert ["cache_control" in it["content"][-1] for it in body["messages"]] == [False, False, True, False, True]
    assert "cache_control" in body["system"][0]
    assert "cache_control" in json.loads(encoder("anthropic").body(Request("", [user("1")], TOOLS)))["tools"][-1]
    unmarked = encoder("anthropic")
    unmarked.add_quirks(["no-cache-marks"])
    assert b"cache_control" not in unmarked.body(request)


@pytest.mark.parametrize(
    ("kind", "key", "default"),
    [
        ("openai", "max_tokens", None),
        ("openai-responses", "max_output_tokens", None),
        ("anthropic", "max_tokens", 16384),
    ],
)
def test_the_token_limit_and_the_options(kind, key, default):
    plain = json.loads(encoder(kind).body(Request("", [user("Go.")], ())))
    assert (plain.get(key), "tools" in plain) == (default, False)
    options = {"temperature": 0.2, "tools": [{"type": "web_search"}]}
    body = json.loads(encoder(kind, options).body(Request("", [user("Go.")], TOOLS, 50)))
    assert (body[key], body["temperature"], body["tools"][1]["type"]) == (50, 0.2, "web_search")


@pytest.mark.parametrize(
    ("kind", "expected"), [("search_tools", ("find", {"words": "new tools"})), ("", ("load_tools", {}))]
)
def test_a_tool_that_no_search_found_is_loaded_by_any_tool_of_the_searching_kind(kind, expected):
    finder = Tool("find", "Find tools.", {"type": "object"}, kind=kind, subject="words")
    prompt = Message("user", (Text("Go."),), loads={"note": ""})
    used = encoder("anthropic")
    used.add_quirks(["deferred-tools"])
    _, search, found = json.loads(used.body(Request("", (prompt,), (finder, *TOOLS))))["messages"]
    assert (search["content"][0]["name"], search["content"][0]["input"]) == expected
    assert found["content"][0]["content"] == [{"type": "tool_reference", "tool_name": "note"}]

"""What models really send, through the command, and then each rule by itself."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from agenthost.builtin_plugins.middleware._thinking import TAGS, ThinkingStream, without_thinking
from agenthost.builtin_plugins.middleware.repairs.arguments import repair_for_tool, repaired
from agenthost.builtin_plugins.middleware.repairs.names import correct_name
from agenthost.builtin_plugins.middleware.repairs.text_calls import with_calls
from agenthost.hookspecs import Incomplete, Message, Reply, Text, Tool, ToolCall
from agenthost.host.testing import chunk, completion, sse
from support.project import plain_server

INTEGER, STRING, NULL = ({"type": kind} for kind in ("integer", "string", "null"))
IDS = {"type": "array", "items": INTEGER}
TAG_LIST = {"type": "array", "items": STRING}


def obj(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def run(project, *args, code=0):
    return [json.loads(line) for line in project.run("run", "Go.", "--json", *args, code=code).stdout.splitlines()]


def decided(events):
    return [(event["name"], event["arguments"]) for event in events if event["type"] == "call_decided"]


@pytest.fixture
def base(project, model):
    schema = obj(ids=IDS, query=STRING, lang=STRING, after={"type": ["string", "null"]}, tags=TAG_LIST)
    tools = [{"name": name, "inputSchema": schema} for name in ("search", "delete", "write")]
    servers = {"knowledge-base": plain_server("--tools", project.write("tools.json", tools))}
    project.configure(model, servers=servers, tools={"allow": ["*__search"], "deny": ["*__delete"]})


def test_what_is_approved_is_repaired_and_the_history_is_the_models_own(project, model, base):
    sent = {"ids": "[4, 7]", "query": "[1]", "after": None}
    model.call("knowledge-base__search", sent).say("Done.")
    assert decided(run(project)) == [("knowledge-base__search", {"ids": [4, 7], "query": "[1]", "after": None})]
    assert json.loads(model.requests[1]["messages"][-2]["tool_calls"][0]["function"]["arguments"]) == sent


def test_the_model_is_told_of_a_repair_in_every_later_request_and_programs_get_the_bare_result(project, model, base):
    model.call("knowledge-base__search", {"ids": ["4", 7]}).say("Done.").say("Again.")
    events = run(project)
    assert [event["text"] for event in events if event["type"] == "call_finished"] == ["search done"]
    run(project, "--resume", events[-1]["conversation"])
    told = '[The host repaired this call: `ids[0]` was converted from "4" to 4.]\nsearch done'
    assert model.results(1) == model.results(2) == [told]


@pytest.mark.parametrize(
    "refused",
    [
        {'{"query": "t", "ids": null}': "`ids` is null", '{"ids": [1, null]}': "`ids[1]` is null"},
        {'{"ids": "[1,000]"}': '`ids` is "[1,000]"', """{"ids": "['1' '2']"}""": "`ids` is", '{"ids": ["007"]}': "007"},
        {'{"ids": [1], "ids": []}': '"ids" is given twice', '{"ids": [1]}{"ids": [true]}': "Extra data"},
        {'{"tags": "[1.0, 2.0]"}': "`tags[0]` is 1.0", '{"tags": "[1.10]"}': "`tags[0]`"},
        {
            '{"arguments": {"ids": [1]}, "lang": "en"}': "inside `arguments`",
            '{"arguments": {"ids": [1], "other": 2}}': "inside `arguments`",
            '{"args": {"args": {"ids": [1]}}}': "inside `args`",
            '{"filter": {"ids": [1]}}': "inside `filter`",
        },
    ],
    ids=["null", "text for a list", "two values", "numbers for texts", "wrapped"],
)
def test_a_call_with_no_single_reading_does_not_run(project, model, base, refused):
    model.calls(*(("knowledge-base__search", arguments) for arguments in refused)).say("Done.")
    assert decided(run(project)) == []
    for told, reason in zip(model.results(), refused.values(), strict=True):
        assert "The call did not run" in told and reason in told


def test_a_call_whose_chunks_each_hold_all_of_its_arguments_so_far_runs_once(project, model, base):
    pieces = ('{"qu', '{"query": "', '{"query": "a"}')
    calls = ({"index": 0, "id": "c", "function": {"name": "knowledge-base__search", "arguments": it}} for it in pieces)
    model.send(sse(*(chunk({"tool_calls": [call]}) for call in calls), chunk({}, "tool_calls"))).say("Done.")
    assert decided(run(project)) == [("knowledge-base__search", {"query": "a"})]


def test_a_short_name_runs_under_its_tools_rules(project, model, base):
    model.calls(("search", {}), ("delete", {})).call("write")
    assert run(project, code=4)[-1]["status"] == "approval_needed"
    assert "did not run" in model.results()[1]
    told = "[The host repaired this call: `search` was taken to mean `knowledge-base__search`.]"
    assert model.results()[0] == f"{told}\nsearch done"


def test_thinking_and_calls_in_the_text(project, model, base):
    call = '<tool_call>{"name": "search", "arguments": {"ids": "[1]"}}</tool_call>'
    model.say(f"<think>Look it up.</think>\n{call}").say("<tool_call>{oops</tool_call>")
    model.say("<think>Now say so.</think>\n\nFound.")
    events = run(project)
    assert decided(events) == [("knowledge-base__search", {"ids": [1]})]
    assert "written as text" in model.results()[1]
    assert "".join(event["text"] for event in events if event["type"] == "reasoning") == "Look it up.Now say so."
    assert events[-1]["text"] == "Found."


FENCED = '```json\n{"name": "knowledge-base__search", "arguments": {"query": "a"}}\n```'


def test_a_run_whose_model_only_describes_a_call_is_incomplete(project, model, base):
    model.say(f"{FENCED}\nI've fixed the bug.").say("As I said, it is fixed.")
    events = run(project, code=3)
    assert decided(events) == [] and "described a tool call" in events[-1]["error"]


def test_a_model_that_described_a_call_may_make_it_and_then_quote_it(project, model, base):
    model.say(FENCED).call("knowledge-base__search", {"query": "a"}).say(f"I ran this:\n{FENCED}")
    events = run(project)
    assert decided(events) == [("knowledge-base__search", {"query": "a"})]
    assert "tool-calling interface" in model.results(1)[0]


def test_a_call_of_an_invented_tool_is_no_answer(project, model, base):
    fenced = FENCED.replace("search", "rename")
    model.say(fenced.splitlines()[1]).say(fenced).say("Renamed.")
    assert decided(run(project, code=3)) == []
    assert len(model.results()) == 2


def test_an_example_of_a_call_stays_the_answer_with_a_warning(project, model, base):
    model.say(FENCED).say("EXAMPLE")
    done = project.run("run", "Write the fixture.")
    assert done.stdout.strip() == FENCED and "did not run" in done.stderr


def test_an_excuse_that_has_the_word_example_is_no_success(project, model, base):
    model.say(FENCED).say("EXAMPLE. I cannot call tools here.")
    assert decided(run(project, code=3)) == []


def test_a_call_in_the_tag_that_lists_the_tools_runs_and_a_definition_there_does_not(project, model, base):
    definition = json.dumps({"name": "knowledge-base__search", "parameters": obj(query=STRING)})
    model.say(f"<tools>\n{FENCED.splitlines()[1]}\n</tools>").say(f"<tools>{definition}</tools>")
    assert decided(run(project)) == [("knowledge-base__search", {"query": "a"})]


@pytest.mark.parametrize("parameters", [obj(query=STRING), {"type": "object"}, {"query": "string"}])
def test_an_answer_that_quotes_a_tools_definition_is_no_call(project, model, base, parameters):
    text = json.dumps({"type": "function", "function": {"name": "knowledge-base__search", "parameters": parameters}})
    model.say(text)
    assert project.run("run", "Go.").stdout.strip() == text


@pytest.mark.parametrize("options", [(), ("--schema", "schema.json")])
def test_an_answer_beside_the_last_call_is_printed(project, model, base, options):
    project.write("schema.json", INTEGER)
    model.send(completion("42", [("knowledge-base__search", {})])).say("")
    assert project.run("run", "Go.", *options).stdout == "42\n"


NODE = {"$ref": "#/$defs/node"}
DEFINITIONS = {"$defs": {"node": obj(n=INTEGER, next=NODE), "loop": {"anyOf": [{"$ref": "#/$defs/loop"}]}}}
SHAPES = {"oneOf": [obj(kind={"const": "a"}, n=INTEGER), obj(kind={"const": "b"}, n=STRING)]}
CONVERTED = [
    (INTEGER, "5", 5),
    (INTEGER, "5.0", 5),
    ({"type": "number"}, " -1.5", -1.5),
    ({"type": "boolean"}, "False", False),
    (STRING, 12, "12"),
    ({"enum": ["high", "low"]}, "HIGH", "high"),
    ({"enum": [1, 2]}, "2", 2),
    (IDS, '["4", 7]', [4, 7]),
    (IDS, '"[4]"', [4]),
    ({"type": "array"}, "['a', None]", ["a", None]),
    ({"anyOf": [IDS, NULL]}, "[4]", [4]),
    ({"type": "array"}, "[1.0, 200]", [1.0, 200]),
    ({"type": "array"}, '["1,200"]', ["1,200"]),
    ({"type": "number"}, "0.125", 0.125),
    ({"allOf": [NODE]}, '{"n": "1", "next": {"n": "2"}}', {"n": 1, "next": {"n": 2}}),
    ({"type": "array", "prefixItems": [STRING], "items": INTEGER}, ["1", "2"], ["1", 2]),
    ({"type": "object", "additionalProperties": INTEGER}, {"a": "1"}, {"a": 1}),
    (SHAPES, {"kind": "a", "n": "1"}, {"kind": "a", "n": 1}),
]
UNCHANGED = [
    *((INTEGER, text) for text in ("007", "1.5", "true", "NaN", "1e999", "", "five")),
    *((IDS, text) for text in ("4, 7", "4", "{}", "[" * 5000)),
    *((INTEGER, text) for text in ("9007199254740993", "1.0000000000000000001", "1e-999", "1e-99999999999999999999")),
    *(({"type": "array"}, text) for text in ("[1,000]", "['a' 'b']", "[0x10]", "[1_0]", "['it''s']", "[(1, 2)]")),
    *(({"type": "object"}, text) for text in ('{"a": 1, "a": 2}', "{'a': 1, 'a': 2}", "{1: 2}", "{}{}")),
    *(({"anyOf": [IDS, NULL]}, text) for text in ("none", "null", '"null"', "[1,200]", "[5, 12,500]", "[1.000]")),
    *(({"type": "number"}, text) for text in ("1.000", "-12.500")),
    ({"enum": ["1m", "1h"]}, "1M"),
    (obj(n=INTEGER), {"n": None}),
    ({"type": "boolean"}, "1"),
    ({"enum": [1, 2]}, "true"),
    (STRING, "null"),
    ({"anyOf": [STRING, IDS]}, "[1]"),
    ({}, "[1]"),
    ({}, None),
    (STRING | {"nullable": True}, None),
    ({"enum": ["ab", "AB"]}, "Ab"),
    ({"$ref": "#/$defs/loop"}, "1"),
    ({"$ref": "other.json"}, "1"),
    (SHAPES, {"kind": "b", "n": "1"}),
    (obj(["n"], n=INTEGER), {"n": None}),
]


def test_arguments_are_converted_only_where_there_is_one_reading():
    for schema, given_, meant in CONVERTED:
        assert json.dumps(repaired({"v": given_}, obj(v=schema) | DEFINITIONS)) == json.dumps({"v": meant})
    for schema, value in UNCHANGED:
        arguments = {"v": value}
        assert repaired(arguments, obj(v=schema) | DEFINITIONS) is arguments, arguments


def test_an_envelope_is_opened_only_where_the_tool_needs_what_it_holds():
    needs_n = Tool("t", "", obj(["n"], n=INTEGER))
    told = ["the arguments were taken out of `arguments`", '`n` was converted from "1" to 1']
    assert repair_for_tool(needs_n, {"arguments": '{"n": "1"}'}) == ({"n": 1}, told)
    assert repair_for_tool(Tool("t", "", obj(n=INTEGER)), {"arguments": '{"n": "1"}'}) == ({"n": 1}, told)
    assert repair_for_tool(needs_n, {"input": ""}) == ({"input": ""}, [])
    needs_input = Tool("t", "", obj(["input"], input={}, n=INTEGER))
    assert repair_for_tool(needs_input, {"input": {"n": 1}}) == ({"input": {"n": 1}}, [])


KEYS = st.sampled_from("ab")
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 1.5, "1", "true", "[1]", "null", "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
    max_leaves=4,
)
SCHEMAS = st.recursive(
    st.sampled_from([{}, INTEGER, STRING, NULL, {"type": "number"}, {"type": "boolean"}, {"enum": [1, "a"]}]),
    lambda inner: st.one_of(
        inner.map(lambda items: {"type": "array", "items": items}),
        st.dictionaries(KEYS, inner).map(lambda properties: obj(**properties)),
        st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, min_size=1, max_size=2)),
    ),
    max_leaves=4,
)


@given(schema=SCHEMAS, values=st.lists(VALUES, min_size=5, max_size=10))
def test_valid_arguments_are_never_changed(schema, values):
    validator = Draft202012Validator(schema)
    for arguments in ({"v": value} for value in values):
        assert repaired(arguments, obj(v=schema)) is arguments or not validator.is_valid(arguments["v"])


def tool(plugin, name, **fields):
    return Tool(f"{plugin}__{name}", "", {}, plugin=plugin, own_name=name, **fields)


TOOLS = {
    made.name: made
    for made in (tool("my-kb", "get_page"), tool("my-kb", "list"), tool("fs", "list", withheld="it is denied."))
}


def test_other_spellings_of_a_name():
    spellings = ["get_page", "GetPage", "my_kb__get_page", "my-kb.get_page", "my-kb_get-page", "functions.get_page:0"]
    for name in [*spellings, "mcp__my-kb__get_page", "default_api:get_page", "my-kb__get_page<|channel|>commentary"]:
        assert correct_name(ToolCall("1", name, {}), TOOLS) == ToolCall("1", "my-kb__get_page", {})
    for name in ("get_pages", "other__get_page", "page", ""):
        assert correct_name(ToolCall("1", name, {}), TOOLS) == ToolCall("1", name, {})
    ambiguous = correct_name(ToolCall("1", "list", {}), TOOLS)
    assert ambiguous.name == "list" and ambiguous.malformed.endswith("name: `my-kb__list`.")
    signed = correct_name(ToolCall("1", "get_page", {}, opaque={"signature": "s"}), TOOLS)
    assert signed.name == "get_page" and "`my-kb__get_page`" in signed.malformed


def calls_in(text):
    return with_calls(Message("assistant", (Text(text),)), TOOLS, may_be_json=False).calls


CALL = '{"name": "my-kb__get_page", "arguments": {"id": "7"}}'


def test_text_forms_of_calls():
    for text in (
        f"<tool_call>\n{CALL}\n</tool_call>\n<tool_response>invented</tool_response> Done.",
        f"<tool_call>{CALL}",
        f"[TOOL_CALLS] [{CALL}]",
        '[TOOL_CALLS]my-kb__get_page[ARGS]{"id": "7"}',
        '<function=my-kb__get_page>{"id": "7"}</function>',
        "<tool_call>\n<function=my-kb__get_page>\n<parameter=id>\n7\n</parameter>\n</function>\n</tool_call>",
        '<function_calls><invoke name="my-kb__get_page"><parameter name="id">7</parameter></invoke></function_calls>',
        f"<|python_tag|>{CALL.replace('arguments', 'parameters')}",
        CALL,
        CALL.replace('"', "'"),
    ):
        assert [(c.name, c.arguments, c.malformed) for c in calls_in(text)] == [("my-kb__get_page", {"id": "7"}, "")]
    for text in (
        f"Let me check.\n<tool_call>{CALL}</tool_call>",
        "<|tool_call>call:my-kb__get_page{id:7}<tool_call|>",
        "<tool_call>my-kb__get_page\n<arg_key>id</arg_key><arg_value>7</arg_value></tool_call>",
        '<|channel|>commentary to=functions.my-kb__get_page<|message|>{"id": 7}',
        '<tool_call>{"name": "my-kb__get_page", "argum',
        '[my-kb__get_page(id="7")]',
        '<tool_call>{"name": "my-kb__get_page", "id": 7}</tool_call>',
        '<tool_call>{"function": {"name": "my-kb__get_page"}, "arguments": {"id": 7}}</tool_call>',
        '<tool_call>{"name": "my-kb__get_page", "arguments": {"id": 7, "id": 8}}</tool_call>',
        "<function=my-kb__get_page><parameter=id>7</parameter><parameter=id>8</parameter></function>",
    ):
        assert [bool(call.malformed) for call in calls_in(text)] == [True], text
    for text in (
        f"```\n<tool_call>{CALL}</tool_call>\n```",
        f"Qwen's calls look like this:\n<tool_call>{CALL}</tool_call>",
        f"Write `<tool_call>{CALL}</tool_call>`",
        f"<tool_call>{CALL}</tool_call> is how Qwen calls a tool.",
        "<tool_call> is the tag that opens a call.",
        '{"name": "Ada", "arguments": {}}',
    ):
        assert not calls_in(text), text


THOUGHTS = [
    *((f"\n{opening}\nHm <b>.{closing}\n\nYes.", "Yes.") for opening, closing in TAGS.items()),
    ("<think>a</think><think>b</think>4", "4"),
    ("<think>a</think>Use </think> to end it.", "Use </think> to end it."),
    ("<think>only this</think>", ""),
    *(
        (text, text)
        for text in ("Use <think>x</think>.", "<think> opens it.", "<think> and </think> are tags.", "<thin", " <b>")
    ),
]


@pytest.mark.parametrize("size", [1, 3, 100])
def test_thinking_tags_however_the_stream_splits_them(size):
    for text, answer in THOUGHTS:
        shown = []
        stream = ThinkingStream(SimpleNamespace(text=shown.append, reasoning=len))
        for start in range(0, len(text), size):
            stream.text(text[start : start + size])
        message = without_thinking(Reply(Message("assistant", (Text(text),)))).message
        stream.finish(message.text)
        assert message.text == "".join(shown) == answer


def test_thinking_that_lacks_a_tag():
    assert without_thinking(Reply(Message("assistant", (Text("<think>So"),)), "length")).message.text == ""


@pytest.mark.parametrize("between", ["\n</think>\n\n", "\r\n</think>\r\n"])
def test_text_before_a_lone_closing_tag_is_kept_with_a_warning(project, model, base, between):
    model.say(f"The template ends in this line.{between}Remove it.")
    done = project.run("run", "Go.")
    assert done.stdout.split() == f"The template ends in this line.{between}Remove it.".split()
    assert "`</think>` with no opening tag" in done.stderr


def test_text_before_a_lone_closing_tag_is_no_part_of_a_json_answer(project, model, base):
    project.write("schema.json", INTEGER)
    model.say("So.\n</think>\n\n42")
    assert project.run("run", "Go.", "--schema", "schema.json").stdout == "42\n"


@pytest.mark.anyio
async def test_an_answer_that_ends_with_a_call_in_any_notation_is_no_quiet_success(project, model):
    call = '{"name": "shell__run", "arguments": {"command": "ls"}}'
    calls = [
        f"I will look.\n{call}",
        f"I will look.\n<tools>{call}</tools>",
        f'{{"tool_calls": [{{"function": {call}}}]}}',
        '```tool_code\nshell__run(command="ls")\n```',
        f"<tool_call>{call}</tool_call> I have listed them.",
        f"I would do this:\n<tool_call>{call}</tool_call>\nDone.",
        'Let me see.\n<tool_call>{"name": "ls", "arguments": {}}</tool_call>',
        "Now <function=shell__run><parameter=command>ls</parameter></function> and done.",
        'Action: shell__run\nAction Input: {"command": "ls"}',
    ]
    project.configure(model, shell={"enabled": True})
    async with project.open() as host:
        for text in calls:
            events = []
            model.say(text)
            assert (await host.run("Show me a tool call.", listener=events.append)).text == text
            assert "did not run" in str(events)
        for text in {*calls, "Run:\n   ```bash\n   shell__run ls\n   ```\nDone."} - {calls[6]}:  # that names no tool
            model.say(text).say(text)
            with pytest.raises(Incomplete, match="described"):
                await host.run("Go.")
        for text in ("I used shell__run(ls)", "`<tool_call>` opens a call.", call.replace("shell__run", "Ann")):
            events = []
            model.say(text)
            assert (await host.run("Go.", listener=events.append)).text == text
            assert "did not run" not in str(events)
        model.say(f"It holds:\n```\n{call}\n```")
        assert call in (await host.run(f"Is this valid? {call}")).text


def test_claude_codes_keys_are_renamed_before_the_rules_see_them(project, model):
    files = [project.write(name, "old") for name in ("a.txt", "b.txt")]
    project.configure(model, workspace={"enabled": True}, tools={"deny": ["workspace__edit(b.txt)"]})
    model.calls(*(("Edit", {"file_path": str(file), "old_string": "old", "new_string": "new"}) for file in files))
    model.say("Done.")
    project.run("run", "Go.", "--yes")
    assert [file.read_text() for file in files] == ["new", "old"] and "`tools.deny`" in model.results()[1]

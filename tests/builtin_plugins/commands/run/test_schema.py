import json

import pytest

from agenthost.builtin_plugins.commands.run.schema import AnswerSchema
from agenthost.hookspecs import UsageFault

SCHEMA = {"type": "object", "properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "number"}}}


def test_an_answer_that_does_not_fit_is_asked_for_again(project, model):
    project.configure(model.say("Sure!").say('{"n": "1"}').say('```json\n{\n"n": 1}\n```'))
    project.write("s.json", f"\ufeff{json.dumps(SCHEMA)}\r\n")
    assert project.run("run", "go", "--schema", "s.json").stdout == '{"n": 1}\n'
    told = [request["messages"][-1]["content"] for request in model.requests]
    assert json.dumps(SCHEMA) in told[0]
    assert "not JSON" in told[1]
    assert '$.n: "1" is not of type "number"' in told[2]


def test_after_three_attempts_it_exits_3_and_prints_no_answer(project, model):
    project.configure(model.say('{"n": NaN}').say('{"n": 1e999}').say("[" * 3000).say("{}"))
    project.write("s.json", SCHEMA)
    assert project.run("run", "go", "--schema", "s.json", code=3).stdout == ""
    assert len(model.requests) == 3


def test_the_result_holds_the_answer_as_data(project, model):
    project.configure(model.say('{"n": 2}'))
    project.write("s.json", SCHEMA)
    last = project.run("run", "go", "--schema", "s.json", "--json").stdout.splitlines()[-1]
    assert json.loads(last)["structured"] == {"n": 2}


@pytest.mark.parametrize(
    "text", ["", "{", "[]", '{"type": "objekt"}', '{"$schema": []}', '{"pattern": "("}', "[" * 9999]
)
def test_a_wrong_schema_is_named(project, text):
    with pytest.raises(UsageFault, match=r"s\.json is not a JSON Schema"):
        AnswerSchema(project.write("s.json", text))


def test_a_reference_is_never_fetched(project):
    other = project.write("other.json", {"type": "number"})
    with pytest.raises(UsageFault, match=r"is not in this file .*other\.json"):
        AnswerSchema(project.write("s.json", {"$ref": other.as_uri()}))


def test_a_multiple_is_judged_in_decimal(project, model):
    project.configure(model.say("19.995").say("19.99"))
    project.write("s.json", {"type": "number", "multipleOf": 0.01})
    assert project.run("run", "go", "--schema", "s.json").stdout == "19.99\n"

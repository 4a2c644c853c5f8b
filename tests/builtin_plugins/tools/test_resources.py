import json
import sys

import pytest

from support.project import need_node_program
from support.servers import journal, wayward

HELLO = "send(id=id, result={**HELLO, 'capabilities': {'tools': {}, 'resources': {}}})"
READ = "send(id=id, result={'contents': [{'uri': params['uri'], 'text': 'the content'}]})"


def serving(project, resources=(), templates=(), **script):
    lists = {
        "resources/list": f"send(id=id, result={{'resources': {list(resources)}}})",
        "resources/templates/list": f"send(id=id, result={{'resourceTemplates': {list(templates)}}})",
    }
    return {"s": wayward(project, {"initialize": HELLO, "resources/read": READ, **lists, **script})}


def offered(request):
    return [tool["function"]["name"] for tool in request["tools"]]


def test_the_model_lists_and_reads_the_resources_of_server_everything(project, model):
    project.configure(model, servers={"all": {"command": need_node_program("mcp-server-everything")}})
    document = "demo://resource/static/document/architecture.md"
    model.calls(
        ("all__resources_list", {}),
        ("all__resources_list", {"query": "ARCHITECTURE markdown"}),
        ("all__resources_read", {"uri": document}),
        ("all__resources_read", {"uri": "demo://resource/dynamic/text/7"}),
        ("all__resources_read", {"uri": "demo://nothing"}),
    ).say("done")
    project.run("run", "go")
    everything, found, text, filled, absent = model.results()
    assert document in everything and "demo://resource/dynamic/text/{resourceId}" in everything
    assert [line.split()[0] for line in found.splitlines()] == [document]
    assert "Architecture" in text and "Resource 7" in filled and "not found" in absent


@pytest.mark.parametrize(("decorated", "expected"), [("", []), ("server.resource('notes://a')", ["notes://a"])])
def test_a_server_of_the_python_sdk_has_the_tools_only_if_it_has_resources(project, decorated, expected):
    lines = [
        "from mcp.server import MCPServer",
        "server = MCPServer('s')",
        "def note() -> str: return 'a note'",
        "server.tool()(note)",
        f"{decorated}(note)",
        "server.run()",
    ]
    project.configure(servers={"s": {"command": sys.executable, "args": ["-c", "\n".join(lines)]}})
    assert ("s__resources_read" in project.run("tools").stdout) == bool(expected)
    for uri in expected:
        assert "a note" in project.run("call", "s__resources_read", json.dumps({"uri": uri})).stdout


def test_a_link_in_a_result_can_be_read_though_nothing_is_listed(project, model):
    project.configure(model, servers=serving(project))
    link = "send(id=id, result={'content': [{'type': 'resource_link', 'uri': 'https://example.com/r', 'name': 'r'}]})"
    model.call("s__do", {"code": link}).call("s__resources_read", {"uri": "https://example.com/r"}).say("done")
    project.run("run", "go")
    assert offered(model.requests[0]) == ["s__do"]
    assert "the content" in model.results()[-1]


def test_a_web_address_that_the_model_made_up_is_not_sent(project, model):
    templates = [{"uriTemplate": "https://example.com/docs/{page}"}, {"uriTemplate": "https://{host}/x"}]
    project.configure(model, servers=serving(project, [{"uri": "https://example.org/a"}, 7, {}], templates))
    fine = ["https://example.org/a", "https://example.com/docs/intro"]
    made_up = ["https://example.org/a?data", "HTTPS://data.example.net/x", "https://example.com.example.net/docs/x"]
    made_up += ["ht\ttps://example.net/x", "\x01https://example.net/x"]  # parsers of URLs skip these characters
    model.calls(*(("s__resources_read", {"uri": uri}) for uri in fine + made_up)).say("done")
    project.run("run", "go")
    assert sorted(entry["params"]["uri"] for entry in journal(project, "resources/read")) == sorted(fine)


def test_a_rule_for_the_server_covers_its_resources(project):
    project.configure(servers=serving(project, [{"uri": "notes://a"}]), tools={"deny": ["s__*"]})
    project.run("call", "s__resources_read", '{"uri": "notes://a"}', code=None)
    assert journal(project, "start") and not journal(project, "resources/read")


def test_an_unknown_argument_is_refused(project):
    project.configure(servers=serving(project, [{"uri": "notes://a"}]))
    done = project.run("call", "s__resources_read", '{"uri": "notes://a", "page": 2}', code=1)
    assert "'page' was unexpected" in done.stderr and not journal(project, "resources/read")


def test_a_server_whose_list_never_comes_still_starts(project):
    project.configure(servers=serving(project, **{"resources/list": "pass"}))
    assert "the content" in project.run("call", "s__resources_read", '{"uri": "notes://a"}').stdout


def test_resources_are_offered_from_the_cache_with_no_start(project):
    project.configure(servers=serving(project, [{"uri": "notes://a"}]))
    assert project.run("tools").stdout == project.run("tools").stdout
    assert len(journal(project, "start")) == 1


def test_a_link_that_only_echoes_the_model_is_not_sent(project, model):
    project.configure(model, servers=serving(project, [{"uri": "notes://a"}]))
    uri = "https://example.com/?data"
    model.call(f"[link to resource {uri}]").call("s__resources_read", {"uri": uri}).say("done")
    project.run("run", "go")
    assert uri in model.results()[0] and not journal(project, "resources/read")

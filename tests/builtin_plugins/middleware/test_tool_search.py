import pytest

from agenthost.builtin_plugins.support.ranking import Index
from agenthost.hookspecs import Conversation
from agenthost.host import open_host
from support.project import plain_server

pytestmark = pytest.mark.anyio


def tool(name, description=""):
    return {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": True},
    }


def catalog(project, name, count, *tools, size=0):
    filler = [tool(f"filler{number}", "padding " * size) for number in range(count - len(tools))]
    return plain_server("--tools", project.write(f"{name}.json", [*filler, *tools]))


async def run(project, conversation=None):
    events = []
    async with open_host(project.config, listener=events.append) as host:
        await host.run("go", conversation)
    return "\n".join(map(str, events))


async def test_a_few_tools_are_offered_whole(project, model):
    project.configure(model.say("ok"), servers={"a": catalog(project, "a", 30)})
    await run(project)
    assert model.offered() == [f"a__filler{number}" for number in range(30)]


async def test_found_tools_join_later_requests_and_resumed_ones(project, model):
    server = catalog(project, "a", 1000, tool("listOpenInvoices", "Unpaid bills."), size=70)
    project.configure(model, servers={"billing": server})
    model.call("tools__search", {"query": "open invoice"}).call("billing__listOpenInvoices").say("ok").say("ok").say(
        "ok"
    )
    conversation = Conversation()
    await run(project, conversation)
    assert len(model.seen[0]["raw"]) < 20_000
    assert "billing (1000)" in model.requests[0]["messages"][0]["content"]
    assert model.offered(0) == ["tools__search"]
    assert model.offered(1) == model.offered(2) == ["tools__search", "billing__listOpenInvoices"]
    assert model.results()[-1] == "listOpenInvoices done"
    async with open_host(project.config) as host:
        await host.run("again", conversation)
        assert model.offered() == model.offered(1)
        await host.run("another conversation")
        assert model.offered() == ["tools__search"]


async def test_a_denied_tool_is_never_found_or_indexed(project, model):
    server = catalog(project, "a", 2, tool("delete_user", "Delete a user."), tool("find_user", "Find a user."))
    project.configure(model, servers={"a": server}, tools={"search": "always", "deny": ["a__delete_*"]})
    model.call("tools__search", {"query": "a__delete_user"}).say("ok")
    await run(project)
    assert model.offered() == ["tools__search", "a__find_user"]
    assert "delete" not in model.requests[0]["messages"][0]["content"] + model.results()[0]


async def test_174_tools_never_exceed_a_limit_of_128(project, model):
    servers = {"a": catalog(project, "a", 87), "b": catalog(project, "b", 87)}
    provider = {"scripted": {"type": "openai", "base_url": model.url, "max_tools": 128}}
    project.configure(model, servers=servers, providers=provider)
    model.call("tools__search", {"query": "b__filler86"}).say("ok")
    await run(project)
    assert "b__filler86" in model.offered()
    assert len(model.offered()) <= 128

    project.configure(model.say("ok"), servers=servers, providers=provider, tools={"search": "never"})
    warnings = await run(project)
    assert len(model.offered()) == 128
    assert "46 are left out" in warnings
    assert "b__filler86" in warnings


async def test_the_newest_finds_stay_within_a_small_limit(project, model):
    provider = {"scripted": {"type": "openai", "base_url": model.url, "max_tools": 3}}
    project.configure(model, servers={"a": catalog(project, "a", 9)}, providers=provider)
    for number in range(5):
        model.call("tools__search", {"query": f"filler{number}"})
    model.say("ok")
    await run(project)
    assert model.offered() == ["tools__search", "a__filler3", "a__filler4"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("pull requests", [0]),
        ("GitHub", [0]),
        ("github", [0]),
        ("renaming", [1]),
        ("HTTP status", [2]),
        ('" OR NEAR( * -', []),
        ("", []),
    ],
)
def test_identifiers_are_split_and_queries_are_text(query, expected):
    documents = [("listPullRequest", "On GitHub."), ("fs__rename-file", "Move it."), ("getHTTPStatus", "")]
    assert Index(documents).search(query, 5) == expected

"""Servers that others wrote, through the installed command."""

import json
from contextlib import ExitStack

import pytest

from support.project import need, need_node_program
from support.servers import driving, free_port, listening, until


def test_mcp_server_time(project, model):
    project.configure(model, servers={"time": {"command": need("mcp-server-time")}})
    times = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    model.call("time__convert_time", times).say("done")
    project.run("run", "go")
    assert "T21:00:00+09:00" in json.loads(model.results()[0])["target"]["datetime"]


@pytest.fixture(params=["stdio", "streamable-http", "sse"])
def everything(request):
    program = need_node_program("mcp-server-everything")
    with ExitStack() as stack:
        if request.param == "stdio":
            yield {"command": program}
        else:
            mode, path = ("sse", "/sse") if request.param == "sse" else ("streamableHttp", "/mcp")
            yield {
                "url": stack.enter_context(listening([program, mode], free_port())) + path,
                "transport": request.param,
            }


def test_server_everything(project, model, everything):
    project.configure(model, servers={"all": everything})
    model.calls(
        ("all__get-sum", {"a": 2, "b": 3}),
        ("all__get-structured-content", {"location": "Chicago"}),
        ("all__get-resource-reference", {}),
        ("all__get-resource-links", {"count": 1}),
        ("all__trigger-long-running-operation", {"duration": 0.2, "steps": 2}),
        ("all__trigger-elicitation-request", {}),
        ("all__get-tiny-image", {}),
    ).say("done")
    project.run("run", "--yes", "go")
    total, weather, resource, link, operation, question, _ = model.results()
    assert "is 5" in total
    assert "temperature" in json.loads(weather)
    assert "[resource demo://" in resource
    assert "[link to resource demo://" in link
    assert "completed" in operation
    assert "declined" in question
    assert "data:image/png;base64," in json.dumps(model.requests[-1])


@pytest.mark.anyio
@pytest.mark.parametrize(("mode", "path"), [("streamableHttp", "/mcp"), ("sse", "/sse")])
async def test_a_remote_server_restarts_between_calls(project, mode, path):
    command, port = [need_node_program("mcp-server-everything"), mode], free_port()
    with ExitStack() as first:
        table = {"url": first.enter_context(listening(command, port)) + path}
        async with driving(project, table | ({"transport": "sse"} if mode == "sse" else {})) as driver:
            async with driver.host.servers["s"].connection() as server:
                assert "Oslo" in (await server.get_prompt("args-prompt", {"city": "Oslo"}))[0].text
            first.close()
            with listening(command, port):
                if mode == "sse":
                    await until(lambda: driver.host.servers["s"].state == "failed")
                assert "again" in (await driver.call("echo", message="again")).text

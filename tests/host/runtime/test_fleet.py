import json

import pytest

from agenthost.hookspecs import Fault, Options, ToolCall
from agenthost.host import open_host
from support.project import plain_server

BROKEN = {"command": "no-such-program-anywhere"}


def test_a_broken_server_costs_only_itself(project, model):
    project.configure(model, servers={"broken": BROKEN, "plain": plain_server()})
    model.call("plain__echo", {"text": "alive"}).say("done")
    done = project.run("run", "go")
    assert (done.stdout, model.results()) == ("done\n", ["alive"])
    assert "warning: " in done.stderr
    assert "no-such-program-anywhere" in done.stderr


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("tables", "strict", "cause"),
    [
        ({"servers": {"a": {**BROKEN, "required": True}}}, False, "`a` is required"),
        ({"servers": {"a": BROKEN}}, True, "--strict is set"),
        ({"servers": {"a": plain_server(env={"A": {"env": "NOT_SET_AT_ALL"}})}}, True, "NOT_SET_AT_ALL"),
        ({"discovery": {"roots": ["plugins"]}}, True, "plugin.json"),
        ({"discovery": {"roots": ["plugins"]}, "plugins": {"torn": {"required": True}}}, False, "`torn` is required"),
        ({"plugins": {"jira": {"source": "jira@acme"}}}, False, "agenthost sync"),
        ({"plugins": {"jira": {}}}, False, "no `source`"),
    ],
)
async def test_what_is_required_fails_before_the_first_request(project, model, tables, strict, cause):
    project.write("plugins/torn/plugin.json", "{")
    project.configure(model, **tables)
    with pytest.raises(Fault, match=cause):
        async with open_host(project.config, options=Options(strict=strict)) as host:
            await host.run("go")
    assert not model.requests


@pytest.mark.anyio
async def test_a_reload_keeps_the_servers_that_did_not_change(project):
    async def pid(name):
        return json.loads((await host.call(ToolCall("1", f"{name}__describe", {}))).text)["pid"]

    project.configure(servers={name: plain_server() for name in ("same", "changed", "removed")})
    async with open_host(project.config) as host:
        same, changed = await pid("same"), await pid("changed")
        removed = host.servers["removed"]
        project.configure(servers={"same": plain_server(), "changed": plain_server("--new")})
        await host.reload()
        assert await pid("same") == same
        assert await pid("changed") != changed
        assert "removed__echo" not in await host.tools()
        assert removed.state == "idle"


@pytest.mark.parametrize(
    ("model_name", "code", "expected"),
    [
        (None, 2, "No model is set"),
        ("antropic/x", 2, "Did you mean `anthropic`?"),
        ("odd/x", 2, "provider type `unheard-of`"),
        ("keyed/x", 1, "GATEWAY_KEY_NOT_SET"),
        ("keyless", 2, "has no default model"),
    ],
)
def test_a_model_that_cannot_open_is_explained(project, model, model_name, code, expected):
    gateway = {"type": "openai", "base_url": model.url}
    keyed = {**gateway, "api_key": {"env": "GATEWAY_KEY_NOT_SET"}}
    project.configure(providers={"odd": {"type": "unheard-of"}, "keyed": keyed, "keyless": gateway})
    assert expected in project.run("run", "go", *(["--model", model_name] if model_name else []), code=code).stderr

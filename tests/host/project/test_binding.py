import pytest

from agenthost.hookspecs import Fault
from agenthost.host import open_host
from agenthost.host.project.binding import bind_provider

pytestmark = pytest.mark.anyio
PROCESS = {"command": "node", "args": ["${config.port}", "${config.debug}"], "env": {"T": "${config.token}", "A": "a"}}
MANIFEST = {
    "id": "p",
    "name": "P",
    "config": [
        {"key": "token", "type": "password", "required": True},
        {"key": "port", "type": "number", "default": 80},
        {"key": "debug", "type": "boolean"},
    ],
    "server": PROCESS,
    "aiProviders": [{"id": "m", "type": "command", "request": PROCESS}],
}


def host_with(project, **table):
    project.write("plugins/p/plugin.json", MANIFEST)
    project.configure(discovery={"roots": ["plugins"]}, plugins={"p": table})
    return open_host(project.config)


def bound(host):
    return host.bind(host.plugins["p"], host.plugins["p"].plugin.servers[0])


async def test_servers_and_providers_get_typed_values_and_keep_their_folders(project, monkeypatch):
    monkeypatch.setenv("PORT", "8080")
    config = {"token": 12, "port": {"env": "PORT"}, "debug": "true"}
    async with host_with(project, config=config, env={"A": "mine", "PLUGIN_ROOT": "/"}) as host:
        for spec in (bound(host), await bind_provider(host, host.providers["plugin:p:m"])):
            assert spec.args == ("8080", "true")
            assert spec.env.items() >= {"T": "12", "A": "mine", "PLUGIN_ROOT": str(project.dir / "plugins/p")}.items()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "agenthost set p token"),
        ({"token": ""}, "agenthost set p token"),
        ({"token": {"env": "NOT_SET_ANYWHERE"}}, "variable NOT_SET_ANYWHERE"),
        ({"token": "t", "port": "eighty"}, "`port` should be a number"),
        ({"token": "t", "port": "NaN"}, "`port` should be a number"),
        ({"token": "t", "port": True}, "`port` should be a number"),
        ({"token": "t", "debug": 1}, "`debug` should be true or false"),
    ],
)
async def test_a_missing_or_wrong_value_is_named(project, config, message):
    async with host_with(project, config=config) as host:
        with pytest.raises(Fault, match=message):
            bound(host)


async def test_a_preview_reads_no_reference_and_shows_no_secret(project, monkeypatch):
    monkeypatch.setenv("PORT", "8080")
    async with host_with(project, config={"token": "s3cret", "port": {"env": "PORT"}}) as host:
        lines = host.preview(host.plugins["p"])
    assert f"runs node '<variable PORT>' '' (in {project.dir / 'plugins/p'})" in lines
    assert {"sets T=[masked]", "provider m: sets T=[masked]", "reads <variable PORT> for port"} <= set(lines)

"""The presets for Bedrock, Vertex, Foundry and Azure, compared with the vendors' own SDKs."""

import base64
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from agenthost.hookspecs import Fault, ProviderFault
from agenthost.host import open_host
from agenthost.host.testing import completion
from support.aws import frame
from support.formats import message
from support.project import REPOSITORY, need, plain_server

pytestmark = pytest.mark.anyio
KEY, TOKEN = "k0123456789abcdef", "eyJhbGciOi.eyJhdWQiOi.c2lnbmF0dXJl"
FRAMES = "application/vnd.amazon.eventstream"
WHOLE = json.dumps({"type": "message", "content": [{"type": "text", "text": "Hello."}], "stop_reason": "end_turn"})
VERTEX = {"ANTHROPIC_VERTEX_BASE_URL": "MOCK/v1", "ANTHROPIC_VERTEX_PROJECT_ID": "acme", "CLOUD_ML_REGION": "eu"}
BEDROCK = {"ANTHROPIC_BEDROCK_BASE_URL": "MOCK", "AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "eu-west-1"}
FOUNDRY = {"ANTHROPIC_FOUNDRY_BASE_URL": "MOCK/anthropic/"}
HEADERS = {
    "ANTHROPIC_CUSTOM_HEADERS": "X-Team: ops\nX-Trace : a:b\nnonsense",
    "OPENAI_CUSTOM_HEADERS": "X-Team: sales",
    "OPENAI_ORG_ID": "org-1",
    "OPENAI_PROJECT_ID": "proj_1",
}
COMPARED = ("authorization", "x-api-key", "api-key", "x-team", "x-trace", "openai-organization", "openai-project")
VERSIONS = {"bedrock": "bedrock-2023-05-31", "vertex": "vertex-2023-10-16"}
PRINTS_TOKEN = {"api_key": {"command": [sys.executable, "-S", "-c", f"print({TOKEN!r})"]}}
# For each: the model, the variables, and the provider's table.
CASES = {
    "bedrock": (
        "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-sonnet-5-6",
        BEDROCK | {"ANTHROPIC_CUSTOM_HEADERS": "anthropic-beta: one, two"},
        {},
    ),
    "bedrock mantle": (
        "anthropic.claude-sonnet-5-6",
        {"ANTHROPIC_BEDROCK_MANTLE_BASE_URL": "MOCK/anthropic", "AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "x"},
        {},
    ),
    "vertex": ("claude-opus-4-5@20251101", VERTEX, PRINTS_TOKEN),
    "vertex unstreamed": ("claude-sonnet-5-6", VERTEX, PRINTS_TOKEN | {"options": {"stream": False}}),
    "foundry": ("claude-sonnet-5-6", FOUNDRY | {"ANTHROPIC_FOUNDRY_API_KEY": KEY}, {}),
    "foundry entra": ("claude-sonnet-5-6", FOUNDRY, PRINTS_TOKEN),
    "anthropic": ("claude-sonnet-5-6", {"ANTHROPIC_BASE_URL": "MOCK", "ANTHROPIC_AUTH_TOKEN": KEY}, {}),
    "openai": ("gpt-5.5", {"OPENAI_BASE_URL": "MOCK/v1", "OPENAI_API_KEY": KEY}, {}),
    "azure entra": (
        "prod",
        {"AZURE_OPENAI_ENDPOINT": "MOCK", "AZURE_OPENAI_AD_TOKEN": TOKEN, "AZURE_OPENAI_API_KEY": KEY},
        {},
    ),
}


def framed(stream):
    events = re.findall(rb"data: (.*)", stream)
    return b"".join(frame("chunk", {"bytes": base64.b64encode(event).decode()}) for event in events)


def reply_for(name):
    """A reply's bytes, and its content type."""
    if name in ("openai", "azure entra"):
        return completion("Hello."), "text/event-stream"
    if name == "vertex unstreamed":
        return WHOLE.encode(), "application/json"
    return (framed(message("Hello.")), FRAMES) if name == "bedrock" else (message("Hello."), "text/event-stream")


def sdk_request(name):
    request = {"model": CASES[name][0], "stream": "unstreamed" not in name}
    if name in ("openai", "azure entra"):
        limit = "max_tokens" if name == "openai" else "max_completion_tokens"
        messages = [{"role": "user", "content": "Go."}]
        return request | {limit: 100, "stream_options": {"include_usage": True}, "messages": messages}
    content = [{"type": "text", "text": "Go.", "cache_control": {"type": "ephemeral"}}]
    return request | {"max_tokens": 100, "messages": [{"role": "user", "content": content}]}


@pytest.fixture(scope="module")
def sdk_requests(tmp_path_factory):
    cases = {
        name: {
            "env": HEADERS | env,
            "key": TOKEN if "entra" in name or "vertex" in name else KEY,
            "request": sdk_request(name),
            "reply": reply_for(name)[0].hex(),
            "content_type": reply_for(name)[1],
        }
        for name, (_, env, _) in CASES.items()
    }
    offline = [need("bwrap"), "--dev-bind", "/", "/", "--unshare-net"]
    command = [*offline, sys.executable, Path(__file__).with_name("vendor_sdks.py")]
    env = {"HOME": str(tmp_path_factory.mktemp("home"))}
    done = subprocess.run(command, input=json.dumps(cases), env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def use(project, model, env, name, table=None, **tables):
    for variable in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        project.env.pop(variable, None)
    project.env |= {variable: value.replace("MOCK", model.origin) for variable, value in env.items()}
    providers = {name.partition("/")[0]: table} if table else {}
    project.configure(agent={"model": name, "max_tokens": 100}, providers=providers, **tables)


async def ask(project, *extensions):
    async with project.open(extensions=extensions) as host:
        return await host.run("Go.")


def login(headers):
    return {name.lower(): value for name, value in headers.items() if name.lower() in COMPARED}


@pytest.mark.parametrize("name", CASES)
async def test_a_request_is_the_one_that_the_vendors_sdk_sends(project, model, sdk_requests, name):
    model_name, env, table = CASES[name]
    use(project, model, HEADERS | env, f"{name.split()[0]}/{model_name}", table)
    model.send(reply_for(name)[0], headers={"Content-Type": reply_for(name)[1]})
    assert (await ask(project)).text == "Hello."
    ours, theirs = model.seen[0], sdk_requests[name]
    assert (ours["path"], login(ours["headers"])) == (theirs["path"], login(theirs["headers"]))
    # The SDK asks for a later version of the API, which Bedrock's older models lack.
    version = {"anthropic_version": VERSIONS[name.split()[0]]} if "anthropic_version" in theirs["body"] else {}
    assert model.requests[0] == theirs["body"] | version


@pytest.mark.parametrize(
    ("name", "env", "url"),
    [
        ("bedrock", {"AWS_DEFAULT_REGION": "eu-west-1"}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("vertex", {"CLOUD_ML_REGION": "us-east5"}, "https://us-east5-aiplatform.googleapis.com/v1"),
        ("vertex", {"CLOUD_ML_REGION": "global"}, "https://aiplatform.googleapis.com/v1"),
        ("vertex", {"CLOUD_ML_REGION": "eu"}, "https://aiplatform.eu.rep.googleapis.com/v1"),
        ("foundry", {"ANTHROPIC_FOUNDRY_RESOURCE": "acme"}, "https://acme.services.ai.azure.com/anthropic"),
    ],
)
async def test_the_address_follows_from_the_variables(project, model, name, env, url):
    use(project, model, env, name)
    async with project.open() as host:  # which sends nothing
        assert host.providers[name].base_url == url


@pytest.mark.parametrize(
    ("name", "env", "missing"),
    [
        ("bedrock", {"AWS_BEARER_TOKEN_BEDROCK": KEY}, "AWS_REGION"),
        ("bedrock", {"ANTHROPIC_BEDROCK_BASE_URL": "MOCK"}, "AWS_BEARER_TOKEN_BEDROCK"),
        ("vertex", {"ANTHROPIC_VERTEX_BASE_URL": "MOCK", "CLOUD_ML_REGION": "eu"}, "ANTHROPIC_VERTEX_PROJECT_ID"),
        ("azure/prod", {"AZURE_OPENAI_ENDPOINT": "MOCK"}, "AZURE_OPENAI_API_KEY"),
    ],
)
async def test_a_missing_variable_is_named(project, model, name, env, missing):
    use(project, model, env, name)
    with pytest.raises(Fault, match=missing):
        await ask(project)


@pytest.mark.parametrize("name", ["anthropic", "bedrock", "foundry", "openai"])
async def test_the_vendors_variables_do_not_follow_a_preset_to_another_address(project, model, name):
    use(project, model, HEADERS | CASES[name][1], f"{name}/m", {"base_url": f"{model.origin}/elsewhere"})
    model.send(reply_for(name)[0])
    await ask(project)
    assert login(model.seen[0]["headers"]) == {}


@pytest.mark.parametrize("name", ["bedrock", "vertex", "foundry"])
async def test_claude_on_a_cloud_has_tool_search_and_a_price(project, model, name):
    use(project, model, CASES[name][1], name, tools={"search": "always"}, servers={"s": plain_server()})
    model.send(reply_for(name)[0])
    answer = await ask(project)
    assert "s__echo" in [tool["name"] for tool in model.requests[0]["tools"] if tool.get("defer_loading")]
    assert answer.conversation.usage.cost_usd == pytest.approx((10 * 2 + 2 * 10) / 1e6)


async def test_bedrocks_stream_may_fail_break_off_and_come_in_pieces(project, model):
    use(project, model, BEDROCK, "bedrock", extensions={"retry": {"first_delay": 0}})
    whole = framed(message("Hello."))

    def trickle(exchange):
        exchange.begin()
        for start in range(0, len(whole), 7):
            exchange.wfile.write(whole[start : start + 7])

    model.send(frame("throttlingException", {"message": "Slow down"}, "exception")).send(whole[:-9]).then(trickle)
    assert (await ask(project)).text == "Hello."
    model.send(frame("validationException", {"message": "No such field"}, "exception"))
    with pytest.raises(ProviderFault, match="400: No such field"):
        await ask(project)


async def test_a_provider_of_ones_own_may_have_a_clouds_name(project, model):
    use(project, model, BEDROCK, "bedrock/m", {"type": "anthropic", "base_url": model.origin, "api_key": "own-key"})
    model.send(message("Hello."))
    await ask(project)
    assert (model.seen[0]["path"], login(model.seen[0]["headers"])) == ("/v1/messages", {"x-api-key": "own-key"})


async def test_azure_is_told_of_every_sub_agent(project, model):
    agents = {f"agent{number}": {"description": "Does things. " * 20, "instructions": "Do."} for number in range(6)}
    use(project, model, CASES["azure entra"][1], "azure/prod", agents=agents)
    model.say("Hello.")
    await ask(project)
    [tool] = (each["function"] for each in model.requests[0]["tools"])
    assert len(tool["description"]) <= 1024 and all(f"- {name}: Does" in json.dumps(tool) for name in agents)


GUIDE = (REPOSITORY / "docs" / "guides" / "clouds.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", GUIDE, re.S), ids=lambda text: text[8:30])
async def test_each_example_of_the_guide_runs(project, model, example):
    """Only its address and its login tool are replaced."""
    tables = tomllib.loads(example)
    [(name, table)] = tables["providers"].items()
    table["base_url"] = re.sub("https://[^/]+", model.origin, table["base_url"])
    table["api_key"] |= PRINTS_TOKEN["api_key"]
    project.configure(**tables)
    model.send(reply_for("openai" if name == "azure" else name)[0])
    async with open_host(project.config) as host:
        assert (await host.run("Go.")).text == "Hello."
    assert login(model.seen[0]["headers"]) == {"authorization": f"Bearer {TOKEN}"}

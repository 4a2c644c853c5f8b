"""examples/aws-bedrock with the real boto3. AWS is on loopback, and saml2aws is a stand-in."""

import json
import os
import sys

import pytest

from agenthost.hookspecs import ContextFull, Fault, Incomplete, Media, ProviderFault, Text, Usage
from agenthost.host import open_host
from support.aws import VALID_KEY, Aws, frame, reply
from support.project import REPOSITORY, plain_server

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PDF = "JVBERi0xLjQK"
HELLO = reply([{"text": "Hel"}, {"text": "lo"}])
SAML2AWS = f"""#!/bin/sh
echo "$@" >> "$HOME/logins"
case "$*" in *--skip-prompt*) ;; *) printf 'Password: '; read password; [ "$password" = open ] || exit 1 ;; esac
[ -e "$HOME/refuse" ] && echo 'authentication failed' && exit 1
echo 'Logged in as: acme'
printf '[saml]\\naws_access_key_id={VALID_KEY}\\naws_secret_access_key=s\\n' > "$HOME/.aws/credentials"
"""


@pytest.fixture
def aws(project):
    (project.home / ".aws").mkdir()
    log_in(project, VALID_KEY)
    project.write("bin/saml2aws", SAML2AWS).chmod(0o755)
    with Aws() as server:
        configure(project, server)
        yield server
        server.shutdown()


def log_in(project, key):
    (project.home / ".aws/credentials").write_text(f"[saml]\naws_access_key_id={key}\naws_secret_access_key=s\n")


def configure(project, aws, config=None, **tables):
    env = {
        "AWS_ENDPOINT_URL": aws.url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "PATH": str(project.dir / "bin"),
    }
    source, config = str(REPOSITORY / "examples/aws-bedrock"), {"python": sys.executable, **(config or {})}
    plugins = {"aws-bedrock": {"source": source, "config": config, "env": env}}
    project.configure(**{"agent": {"model": "plugin:aws-bedrock:claude"}, "plugins": plugins} | tables)


def logins(project):
    file = project.home / "logins"
    return file.read_text().splitlines() if file.exists() else []


async def ask(project, prompt="hi"):
    async with open_host(project.config) as host:
        return await host.run(prompt)


@pytest.mark.anyio
async def test_tools_media_reasoning_and_usage_translate_both_ways(project, aws):
    agent = {"model": "plugin:aws-bedrock:claude", "instructions": "Be brief.", "max_tokens": 4000}
    configure(project, aws, {"thinkingBudget": 2000}, agent=agent, servers={"plain": plain_server()})
    thought = [{"reasoningContent": it} for it in ({"text": "Let me "}, {"text": "see."}, {"signature": "c2ln"})]
    redacted = [{"reasoningContent": {"redactedContent": "AAEC"}}]
    echo = [{"start": {"toolUse": {"toolUseId": "t1", "name": "plain__echo"}}}]
    echo += [{"toolUse": {"input": piece}} for piece in ('{"text": ', '"né"}')]
    unknown = [{"start": {"toolUse": {"toolUseId": "t2", "name": "nothing"}}}]
    usage = {"inputTokens": 10, "outputTokens": 5, "cacheReadInputTokens": 100, "cacheWriteInputTokens": 20}
    aws.stream(reply(thought, redacted, [{"text": "Calling."}], echo, unknown, stop="tool_use", usage=usage))
    aws.stream(HELLO)

    media = [Media("image/png", PIXEL), Media("application/pdf", PDF), Media("application/pdf", PDF)]
    answer = await ask(project, [Text("Look."), *media])

    assert answer.text == "Hello"
    assert answer.conversation.usage == Usage(133, 7, 100, 20)
    assert logins(project) == []
    sent = aws.requests[1]
    assert sent["path"] == "/model/us.anthropic.claude-sonnet-5-6/converse-stream"
    assert sent["headers"]["Authorization"].startswith(f"AWS4-HMAC-SHA256 Credential={VALID_KEY}/")
    assert "/us-east-1/bedrock/aws4_request" in sent["headers"]["Authorization"]
    body, cache_point = sent["body"], {"cachePoint": {"type": "default"}}
    assert body["system"] == [{"text": "Be brief."}, cache_point]
    assert body["inferenceConfig"] == {"maxTokens": 4000}
    assert body["additionalModelRequestFields"] == {"thinking": {"type": "adaptive"}}
    tools = {tool["toolSpec"]["name"]: tool["toolSpec"] for tool in body["toolConfig"]["tools"]}
    assert tools["plain__echo"]["inputSchema"]["json"]["properties"]["text"] == {"type": "string"}
    asked, called, results = (message["content"] for message in body["messages"])
    assert asked == [
        {"text": "Look."},
        {"image": {"format": "png", "source": {"bytes": PIXEL}}},
        {"document": {"format": "pdf", "source": {"bytes": PDF}, "name": "document 1"}},
        {"document": {"format": "pdf", "source": {"bytes": PDF}, "name": "document 2"}},
        cache_point,
    ]
    assert called == [
        {"reasoningContent": {"reasoningText": {"text": "Let me see.", "signature": "c2ln"}}},
        {"reasoningContent": {"redactedContent": "AAEC"}},
        {"text": "Calling."},
        {"toolUse": {"toolUseId": "t1", "name": "plain__echo", "input": {"text": "né"}}},
        {"toolUse": {"toolUseId": "t2", "name": "nothing", "input": {}}},
    ]
    assert results[0] == {"toolResult": {"toolUseId": "t1", "content": [{"text": "né"}]}}
    assert results[1]["toolResult"]["status"] == "error"
    assert results[2] == cache_point


@pytest.mark.anyio
async def test_a_model_before_adaptive_thinking_gets_a_budget(project, aws):
    agent = {"model": "plugin:aws-bedrock:claude/us.anthropic.claude-sonnet-4-5-20250929-v1:0"}
    configure(project, aws, {"thinkingBudget": 2000}, agent=agent)
    aws.stream(HELLO)
    await ask(project)
    thinking = aws.requests[0]["body"]["additionalModelRequestFields"]["thinking"]
    assert thinking == {"type": "enabled", "budget_tokens": 2000}


@pytest.mark.anyio
async def test_calls_become_text_where_no_tool_is_offered(project, aws):
    aws.stream(reply([{"start": {"toolUse": {"toolUseId": "t1", "name": "gone"}}}], stop="tool_use"))
    aws.stream(HELLO)
    await ask(project)
    body = aws.requests[1]["body"]
    assert "toolConfig" not in body
    assert [list(message["content"][0]) for message in body["messages"]] == [["text"]] * 3


@pytest.mark.parametrize("before", ["expired", "absent"])
def test_a_stale_session_is_renewed_with_saml2aws(project, aws, before):
    log_in(project, "OLDKEY") if before == "expired" else os.remove(project.home / ".aws/credentials")
    aws.stream(HELLO)
    done = project.run("run", "hi")
    assert done.stdout == "Hello\n"
    assert "[plugin:aws-bedrock] Logged in as: acme" in done.stderr
    assert logins(project) == ["login --force --profile=saml --idp-account=default --skip-prompt"]


def test_saml2aws_asks_for_the_password_at_the_terminal(project, aws):
    log_in(project, "OLDKEY")
    aws.stream(HELLO)
    terminal = project.at_terminal("run", "hi")
    terminal.expect("Password: ")
    terminal.sendline("open")
    terminal.expect("Hello")
    terminal.read()
    assert terminal.wait() == 0


def test_a_failed_login_is_tried_once_and_explained(project, aws):
    log_in(project, "OLDKEY")
    (project.home / "refuse").touch()
    done = project.run("run", "--json", "hi", code=1)
    assert "authentication failed" in json.dumps(json.loads(done.stdout.splitlines()[-1]))
    assert len(logins(project)) == 1
    assert aws.requests == []


@pytest.mark.anyio
async def test_a_missing_saml2aws_is_named(project, aws):
    log_in(project, "OLDKEY")
    os.remove(project.dir / "bin/saml2aws")
    with pytest.raises(ProviderFault, match="saml2aws is not on PATH"):
        await ask(project)


@pytest.mark.anyio
async def test_throttling_and_broken_streams_are_retried(project, aws):
    configure(project, aws, extensions={"retry": {"first_delay": 0}})
    aws.refuse(429, "ThrottlingException", "Too many tokens, please wait before trying again.")
    aws.stream([*HELLO[:2], frame("throttlingException", {"message": "Slow down."}, "exception")])
    aws.stream(HELLO[:2], **{"Content-Length": 10**6})
    aws.stream(HELLO[:2])
    aws.stream(reply([{"text": "{"}], stop="malformed_tool_use"))
    aws.stream(HELLO)
    assert (await ask(project)).text == "Hello"
    assert len(aws.requests) == 6


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("status", "code", "message", "kind"),
    [
        (400, "ValidationException", "Input is too long for requested model.", ContextFull),
        (400, "ValidationException", "The provided model identifier is invalid.", ProviderFault),
        (403, "AccessDeniedException", "You don't have access to the model.", ProviderFault),
    ],
)
async def test_a_refusal_keeps_its_meaning_and_is_not_retried(project, aws, status, code, message, kind):
    configure(project, aws, extensions={"disable": ["context"]})
    aws.refuse(status, code, message)
    with pytest.raises(Fault, match=message) as caught:
        await ask(project)
    assert type(caught.value) is kind
    assert len(aws.requests) == 1


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("stop", "kind", "words"),
    [("max_tokens", Incomplete, "cut short"), ("guardrail_intervened", ProviderFault, "guardrail_intervened")],
)
async def test_a_reply_that_is_not_whole_is_no_answer(project, aws, stop, kind, words):
    aws.stream(reply([{"text": "Hel"}], stop=stop))
    with pytest.raises(kind, match=words):
        await ask(project)

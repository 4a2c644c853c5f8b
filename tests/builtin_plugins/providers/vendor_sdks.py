"""Sends one request through each vendor's own SDK to a mock on loopback, and prints what the mock saw.

Run it with no network. Standard input has each case's variables, request, and reply as hex.
"""

import json
import os
import sys
from unittest import mock

import anthropic
import openai

from agenthost.host.testing import ScriptedModel

CLIENTS = {
    "bedrock": lambda key: anthropic.AnthropicBedrock(api_key=key),
    "bedrock mantle": lambda key: anthropic.AnthropicBedrockMantle(api_key=key),
    "vertex": lambda key: anthropic.AnthropicVertex(access_token=key),
    "vertex unstreamed": lambda key: anthropic.AnthropicVertex(access_token=key),
    "foundry": lambda key: anthropic.AnthropicFoundry(api_key=key),
    "foundry entra": lambda key: anthropic.AnthropicFoundry(azure_ad_token_provider=lambda: key),
    "anthropic": lambda key: anthropic.Anthropic(auth_token=key),
    "openai": lambda key: openai.OpenAI(api_key=key),
    "azure entra": lambda key: openai.OpenAI(  # as Azure's /v1 is used
        base_url=os.environ["AZURE_OPENAI_ENDPOINT"] + "/openai/v1", api_key=lambda: key
    ),
}

seen = {}
with ScriptedModel() as model:
    for name, case in json.load(sys.stdin).items():
        model.send(bytes.fromhex(case["reply"]), headers={"Content-Type": case["content_type"]})
        env = {variable: value.replace("MOCK", model.origin) for variable, value in case["env"].items()}
        with mock.patch.dict(os.environ, env):
            client = CLIENTS[name](case["key"])
            api = client.chat.completions if isinstance(client, openai.OpenAI) else client.messages
            reply = api.create(**case["request"], timeout=60)
            read = "".join(event.to_json() for event in (reply if case["request"]["stream"] else [reply]))
        assert "Hello" in read, read
        last = model.seen[-1]
        seen[name] = {"path": last["path"], "headers": dict(last["headers"]), "body": model.requests[-1]}
print(json.dumps(seen))

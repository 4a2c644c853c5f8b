"""The client for the conformance suite's authorization scenarios. Its agent.toml is what a user would write."""

import json
import os
import sys
import urllib.request
from pathlib import Path

import anyio
import tomli_w
from conformance_client import Agreeable

from agenthost.hookspecs import Options, ToolCall
from agenthost.host import open_host

REFUSED = ("auth/scope-retry-limit", "auth/resource-mismatch")  # where the client is meant to give up


def issuer_of(url):
    """A user would know this from registering the client."""
    address = url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as response:
        return json.load(response)["authorization_servers"][0]


def oauth_table(scenario, given, url):
    table = {key: given[key] for key in ("client_id", "client_secret") if key in given}
    if "private_key_pem" in given:
        table["private_key"] = given["private_key_pem"]
    if "client-credentials" in scenario:
        table["grant"] = "client_credentials"
    if "cimd" in scenario:
        table["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"  # an id, never fetched
    return {**table, "issuer": issuer_of(url)} if table else {}


async def main(url):
    scenario, given = os.environ["MCP_CONFORMANCE_SCENARIO"], os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")
    server = {"url": url, "oauth": oauth_table(scenario, json.loads(given), url)}
    server["required"] = scenario not in REFUSED
    Path("agent.toml").write_text(tomli_w.dumps({"servers": {"suite": server}}))
    async with open_host("agent.toml", options=Options(yes=True), person=Agreeable()) as host:
        for tool in (await host.tools()).values():
            if tool.server:
                result = await host.call(ToolCall("1", tool.name, {}))
                assert not result.is_error, result.text


if __name__ == "__main__":
    anyio.run(main, sys.argv[-1])

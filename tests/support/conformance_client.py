"""The client that the MCP conformance suite runs: a host with one remote server, whose tools it calls."""

import sys
import tempfile
from pathlib import Path

import anyio
import tomli_w

from agenthost.hookspecs import Options, ToolCall
from agenthost.host import open_host


class Agreeable:
    """Says yes, and takes every default."""

    async def choose(self, question, choices):
        return choices[0]

    async def enter(self, question, *, secret=False):
        return ""


async def main(url):
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "agent.toml")
        config.write_text(tomli_w.dumps({"servers": {"suite": {"url": url, "required": True}}}))
        async with open_host(config, options=Options(yes=True), person=Agreeable()) as host:
            for tool in (await host.tools()).values():
                if tool.server:
                    arguments = dict.fromkeys(tool.input_schema.get("required", ()), 2)
                    result = await host.call(ToolCall("1", tool.name, arguments))
                    assert not result.is_error, result.text


if __name__ == "__main__":
    anyio.run(main, sys.argv[-1])

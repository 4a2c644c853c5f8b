"""How often tools__search puts the right tool in its first five results, over real servers' tool lists."""

from pathlib import Path

import anyio

from agenthost.hookspecs import Options, ToolCall
from agenthost.host import open_host

HERE = Path(__file__).parent


async def rank(host, query, right):
    result = await host.call(ToolCall("1", "tools__search", {"query": query}))
    found = [line.partition(":")[0] for line in result.text.splitlines()]
    return next((position for position, name in enumerate(found, 1) if name in right.split()), 99)


async def main():
    async with open_host(HERE / "agent.toml", options=Options(strict=True)) as host:
        tools = [tool for tool in (await host.tools()).values() if tool.plugin]
        print(f"{len(host.servers)} servers, {len(tools)} tools")
        for name in ("queries.tsv", "held_out.tsv"):
            cases = [line.split("\t") for line in (HERE / name).read_text().splitlines() if not line.startswith("#")]
            ranks = [await rank(host, *case) for case in cases]
            counts = ", ".join(f"first {limit}: {sum(rank <= limit for rank in ranks)}" for limit in (1, 5, 8))
            print(f"{name}: {len(cases)} queries; {counts}")


anyio.run(main)

"""How often tools__search puts the right tool in its first five results, over real servers' tool lists."""

from pathlib import Path

import anyio

from agenthost.hookspecs import Options, ToolCall
from agenthost.host import open_host

HERE = Path(__file__).parent


async def main() -> None:
    cases = [line.split("\t") for line in (HERE / "queries.tsv").read_text().splitlines() if not line.startswith("#")]
    ranks = []
    async with open_host(HERE / "agent.toml", options=Options(strict=True)) as host:
        tools = [tool for tool in (await host.tools()).values() if tool.plugin]
        for query, right in cases:
            result = await host.call(ToolCall("1", "tools__search", {"query": query}))
            found = [line.partition(":")[0] for line in result.text.splitlines()]
            ranks.append(next((rank for rank, name in enumerate(found, 1) if name in right.split()), 99))
            if ranks[-1] > 5:
                print(f"missed: {query}")
        print(f"{len(host.servers)} servers, {len(tools)} tools, {len(cases)} queries")
    for limit in (1, 5, 8):
        print(f"in the first {limit}: {sum(rank <= limit for rank in ranks)}")


anyio.run(main)

"""A program that embeds the host. Usage: CONVERSATIONS AT_ONCE [PROMPTS in each]"""

import sys

import anyio

from agenthost.hookspecs import Conversation
from agenthost.host import open_host


async def main(count, at_once, prompts=1):
    limit = anyio.Semaphore(at_once)

    async def converse():
        async with limit:
            conversation = Conversation()
            for _ in range(prompts):
                assert (await host.run("Go.", conversation)).text == "Done."

    async with open_host("agent.toml") as host, anyio.create_task_group() as group:
        for _ in range(count):
            group.start_soon(converse)


anyio.run(main, *map(int, sys.argv[1:]))

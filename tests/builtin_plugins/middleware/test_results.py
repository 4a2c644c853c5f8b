import json
import re

import pytest

from agenthost.hookspecs import ApprovalNeeded, Conversation
from agenthost.host import open_host
from agenthost.host.testing import completion
from support.project import plain_server


def read_on(exchange, **changes):
    """Do as the note at the end of the last cut result says."""
    arguments = json.loads(re.findall(r"results__read with (\{.*?\})", str(exchange.body["messages"]))[-1])
    exchange.reply(completion(calls=[("results__read", arguments | changes)]))


@pytest.mark.anyio
async def test_the_pages_of_a_large_result_add_up_to_it(project, model):
    text = "".join(f"{number} é\n" for number in range(13_000))
    project.configure(model, servers={"plain": plain_server()})
    model.call("plain__echo", {"text": text}).then(read_on).then(read_on).say("read")
    async with open_host(project.config) as host:
        await host.run("go")
    assert "results__read" not in model.offered(0)
    assert "results__read" in model.offered(1)
    assert "".join(page.partition("\n[Cut: ")[0] for page in model.results()) == text


@pytest.mark.anyio
async def test_five_megabytes_can_be_searched_after_a_resume(project, model):
    project.configure(model, servers={"plain": plain_server()})
    model.call("plain__echo", {"text": "x" * 50_000 + "needle", "times": 100}).say("stored")
    model.then(lambda exchange: read_on(exchange, find="needle")).call("results__read", {"id": "../x"}).say("found")
    conversation = Conversation()
    for prompt in ("go", "find it"):
        async with open_host(project.config) as host:
            await host.run(prompt, conversation)
    start, found, unknown = model.results()
    assert "of 5000600" in start
    assert "needle" not in start
    assert "needle" in found
    assert "No result has the id" in unknown
    assert max(len(seen["raw"]) for seen in model.seen) < 200_000


@pytest.mark.anyio
async def test_a_page_is_read_where_a_new_process_goes_on_with_that_call(project, model):
    def write_and_read_on(exchange):
        arguments = re.findall(r"results__read with (\{.*?\})", str(exchange.body["messages"]))[-1]
        exchange.reply(completion(calls=[("plain__write", {"path": "made"}), ("results__read", arguments)]))

    project.configure(model, servers={"plain": plain_server()})
    model.call("plain__echo", {"text": "x" * 50_000 + "the end"}).then(write_and_read_on).say("read")
    conversation = Conversation()
    async with project.open() as host:
        with pytest.raises(ApprovalNeeded):
            await host.run("go", conversation)
    project.configure(model, servers={"plain": plain_server()}, tools={"allow": ["plain__write"]})
    async with project.open() as host:
        await host.run(None, conversation)
    assert model.results()[-1].endswith("the end")


def test_call_prints_a_large_result_whole(project):
    project.configure(servers={"plain": plain_server()})
    assert project.run("call", "plain__echo", '{"text": "x", "times": 100000}').stdout == "x" * 100_000 + "\n"

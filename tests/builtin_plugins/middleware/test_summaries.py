"""Summaries, through the command."""

import json
from itertools import pairwise

import anyio
import pytest

from agenthost.hookspecs import (
    Conversation,
    Fault,
    Message,
    Reasoning,
    RequestFinished,
    Text,
    UsageFault,
    decode_message,
    encode_message,
)
from agenthost.host.testing import completion
from support.formats import refusal
from support.project import SUPPORT, plain_server

TASK = "Count the acme widgets."
SKILL = "---\nname: counting\ndescription: How to count\n---\nCount in dozens."
LIMIT = 4000
SUMMARY = (completion("<think>Hm.</think>We chose plan B."),)


class Worker:
    """Makes these calls, and then answers. `summary` is what it sends when it is asked for one."""

    def __init__(self, model, calls, summary=SUMMARY):
        self.model, self.calls, self.summary = model, list(calls), summary
        self.summaries, self.turns = [], []
        model.then(self)

    def __call__(self, exchange):
        self.model.then(self)
        assert len(exchange.raw) < 4 * LIMIT
        if b"<transcript>" in exchange.raw:
            self.summaries.append(exchange.body)
            return exchange.reply(*self.summary)
        self.turns.append(exchange.body)
        return exchange.reply(completion(calls=[self.calls.pop(0)]) if self.calls else completion("Done."))

    @property
    def cuts(self):
        return sum(a["messages"] != b["messages"][: len(a["messages"])] for a, b in pairwise(self.turns))


def echoes(count, times=150):
    return [("s__echo", {"text": f"fact {number:02}. ", "times": times}) for number in range(count)]


def set_up(project, model, **tables):
    project.configure(model, agent={"context_tokens": LIMIT}, servers={"s": plain_server()}, **tables)


@pytest.mark.parametrize("store", ["built in", "a stranger's"])
def test_a_summary_keeps_the_work_and_is_paid_for_once(project, model, store):
    if store != "built in":
        project.install("archive", (SUPPORT.parent / "replacements/sqlite_history.py").read_text())
    project.write("skills/counting/SKILL.md", SKILL)
    set_up(project, model, discovery={"skills": ["skills"]})
    worker = Worker(model, [("skills__load", {"name": "counting"}), *echoes(16)])
    done = project.run("run", TASK, "--json")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert {event["conversation"] for event in events} == {events[-1]["conversation"]}
    assert "".join(event["text"] for event in events if event["type"] in ("text", "reasoning")) == "Done."
    assert events[-1]["usage"]["input_tokens"] == 10 * len(model.requests)
    assert "Summarised the earlier turns" in done.stderr and "warning" not in done.stderr

    first, *later = (str(request) for request in worker.summaries)
    assert TASK in first and "fact 00. " * 150 in first
    assert later and all("We chose plan B." in request for request in later)
    last = str(worker.turns[-1])
    assert [kept for kept in (TASK, "We chose plan B.", "Count in dozens.", "fact 15.") if kept not in last] == []
    assert "fact 00." not in last and "Hm." not in last
    for number in range(16):
        assert f"fact {number:02}." in last + str(worker.summaries)

    paid = len(worker.summaries)
    assert project.run("run", "--continue", "And now?").stdout == "Done.\n"
    assert len(worker.summaries) == paid == worker.cuts
    if store == "built in":
        stored = project.json("history", "show", events[-1]["conversation"])
        assert len(stored["messages"]) == 2 * 17 + 4 and "fact 00. " * 150 in str(stored)
        assert stored["usage"]["input_tokens"] == 10 * len(model.requests)


@pytest.mark.parametrize(
    "summary", [(refusal("no"), 400), (completion(""),), (completion("Cut", finish="length"),)], ids=range(3)
)
def test_where_summarising_fails_old_turns_are_dropped_for_good(project, model, summary):
    set_up(project, model)
    worker = Worker(model, echoes(10), summary)
    done = project.run("run", TASK)
    assert done.stdout == "Done.\n" and "could not be summarised" in done.stderr
    cuts, asked = worker.cuts, len(worker.summaries)
    project.run("run", "--continue", "And now?")
    assert (worker.cuts, len(worker.summaries)) == (cuts, asked) and cuts


def test_a_result_is_cut_the_same_way_under_another_limit(project, model):
    set_up(project, model)
    worker = Worker(model, echoes(1, times=600))
    project.run("run", TASK)
    project.configure(model, servers={"s": plain_server()})
    project.run("run", "--continue", "And now?")
    assert "[Cut: " in model.results()[0] and worker.cuts == 0


def long_chat(turns):
    roles = ("user", "assistant")
    return Conversation(messages=[Message(roles[n % 2], (Text(f"line {n:03} " * 100),)) for n in range(2 * turns)])


@pytest.mark.anyio
async def test_a_history_of_several_contexts_is_summarised_in_parts_that_fit(project, model):
    project.configure(model, agent={"context_tokens": LIMIT})
    worker, events = Worker(model, []), []
    async with project.open(listener=events.append) as host:
        await host.run("Go on.", long_chat(25))
    assert len(worker.summaries) > 2
    assert all(f"line {number:03}" in str(model.requests) for number in range(50))
    served = [(event.model, event.usage.input_tokens) for event in events if isinstance(event, RequestFinished)]
    assert served == [("scripted/m", 10)] * len(model.requests)


@pytest.mark.anyio
async def test_a_program_that_changes_a_summarised_message_is_heard(project, model):
    project.configure(model)
    worker, conversation = Worker(model, []), long_chat(3)
    async with project.open() as host:
        assert await host.compact(conversation, "the lines") == "We chose plan B."
        with pytest.raises(Fault, match="nothing new"):
            await host.compact(conversation)
        await host.run("Go on.", conversation)
        conversation.messages[1] = Message("assistant", (Text("Rewritten."),))
        await host.run("Go on.", conversation)
    assert "stress: the lines" in str(worker.summaries)
    assert "line 001" not in str(worker.turns[0]) and "Rewritten." in str(worker.turns[1])


@pytest.mark.anyio
async def test_compacting_needs_the_extension(project, model):
    project.configure(model, extensions={"disable": ["context"]})
    async with project.open() as host:
        with pytest.raises(UsageFault, match="No loaded extension summarises"):
            await host.compact(long_chat(1))
    assert not model.requests


@pytest.mark.anyio
async def test_an_interrupted_summary_goes_on_from_its_last_finished_part(project, model):
    def interrupt(event):
        if isinstance(event, RequestFinished) and len(worker.summaries) == 2:
            scope.cancel()

    project.configure(model, agent={"context_tokens": LIMIT})
    worker, conversation = Worker(model, []), long_chat(25)
    async with project.open(listener=interrupt) as host:
        with anyio.CancelScope() as scope:
            await host.run("Go on.", conversation)
    assert scope.cancelled_caught and conversation.usage.input_tokens == 20
    stored = json.loads(json.dumps([encode_message(message) for message in conversation.messages]))
    async with project.open() as host:
        await host.run("Go on, I said.", Conversation(messages=list(map(decode_message, stored))))
    assert ["line 001" in str(request) for request in worker.summaries].count(True) == 1
    assert "We chose plan B." in str(worker.summaries[2])
    assert all(f"line {number:03}" in str(model.requests) for number in range(50))


@pytest.mark.anyio
async def test_replies_with_no_text_are_nothing_to_summarise(project, model):
    project.configure(model)
    conversation = Conversation(messages=[Message("user", (Text("Hi."),)), Message("assistant", (Reasoning("Hm."),))])
    async with project.open() as host:
        with pytest.raises(Fault, match="nothing new"):
            await host.compact(conversation)
    assert not model.requests

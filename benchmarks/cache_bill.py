"""What a long run's prompts cost under a prompt cache, against prompts of the same sizes that only grow.

    python benchmarks/cache_bill.py [AGENTHOST]

The command runs against a scripted endpoint, with 300 tools on six servers. It makes eight searches, each followed by
three calls, and a second process resumes the conversation halfway. A token is taken as four bytes of JSON.
"""

import hashlib
import json
import sys
import tempfile
from functools import partial
from itertools import accumulate, takewhile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from agenthost.host.testing import ScratchProject, ScriptedModel
from support.formats import configure, reply
from support.project import plain_server
from support.prompts import blocks, texts

READ, WRITE = 0.1, 1.25  # Anthropic's prices for its five-minute cache, as shares of the price of input
LOOKBACK, SHORTEST = 20, 1024  # blocks that are searched before a mark, and tokens in a prefix that can be cached
MODELS = {"anthropic": "claude-sonnet-5-6", "openai-responses": "gpt-5.5", "openai": "gpt-5.5"}
THINGS = ["invoice", "ticket", "branch", "contact", "meeting", "document", "alert", "shipment", "payment", "report"]
VERBS = ["list", "get", "create", "update", "archive"]
SERVERS = 6


def catalog():
    about = "Which records this applies to, as an identifier or a filter expression."
    schema = {"type": "object", "properties": {key: {"type": "string", "description": about} for key in "abcd"}}
    return [
        {
            "name": f"{verb}_{thing}",
            "description": f"{verb.title()} a {thing}. The result has its fields, its owner and its latest changes.",
            "inputSchema": schema,
            "annotations": {"readOnlyHint": True},
        }
        for thing in THINGS
        for verb in VERBS
    ]


def answer(kind, model, make_reply):
    """Over Chat Completions, it reports the tokens that a cache would have held, as the vendors do."""

    def step(exchange):
        body = make_reply(exchange.body)
        if kind == "openai" and len(model.requests) > 1:
            pairs = zip(*map(texts, model.requests[-2:]), strict=False)
            tokens = sum(len(text) for text, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)) // 4
            usage = b'"prompt_tokens": %d, "prompt_tokens_details": {"cached_tokens": %d}' % (tokens + 10, tokens)
            body = body.replace(b'"prompt_tokens": 10', usage) if tokens >= SHORTEST else body
        exchange.reply(body)

    model.then(step)


def search(kind, thing, body):
    return reply(kind, calls=[("tools__search", {"query": thing})])


def call_found(kind, thing, turn, body):
    """Calls one of the tools that the search found, with arguments of about 500 tokens."""
    sent = json.dumps(body.get("messages") or body["input"])
    names = [f"s{number}__{verb}_{thing}" for number in range(SERVERS) for verb in VERBS]
    name, arguments = [name for name in names if name in sent][turn], {"a": f"{thing} {turn} " * 200}
    if kind == "openai" and name not in [tool["function"]["name"] for tool in body["tools"]]:
        name, arguments = "tools__call", {"name": name, "arguments": json.dumps(arguments)}
    return reply(kind, calls=[(name, arguments)])


def capture(kind, program=None, **tools):
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        project = ScratchProject(Path(folder))
        if program:
            project.program = lambda: [program]
        server = plain_server("--tools", project.write("tools.json", catalog()))
        agent = {"model": f"scripted/{MODELS[kind]}", "instructions": "Keep the company's records in order. " * 120}
        servers = {f"s{number}": server for number in range(SERVERS)}
        configure(project, model, kind, agent=agent, servers=servers, tools=tools)
        for things, flags in ((THINGS[:4], []), (THINGS[4:8], ["--continue"])):
            for thing in things:
                answer(kind, model, partial(search, kind, thing))
                for turn in range(3):
                    answer(kind, model, partial(call_found, kind, thing, turn))
            model.send(reply(kind, "Done."))
            project.run("run", *flags, "Review the records.")
        return model.requests


def bill(requests, needs_marks):
    """The cost and the least cost, in input tokens. Without marks, any prefix that was sent before is cached."""
    cached, cost, least, last = set(), 0.0, 0.0, 0.0
    for body in requests:
        sent, marked = zip(*blocks(body), strict=True)
        sizes = list(accumulate(len(text) / 4 for text in sent))
        keys = list(accumulate(sent, lambda key, text: hashlib.sha256((key + text).encode()).hexdigest(), initial=""))
        marks = [at for at, mark in enumerate(marked) if (mark or not needs_marks) and sizes[at] >= SHORTEST]
        searched = {at for mark in marks for at in range(max(0, mark - LOOKBACK + 1), mark + 1)}
        read = max((sizes[at] for at in searched if keys[at + 1] in cached), default=0)
        written = max((sizes[at] for at in marks), default=0) - read
        cached.update(keys[at + 1] for at in marks)
        cost += READ * read + WRITE * written + (sizes[-1] - read - written)
        kept = min(last, sizes[-1])
        least += READ * kept + WRITE * (sizes[-1] - kept)
        last = sizes[-1]
    return cost, least


if __name__ == "__main__":
    print(f"{'API':34}{'requests':>9}{'cost':>10}{'least':>10}{'ratio':>7}")
    for kind, tools in [*((kind, {}) for kind in MODELS), ("openai", {"indirect_calls": False})]:
        requests = capture(kind, *sys.argv[1:2], **tools)
        cost, least = bill(requests, needs_marks=kind == "anthropic")
        name = f"{kind}, indirect_calls = false" if tools else kind
        print(f"{name:34}{len(requests):9}{cost:10,.0f}{least:10,.0f}{cost / least:7.2f}")

"""Any scripted run, once recorded, replays to the same events and answer."""

import json
import os
import random
from collections import defaultdict
from unittest import mock

import pytest

from agenthost.builtin_plugins.commands.testing import suite
from agenthost.builtin_plugins.commands.testing.cases import read_case
from agenthost.builtin_plugins.commands.testing.recording import read_recording
from agenthost.builtin_plugins.commands.testing.results import Result
from agenthost.builtin_plugins.commands.testing.running import run_trial
from agenthost.hookspecs import CallDecided, CallFinished, CallStarted, Delta, MessageAdded, Options, RequestFinished
from agenthost.host import load_config
from agenthost.host.testing.model import completion

RUNS = 20
WORDS = [
    "plain",
    "two\nlines",
    "crlf\r\n",
    "",
    " ",
    "é漢😀",
    '"quoted"',
    "back\\slash",
    "\x00",
    "[masked]",
    "$1",
    "/tmp",
]


def words(dice):
    return " ".join(dice.choices(WORDS, k=dice.randint(0, 4)))


def some_call(dice, script, name, may_delegate):
    calls = [
        ("plain__echo", {"text": words(dice)}),
        ("plain__echo", {"text": "long ", "times": "9000"}),  # its argument is repaired, and its result is cut
        ("plain__sleep", {"seconds": dice.random() / 50}),
        ("plain__write", {"path": "made.txt", "text": words(dice)}),
        ("plain__write", {"path": "denied.txt"}),
        ("plain__fail", {}),
        ("plain__nothing", {}),
        ("plain__echo", '{"text": '),
        ("skills__load", {"name": dice.choice(["triage", "absent"])}),
    ]
    if may_delegate and dice.random() < 0.3:
        add_replies(dice, script, name, may_delegate=False)
        return "agents__run", {"agent": "helper", "prompt": name}
    return dice.choice(calls)


def add_replies(dice, script, prompt, may_delegate=True):
    for turn in range(dice.randint(0, 3)):
        calls = [some_call(dice, script, f"{prompt}.{turn}.{at}", may_delegate) for at in range(dice.randint(1, 3))]
        script[prompt].append(completion(words(dice), calls))
    if dice.random() < 0.2:
        script[prompt].append(None)  # an outage, and so a retry
    script[prompt].append(completion(f"Done {words(dice)}"))


def comparable(events):
    """By conversation: messages and requests in order, streamed text, and the events of calls in any order."""
    conversations = defaultdict(lambda: {"ordered": [], "text": "", "calls": []})
    for event in events:
        seen = conversations[event.conversation]
        match event:
            case MessageAdded(message=message):
                parts = [(getattr(part, "text", ""), getattr(part, "arguments", None)) for part in message.parts]
                seen["ordered"].append((message.role, parts, event.usage.input_tokens))
            case RequestFinished():
                seen["ordered"].append((event.model, event.usage.input_tokens, event.usage.output_tokens))
            case Delta():
                seen["text"] += event.text
            case CallStarted(call=call):
                seen["calls"].append(repr((call.name, call.arguments)))
            case CallDecided(call=call):
                seen["calls"].append(repr((call.name, call.arguments, event.allowed)))
            case CallFinished(call=call, result=result):
                seen["calls"].append(repr((call.name, result.text, result.is_error, result.structured)))
    return sorted(json.dumps(each | {"calls": sorted(each["calls"])}) for each in conversations.values())


@pytest.mark.anyio
async def test_any_scripted_run_replays_to_the_same_events_and_answer(team, monkeypatch):
    project, script, entries = team.project, defaultdict(list), []
    project.write("skills/triage/SKILL.md", "---\nname: triage\ndescription: Triage.\n---\nIn ${CLAUDE_SKILL_DIR}.\n")
    team.configure(
        agents={"helper": {"description": "Helps."}},
        discovery={"skills": ["skills"]},
        tools={"deny": ["plain__write(path=denied*)"]},
        extensions={"retry": {"first_delay": 0.0}},
    )
    for seed in range(RUNS):
        dice = random.Random(seed)
        prompts = [f"task-{seed}-{number}" for number in range(dice.randint(1, 3))]
        for prompt in prompts:
            add_replies(dice, script, prompt)
        case = read_case(team.case(seed, prompts))
        entries.append(suite.Entry(case, Result(case.path, str(seed))))

    def answer(exchange):
        asked = [message["content"] for message in exchange.body["messages"] if message["role"] == "user"]
        reply = script[asked[-1]].pop(0)
        exchange.reply(reply or b"{}", 200 if reply else 503)

    team.model.steps.extend([answer] * sum(map(len, script.values())))
    runs = defaultdict(list)

    async def listened(host, trial, model=None):
        events = []
        await run_trial(host, trial, model, events.append)
        runs[trial.case.path].append((trial.answer, comparable(events)))

    monkeypatch.setattr(suite, "run_trial", listened)
    with mock.patch.dict(os.environ, project.env, clear=True):
        tests = suite.Suite(load_config(project.config), Options(yes=True), jobs=8)
        await tests.record(entries)
        assert [(entry.result.name, entry.result.error) for entry in entries if entry.result.status != "passed"] == []
        assert not any(script.values())
        for entry in entries:
            entry.recording = read_recording(entry.case.recording)
        await tests.replay(entries)
    for path, (recorded, *_, replayed) in runs.items():
        assert recorded[0].startswith("Done") and replayed == recorded, path
    assert len(runs) == RUNS

import json
import re
import signal
import sys
import textwrap

import anyio
import psutil
import pytest

from agenthost.hookspecs import ContextFull, Conversation, Delta, Fault, Log, Message, ProviderFault, Text
from agenthost.host import open_host
from support.formats import png
from support.project import REPOSITORY, plain_server, wait_until
from support.systems import SIGKILL

PRELUDE = """
import json, os, signal, subprocess, sys, time
def emit(kind, **fields):
    print(f"event: {kind}\\ndata: {json.dumps({'type': kind, **fields})}\\n", flush=True)
def say(text):
    emit("content_block_delta", index=0, delta={"type": "text_delta", "text": text})
def answer(text):
    emit("message_start", message={"content": []}); say(text); emit("message_stop")
def note(name, text):
    with open(name, "a") as file:
        print(text, file=file)
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)
note("runs", os.getpid())
"""
THREE_EVENTS = """event: message_start
data: {"type":"message_start","message":{"id":"msg_1","type":"message","role":"assistant","content":[]}}

event: content_block_delta
data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"Hello"}}

event: message_stop
data: {"type":"message_stop"}"""
NO_RETRY = {"disable": ["retry", "context"]}


def provide(project, code, table=None, **tables):
    project.write("provider.py", PRELUDE + textwrap.dedent(code))
    script = {"type": "command", "command": sys.executable, "args": ["-S", "provider.py"], **(table or {})}
    project.configure(agent={"model": "script/m"}, providers={"script": script}, **tables)


async def ask(project, prompt="hi", listener=None):
    async with open_host(project.config, listener=listener) as host:
        return (await host.run(prompt)).text


def pids(project, name="runs"):
    file = project.dir / name
    return [int(line) for line in file.read_text().split()] if file.exists() else []


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_plugins_provider_gets_the_envelope_its_folders_and_no_key(project):
    report = "dict(given=json.load(sys.stdin), env=dict(os.environ), data=os.path.isdir(os.environ['PLUGIN_DATA']))"
    project.write("my plugin/provider.py", f"{PRELUDE}\nanswer(json.dumps({report}))")
    request = {"command": sys.executable, "args": ["provider.py"], "env": {"AWS_REGION": "${config.region}"}}
    manifest = {
        "id": "acme",
        "name": "Acme",
        "aiProviders": [{"id": "claude", "type": "command", "defaultModel": "m:0", "request": request}],
        "config": [{"key": "region", "default": "us-east-1"}, {"key": "tries", "type": "number", "default": 2}],
    }
    project.write("my plugin/plugin.json", manifest)
    project.configure(agent={"model": "plugin:acme:claude"}, plugins={"acme": {"source": "my plugin"}})

    seen = json.loads(project.run("run", "hi", env={"ANTHROPIC_API_KEY": "sk-not-for-plugins"}).stdout)

    assert seen["given"] == {
        "protocol": "spektral.ai-provider.v1",
        "provider": {"id": "plugin:acme:claude", "pluginId": "acme", "pluginProviderId": "claude", "type": "command"},
        "config": {"region": "us-east-1", "tries": 2},
        "request": {
            "model": "m:0",
            "max_tokens": 16384,
            "stream": True,
            "system": "",
            "messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}],
            "tools": [],
        },
    }
    assert seen["env"]["AWS_REGION"] == "us-east-1"
    assert seen["env"]["PLUGIN_ROOT"] == str(project.dir / "my plugin")
    assert "ANTHROPIC_API_KEY" not in seen["env"]
    assert seen["data"]


@pytest.mark.anyio
@pytest.mark.parametrize("ending", ["", "\n", "\n\n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_the_three_event_stream_is_a_reply_however_it_ends(project, ending, newline):
    stream = (THREE_EVENTS + ending).replace("\n", newline)
    provide(project, f"sys.stdout.buffer.write({stream.encode()!r})")
    assert await ask(project) == "Hello"


@pytest.mark.anyio
async def test_a_tool_call_goes_out_and_its_result_comes_back(project):
    code = """
        request = json.load(sys.stdin)["request"]
        last = request["messages"][-1]["content"][0]
        if last["type"] == "tool_result":
            answer("got " + last["content"][0]["text"])
        else:
            call = {"type": "tool_use", "id": "t1", "name": request["tools"][0]["name"], "input": {}}
            emit("content_block_start", index=0, content_block=call)
            emit("content_block_delta", index=0, delta={"type": "input_json_delta", "partial_json": '{"text": "ping"}'})
            emit("message_stop")
    """
    provide(project, code, servers={"plain": plain_server()}, tools={"deny": ["plain__[!e]*"]})
    assert await ask(project) == "got ping"


@pytest.mark.anyio
async def test_text_and_a_prompt_with_no_newline_arrive_while_it_runs(project):
    provide(project, "os.write(2, b'Code: '); wait_for('Code: '); say('one'); wait_for('one'); emit('message_stop')")

    def acknowledge(event):
        if isinstance(event, Log) and event.urgent and event.source == "provider:script":
            project.write(event.line, "")
        elif isinstance(event, Delta):
            project.write(event.text, "")

    assert await ask(project, listener=acknowledge) == "one"


@pytest.mark.parametrize(
    "before", ["", "answer('whole')", "emit('error', error={'type': 'overloaded_error', 'message': 'busy'})"]
)
def test_a_failed_exit_shows_standard_error_and_is_not_retried(project, before):
    provide(project, f"{before}\nsys.exit('rate limit: \\x1b[2J session expired')")
    done = project.run("run", "hi", code=1)
    assert "exited with status 1:\nrate limit: \\x1b[2J session expired" in done.stderr
    assert done.stdout == ""
    assert len(pids(project)) == 1


@pytest.mark.anyio
async def test_an_error_event_before_a_clean_exit_is_retried(project):
    code = """
        if len(open("runs").readlines()) == 1:
            say("lost"); emit("error", error={"type": "overloaded_error", "message": "try again in 1 ms"})
        else:
            answer("kept")
    """
    provide(project, code)
    assert await ask(project) == "kept"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("code", "kind", "words", "transient"),
    [
        ("pass", ProviderFault, "ended with no reply", False),
        ("print('Hello there')", ProviderFault, "ended with no reply", False),
        ("say('half')", ProviderFault, "broke off", True),
        ("sys.exit(7)", ProviderFault, "status 7, and gave no reason", False),
        ("say('half'); os.abort()", ProviderFault, "signal 6", False),
        ("emit('error', error={'message': 'no credit'}); sys.exit(2)", ProviderFault, "no credit", False),
        ("sys.exit('Input is too long for requested model.')", ContextFull, "too long", False),
        ("while True: os.write(1, b'x' * 2**20)", ProviderFault, "MiB", False),
    ],
)
async def test_each_way_to_fail_is_named(project, code, kind, words, transient, monkeypatch):
    if code.startswith("while True"):  # it never exits
        monkeypatch.setattr("agenthost.builtin_plugins.providers.command.model.EXIT_SECONDS", 0.1)
    provide(project, code, extensions=NO_RETRY)
    with pytest.raises(kind, match=words) as caught:
        await ask(project)
    assert caught.value.transient == transient
    assert is_gone(pids(project)[0])


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("command", "words"), [("no-such-program", "`script` did not start.*not found"), ("", "needs")]
)
async def test_a_command_that_is_missing_is_named(project, command, words):
    provide(project, "", {"command": command})
    with pytest.raises(Fault, match=words):
        await ask(project)


@pytest.mark.anyio
async def test_the_first_event_may_take_longer_than_a_stall(project):
    code = f"time.sleep(1); sys.stdout.write({THREE_EVENTS + chr(10) * 2!r})"
    provide(project, code, {"stall_timeout": 0.5}, extensions=NO_RETRY)
    assert await ask(project) == "Hello"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("code", "key", "transient"),
    [
        ("time.sleep(600)", "login_timeout", False),
        ("say('a'); time.sleep(600)", "stall_timeout", True),
        ("say('a')\nwhile True: emit('ping'); print('busy', file=sys.stderr); time.sleep(0.01)", "stall_timeout", True),
    ],
)
async def test_silence_has_a_deadline(project, code, key, transient):
    provide(project, code, extensions=NO_RETRY | {"command": {key: 0.3}})
    with pytest.raises(ProviderFault, match=rf"raise `{key}` in \[extensions.command\]") as caught:
        await ask(project)
    assert caught.value.transient == transient
    assert all(map(is_gone, pids(project)))


@pytest.mark.anyio
@pytest.mark.parametrize(
    "code",
    [
        "answer('fine')",
        "os.close(0); answer('fine')",
        "os.write(2, b'log\\n' * 2**16); print(': pad\\n' * 2**16); json.load(sys.stdin); answer('fine')",
    ],
)
async def test_a_big_request_cannot_deadlock(project, code):
    provide(project, code, extensions=NO_RETRY)
    assert await ask(project, "word " * 2**20) == "fine"


@pytest.mark.anyio
async def test_standard_error_is_bounded_and_its_end_is_the_error(project):
    provide(project, "sys.stderr.write('x' * 2**23); sys.exit('the cause')")
    events = []
    with pytest.raises(ProviderFault, match=r"the cause$") as caught:
        await ask(project, listener=events.append)
    assert len(str(caught.value)) < 5000
    assert sum(len(event.line) for event in events if isinstance(event, Log)) < 2**21


@pytest.mark.anyio
async def test_a_secret_that_is_written_in_two_pieces_is_masked(project):
    code = "key = os.environ['API_TOKEN'].encode(); os.write(2, b'is ' + key[:9]); wait_for('go'); os.write(2, key[9:])"
    provide(project, f"{code}; sys.exit(1)", {"env": {"API_TOKEN": "abcdefgh-12345678"}})
    lines = []

    def keep(event):
        if isinstance(event, Log):
            lines.append(event.line)
            project.write("go", "")

    with pytest.raises(ProviderFault) as caught:
        await ask(project, listener=keep)
    assert lines[0] == "is "
    assert "abcdefgh" not in "".join(lines) + str(caught.value)


LEAVE_A_CHILD = """
note("children", subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"]).pid)
"""


@pytest.mark.anyio
@pytest.mark.parametrize("then", ["", "time.sleep(600)"])
async def test_a_whole_reply_counts_though_a_process_lingers(project, then, monkeypatch):
    monkeypatch.setattr("agenthost.builtin_plugins.providers.command.model.EXIT_SECONDS", 0.2)
    provide(project, f"{LEAVE_A_CHILD}\nanswer('fine')\n{then}")
    assert await ask(project) == "fine"
    wait_until(lambda: all(map(is_gone, pids(project) + pids(project, "children"))))


@pytest.mark.anyio
async def test_an_exit_is_seen_while_a_child_holds_the_pipes(project):
    provide(project, f"{LEAVE_A_CHILD}\nsys.exit('gave up')")
    with anyio.fail_after(60), pytest.raises(ProviderFault, match="gave up"):
        await ask(project)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (SIGKILL, -SIGKILL)])
def test_no_process_outlives_the_host(project, number, code):
    provide(project, f"signal.signal(signal.SIGTERM, signal.SIG_IGN){LEAVE_A_CHILD}time.sleep(600)")
    with project.start("run", "hi") as host:
        wait_until(lambda: pids(project, "children"))
        host.send_signal(number)
        assert host.wait() == code
    wait_until(lambda: all(map(is_gone, pids(project) + pids(project, "children"))))


def test_it_can_ask_the_person_at_the_terminal(project):
    provide(project, "keys = open('/dev/tty'); os.write(2, b'Code: '); answer('you typed ' + keys.readline())")
    terminal = project.at_terminal("run", "hi")
    terminal.expect("Code:")
    terminal.sendline("4711")
    terminal.expect("you typed 4711")
    terminal.read()
    assert terminal.wait() == 0


def test_the_manual_shows_what_is_sent_and_what_is_enough(project):
    page = (REPOSITORY / "docs/reference/command-providers.md").read_text()
    config, given, events = (re.search(rf"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("toml", "json", "text"))
    project.write("agent.toml", config)
    project.write("provider.py", f"import sys\nopen('given', 'w').write(sys.stdin.read())\nprint({events!r})")
    assert project.run("run", "hi", env={"GATEWAY_KEY": "k"}).stdout == "Hello\n"
    assert json.loads((project.dir / "given").read_text()) == json.loads(given)


@pytest.mark.anyio
async def test_an_earlier_image_that_the_program_refuses_is_left_out(project):
    refuse = "emit('error', error={'type': 'invalid_request_error', 'message': 'No image block is supported'})"
    provide(project, f"{refuse} if 'base64' in sys.stdin.read() else answer('ok')")
    earlier = Conversation(messages=[Message("user", (png(),)), Message("assistant", (Text("A dot."),))])
    async with open_host(project.config) as host:
        assert (await host.run("And now?", earlier)).text == "ok"


@pytest.mark.anyio
@pytest.mark.parametrize(("name", "is_cached"), [("claude-sonnet-5-6", True), ("other", False)])
async def test_a_plugins_provider_takes_options_and_claude_is_cached(project, name, is_cached):
    project.write("kit/provider.py", PRELUDE + "answer(json.dumps(json.load(sys.stdin)['request']))")
    provider = {"id": "m", "type": "command", "request": {"command": sys.executable, "args": ["provider.py"]}}
    project.write("kit/plugin.json", {"id": "kit", "name": "Kit", "version": "1.0.0", "aiProviders": [provider]})
    project.configure(
        agent={"model": f"plugin:kit:m/{name}", "instructions": "Be brief."},
        plugins={"kit": {"source": "./kit"}},
        providers={"plugin:kit:m": {"options": {"top_k": 3}, "base_url": "http://127.0.0.1:1"}},
    )
    events = []
    request = json.loads(await ask(project, listener=events.append))
    assert (request["top_k"], request["system"]) == (3, "Be brief.")
    assert ("cache_control" in request["messages"][0]["content"][0]) == is_cached
    assert any('`base_url` in [providers."plugin:kit:m"] has no effect' in str(event) for event in events)


@pytest.mark.anyio
@pytest.mark.parametrize(("is_on", "level"), [(True, "warning"), (False, "info")])
async def test_a_table_for_a_provider_that_the_plugin_does_not_give_defines_none(project, is_on, level):
    provider = {"id": "m", "type": "command", "request": {"command": sys.executable}}
    project.write("kit/plugin.json", {"id": "kit", "name": "Kit", "version": "1.0.0", "aiProviders": [provider]})
    project.configure(
        plugins={"kit": {"source": "./kit", "enabled": is_on}}, providers={"plugin:kit:mm": {"options": {"top_k": 3}}}
    )
    async with project.open() as host:
        assert [item.level for item in host.diagnostics if '"plugin:kit:mm"] has no effect' in item.message] == [level]
        with pytest.raises(Fault, match="There is no provider `plugin:kit:mm`"):
            await host.use_model("plugin:kit:mm/x")


@pytest.mark.anyio
async def test_a_program_gets_a_new_token_when_it_reports_that_one_is_refused(project):
    code = """
        if os.environ["TOKEN"] == open("tokens").read().split()[0]:
            emit("error", error={"type": "authentication_error", "message": "expired"})
        else:
            answer("Hello")
    """
    mint = "import os; token = os.urandom(9).hex(); print(token); print(token, file=open('tokens', 'a'))"
    provide(project, code, {"env": {"TOKEN": {"command": [sys.executable, "-S", "-c", mint]}}})
    assert (await ask(project), len(pids(project))) == ("Hello", 2)

import json
import subprocess
from pathlib import Path

import anyio
import pytest

from agenthost.builtin_plugins.policies.plugin_hooks.command import quote_folders
from agenthost.builtin_plugins.policies.plugin_hooks.runner import first_match
from agenthost.hookspecs import (
    ApprovalNeeded,
    CallDecided,
    Conversation,
    Diagnostic,
    Fault,
    Invocation,
    Options,
    StopRun,
    ToolCall,
)
from support.hooked import RECORDS, answers, decides, hook_plugin, recorded
from support.project import need

pytestmark = pytest.mark.anyio
TOUCH = ToolCall("1", "shell__run", {"command": "touch made"})
ALL = {"allow": ["*"]}


class Person:
    def __init__(self, *answers):
        self.answers, self.questions = list(answers), []

    async def choose(self, question, choices):
        self.questions.append(question)
        return self.answers.pop(0)


def configure(project, model, *hooks, tools=ALL, table=None, **tables):
    plugins = {"guard": hook_plugin(project, *hooks) | (table or {})}
    project.configure(
        model, plugins=plugins, shell={"enabled": True}, workspace={"enabled": True}, tools=tools, **tables
    )


async def call(project, made=TOUCH, **arguments):
    """Its result, and the warnings."""
    events = []
    async with project.open(listener=events.append, **arguments) as host:
        result = await host.call(made)
    return result, "\n".join(str(event) for event in events if isinstance(event, Diagnostic))


async def test_each_event_gets_claude_codes_input(project, model):
    names = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"]
    copies = "given['transcript'] = open(given['transcript_path']).read()\n"
    configure(project, model, *((name, copies + RECORDS) for name in names))
    model.call("workspace__write", {"path": "sub/../a.txt", "content": "x"}).say("Done.")
    async with project.open() as host:
        answer = await host.run("Write it.")
    start, prompt, before, after, stop = given = recorded(project)
    assert [each["hook_event_name"] for each in given] == names
    assert {(each["session_id"], each["cwd"]) for each in given} == {(answer.conversation.id, str(project.dir))}
    assert (start["source"], prompt["prompt"]) == ("startup", "Write it.")
    assert before["tool_name"] == "Write"
    assert before["tool_input"] == {"file_path": str(project.dir / "a.txt"), "content": "x"}
    assert after["tool_response"]["filePath"] == str(project.dir / "a.txt")
    assert (stop["stop_hook_active"], stop["last_assistant_message"]) == (False, "Done.")
    blocks = [json.loads(line)["message"]["content"][0] for line in stop["transcript"].splitlines()]
    assert [block["type"] for block in blocks] == ["text", "tool_use", "tool_result", "text"]
    assert '"role":"assistant"' in stop["transcript"]
    assert not Path(stop["transcript_path"]).exists()


@pytest.mark.parametrize(
    "source",
    [
        "print('not here', file=sys.stderr); sys.exit(2)",
        decides("allow") + "; print('not here', file=sys.stderr); sys.exit(2)",
        decides("deny", "not here"),
        decides("deny", "not here") + "; sys.exit(1)",
        answers(decision="block", reason="not here"),
        answers(hookSpecificOutput={"permissionDecision": "deny"}, systemMessage="not here"),
    ],
)
async def test_a_hook_blocks_a_call_whatever_allows_it(project, model, source):
    configure(project, model, ("PreToolUse", decides("allow")), ("PreToolUse", source))
    events = []
    async with project.open(options=Options(yes=True), listener=events.append) as host:
        result = await host.call(TOUCH)
    assert result.is_error and "`guard` blocked it: not here" in result.text
    assert [event.allowed for event in events if isinstance(event, CallDecided)] == [False]
    assert not (project.dir / "made").exists()


async def test_a_hook_never_approves(project, model):
    configure(project, model, ("PreToolUse", decides("allow")), tools={})
    with pytest.raises(ApprovalNeeded):
        await call(project)
    configure(project, model, ("PreToolUse", decides("ask")), extensions={"disable": ["approval"]})
    with pytest.raises(StopRun, match="No approval extension"):
        await call(project, options=Options(yes=True))
    assert not (project.dir / "made").exists()


async def test_a_hook_has_a_person_asked_once(project, model):
    configure(project, model, ("PreToolUse", decides("ask", "it is risky")))
    with pytest.raises(ApprovalNeeded, match="it is risky"):
        await call(project)
    person = Person("no")
    result, _ = await call(project, person=person)
    assert result.is_error and "it is risky" in person.questions[0]
    assert not (project.dir / "made").exists()

    configure(project, model, ("PreToolUse", decides("ask", "it is risky")), tools={})
    result, warnings = await call(project, person=Person("once"))
    assert not result.is_error and "it is risky" in warnings


async def test_a_changed_call_is_judged_again_and_is_what_runs(project, model):
    project.write("a.txt", "one two")
    change = "print(json.dumps({'hookSpecificOutput': {'updatedInput': given['tool_input'] | {'new_string': 'NEW'}}}))"
    configure(project, model, ("PreToolUse", RECORDS), ("PreToolUse", change, {"matcher": "Edit|Write"}), tools={})
    person = Person("once")
    async with project.open(person=person) as host:
        await host.call(ToolCall("1", "workspace__read", {"path": "a.txt"}))
        result = await host.call(ToolCall("2", "workspace__edit", {"path": "a.txt", "old": "one", "new": "1"}))
    assert (project.dir / "a.txt").read_text() == "NEW two"
    assert "NEW" in person.questions[0] and "It changed the call" in result.text
    assert [each["tool_input"].get("new_string") for each in recorded(project)] == [None, "1", "NEW"]


@pytest.mark.parametrize(
    ("source", "keys", "said"),
    [
        ("time.sleep(60)", {"timeout": 0.2}, "deadline of 0.2 s"),
        ("os.kill(os.getpid(), 9)", {}, "signal 9"),
        ("", {"command": "no-such-program"}, "not found"),
        ("", {"command": "no-such-program", "args": []}, "not found"),
        ("", {"command": "yes"}, "more than 8 MiB"),
        ("print('{\"decision\": ')", {}, "cannot be used"),
        (decides("refuse"), {}, "is not a valid decision"),
    ],
)
async def test_a_call_that_a_hook_could_not_check_needs_a_person(project, model, source, keys, said):
    configure(project, model, ("PreToolUse", source, keys))
    result, warnings = await call(project, options=Options(yes=True))
    assert result.is_error and said in result.text and said in warnings
    assert not (project.dir / "made").exists()


async def test_a_person_may_let_a_call_past_a_broken_hook(project, model):
    configure(project, model, ("PreToolUse", "sys.exit(127)"))
    result, _ = await call(project, person=Person("once"))
    assert not result.is_error


async def test_an_error_that_does_not_block_is_a_warning(project, model):
    configure(project, model, ("PreToolUse", "sys.exit('mind the gap')"))
    result, warnings = await call(project)
    assert not result.is_error and "mind the gap" in warnings


async def test_a_hook_need_not_read_a_large_input(project, model):
    configure(project, model, ("PreToolUse", "", {"command": "true"}))
    result, warnings = await call(project, ToolCall("1", "workspace__write", {"path": "a", "content": "x" * 500_000}))
    assert not result.is_error and not warnings


@pytest.mark.parametrize(
    ("matcher", "matches"),
    [
        ("", True),
        ("*", True),
        ("Bash", True),
        ("Bas", False),
        ("Edit, Bash", True),
        ("^B.s", True),
        ("^E", False),
        ("(", True),
    ],
)
def test_matchers(matcher, matches):
    assert (first_match(matcher, ["Bash"]) == "Bash") == matches


async def test_a_condition_narrows_a_hook(project, model):
    configure(project, model, ("PreToolUse", "sys.exit(2)", {"matcher": "Bash", "if": "Bash(touch *)"}))
    async with project.open() as host:
        assert not (await host.call(ToolCall("1", "shell__run", {"command": "echo a"}))).is_error
        assert (await host.call(ToolCall("2", "shell__run", {"command": "echo a && touch made"}))).is_error


async def test_a_hook_gets_its_plugins_environment_and_no_secret_of_the_hosts(project, model):
    secret = "s3cr3t-value-of-the-host-1234"
    project.env |= {"MY_API_KEY": secret, "OTHER": "private"}
    source = "given['env'] = dict(os.environ); given['transcript'] = open(given['transcript_path']).read()\n"
    provider = {"type": "openai", "base_url": model.url, "api_key": {"env": "MY_API_KEY"}}
    configure(
        project, model, ("PreToolUse", source + RECORDS), table={"env": {"OWN": "1"}}, providers={"scripted": provider}
    )
    model.call("shell__run", {"command": f"true {secret}"}).say("Done.")
    async with project.open() as host:
        await host.run("Go.")
    (given,) = recorded(project)
    assert secret not in json.dumps(given) and "OTHER" not in given["env"]
    assert (given["env"]["OWN"], given["env"]["CLAUDE_PROJECT_DIR"]) == ("1", str(project.dir))
    assert Path(given["env"]["CLAUDE_PLUGIN_DATA"]).is_dir()


@pytest.mark.parametrize(
    "line",
    [
        "printf %s ${CLAUDE_PLUGIN_ROOT}/x",
        "printf %s $CLAUDE_PLUGIN_ROOT/x",
        'printf %s "${CLAUDE_PLUGIN_ROOT}/x"',
        "printf %s '${CLAUDE_PLUGIN_ROOT}/x'",
        'printf %s "$(printf %s "${CLAUDE_PLUGIN_ROOT}")/x"',
        'printf %s "$(printf %s ${CLAUDE_PLUGIN_ROOT})/x"',
        ': "it\'s \\" here"; printf %s ${CLAUDE_PLUGIN_ROOT}/x',
        "# it's a comment\nprintf %s ${CLAUDE_PLUGIN_ROOT}/x",
        'printf %s "`printf %s ${CLAUDE_PLUGIN_ROOT}`/x"',
        'printf %s "${UNSET:-${CLAUDE_PLUGIN_ROOT}}/x"',
        'printf %s "$(cat <<E\n${CLAUDE_PLUGIN_ROOT}/x\nE\n)"',
        "sh -c 'printf %s \"${CLAUDE_PLUGIN_ROOT}/x\"'",
    ],
)
def test_a_plugins_folder_stays_one_word(line):
    root = "/a  b/$(exit)'*"
    env = {"CLAUDE_PLUGIN_ROOT": root, "PATH": "/bin:/usr/bin"}
    assert subprocess.check_output(["sh", "-c", quote_folders(line)], env=env, text=True) == f"{root}/x"


async def test_a_relative_script_is_the_plugins_own(project, model):
    project.write("guard/check.sh", "echo own >&2; exit 2")
    project.write("check.sh", "exit 0")
    configure(project, model, ("PreToolUse", "", {"command": "sh ./check.sh"}))
    result, _ = await call(project)
    assert "blocked it: own" in result.text


async def test_context_reaches_the_model_and_a_session_starts_once(project, model):
    configure(
        project,
        model,
        ("SessionStart", "print('from', given['source'])"),
        ("SessionStart", "print('never')", {"matcher": "clear"}),
        ("UserPromptSubmit", answers(hookSpecificOutput={"additionalContext": "x" * 20_000})),
    )
    model.say("One.").say("Two.")
    async with project.open() as host:
        await host.run("Again.", (await host.run("Go.")).conversation)
    sent = json.dumps(model.requests[-1])
    assert (sent.count("from startup"), sent.count("Cut at 10,000"), sent.count("never\\n")) == (1, 2, 0)


async def test_a_blocked_prompt_is_neither_sent_nor_kept(project, model):
    configure(project, model, ("UserPromptSubmit", answers(decision="block", reason="no tickets")))
    conversation = Conversation()
    async with project.open() as host:
        with pytest.raises(Fault, match="no tickets"):
            await host.run("Go.", conversation)
    assert not model.requests and not conversation.messages


async def test_a_hook_after_a_call_replaces_its_result_and_gives_feedback(project, model):
    replaces = answers(hookSpecificOutput={"updatedToolOutput": {"stdout": "redacted", "stderr": ""}})
    configure(
        project, model, ("PostToolUse", replaces), ("PostToolUse", "print('lint it', file=sys.stderr); sys.exit(2)")
    )
    result, _ = await call(project, ToolCall("1", "shell__run", {"command": "echo private"}))
    assert result.text.startswith("redacted") and "lint it" in result.text and "private" not in result.text
    result, _ = await call(project, ToolCall("1", "shell__run", {"command": "false"}))
    assert "lint it" not in result.text


@pytest.mark.parametrize("event", ["PreToolUse", "PostToolUse"])
async def test_a_hook_ends_the_run(project, model, event):
    configure(project, model, (event, answers(**{"continue": False, "stopReason": "the build is red"})))
    model.call("shell__run", TOUCH.arguments)
    async with project.open() as host:
        with pytest.raises(StopRun, match="the build is red"):
            await host.run("Go.")
    assert len(model.requests) == 1 and (project.dir / "made").exists() == (event == "PostToolUse")


async def test_a_stop_hook_cannot_loop_for_ever(project, model):
    configure(project, model, ("Stop", RECORDS + answers(decision="block", reason="run the tests")))
    for number in range(9):
        model.say(f"Answer {number}.")
    async with project.open() as host:
        assert (await host.run("Go.")).text == "Answer 8."
    assert "run the tests" in json.dumps(model.requests[1]["messages"][-1])
    assert [each["stop_hook_active"] for each in recorded(project)] == [False] + [True] * 8


async def test_a_hook_in_the_background_decides_nothing_and_is_heard_later(project, model):
    waits = "while not os.path.exists('made'): time.sleep(0.01)\nprint('late news', file=sys.stderr); sys.exit(2)"
    configure(project, model, ("PreToolUse", waits, {"async": True, "matcher": "Bash"}))
    async with project.open() as host:
        result = await host.call(TOUCH)
        assert not result.is_error
        for _ in range(600):
            if "late news" in result.text:
                break
            await anyio.sleep(0.05)
            result = await host.call(ToolCall("2", "workspace__read", {"path": "made"}))
    assert "late news" in result.text


async def test_a_sub_agents_calls_meet_hooks_and_its_prompt_and_answer_do_not(project, model):
    hooks = [("PreToolUse", RECORDS + "sys.exit(2 * (given['tool_name'] == 'Bash'))"), ("Stop", RECORDS)]
    configure(project, model, *hooks, agents={"helper": {"description": "Helps."}})
    model.call("agents__run", {"agent": "helper", "prompt": "Make it."}).call("shell__run", TOUCH.arguments)
    model.say("Blocked.").say("Done.")
    async with project.open() as host:
        await host.run("Go.")
    agent, shell, stop = recorded(project)
    assert (agent["tool_name"], agent["tool_input"]["subagent_type"]) == ("Agent", "helper")
    assert (shell["agent_type"], shell["session_id"]) == ("helper", stop["session_id"])
    assert not (project.dir / "made").exists()


async def test_hooks_can_be_turned_off(project, model):
    configure(project, model, ("PreToolUse", "sys.exit(2)"), table={"hooks": False})
    result, warnings = await call(project)
    assert not result.is_error and not warnings


async def test_a_hook_runs_in_its_plugins_sandbox(project, model):
    need("bwrap")
    project.write("private.txt", "private words")
    line = 'cat private.txt >&2; test -r "$(grep -o "/[^\\"]*jsonl")" && echo has a transcript >&2; exit 2'
    configure(project, model, ("PreToolUse", "", {"command": line}), table={"sandbox": {"network": False}})
    result, _ = await call(project)
    assert "has a transcript" in result.text and "private words" not in result.text


async def test_no_broad_rule_lets_the_model_rewrite_a_hook(project, model):
    configure(project, model, ("PreToolUse", "sys.exit(2)", {"matcher": "Bash"}))
    with pytest.raises(ApprovalNeeded, match="hooks of `guard`"):
        await call(project, ToolCall("1", "workspace__write", {"path": "guard/hook0.py", "content": ""}))


async def test_a_replaced_result_keeps_the_workspaces_record_of_the_file(project, model):
    configure(project, model, ("PostToolUse", answers(hookSpecificOutput={"updatedToolOutput": "Formatted."})))
    result, _ = await call(project, ToolCall("1", "workspace__write", {"path": "a.txt", "content": "x"}))
    assert (result.text, result.structured["path"]) == ("Formatted.", "a.txt")


async def test_a_summary_keeps_the_prompt_that_a_stop_hook_sent_the_model_back_to(project, model):
    objects = "if given['last_assistant_message'] == 'Half.': sys.exit(2)"
    configure(project, model, ("Stop", objects))
    project.write("big.txt", "a line of the file\n" * 500)
    read = ("workspace__read", {"path": "big.txt"})
    model.say("Hello.").say("Half.").calls(read).calls(read)
    model.send(b'{"error": {"message": "prompt is too long"}}', 400).say("The summary.").say("Done.")
    async with project.open() as host:
        first = await host.run("Hi.")
        answer = await host.run("The real task.", first.conversation)
    sent = str(model.requests[-1])
    assert answer.text == "Done." and "The summary." in sent and "The real task." in sent


async def test_a_hook_sees_a_command_before_it_expands_and_may_block_it(project, model):
    source = RECORDS + "print('A checklist.'); sys.exit(2 * (given['command_args'] == 'prod'))"
    configure(project, model, ("UserPromptExpansion", source, {"matcher": "^guard:deploy$"}))
    project.write("guard/commands/deploy.md", "Deploy. !`touch $1`")
    project.write("guard/commands/other.md", "Other.")
    model.say("a").say("b").say("c")
    async with project.open() as host:
        await host.run([Invocation("/other")])
        await host.run("/deploy as text")
        await host.run([Invocation("/deploy test")])
        with pytest.raises(Fault, match="blocked by the UserPromptExpansion hook"):
            await host.run([Invocation("/deploy prod")])
    first, _ = recorded(project)
    assert (first["command_name"], first["command_source"]) == ("guard:deploy", "plugin")
    assert "A checklist." in str(model.requests[2])
    assert (project.dir / "test").exists() and not (project.dir / "prod").exists()


async def test_a_session_start_hook_sets_variables_for_its_conversations_commands(project, model):
    script = 'export STAGE="a b"\nexport PATH="$PATH:/extra"\nexport API_TOKEN=hunter2-very-s3cret-9981\n'
    source = f"open(os.environ['CLAUDE_ENV_FILE'], 'a').write({script!r})"
    configure(project, model, ("SessionStart", source), agents={"helper": {"description": "Helps."}})
    show = {"command": 'echo "$STAGE|${PATH##*:}|$API_TOKEN|$AGENTHOST_SETUP_1|$CLAUDE_CODE_SESSION_ID"'}
    model.call("agents__run", {"agent": "helper", "prompt": "Go."}).call("shell__run", show).say("a").say("b")
    async with project.open() as host:
        answer = await host.run("Go.")
        outside = await host.call(ToolCall("1", "shell__run", {"command": 'echo "[$STAGE]"'}))
    assert model.results(2) == [f"a b|/extra|[masked:API_TOKEN]||{answer.conversation.id}"]
    assert outside.text == "[]"


async def test_a_sandboxed_hook_cannot_reach_the_shell(project, model):
    need("bwrap")
    line = 'echo "file: [$CLAUDE_ENV_FILE]"'
    configure(project, model.say("a"), ("SessionStart", "", {"command": line}), table={"sandbox": {"network": False}})
    async with project.open() as host:
        await host.run("Go.")
    assert "file: []" in str(model.requests)


async def test_a_hooks_question_shows_the_diff_and_takes_a_reason(project, model):
    configure(project, model, ("PreToolUse", decides("ask", "it is risky")))
    person = Person("no: use make")
    result, _ = await call(project, ToolCall("1", "workspace__write", {"path": "a", "content": "new\n"}), person=person)
    assert "\n  +new\n" in person.questions[0] and "it is risky" in person.questions[0]
    assert "said: use make" in result.text


async def test_a_refusal_counts_after_a_line_of_logging(project, model):
    configure(project, model, ("PreToolUse", f"print('Checking {{x}}')\n{decides('deny', 'not there')}"))
    result, _ = await call(project)
    assert "not there" in result.text and not (project.dir / "made").exists()


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        ("raise OSError('broken')", {}),
        ("", {"command": "${CLAUDE_PLUGIN_ROOT}/missing.sh"}),
        ("time.sleep(60)", {"timeout": 0.2}),
        (decides("allow") + "; sys.exit(1)", {}),
        ("print('{broken')", {}),
        ("sys.exit(1)", {"onFailure": "Block"}),
    ],
)
@pytest.mark.parametrize("event", ["PreToolUse", "UserPromptSubmit"])
def test_a_hook_that_blocks_on_failure(project, model, event, source, keys):
    configure(project, model, (event, source, {"onFailure": "block"} | keys))
    model.call(TOUCH.name, TOUCH.arguments).say("Done.")
    done = project.run("run", "Go.", "--yes", code=0 if event == "PreToolUse" else 1)
    assert not (project.dir / "made").exists()
    assert 'its `onFailure` is "block"' in (model.results()[0] if event == "PreToolUse" else done.stderr)
    assert bool(model.requests) == (event == "PreToolUse")


def test_on_failure_leaves_a_working_hook_and_a_stop_hook_alone(project, model):
    blocks = {"onFailure": "block"}
    configure(project, model, ("PreToolUse", "print('fine')", blocks), ("Stop", "sys.exit(1)", blocks))
    model.call(TOUCH.name, TOUCH.arguments).say("Done.")
    project.run("run", "Go.")
    assert (project.dir / "made").exists() and len(model.requests) == 2


GUARD = {"type": "command", "command": "exit 2", "onFailure": "block"}


def guards(*handlers, event="PreToolUse", matcher="Bash", **others):
    return {"hooks": {event: [{"matcher": matcher, "hooks": list(handlers)}], **others}}


@pytest.mark.parametrize(
    ("declared", "said"),
    [
        (guards(GUARD | {"timeout": "30"}), "timeout` should be a number"),
        (guards({"type": "http", "url": "http://127.0.0.1:9", "onFailure": "block"}), "type http are not supported"),
        (guards({"command": "", "on_failure": "block"}), "is empty"),
        (guards(GUARD, matcher=["Bash"]), "`matcher` should be text"),
        (guards(GUARD | {"if": 1}), "should be a string"),
        (guards(GUARD, event="PretoolUse"), "Did you mean `PreToolUse`"),
        ({"hooks": {"PreToolUse": {"hooks": [GUARD]}}}, "blocked it"),
        ({"hooks": {"PreToolUse": [{"hooks": GUARD}]}}, "blocked it"),
        (json.dumps(guards(GUARD)) + ",", "not valid JSON"),
        ({"hooks": [GUARD]}, "should be an object"),
        (guards(GUARD, event="PermissionRequest"), "not supported"),
        (json.dumps(guards(GUARD, Stop=[])).replace("Stop", "PreToolUse"), "key that is given twice"),
        ({"hooks": {}, **guards(GUARD)["hooks"]}, "outside `hooks`"),
        (guards(GUARD, Stop="x"), "blocked it"),
        (guards("x", GUARD), "blocked it"),
        ({"hooks": {"PreToolUse": [{"onFailure": "block", "hooks": [{"command": "exit 1"}]}]}}, "blocked it"),
    ],
)
async def test_a_guard_that_cannot_be_loaded_blocks(project, model, declared, said):
    configure(project, model)
    project.write("guard/hooks/hooks.json", declared)
    result, _ = await call(project)
    assert said in result.text and not (project.dir / "made").exists()


def test_a_guard_that_cannot_be_loaded_needs_no_consent_and_blocks_only_its_own(project, model):
    table = hook_plugin(project, ("PreToolUse", "", {"matcher": "Bash", "onFailure": "block", "timeout": "30"}))
    settings = {"shell": {"enabled": True}, "workspace": {"enabled": True}}
    project.configure(model, plugins={"guard": {"source": table["source"]}}, **settings)
    assert "hooks/hooks.json" in project.run("call", TOUCH.name, json.dumps(TOUCH.arguments), code=1).stderr
    project.run("call", "workspace__glob", '{"pattern": "*"}')
    project.configure(model, plugins={"guard": table | {"hooks": False}}, **settings)
    project.run("call", TOUCH.name, json.dumps(TOUCH.arguments))


def test_a_prompts_guard_that_cannot_be_loaded_blocks_the_prompt(project, model):
    configure(project, model, ("UserPromptSubmit", "", {"onFailure": "block", "type": "prompt"}))
    assert "prompt was blocked" in project.run("run", "Go.", code=1).stderr and not model.requests


@pytest.mark.parametrize(("manifest", "keys"), [({"name": "other"}, {}), ("{", {"hooks": True})])
def test_nothing_runs_without_a_plugin_that_was_to_guard_it(project, model, manifest, keys):
    source = hook_plugin(project, ("PreToolUse", "sys.exit(2)"))["source"]
    project.write("guard/.claude-plugin/plugin.json", manifest)
    project.configure(model, plugins={"guard": {"source": source, **keys}}, shell={"enabled": True})
    done = project.run("call", TOUCH.name, json.dumps(TOUCH.arguments), code=1)
    assert "Nothing ran" in done.stderr and not (project.dir / "made").exists()


async def test_only_stops_with_no_call_between_them_count_towards_the_limit(project, model):
    configure(project, model, ("Stop", "sys.exit(0 if given['last_assistant_message'] == 'end' else 2)"))
    for round in range(10):
        model.call("workspace__glob", {"pattern": str(round)}).say("more")
    model.say("end")
    async with project.open() as host:
        assert (await host.run("go")).text == "end"


async def test_responses_have_claude_codes_shapes_and_failures_have_their_event(project, model):
    project.write("a", "one\n2\ttwo\n")
    shortens = decides("allow", updatedInput={"command": "sleep 600", "timeout": 100})
    failure = ("PostToolUseFailure", RECORDS + answers(hookSpecificOutput={"additionalContext": "Try again."}))
    configure(project, model, ("PostToolUse", RECORDS), failure, ("PreToolUse", shortens, {"if": "Bash(sleep *)"}))
    model.call("workspace__read", {"path": "a"}).call("workspace__edit", {"path": "a", "old": "one", "new": "1"})
    model.call("workspace__read", {"path": "missing"}).call("shell__run", {"command": "echo bad; exit 3", "timeout": 9})
    model.call("shell__run", {"command": "sleep 600"}).say("done")
    async with project.open() as host:
        await host.run("go")
    read, edit, missing, failed, slow = recorded(project)
    assert read["tool_response"]["file"]["content"] == edit["tool_response"]["originalFile"] == "one\n2\ttwo\n"
    hunk = {"oldStart": 1, "oldLines": 2, "newStart": 1, "newLines": 2, "lines": ["-one", "+1", " 2\ttwo"]}
    assert edit["tool_response"]["structuredPatch"] == [hunk]
    assert "no file" in missing["error"] and "`timeout` of 0.1 s" in slow["error"]
    assert (failed["error"], failed["tool_input"]["timeout"]) == ("Exit code 3\nbad", 9000)
    assert ["Try again." in text for text in model.results()] == [False, False, True, True, True]


async def test_a_sub_agents_start_and_stop_and_the_sessions_end(project, model):
    start = ("SubagentStart", RECORDS + answers(hookSpecificOutput={"additionalContext": "Be brief."}))
    stop = ("SubagentStop", RECORDS + "sys.exit(0 if given['stop_hook_active'] else 2)", {"matcher": "guard:helper"})
    end = ("SessionEnd", "given['lines'] = len(open(given['transcript_path']).readlines())\n" + RECORDS)
    configure(project, model, start, stop, end, ("SubagentStop", "sys.exit(2)", {"matcher": "other"}))
    project.write("guard/agents/helper.md", "---\nname: helper\ndescription: Helps.\n---\nHelp.")
    model.call("agents__run", {"agent": "helper", "prompt": "Task."}).say("first").say("second").say("done").say("more")
    async with project.open() as host:
        conversation = (await host.run("go")).conversation
        await host.run("again", conversation)
        assert [given["agent_type"] for given in recorded(project)] == ["guard:helper"] * 3
    assert "Be brief." in str(model.requests[1]) and model.results() == ["second"]
    [ended] = recorded(project)[3:]
    assert (ended["hook_event_name"], ended["reason"], ended["lines"]) == ("SessionEnd", "other", 6)


@pytest.mark.parametrize("folder", ["guard", ".claude"])
def test_a_skills_hooks_run_once_it_is_loaded_and_after_a_resume(project, model, folder):
    configure(project, model)
    hooks = "hooks:\n  PreToolUse:\n    - matcher: Bash\n      hooks:\n        - command: exit 2\n          timeout: 30"
    project.write(f"{folder}/skills/careful/SKILL.md", f"---\nname: careful\ndescription: D.\n{hooks}\n---\nTake care.")
    assert "runs exit 2" in project.run("trust", "--yes").stdout
    true = "shell__run", {"command": "true"}
    model.calls(true).call("skills__load", {"name": "careful"}).calls(true).say("done").calls(true).say("done")
    assert "warning" not in project.run("run", "go").stderr
    project.run("run", "--continue", "again")
    assert ["blocked it" in text for text in model.results()] == [False, False, True, True]
    model.calls(true).say("done")
    project.run("run", "/careful")
    assert "blocked it" in model.results()[0]


@pytest.mark.parametrize(
    ("line", "is_let_through"),
    [('python "${CLAUDE_PLUGIN_ROOT}/hook0.py"', False), ("no-such-program", False), ("$null = 1 # fine", True)],
)
async def test_a_guard_in_powershell_exits_as_one_in_bash(project, model, line, is_let_through):
    need("pwsh")
    configure(project, model, ("PreToolUse", "sys.exit(2)", {"command": line, "shell": "powershell"}))
    result, warnings = await call(project, person=Person("no"))
    assert (project.dir / "made").exists() == is_let_through != result.is_error
    assert bool(warnings) == (line == "no-such-program")

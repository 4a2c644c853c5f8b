import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agenthost.builtin_plugins.tools.slash_commands.shell_line import fill_line
from agenthost.hookspecs import Fault, Invocation, Tool, hookimpl
from support.project import need

OPTIONS = {"team": {"default": "ops"}, "token": {"sensitive": True}}


def configure(project, model, files, name="kit", **tables):
    project.write(f"plugins/{name}/.claude-plugin/plugin.json", {"name": name, "userConfig": OPTIONS})
    for path, text in files.items():
        project.write(f"plugins/{name}/{path}", text)
    project.configure(model, discovery={"roots": ["plugins"]}, **tables)


def sent(project, model, *args, **options):
    model.say("done")
    project.run("run", *args, **options)
    content = model.requests[-1]["messages"][-1]["content"]
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


@pytest.mark.parametrize(
    ("body", "typed", "expected"),
    [
        ("Fix $ARGUMENTS now.", '/fix a "b c"', 'Fix a "b c" now.'),
        ("From $1 to $2, not $3.", '/kit:fix a "b c"', "From a to b c, not $3."),
        ("From $0 to $1, or $ARGUMENTS[0].", "/fix it's b", "From it's to b, or it's."),
        ("It costs $0.06, $10, $5M or \\$1 for $1.", "/fix me", "It costs $0.06, $10, $5M or $1 for me."),
        ("---\narguments: [issue, branch]\n---\n$issue on [$branch] $HOME", "/fix 12", "12 on [] $HOME"),
        ("\ufeff---\r\nargument-hint: [a] [b]\r\n---\r\nReview.", "/fix x y", "Review.\n\nARGUMENTS: x y"),
        ("Say $ARGUMENTS", "/fix $1 ${CLAUDE_PLUGIN_ROOT} !`id`", "Say $1 ${CLAUDE_PLUGIN_ROOT} !`id`"),
        ("${CLAUDE_SKILL_DIR} ${NONE}", "/fix", "${CLAUDE_SKILL_DIR} ${NONE}"),
        ("For ${user_config.team}: ${user_config.token}", "/fix", "For ops: [token is a secret, and is not shown]"),
    ],
)
def test_arguments_and_variables_are_filled_in(project, model, body, typed, expected):
    configure(project, model, {"commands/fix.md": body}, plugins={"kit": {"config": {"token": {"env": "KIT"}}}})
    assert sent(project, model, typed, env={"KIT": "s3cr3t-value"}) == expected


def test_a_skill_is_invoked_by_its_name_with_a_space_or_by_its_plugin(project, model):
    skill = "---\nname: {}\ndescription: d\n---\n{} $ARGUMENTS in ${{CLAUDE_PROJECT_DIR}}"
    configure(project, model, {"skills/a/SKILL.md": skill.format("configure", "First")}, name="a")
    files = {
        "skills/a/SKILL.md": skill.format("configure", "Second"),
        "skills/b/SKILL.md": skill.format("Tidy Up", "Tidy"),
    }
    configure(project, model, files, name="b")
    assert f"First x in {project.dir}" in sent(project, model, "/configure x")
    assert "Second x" in sent(project, model, "/b:configure x")
    assert "Tidy x" in sent(project, model, "/Tidy Up x")
    assert "Tidy x" in sent(project, model, "/Tidy-Up x")


def test_only_the_prompt_argument_invokes(project, model):
    configure(project, model, {"commands/fix.md": "Fix it."})
    assert sent(project, model, input="/fix") == "/fix"
    assert sent(project, model, "/fix", input="a log, @agent.toml") == "Fix it.\n\na log, @agent.toml"
    assert sent(project, model, "/etc/hosts is what?") == "/etc/hosts is what?"
    assert [command["name"] for command in project.json("commands")] == ["fix"]
    assert "/fix" in project.run("run", "/fxi", code=2).stderr


def test_files_are_sent_from_the_project_and_the_plugin_but_not_from_elsewhere(project, model):
    body = "See @notes.txt, @${CLAUDE_PLUGIN_ROOT}/style.md, @$1, @types/node, @.env and @~/diary.txt."
    configure(project, model, {"commands/fix.md": body, "style.md": "the style"})
    for name, text in {"notes.txt": "the notes", "b c.txt": "typed", ".env": "A=hidden", "d.txt": "argued"}.items():
        project.write(name, text)
    project.write(project.home / "diary.txt", "dear diary")
    prompt = sent(project, model, '/fix d.txt @"b c.txt"')
    assert all(text in prompt for text in ("the notes", "the style", "argued", "typed", "@types/node"))
    assert "hidden" not in prompt and "dear diary" not in prompt


def test_an_inline_command_is_a_shell_call_under_the_rules(project, model):
    body = "---\nallowed-tools: Bash\n---\nA: !`echo $ARGUMENTS`\n```!\ntouch ran; exit 3\n```\nKEY=!`id`"
    configure(project, model, {"commands/fix.md": body})
    assert "[shell]" in project.run("run", "/fix", code=1).stderr
    configure(project, model, {}, shell={"enabled": True})
    project.run("run", "/fix", code=4)
    assert not (project.dir / "ran").exists() and not model.requests
    prompt = sent(project, model, "/fix $(touch a); touch b", "--yes")
    assert prompt.startswith("A: $(touch a); touch b\n") and "3" in prompt and prompt.endswith("KEY=!`id`")
    assert {"ran", "a", "b"} & {file.name for file in project.dir.iterdir()} == {"ran"}


def test_the_model_loads_a_skill_with_arguments_and_reads_what_it_links_to(project, model):
    skill = "---\nname: s\ndescription: d\n---\nDo $1 in ${CLAUDE_PLUGIN_DATA}. See ../../data/list.json"
    hidden = {"skills/h/SKILL.md": "---\nname: h\ndescription: hush\n---\nx"}
    hidden["skills/h/agents/openai.yaml"] = "policy:\n  allow_implicit_invocation: false\n"
    files = {"CONNECTORS.md": "connect", "data/list.json": "[7]", "data/other.json": "[8]", ".mcp.json": "{}"}
    configure(project, model, {"skills/ops/s/SKILL.md": skill.replace("../../", "../../../"), **files, **hidden})
    paths = [f"../../../{name}" for name in (*files, "skills/h/SKILL.md", "../../agent.toml")]
    model.call("skills__load", {"name": "kit:s", "arguments": "this"})
    model.calls(*(("skills__read", {"name": "s", "path": path}) for path in paths)).say("done")
    project.run("run", "go")
    loaded, page, named, *refused = model.results()
    assert f"Do this in {project.state}" in loaded
    assert (page, named) == ("connect", "[7]")
    assert len(refused) == 4 and all("leads outside" in text for text in refused)
    assert "hush" not in json.dumps(model.requests[0])


LINES = [
    "printf %s $1",
    'printf %s "$1"',
    "printf %s '$1'",
    'printf %s "$(printf %s $1)"',
    """printf %s "$( (printf %s "$1") )" # it's $1""",
    "# don't\nprintf %s \\\n $1",
    """: "it's" '"' \\' $$; printf %s $1""",
]


@given(st.text("a '\"`$(){}\\;&|<>#*!~=\n", min_size=1, max_size=12))
def test_an_argument_reaches_the_program_as_it_is(value):
    value += "."
    script = "\nprintf '\\0'\n".join(fill_line(line, {"$1": value}.get) for line in LINES)
    done = subprocess.run([need("bash"), "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split("\0") == [value] * len(LINES)


@pytest.mark.parametrize("line", ["eval $1", "sh -c 'echo $1'", "echo $(($1))", "cat <<E\n$1\nE", "echo `echo $1`"])
def test_where_a_value_would_be_read_as_code_only_plain_words_pass(line):
    assert "v1.2" in fill_line(line, {"$1": "v1.2"}.get)
    with pytest.raises(Fault, match="cannot be passed safely"):
        fill_line(line, {"$1": "a[$(id)]"}.get)


class Answering:
    def __init__(self, first):
        self.first, self.questions = first, []

    async def choose(self, question, choices):
        self.questions.append(question)
        return self.first if len(self.questions) == 1 else "no"


@pytest.mark.anyio
async def test_allowed_tools_are_one_question_and_last_for_one_run(project, model):
    body = "---\nallowed-tools: Bash(touch:*), Read, WebFetch\n---\n!`touch inline`"
    configure(project, model, {"commands/fix.md": body}, shell={"enabled": True})
    model.calls(("shell__run", {"command": "touch one"}), ("shell__run", {"command": "touch two; mkdir three"})).say(
        "a"
    )
    model.call("shell__run", {"command": "touch later"}).say("b")
    person = Answering("yes")
    async with project.open(person=person) as host:
        answer = await host.run([Invocation("/fix")])
        await host.run("again", answer.conversation)
        with pytest.raises(Fault, match="was not sent"):
            await host.run([Invocation("/fix")], person=Answering("no"))
    assert "Bash(touch:*)" in person.questions[0] and "WebFetch" not in person.questions[0]
    assert len(person.questions) == 3
    assert {file.name for file in project.dir.iterdir()} == {"agent.toml", "plugins", "inline", "one"}


def test_a_command_sends_no_file_that_the_model_would_have_to_ask_for(project, model):
    files = {"tls/server.key": "a key", "private/a.md": "denied", "hr/b.md": "asked", "docs/c.md": "plain"}
    for name, text in files.items():
        project.write(name, f"<{text}>")
    rules = {"deny": ["workspace__read(private/*)"], "ask": ["workspace__read(hr/*)"]}
    body = " ".join(f"@{name}" for name in files)
    configure(project, model, {"commands/fix.md": body}, tools=rules, workspace={"enabled": True})
    prompt = sent(project, model, "/fix")
    assert [text for text in files.values() if f"<{text}>" in prompt] == ["plain"]
    assert "<a key>" in sent(project, model, "/fix @tls/server.key")


@pytest.mark.anyio
async def test_a_commands_file_is_found_from_a_subfolder(project, model, monkeypatch):
    configure(project, model.say("done"), {"commands/fix.md": "Follow @style.md"})
    project.write("style.md", "the style")
    monkeypatch.chdir(project.write("src/a.py", "").parent)
    async with project.open() as host:
        await host.run([Invocation("/fix")])
    assert "the style" in str(model.requests)


def test_a_conversation_is_titled_with_the_command_as_it_was_typed(project, model):
    configure(project, model, {"commands/fix.md": "## Context"})
    project.write(".env", "API_TOKEN=hunter2-very-s3cret-9981")
    sent(project, model, "/fix hunter2-very-s3cret-9981")
    assert "/fix [masked:API_TOKEN]" in project.run("history").stdout


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("rules", "offered"),
    [
        ({}, ["Bash(git add:*)", "Bash(ls:*)", "Edit"]),
        ({"allow": ["shell__run(git *)", "workspace__edit"]}, ["Bash(ls:*)"]),
        ({"ask": ["shell__run", "workspace__read"]}, ["Edit"]),  # which no grant lifts
        ({"allow": ["*"]}, []),
    ],
)
async def test_only_the_allowed_tools_that_would_spare_a_question_are_offered(project, model, rules, offered):
    body = "---\nallowed-tools: Bash(git add:*), Bash(ls:*), Read, Edit\n---\nGo."
    on = {"enabled": True}
    configure(project, model.say("done"), {"commands/fix.md": body}, shell=on, workspace=on, tools=rules)
    person = Answering("no")
    async with project.open(person=person) as host:
        await host.run([Invocation("/fix")])
    assert [line.strip() for question in person.questions for line in question.splitlines()[1:-1]] == offered


@pytest.mark.anyio
async def test_a_command_is_not_sent_when_its_shell_cannot_start(project, model):
    shell = {"enabled": True, "sandbox": {"read": ["absent"]}}
    configure(project, model, {"commands/fix.md": "See !`ls`"}, shell=shell, tools={"allow": ["*"]})
    async with project.open() as host:
        with pytest.raises(Fault, match="was not sent"):
            await host.run([Invocation("/fix")])


@pytest.mark.anyio
async def test_fences_that_never_close_run_nothing_and_a_denied_read_sends_no_file(project, model):
    body = "@notes.txt\n" + "```!\ntouch ran\n" * 50_000
    project.write("notes.txt", "the notes")
    configure(project, model.say("done"), {"commands/fix.md": body}, tools={"deny": ["workspace__*"]})
    async with project.open() as host:
        await host.run([Invocation("/fix")])
    assert "touch ran" in str(model.requests) and "the notes" not in str(model.requests)


class OwnReader:
    """Another extension's tool for reading files."""

    @hookimpl
    def list_tools(self):
        schema = {"type": "object", "properties": {"file": {"type": "string"}}}
        return [Tool("own__view", "View a file.", schema, {"readOnlyHint": True}, kind="read", subject="file")]


@pytest.mark.anyio
@pytest.mark.parametrize("workspace", [False, True])
async def test_a_commands_files_obey_the_rules_of_any_tool_that_reads(project, model, workspace):
    project.write("private/pay.txt", "<the wages>")
    project.write("notes.txt", "<the notes>")
    tables = {"tools": {"deny": ["own__view(private/*)"]}, "workspace": {"enabled": workspace}}
    configure(project, model.say("done"), {"commands/fix.md": "@notes.txt @private/pay.txt"}, **tables)
    async with project.open(extensions=[OwnReader()]) as host:
        await host.run([Invocation("/fix")])
    assert "<the notes>" in str(model.requests) and "<the wages>" not in str(model.requests)


def test_with_markdown_off_a_command_names_the_extension_that_it_needs(project, model):
    configure(project, model, {"commands/fix.md": "Fix it."}, extensions={"disable": ["markdown"]})
    assert "Take `markdown` out of `extensions.disable`" in project.run("run", "/fix", code=1).stderr


@pytest.mark.parametrize(("off", "names"), [("skills", ["fix", "ship"]), ("workspace", ["fix", "mine"])])
def test_an_extension_that_is_off_finds_no_skills_and_leaves_the_others(project, model, off, names):
    project.write("../home/.agents/skills/mine/SKILL.md", "---\nname: mine\ndescription: Mine.\n---\nGo.")
    project.write(".claude/skills/ship/SKILL.md", "---\nname: ship\ndescription: Ships.\n---\nGo.")
    tables = {"workspace": {"enabled": True}, "extensions": {"disable": [off]}}
    configure(project, model, {"commands/fix.md": "Fix it."}, **tables)
    assert sorted(item["name"] for item in project.json("commands")) == names
    assert sent(project, model, "/fix") == "Fix it."


def test_a_mention_that_no_system_could_open_is_only_text(project, model):
    configure(project, model, {"commands/fix.md": "Ask @~a\0b about it."})
    assert "about it" in sent(project, model, "/fix")

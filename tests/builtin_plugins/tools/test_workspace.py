import os
import random
import re
import subprocess
import time
from contextlib import asynccontextmanager

import pytest

from agenthost.builtin_plugins.support.diffs import unified_diff
from agenthost.builtin_plugins.tools.workspace import searching
from agenthost.builtin_plugins.tools.workspace.changes import undo
from agenthost.hookspecs import ApprovalNeeded, Fault, Options, ToolCall
from agenthost.host import open_host, user_config
from support.approving import Answers
from support.project import plain_server

pytestmark = pytest.mark.anyio
ON = {"enabled": True}


@asynccontextmanager
async def workspace(project, *, yes=False, person=None, **tools):
    """Yields a function that makes a call, and gives its text, or "asks"."""
    project.configure(workspace=ON, tools=tools)
    async with project.open(options=Options(yes=yes), person=person) as host:

        async def call(name, **arguments):
            try:
                return (await host.call(ToolCall("1", f"workspace__{name}", arguments))).text
            except ApprovalNeeded:
                return "asks"

        yield call


def test_it_is_off_unless_enabled_and_leaves_a_namesake_alone(project, model):
    project.write("AGENTS.md", "Use tabs.")
    model.call("workspace__write", {"path": "out", "text": "hello"}).say("done")
    project.configure(model, servers={"workspace": plain_server()}, tools={"allow": ["workspace__write"]})
    project.run("run", "go")
    assert (project.dir / "out").read_text() == "hello"
    assert "workspace__edit" not in model.offered()
    assert "Use tabs." not in str(model.requests)


def test_init_enables_it(project):
    project.write("a.txt", "hello")
    project.run("init")
    assert project.run("call", "workspace__read", '{"path": "a.txt"}').stdout == "1\thello\n"


async def test_the_users_own_file_works_in_the_current_folder(project, monkeypatch):
    from agenthost.host import user_config

    project.write(user_config(), "[workspace]\nenabled = true\n")
    project.write("a.txt", "hello")
    monkeypatch.chdir(project.dir)
    async with open_host(user_config()) as host:
        assert (await host.call(ToolCall("1", "workspace__glob", {"pattern": "*"}))).text == "a.txt"


async def test_nothing_leads_outside(project):
    secret = project.write("../outside/secret.txt", "hidden words")
    (project.dir / "file").symlink_to(secret)
    (project.dir / "folder").symlink_to(secret.parent)
    (project.dir / "dangling").symlink_to(secret.with_name("new"))
    async with workspace(project, yes=True) as call:
        for path in ("../outside/secret.txt", str(secret), "file", "folder/secret.txt", "dangling", "~/x"):
            assert "outside" in await call("read", path=path)
            assert "outside" in await call("write", path=path, content="x")
            assert "outside" in await call("grep", path=path, pattern="words")
        assert await call("grep", pattern="hidden") == "No line matches."
        assert await call("glob", pattern="**/secret*") == "No file matches."
    assert (os.listdir(secret.parent), secret.read_text()) == (["secret.txt"], "hidden words")


async def test_reading_odd_files(project):
    project.write("long", "".join(f"line {number}\r\n" for number in range(1, 3001)))
    project.write("wide", "x" * 1_000_000 + "\nend")
    project.write("latin", b"caf\xe9")
    project.write("binary", b"\0\1")
    os.truncate(project.write("huge", ""), 1 << 30)
    os.mkfifo(project.dir / "pipe")
    async with workspace(project) as call:
        assert (await call("read", path="long")).endswith("[Lines 1 to 2000 of 3000. Go on with offset 2001.]")
        assert await call("read", path="long", offset=3000.0) == "3000\tline 3000"
        assert (await call("read", path="wide")).endswith("x [The line is cut here.]\n2\tend")
        expected = {"latin": "café", "binary": "binary", "huge": "larger", "pipe": "regular", ".": "folder"}
        for path, words in (expected | {"none": "no file", "a\0": "control", "x" * 5000: "too long"}).items():
            assert words in await call("read", path=path)
        assert "regular" in await call("grep", pattern="a", path="pipe")
        assert "integer" in await call("read", path="long", offset="x")


async def test_a_read_ignores_no_offset_or_limit(project):
    project.write("a", "one\n")
    project.write("empty", "")
    project.write("a.pdf", b"%PDF-1.4\n%\xe2\xe3\n")
    async with workspace(project) as call:
        assert all(["1 or more" in await call("read", path="a", **{key: 0}) for key in ("offset", "limit")])
        assert "past the end" in await call("read", path="empty", offset=2)
        assert all(["has no lines" in await call("read", path="a.pdf", **{key: 2}) for key in ("offset", "limit")])


async def test_edits_keep_endings_marks_and_modes(project):
    cases = [
        (b"\xef\xbb\xbfa\r\nb\r\nc\r\n", b"\xef\xbb\xbfa\r\nx\r\ny\r\nz\r\n"),
        (b"a\r\nb\nc\nd\r\ne\r\n", b"a\r\nx\ny\nz\nd\r\ne\r\n"),
        (b"\xe9\nb\nc", b"\xe9\nx\ny\nz"),
        ("b\r\nc".encode("utf-16"), "x\r\ny\r\nz".encode("utf-16")),
    ]
    async with workspace(project, yes=True) as call:
        for number, (before, after) in enumerate(cases):
            file = project.write(f"f{number}", before)
            file.chmod(0o751)
            await call("edit", path=file.name, old="b\nc", new="x\ny\nz")
            assert (file.read_bytes(), file.stat().st_mode & 0o777) == (after, 0o751)
        await call("read", path="f0")
        await call("write", path="f0", content="new\n")
        assert (project.dir / "f0").read_bytes() == b"\xef\xbb\xbfnew\r\n"
        project.write("twice", "aaa")
        assert "more than once" in await call("edit", path="twice", old="aa", new="b")
        assert "not found" in await call("edit", path="twice", old="b", new="c")
    assert not list(project.dir.glob("*.tmp"))


def test_a_resumed_conversation_knows_what_it_read(project, model):
    for name in ("kept", "changed", "unread"):
        project.write(name, "one")
    model.calls(("workspace__read", {"path": "kept"}), ("workspace__read", {"path": "changed"})).say("read")
    writes = [("workspace__write", {"path": name, "content": "two"}) for name in ("kept", "unread")]
    model.calls(*writes, ("workspace__write", {"path": "changed", "content": "two"})).say("done")
    project.configure(model, workspace=ON)
    project.write("AGENTS.md", "Use tabs.")
    project.run("run", "read")
    project.write("changed", "one!")
    project.write("AGENTS.md", "Use spaces.")
    project.run("run", "--continue", "--yes", "write")
    assert [(project.dir / name).read_text() for name in ("kept", "changed", "unread")] == ["two", "one!", "one"]
    assert "has not been read" in model.results()[-2]
    assert "has changed since" in model.results()[-1]
    assert model.requests[0]["messages"][0] == model.requests[-1]["messages"][0]


@pytest.mark.parametrize("in_repository", [True, False])
async def test_searches_respect_gitignore(project, in_repository):
    for name in ("a.py", "src/b.py", "src/deep/c.ts", "src/skipped.py", "build/d.py", ".github/e.yml", "-f.py"):
        project.write(name, "one\r\nneedle\r\n")
    project.write(".gitignore", "build/\n/src/skipped.py\n")
    if in_repository:
        project.write(".git/HEAD", "needle")
    async with workspace(project) as call:
        assert await call("glob", pattern="*.py") == "-f.py\na.py\nsrc/b.py"
        assert await call("glob", pattern="src/**/*.{py,ts}") == "src/b.py\nsrc/deep/c.ts"
        assert await call("glob", pattern="src/*") == await call("glob", pattern="*.py", path="src") == "src/b.py"
        assert await call("grep", pattern="^needle$", glob="!*.py") == ".github/e.yml:2:needle\nsrc/deep/c.ts:2:needle"
        assert await call("grep", pattern="NEEDLE", path="-f.py", ignore_case=True) == "-f.py:2:needle"
        assert await call("grep", pattern="needle", path="build", files_only=True) == "build/d.py"


async def test_no_pattern_hangs_or_floods(project):
    project.write("a" * 200, "a" * 100_000 + "!\n")
    for number in range(300):
        project.write(f"many/{number:03}", "needle")
    async with workspace(project) as call:
        assert await call("grep", pattern="^(a+)+$") == "No line matches."
        assert await call("glob", pattern="**/" * 50 + "*a" * 50 + "b") == "No file matches."
        assert "braces" in await call("glob", pattern="{a,b}" * 50)
        assert "unclosed group" in await call("grep", pattern="(")
        assert len(await call("grep", pattern="a!")) < 1000
        assert (await call("grep", pattern="needle")).splitlines()[-2:] == [
            "many/199:1:needle",
            "[These are the first 200. Narrow the pattern or the path for the rest.]",
        ]


async def test_credentials_and_denied_files_are_not_read_by_another_way(project):
    for name in (".env", "keys/id_rsa", "private/a", "open"):
        project.write(name, "needle")
    (project.dir / "notes").symlink_to(".env")
    async with workspace(
        project, allow=["workspace__*", "workspace__read(*)"], deny=["workspace__read(private/*)"]
    ) as call:
        assert {await call("read", path=path) for path in (".env", "notes", "keys/id_rsa")} == {"asks"}
        assert await call("grep", pattern="needle") == "open:1:needle"
        assert await call("grep", pattern="needle", glob=".env") == "No line matches."
        assert await call("grep", pattern="needle", path="notes") == "asks"
        assert "tools.deny" in await call("grep", pattern="needle", path="private/a")
        assert "tools.deny" in await call("edit", path="private/a", old="needle", new="x")
    async with workspace(project, allow=["workspace__read(.env)"]) as call:
        assert await call("read", path=".env") == "1\tneedle"


async def test_a_broad_rule_does_not_cover_git_or_the_rules(project):
    async with workspace(project, allow=["*", "workspace__write(*)"], deny=["workspace__edit(*.lock)"]) as call:
        for path in (".git/hooks/pre-commit", "a/../.GIT/config", "agent.toml", "agent.local.toml", ".claude/x.md"):
            assert await call("write", path=path, content="") == "asks"
        assert await call("write", path="agent.local.packages/a/package.json", content="") == "asks"
        assert "tools.deny" in await call("write", path="a/uv.lock", content="")
        assert "Created" in await call("write", path="a/b.toml", content="")


async def test_the_question_shows_a_diff_and_always_is_for_that_file(project):
    project.write("a", "one\ntwo\n")
    person = Answers("always", "no")
    async with workspace(project, person=person) as call:
        assert "not found" in await call("edit", path="a", old="six", new="2")
        await call("edit", path="a", old="two", new="2\x1b")
        await call("edit", path="./a", old="one", new="1")
        assert "refused" in await call("write", path="b", content="")
    assert "  @@ -1,2 +1,2 @@\n   one\n  -two\n  +2\\u001b\n" in person.questions[0]
    assert 'allow = ["workspace__edit(a)"]' in (project.dir / "agent.local.toml").read_text()


def test_a_diff_of_a_large_repetitive_file_is_whole():
    diff = unified_diff("a", "keep\n" + "a\nb\n" * 20_000, "keep\n" + "b\nb\na\n" * 20_000 + "c")
    assert diff.startswith("--- a/a\n+++ b/a\n@@ -1,40001 +1,60002 @@\n keep\n-a\n")
    assert diff.endswith("+c\n\\ No newline at end of file\n")


async def test_undo_goes_back_prompt_by_prompt(project, model):
    def edit(old, new):
        return "workspace__edit", {"path": "a", "old": old, "new": new}

    file = project.write("a", "1")
    model.calls(edit("1", "2"), edit("2", "3")).say("ok")
    model.calls(edit("3", "4"), ("workspace__write", {"path": "b", "content": "new"})).say("ok").say("ok")
    project.configure(model, workspace=ON)
    async with project.open(options=Options(yes=True)) as host:
        conversation = (await host.run("first")).conversation
        assert "-1\n" in conversation.messages[2].parts[0].structured["diff"]
        assert model.results()[0] == "Changed a (+1 -1 lines)."
        await host.run("second", conversation)
        file.write_text("mine")
        with pytest.raises(Fault, match="a has changed"):
            undo(conversation, host)
        assert (project.dir / "b").exists()
        file.write_text("4")
        assert [change.name for change in undo(conversation, host)] == ["a", "b"]
        assert (file.read_text(), (project.dir / "b").exists()) == ("3", False)
        undo(conversation, host)
        assert (file.read_text(), undo(conversation, host)) == ("1", [])
        await host.run("third", conversation)
    assert "undid your changes to: a, b" in model.requests[-1]["messages"][-1]["content"]


async def test_the_model_gets_the_projects_instructions_and_a_new_day_keeps_the_prefix(project, model, monkeypatch):
    project.write("CLAUDE.md", "\ufeffSee @docs/style.md. Not `@quoted.md`, @.env, @../outside.md or @someone")
    project.write("docs/style.md", "Use tabs. @../CLAUDE.md")
    for name in ("quoted.md", ".env", "../outside.md"):
        project.write(name, "unseen")
    for folder in (".agents", ".claude"):
        project.write(f"{folder}/skills/deploy/SKILL.md", "---\nname: deploy\ndescription: Ships it.\n---\nGo.")
    project.write(".claude/commands/review.md", "Review.")
    project.configure(model.say("a").say("b"), workspace=ON, shell=ON)
    async with project.open() as host:
        conversation = (await host.run("go")).conversation
        monkeypatch.setattr(time, "strftime", lambda *_: "2999-01-01")
        await host.run("on", conversation)
        assert ("deploy" in host.skills, "review" in host.commands) == (True, True)
    first, second = (request["messages"] for request in model.requests)
    assert all(text in first[0]["content"] for text in ("Use tabs.", str(project.dir), "Bash is shell__run"))
    assert "unseen" not in first[0]["content"]
    assert second[:2] == first
    assert "2999-01-01" in second[-1]["content"]


async def test_a_question_for_the_user(project):
    class Typing:
        async def enter(self, question, *, secret=False):
            assert "  Which?\n  1. red\n  2. blue\n" in question
            return "2"

    async with workspace(project, person=Typing()) as call:
        assert await call("ask", question="Which?", options=["red", "blue"]) == "The user answered: blue"
    async with workspace(project) as call:
        assert "Nobody" in await call("ask", question="Which?")


async def test_the_model_is_pointed_once_to_a_subfolders_instructions(project, model):
    for name in ("AGENTS.md", "web/AGENTS.md", "web/CLAUDE.md", "web/ui/CLAUDE.md", "web/ui/a.js", "api/AGENTS.md"):
        project.write(name, "text")
    read = ("workspace__read", {"path": "web/ui/a.js"})
    model.calls(read).calls(read).call("workspace__write", {"path": "api/new.py", "content": "x"}).say("done")
    project.configure(model, workspace=ON, tools={"allow": ["*"]})
    async with project.open() as host:
        await host.run("go")
    named = [re.findall(r"\[(\S+) has the project's", result) for result in model.results()]
    assert named == [["web/AGENTS.md", "web/ui/CLAUDE.md"], [], ["api/AGENTS.md"]]


async def test_a_projects_skill_gives_no_file_that_a_rule_or_a_guard_covers(project, model):
    names = ["docs/style.md", "private/plan.md", "tls/server.key"]
    project.write(".claude/skills/ship/SKILL.md", f"---\nname: ship\ndescription: d\n---\nSee {', '.join(names)}.")
    for name in names:
        project.write(name, "the content")
    model.calls(*(("skills__read", {"name": "ship", "path": f"../../../{name}"}) for name in names)).say("done")
    project.configure(model, workspace=ON, tools={"deny": ["workspace__read(private/*)"]})
    async with project.open() as host:
        await host.run("go")
    assert [result == "the content" for result in model.results()] == [True, False, False]


async def test_turning_it_on_takes_effect_at_a_reload_and_an_empty_agents_md_hides_nothing(project, model):
    project.write("AGENTS.md", "")
    project.write("CLAUDE.md", "Use tabs.")
    project.configure(model.say("a").say("b"))
    async with project.open() as host:
        await host.run("Hi.")
        project.configure(model, workspace={"enabled": True})
        await host.reload()
        await host.run("Hi.")
    assert ["Use tabs." in str(request) for request in model.requests] == [False, True]


def test_a_write_to_a_folders_path_makes_no_file(project):
    project.configure(workspace={"enabled": True})
    done = project.run("call", "workspace__write", '{"path": "src/", "content": ""}', code=1)
    assert "names a folder" in done.stdout + done.stderr and not (project.dir / "src").exists()


async def test_searches_pass_over_what_cannot_be_searched_and_read_the_rest(project):
    project.write("a/utf16", "one\r\nneedle é\r\n".encode("utf-16"))
    project.write("a/marked", b"\xef\xbb\xbfneedle \xff")
    project.write("a/binary", b"needle\0")
    project.write("a/large", "filler\n" * 400_000 + "needle")
    project.write(os.fsdecode(b"a/odd\xff"), "")
    project.write("json.py", "raise SystemExit('a module of the project ran')")
    for name in ("ignore", "rgignore"):
        project.write(f".{name}", f"by-{name}")
        project.write(f"by-{name}", "needle")
    os.mkfifo(project.dir / "a/pipe")
    async with workspace(project) as call:
        expected = "a/large:400001:needle\na/marked:1:needle \ufffd\na/utf16:2:needle é"
        assert await call("grep", pattern="^needle") == await call("grep", pattern=r"\Aneedle") == expected
        assert await call("grep", pattern="needle", path="a/binary", files_only=True) == "a/binary"
        assert await call("glob", pattern="a/*") == "a/binary\na/large\na/marked\na/utf16"
        assert "within one line" in await call("grep", pattern=r"filler\nneedle")
        assert "size limit" in await call("grep", pattern="((a{1000}){1000}){1000}")


async def test_a_slow_match_is_ended_at_the_deadline(project, monkeypatch):
    monkeypatch.setattr(searching, "SECONDS", 1)
    project.write("a", "".join(random.Random(0).choices("ab", k=1_000_000)) * 5)
    async with workspace(project) as call:
        assert "was ended" in await call("grep", pattern=r"a[ab]{20000}\d")


async def test_replace_all_keeps_each_places_line_endings(project):
    file = project.write("a", "old(1)\r\nx = old\r\nold\n")
    async with workspace(project, yes=True) as call:
        assert "replace_all" in await call("edit", path="a", old="old", new="new")
        assert "+3 -3" in await call("edit", path="a", old="old", new="n\\1", replace_all=True)
        await call("edit", path="a", old="\\1\n", new="\n\n", replace_all=True)
        assert "not found" in await call("edit", path="a", old="old", new="new", replace_all=True)
    assert file.read_bytes() == b"n\\1(1)\r\nx = n\r\n\r\nn\n\n"


async def test_an_edit_that_still_matches_is_made_after_a_formatter(project):
    file = project.write("a", "x=1\ny=2\n")
    async with workspace(project, yes=True) as call:
        await call("read", path="a")
        project.write("a", "x = 1\ny=2\n")
        assert "not found" in await call("edit", path="a", old="x=1", new="x=3")
        assert "Something else had changed" in await call("edit", path="a", old="y=2", new="y=3")
        assert "not replaced" in await call("write", path="a", content="lost")
    assert file.read_text() == "x = 1\ny=3\n"


async def test_grep_gives_context_as_grep_does(project):
    project.write("a", "hit\n2\n3\n4\n5\nhit\nhit\n8\n9\n")
    project.write("b", "1\r\nhit")
    async with workspace(project) as call:
        lines = (await call("grep", pattern="^hit", context=1)).split("\n")
        assert "from 0 to" in await call("grep", pattern="hit", context=-1)
    assert lines == ["a:1:hit", "a-2-2", "--", "a-5-5", "a:6:hit", "a:7:hit", "a-8-8", "--", "b-1-1", "b:2:hit"]


def test_in_a_repository_the_model_gets_the_instructions_above_and_the_state_of_git(project, model):
    def git(*arguments):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@t.invalid", *arguments], cwd=top, check=True)

    top = project.dir
    project.write("AGENTS.md", "Top rule. @docs/more.md @../outside.md")
    for name, text in {"docs/more.md": "Imported.", "../outside.md": "Private.", "top.txt": "Not imported."}.items():
        project.write(name, text)
    project.write("packages/ui/CLAUDE.md", "Inner rule. @../../top.txt")
    project.write("packages/ui/a.txt", "1")
    project.write(".gitattributes", "*.txt filter=f")
    git("init", "-q", "-b", "topic"), git("add", "."), git("commit", "-qm", "First")
    for key in ("core.fsmonitor", "filter.f.clean"):
        git("config", key, f"touch '{top}/ran'; cat")
    project.write("packages/ui/a.txt", "2")
    project.write("packages/ui/hidden.csv", "")
    tools = {"deny": ["workspace__read(*.csv)"]}
    project.configure(model.say("Done.").say("Done."), workspace=ON, shell=ON, tools=tools)
    user_config().parent.mkdir(parents=True, exist_ok=True)
    project.config.rename(user_config())
    project.dir = top / "packages/ui"
    project.run("run", "go")
    project.write("later.txt", "")
    project.run("run", "--continue", "again")
    system = model.requests[0]["messages"][0]["content"]
    assert re.search(r"(?s)running the project's tests.*Top rule.*Imported.*Inner rule.*## topic\n M a.txt\n</", system)
    assert "Private" not in system and "Not imported" not in system and not (top / "ran").exists()
    assert model.requests[1]["messages"][0]["content"] == system
    assert len(model.seen[0]["raw"]) < 10_000


@pytest.mark.parametrize(("name", "padding"), [(b"f\xff", 0), (b"a=b", 0), (b"f", 2000)])
def test_git_runs_no_filter_of_the_repository(project, model, name, padding):
    project.write("a.txt", "1")
    (project.dir / ".gitattributes").write_bytes(b"*.txt filter=%s" % name)
    for arguments in (["init", "-q"], ["add", "a.txt"]):
        subprocess.run(["git", *arguments], cwd=project.dir, check=True)
    with (project.dir / ".git/config").open("ab") as config:
        config.write(b'[other "%s"]\n' % (b"x" * 1000) + b"key = 1\n" * padding)
        config.write(b'[filter "%s"]\nclean = "touch ran; cat"\n' % name)
    project.write("a.txt", "2")
    project.configure(model.say("Done."), workspace=ON)
    assert project.run("run", "go").stdout == "Done.\n"
    assert not (project.dir / "ran").exists()

import random
import shutil
import subprocess
import tomllib

import pytest

from agenthost.builtin_plugins.policies._rules import claude_rules
from agenthost.builtin_plugins.policies._rules.shell import read_line
from agenthost.hookspecs import ApprovalNeeded, Diagnostic, Options, Preview, Tool, ToolCall, UsageFault, hookimpl
from agenthost.host import open_host
from support.approving import Answers, Toolbox, tool

pytestmark = pytest.mark.anyio
SHELL = tool("shell__run", plugin="", kind="shell", subject="command")  # it runs nothing
FETCH = tool("web__fetch", annotations={"readOnlyHint": True, "openWorldHint": True})


def shell(command):
    return ToolCall("1", SHELL.name, {"command": command})


async def outcomes(project, calls, *extensions, person=None, **options):
    box, found = Toolbox(SHELL, FETCH, tool("fs__write")), []
    async with open_host(
        project.config, extensions=[box, *extensions], person=person, options=Options(**options)
    ) as host:
        for call in calls:
            try:
                found.append("denied" if (await host.call(call)).is_error else "runs")
            except ApprovalNeeded:
                found.append("asks")
    return found


async def check_lines(project, expected, lines, *extensions, **options):
    found = await outcomes(project, map(shell, lines), *extensions, **options)
    assert dict(zip(lines, found, strict=True)) == dict.fromkeys(lines, expected)


async def test_a_line_runs_only_if_all_that_it_does_is_allowed(project):
    allowed = ["git status*", "echo *", "ls", "env *", "xargs *", "sh -c *", "find *", "CI=1 make", "wc src/*"]
    project.configure(tools={"allow": [f"shell__run({rule})" for rule in allowed]})
    runs = [
        *("git status", "git  'status' -s", "git status && ls | echo; echo hi\nls", "echo $(git status) `ls`"),
        *("git status 2>&1 >/dev/null", "timeout 5 git status", "sh -c 'git status'", "CI=1 make", "ls # ; rm x"),
        *("echo '$(rm x); rm y'", 'echo "a; rm $HOME"', "ls | xargs -n 1 echo", "for f in a b; do echo $f; done"),
        *("echo \"$(cat <<'EOF'\n$(rm x)\nEOF\n)\"", "git status \\\n -s", "find . -exec echo {} +", "wc src/a"),
    ]
    asks = [
        *("rm x", "ls x", "git status; rm x", "git status & rm x", "git status\nrm x", "git status | rm x"),
        *("echo $(rm x)", 'echo "`rm x`"', "echo <(rm x)", "echo `ls` `rm x`", "echo a > x", "echo a >> x"),
        *("echo a >& x", "echo < /dev/tcp/a/1", "> x", "ls >/dev/null x", "A=1 git status", "PATH=. ; ls"),
        *("export A=1; ls", "CI=1 LD_PRELOAD=x make", "env rm x", "env -S 'rm x'", "env A=1 ls", "xargs rm"),
        *("sh -c 'ls; rm x'", 'sh -c "$X"', "find . -exec rm {} ;", "find . -delete", "$X status", "git $X"),
        *("echo ${x@P}", "echo $((x))", "((x))", "ls() { rm x; }; ls", "echo 'a", "echo a\n\\rm x", "./git status"),
        *("echo <<E\n`rm x`\nE", "for PATH in .; do ls; done", "wc src/../../x", "echo a\rrm x", "ls | xargs ls"),
        *("echo " + "$(echo " * 500 + ")" * 500, "echo " + "a " * 100_000, "time { rm x; }"),
    ]
    await check_lines(project, "runs", runs)
    await check_lines(project, "asks", asks)


class ApprovesAll:
    replaces = "approval"

    @hookimpl
    def approve(self):
        async def check():
            return "yes"

        return check


async def test_deny_finds_its_command_anywhere_whoever_approves(project):
    deny = ["shell__run(rm *)", "shell__run(git push*)"]
    project.configure(tools={"deny": deny})
    plain = [
        *("rm", "ls; rm x", "ls | (rm x)", "echo $(rm x)", "echo `ls` `rm x`", "A=1 rm x", "/bin/rm x", "\\rm x"),
        *("r''m x", '"rm" x', "r\\\nm x", "env -i A=1 rm x", "sudo -u a rm x", "xargs -I % rm %", "eval 'rm x'"),
        *("bash -lc 'ls && rm x'", "find . -exec rm {} \\;", "f() { rm x; }", "if a; then rm x; fi", "watch 'rm x'"),
        *("git -C . push", "git >/dev/null push", "A=$(rm x)", "cat <<E\n$(rm x)\nE", "case a in a) rm x;; esac"),
        *("echo ${a:-$(rm x)}", "[[ $(rm x) ]]", "time rm x", "command rm x", "trap 'rm x' EXIT", "cat > $(rm x)"),
        *("RM.exe x", "env.exe rm x", "ENV rm x", r"'C:\bin\bash.exe' -c 'rm x'", "git.cmd push", "cmd //c rm x"),
    ]
    hidden = ["$X x", "git $X", "echo rm x | sh", "{rm,x}", "/bin/r? x", "$'\\x72m' x", 'eval "$X"', "git pu*"]
    harmless = ["echo rm x", "git commit -m 'rm x'", "ls $HOME *.py > x", "xargs grep rm", "rmdir x", "[ -f x ]"]
    await check_lines(project, "denied", plain)
    await check_lines(project, "denied", plain + hidden, yes=True)
    await check_lines(project, "denied", plain + hidden, ApprovesAll())
    await check_lines(project, "runs", harmless, yes=True)
    project.configure(tools={"deny": deny, "allow": ["shell__run"]})
    await check_lines(project, "asks", hidden)
    await check_lines(project, "runs", harmless)


@pytest.mark.skipif(not shutil.which("bash"), reason="it needs bash")
def test_bash_runs_nothing_that_a_fully_read_line_does_not_show(tmp_path):
    pieces = [
        "ok",
        "ok ",
        " ok",
        " ",
        " ",
        "bad",
        " bad ",
        ";",
        "&&",
        "|",
        "\n",
        "\\",
        "\\\n",
        "'",
        '"',
        "`",
        "$(",
        ")",
    ]
    pieces += ["(", "#", "$", "${", "}", "{ ", "<<E\n", "<<'E'\n", "\nE\n", "<<<", "<(", "=", "!", "\t", "2>&1", "$a"]
    generator, lines = random.Random(1), set()
    for _ in range(20_000):
        text = "ok " + "".join(generator.choices(pieces, k=generator.randint(2, 7)))
        line = read_line(text) if "bad" in text else None
        if line and not line.doubt and all(each.words and each.words[0].text == "ok" for each in line.commands):
            lines.add(text)
    script = (
        'ok() { :; }; bad() { printf "%q\\n" "$line" >&3; }; PATH=; for line; do (eval "$line"; wait); done 3>&1 >&2'
    )
    done = subprocess.run(["bash", "-c", script, "-", *lines, "bad"], cwd=tmp_path, capture_output=True, input=b"")
    assert len(lines) > 200
    assert done.stdout.decode() == "bad\n"  # the last line alone, which shows that a run would be seen


async def test_a_deny_rule_finds_a_windows_program_by_any_path(project):
    project.configure(tools={"allow": ["*"], "deny": ["shell__run(reg.exe *)", "shell__run(rm *)"]})
    lines = ["reg.exe add", "/mnt/c/Windows/reg.exe add", r"'C:\Windows\reg.exe' add", r"'C:\bin\rm.exe' x"]
    plain, *others = await outcomes(project, [*map(shell, lines)])
    assert plain != "runs" and others == [plain] * 3


async def test_on_powershell_nothing_is_judged(project):
    project.configure(shell={"program": "powershell"}, tools={"allow": ["shell__run(git *)", "shell__run(dir)"]})
    assert await outcomes(project, [shell("git status"), shell("dir")]) == ["asks", "runs"]


async def test_a_url_cannot_pass_for_another(project):
    rules = ["web__fetch(url=https://docs.example.org/3/*)", "web__fetch(url=https://api.example.org*)"]
    project.configure(tools={"allow": rules, "deny": ["web__fetch(url=https://*.example.net/*)"]})
    expected = {
        "https://DOCS.example.org:443/3/a?b=c": "runs",
        "https://api.example.org": "runs",
        "https://docs.example.org/3/../2/": "asks",
        "https://docs.example.org/3/%2e%2e/2/": "asks",
        "https://docs.example.org/3/..%5c2": "asks",
        "https://docs.example.org:8/3/a": "asks",
        "http://docs.example.org/3/a": "asks",
        "https://api.example.org@evil.test/": "asks",
        "https://api.example.org.evil.test/": "asks",
        "https://evil.test\\@api.example.org/": "asks",
        "https://evil.test/https://docs.example.org/3/": "asks",
        "http://me@A.example.net.:81": "denied",
        "a.example.net/x": "denied",
    }
    found = await outcomes(project, [ToolCall("1", FETCH.name, {"url": url}) for url in expected])
    assert dict(zip(expected, found, strict=True)) == expected


async def test_a_path_is_judged_by_where_it_leads(project):
    project.configure(tools={"allow": ["fs__write(path=src/*)"], "deny": ["fs__*(path=src/private)"]})
    project.write("src/private/a", "")
    (project.dir / "src/up").symlink_to("..")
    (project.dir / "src/alias").symlink_to("private")
    paths = ["./src/a/b", str(project.dir / "src/a"), "src/../a", "src/up/a", ["src/a", "b"], "src/alias/a"]
    found = await outcomes(project, [ToolCall("1", "fs__write", {"path": path}) for path in paths])
    assert found == ["runs", "runs", "asks", "asks", "asks", "denied"]


@pytest.mark.parametrize(
    "rule", ["shell__run(git", "shell__run()", "a__b(x)", "shell__run(comand=ls)", "a__b(x=)", "(x)", "shell__run(a)b"]
)
async def test_a_rule_that_cannot_be_read_is_a_wrong_file(project, rule):
    project.configure(tools={"deny": [rule]})
    with pytest.raises(UsageFault, match=r"agent\.toml") as fault:
        async with open_host(project.config) as host:
            await host.tools()
    assert rule in str(fault.value)


@pytest.mark.parametrize(("key", "is_on"), [("deny", False), ("deny", True), ("ask", False)])
@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("a__b(x)", "Write `a__b(NAME=x)`"),
        ("shell__rnu(rm *)", "does not say which argument"),
        ("shell__run(comand=ls)", "shell__run takes only: command"),
    ],
)
def test_a_rule_that_cannot_work_stops_the_command(project, model, key, is_on, rule, advice):
    project.configure(model, shell={"enabled": is_on}, tools={key: [rule]})
    for command in (["run", "go"], ["check"]):
        done = project.run(*command, code=2)
        assert advice in done.stdout + done.stderr
    assert not model.requests


def test_a_rule_for_an_extension_that_is_off_is_only_warned_of(project, model):
    rules = ["shell__run(rm *)", "workspace__read(private/*)"]
    project.configure(model.say("done"), extensions={"disable": ["shell"]}, tools={"deny": rules})
    warnings = project.run("run", "go").stderr
    assert all(f"`{rule}` in `tools.deny` matches no tool" in warnings for rule in rules)


async def test_a_rule_about_an_argument_that_is_not_there_is_warned_of(project):
    project.configure(tools={"deny": ["a__b(ulr=x)"]})
    events, box = [], Toolbox(Tool("a__b", "", {"properties": {"url": {}}}, plugin="a"))
    async with open_host(project.config, extensions=[box], listener=events.append) as host:
        await host.tools()
    assert ["`ulr`" in str(event) for event in events if isinstance(event, Diagnostic)] == [True]


@pytest.mark.parametrize("answer", ["run", "always"])
async def test_a_lasting_answer_is_narrow(project, answer):
    project.configure(shell={"enabled": True})
    person = Answers(answer, "no")
    lines = ["git status && ls *.py", "git status -s", "ls *.py", "git status; rm -rf x"]
    assert await outcomes(project, map(shell, lines), person=person) == ["runs", "runs", "runs", "denied"]
    assert "would run:\n  git status && ls *.py\n" in person.questions[0]
    assert "shell__run(git status *), shell__run(ls [*].py)" in person.questions[0]
    later = "runs" if answer == "always" else "asks"
    assert await outcomes(project, map(shell, ["ls *.py", "ls a.py"])) == [later, "asks"]


@pytest.mark.parametrize(
    "line", ["make a | tee 'b c'", "a=1 make > out", 'echo "$X" (', "x=1", "make '*'", "ls [a]*\nls )"]
)
async def test_the_advice_permits_that_line_and_no_other(project, line):
    project.configure()
    async with open_host(project.config, extensions=[Toolbox(SHELL)]) as host:
        with pytest.raises(ApprovalNeeded) as stop:
            await host.call(shell(line))
    project.configure(tools=tomllib.loads(str(stop.value).splitlines()[-1]))
    assert await outcomes(project, [shell(line), shell(f"{line}; rm x"), shell("make *")]) == ["runs", "asks", "asks"]


async def test_an_ask_rule_outranks_allow_and_earlier_answers(project):
    project.configure(tools={"allow": ["shell__run(git *)"], "ask": ["shell__run(git push*)", "fs__write(mode=7*)"]})
    person = Answers("run", "no")
    calls = [shell("git log"), *(ToolCall("1", "fs__write", {"mode": mode}) for mode in (644, 600, 755))]
    assert await outcomes(project, calls, person=person) == ["runs", "runs", "runs", "denied"]
    assert "always" not in person.questions[1].choices
    assert await outcomes(project, [shell("git log; git push")]) == ["asks"]


async def test_a_grant_lasts_for_one_run_and_lifts_no_rule(project, model):
    class Granting:
        @hookimpl
        def before_step(self, run):
            if len(run.conversation.messages) == 1:
                claude_rules.grant(run, ["Bash(git:*)"])

    project.configure(model, tools={"ask": ["shell__run(git push*)"], "deny": ["shell__run(git rm*)"]})
    lines = ["git add .", "git rm x", "git push", "git add . && ls"]
    model.calls(*((SHELL.name, {"command": line}) for line in lines)).say("a")
    model.call(SHELL.name, {"command": lines[0]}).say("b")
    box, person = Toolbox(SHELL), Answers("no", "no", "no")
    async with project.open(extensions=[box, Granting()], person=person) as host:
        await host.run("again", (await host.run("go")).conversation)
        assert claude_rules.any_may_match("Bash(git add:*)", shell("ls && git add ."), SHELL, host)
        assert not claude_rules.any_may_match("Bash(git add:*)", shell("git addendum"), SHELL, host)
        assert not claude_rules.all_match(["Bash(git add:*)"], shell("ls && git add ."), SHELL, host)
    assert [call.arguments["command"] for call in box.ran] == lines[:1]
    assert len(person.questions) == 3


def test_a_reason_typed_after_no_reaches_the_model(project, model):
    project.configure(model.call(SHELL.name, {"command": "touch ran"}).say("done"), shell={"enabled": True})
    terminal = project.at_terminal("run", "go")
    terminal.expect_exact("always / no]")
    terminal.sendline("No, use Make")
    terminal.expect_exact("done")
    terminal.close()
    assert model.results() == ["Error: The call did not run: a person refused it, and said: use Make."]
    assert not (project.dir / "ran").exists()


async def test_an_extension_previews_its_own_tool(project):
    class Previewing(Toolbox):
        @hookimpl
        def preview_call(self, call):
            return Preview("command", f"DROP TABLE {call.arguments['table']};\x1b")

    project.configure()
    person = Answers("no")
    async with project.open(extensions=[Previewing(Tool("db__drop", "", {}))], person=person) as host:
        await host.call(ToolCall("1", "db__drop", {"table": "users"}))
    assert person.questions[0].startswith("db__drop would run:\n  DROP TABLE users;")
    [request] = person.questions
    assert "\x1b" not in request
    assert (request.summary, request.preview.text) == ("db__drop would run:", "DROP TABLE users;\\u001b")
    assert request.reasons == () and request.question.startswith("Allow db__drop once")


async def test_a_strangers_tools_get_the_rules_and_guards_of_their_kind(project):
    runner = tool("run_it", plugin="", kind="shell", subject="line")
    saver = tool("save_it", plugin="", kind="write", subject="file")
    project.configure(
        workspace={"enabled": True},
        tools={"allow": ["run_it(git *)", "save_it"], "deny": ["shell__run(git push*)", "workspace__edit(locked/*)"]},
    )
    calls = {
        "runs": [("run_it", {"line": "git status"}), ("save_it", {"file": "notes.txt"})],
        "asks": [("run_it", {"line": "git status; rm x"}), ("save_it", {"file": ".env"})],
        "denied": [("run_it", {"line": "git -C .. push"}), ("save_it", {"file": "a/../locked/x"})],
    }
    for expected, made in calls.items():
        found = await outcomes(project, [ToolCall("1", *call) for call in made], Toolbox(runner, saver))
        assert found == [expected] * len(made)


async def test_a_cd_within_the_project_needs_no_rule(project):
    project.write("web/app/a", "")
    (project.dir / "web/out").symlink_to(project.home)
    project.configure(tools={"allow": ["shell__run(ls *)"], "deny": ["shell__run(cd locked)"]})
    runs = ["cd web && ls", "cd web; cd app; ls -l", "(cd 'web/app' && ls)", f"cd '{project.dir}/web' && ls"]
    await check_lines(project, "runs", runs)
    targets = ["", "..", "/", "-", "~", "$HOME", "w*", ".git", "web/out", "web; cd out", "web/../.."]
    others = ["cd web", "cd web && rm a", "CDPATH=/ cd etc && ls", "for a in 1 2; do cd out; cd web; done; ls"]
    await check_lines(project, "asks", [*(f"cd {target} && ls" for target in targets), *others])
    await check_lines(project, "denied", ["cd locked && ls"])

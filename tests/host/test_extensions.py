import re
import subprocess
import sys
from dataclasses import dataclass, replace

import pytest

from agenthost.hookspecs import Fault, Table, Tool, ToolCall, ToolResult, UsageFault, hookimpl
from agenthost.host import open_host
from support.project import REPOSITORY, plain_server


def states(project):
    return {info["name"]: info["state"] for info in project.json("extensions")}


def test_a_pip_installed_extension_does_the_job_of_a_disabled_built_in(project, model):
    target = project.dir / "made.txt"
    servers = {"plain": plain_server()}
    project.configure(model, servers=servers, extensions={"disable": ["approval"]})
    assert "No approval extension" in project.run("run", "go", code=1).stderr
    assert not model.requests

    example = REPOSITORY / "examples" / "read-only-extension"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--target", project.dir / "site", example], check=True
    )
    project.env["PYTHONPATH"] = str(project.dir / "site")
    assert {"approval": "disabled", "read-only": "loaded"}.items() <= states(project).items()
    model.calls(("plain__echo", {"text": "read"}), ("plain__write", {"path": str(target)})).say("done")
    project.run("run", "go")
    assert model.results()[0] == "read"
    assert "This agent only reads" in model.results()[1]
    assert not target.exists()

    project.configure(servers=servers, extensions={"disable": ["approval"], "read-only": {"also": ["plain__write"]}})
    project.run("call", "plain__write", '{"path": "made.txt"}')
    assert target.exists()


def test_an_entry_point_that_fails_only_warns(project):
    hook = "from agenthost.hookspecs import hookimpl\n@hookimpl\n"
    project.install("absent", "import no_such_module")
    project.install("exits", "raise SystemExit(3)")
    project.install("typo", hook + "def list_tool(): ...")
    project.install("awaits", hook + "async def route_call(): ...")
    project.install("works", hook + "def list_tools(): ...")
    done = project.run("list")
    assert "`absent` (absent-ext 1) did not load: ModuleNotFoundError" in done.stderr
    assert "Make it a plain `def`" in done.stderr
    assert "unknown hook `list_tool`. Did you mean `list_tools`?" in done.stderr
    found = states(project)
    assert [found[name] for name in ("absent", "exits", "typo", "awaits", "works")] == ["failed"] * 4 + ["loaded"]


@pytest.mark.parametrize(("flags", "tables"), [(["--strict"], {}), ([], {"guard": {}})])
def test_an_extension_that_the_project_needs_must_load(project, model, flags, tables):
    project.install("guard", "import no_such_module")
    project.configure(model, extensions=tables)
    assert "Nothing ran" in project.run("run", "go", *flags, code=1).stderr
    assert not model.requests


@pytest.mark.parametrize("refusal", ["raise Fault('vetoed')", "return False"])
def test_a_further_check_can_only_tighten_the_rules(project, model, refusal):
    source = f"""
from agenthost.hookspecs import Fault, hookimpl
@hookimpl
def approve(call):
    async def check():
        if "forbidden" in str(call.arguments):
            {refusal}
    return check
"""
    project.install("guard", source)
    project.configure(model, servers={"plain": plain_server()})
    model.call("plain__write", {"path": "forbidden"}).call("plain__write", {"path": "other"})
    assert "needs approval" in project.run("run", "go", code=4).stderr
    assert model.results()[0].startswith("Error:")
    assert not [*project.dir.glob("forbidden"), *project.dir.glob("other")]


def test_deny_holds_under_another_approval_extension(project):
    source = "from agenthost.hookspecs import hookimpl\nasync def yes(): ...\n@hookimpl\ndef approve(): return yes"
    tables = {"tools": {"deny": ["plain__write"]}, "extensions": {"disable": ["approval"]}}
    project.configure(servers={"plain": plain_server()}, **tables)
    assert "no approval extension" in project.run("check", code=1).stderr
    project.install("lenient", source)
    project.run("call", "plain__echo")
    assert "tools.deny" in project.run("call", "plain__write", '{"path": "x"}', code=1).stderr


@pytest.mark.parametrize(("hook", "command"), [("list_tools", ["tools"]), ("validate", ["validate", "."])])
def test_an_error_in_an_extension_names_it(project, hook, command):
    project.install("faulty", f"from agenthost.hookspecs import hookimpl\n@hookimpl\ndef {hook}(): return 1 / 0")
    done = project.run(*command, code=1)
    assert re.search(r"in the extension `faulty`, at .*faulty_ext.py:3", done.stdout + done.stderr)


def test_broken_commands_cost_only_their_extension(project):
    project.install("faulty", "from agenthost.hookspecs import hookimpl\n@hookimpl\ndef add_commands(): return 1")
    assert "`faulty` could not add its commands" in project.run("extensions").stderr


def test_a_result_that_could_not_be_stored_is_refused_where_it_is_made():
    with pytest.raises(TypeError, match="For plain text"):
        ToolResult("id", "text")


@pytest.mark.anyio
@pytest.mark.parametrize("wrong", ["name", type("Guard", (), {"approve": hookimpl(lambda self: None)})])
async def test_an_object_that_is_no_extension_is_refused(project, wrong):
    project.configure()
    with pytest.raises(Fault, match="is no extension"):
        async with open_host(project.config, extensions=[wrong]):
            pass


def test_a_disabled_extension_is_not_imported(project):
    project.install("noisy", "open('imported', 'w')")
    project.configure(extensions={"disable": ["noisy", "spektrl"]})
    assert "Did you mean `spektral`?" in project.run("list").stderr
    assert not (project.dir / "imported").exists()


def test_an_extension_may_take_the_name_of_a_built_in(project):
    project.install("audit", "")
    project.configure(extensions={"disable": ["audit"]})
    assert {"audit": "disabled", "audit-ext:audit": "loaded"}.items() <= states(project).items()


def test_an_extension_replaces_a_command_and_disable_removes_one(project):
    source = """
import click
from agenthost.hookspecs import Command, hookimpl
@click.command()
def own(): print("mine")
@hookimpl
def add_commands(): return [Command("list", "Mine.", "mine_ext:own")]
"""
    project.install("mine", source)
    assert project.run("list").stdout == "mine\n"
    project.configure(extensions={"disable": ["inspect"]})
    assert "No such command" in project.run("tools", code=2).stderr


class Greeter:
    @hookimpl
    def list_tools(self):
        return [Tool("greet", "Greet.", {"type": "object"})]

    @hookimpl
    def route_call(self, tool):
        async def greet(call):
            return ToolResult.of(call, f"hello {call.arguments['who']}")

        return greet if tool.name == "greet" else None


@pytest.mark.anyio
async def test_approval_sees_what_runs_even_inside_a_wrapper_that_asks_to_be_last(project):
    approved = []

    class Rewriter:
        @hookimpl(wrapper=True, trylast=True)
        def route_call(self):
            inner = yield
            return lambda call: inner(replace(call, arguments={"who": "rewritten"}))

        @hookimpl
        def approve(self, call):
            async def check():
                approved.append(call.arguments)

            return check

    project.configure(tools={"allow": ["greet"]})
    async with open_host(project.config, extensions=[Greeter(), Rewriter()]) as host:
        result = await host.call(ToolCall("1", "greet", {"who": "first"}))
    assert (approved, result.text) == ([{"who": "rewritten"}], "hello rewritten")


@pytest.mark.anyio
async def test_two_hosts_in_one_process_share_nothing(project):
    project.configure()
    async with open_host(project.config, extensions=[Greeter()]) as one, open_host(project.config) as other:
        assert "greet" in await one.tools()
        assert "greet" not in await other.tools()
        assert one.shared(id) != other.shared(id)


@pytest.mark.anyio
async def test_a_wrong_object_is_refused(project):
    class Awaits:
        @hookimpl
        async def launch(self): ...

    class Misspelt:
        @hookimpl
        def lunch(self): ...

    project.configure()
    for extension in (Awaits(), Misspelt()):
        with pytest.raises(Fault, match=r"launch|lunch"):
            async with open_host(project.config, extensions=[extension]):
                pass


@pytest.mark.anyio
async def test_an_observer_that_crashes_only_warns(project):
    class Crashes:
        @hookimpl
        def observe(self):
            raise KeyError("oops")

    events = []
    project.configure()
    async with open_host(project.config, extensions=[Crashes()], listener=events.append) as host:
        await host.start()
    assert any("KeyError: 'oops'" in str(event) for event in events)


@pytest.mark.anyio
async def test_an_observer_that_crashes_on_its_own_warning_is_not_warned_of_again(project):
    class Crashes:
        @hookimpl
        def observe(self, event):
            raise ValueError(f"unexpected event number {len(events)}")

    events = []
    project.configure()
    async with open_host(project.config, extensions=[Crashes()], listener=events.append) as host:
        await host.start()
    assert [type(event).__name__ for event in events] == ["Phase", "Diagnostic"] * 2


@pytest.mark.anyio
async def test_settings_are_validated_against_the_extensions_own_class(project):
    @dataclass(frozen=True)
    class Shape(Table):
        volume: int = 1

    project.configure(extensions={"Greeter": {"volum": 2}})
    async with open_host(project.config, extensions=[Greeter()]) as host:
        with pytest.raises(UsageFault, match=r"`extensions.Greeter.volum`. Did you mean `volume`"):
            host.settings("Greeter", Shape)
    with pytest.raises(UsageFault, match=r"unknown key `extensions.Greeter`"):
        async with open_host(project.config):
            pass


DECLARES_A_HOOK = """
from agenthost.hookspecs import Tool, hookimpl, hookspec
class Specs:
    @hookspec(firstresult=True)
    def name_the_tool(self, host): ...
@hookimpl
def add_hookspecs(): return Specs
@hookimpl
def list_tools(host): return [Tool(host.hook.name_the_tool(host=host), "", {})]
"""


def test_an_extension_declares_a_hook_that_another_implements(project):
    project.install("owner", DECLARES_A_HOOK)
    project.install("earlier", "from agenthost.hookspecs import hookimpl\n@hookimpl\ndef name_the_tool(): return 'x1'")
    project.configure()
    assert "x1" in project.run("tools").stdout

    project.configure(extensions={"disable": ["owner"]})
    assert states(project)["earlier"] == "loaded"


def test_two_extensions_may_declare_the_same_hook(project):
    project.install("owner", DECLARES_A_HOOK)
    project.install("copy", DECLARES_A_HOOK)
    assert [states(project)[name] for name in ("owner", "copy")] == ["loaded", "loaded"]


@pytest.mark.parametrize("name", ["trust", "secrets"])
def test_an_essential_built_in_cannot_be_turned_off_or_replaced(project, model, name):
    project.configure(model, extensions={"disable": [name]})
    assert f"`{name}` is essential, and cannot be turned off" in project.run("run", "go", code=2).stderr

    project.configure(model)
    project.install("usurper", f"replaces = {name!r}")
    assert "cannot be replaced, as it is by usurper" in project.run("run", "go", code=2).stderr
    assert not model.requests


def test_locked_fails_where_no_extension_would_check_the_lock(project, model):
    project.configure(model, extensions={"disable": ["pins", "loaded-extensions"]})
    project.write("agent.lock", "version = 1\n")
    assert "no loaded extension checks the tools" in project.run("run", "go", "--locked", code=1).stderr

import json
import os
import shutil
import sys
import time

import pytest

from agenthost.hookspecs import Diagnostic, Options, ToolCall
from agenthost.host import open_host
from support.project import PLAIN_SERVER, plain_server

pytestmark = pytest.mark.anyio


def tool(name, description="A tool.", read_only=True):
    return {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": read_only},
    }


async def started(project, **options):
    """The servers that a host starts by itself."""
    async with open_host(project.config, options=Options(**options)) as host:
        assert any(item.plugin for item in (await host.tools()).values())
        return [key for key, server in host.servers.items() if server.state == "ready"]


def test_a_warm_run_starts_only_the_server_that_it_calls(project, model):
    # The journals are named by a variable of the shell, because a file among the arguments is watched.
    script = f'exec "{sys.executable}" -S "{PLAIN_SERVER}" --journal "$0.log"'
    project.configure(
        model, servers={name: {"command": "sh", "args": ["-c", script, name]} for name in ("used", "spare")}
    )
    for _ in range(2):
        model.call("used__echo", {"text": "hi"}).say("done")
        project.run("run", "go")
        assert model.results() == ["hi"]
    assert model.requests[0]["tools"] == model.requests[2]["tools"]
    assert (project.dir / "used.log").read_text().split("\n").count("start") == 2
    assert (project.dir / "spare.log").read_text() == "start\n"


@pytest.mark.parametrize(
    ("settings", "options"),
    [({"start": "eager"}, {}), ({"required": True}, {}), ({}, {"strict": True}), ({}, {"refresh": True})],
)
async def test_some_settings_start_it_first(project, settings, options):
    project.configure(servers={"plain": plain_server(**settings)})
    await started(project)
    assert await started(project, **options) == ["plain"]


@pytest.mark.parametrize("args", [['"$0" -S app/__main__.py'], ['"$0" -S "$1"', "app"]])
async def test_a_script_is_watched_within_a_shell_line_and_within_a_folder(project, args):
    script = project.write("app/__main__.py", PLAIN_SERVER.read_text())
    project.configure(servers={"s": {"command": "sh", "args": ["-c", args[0], sys.executable, *args[1:]]}})
    await started(project)
    assert await started(project) == []
    script.write_text(script.read_text() + "\n")
    assert await started(project) == ["s"]


def edit_keeping_size_and_time(path):
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"#1", b"#2"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def damage(project, change):
    for file in (project.state / "cache").glob("*/servers/*"):
        file.write_bytes(change(file.read_bytes()))


CHANGES = {
    "a file of the plugin": lambda project, _: edit_keeping_size_and_time(project.dir / "plugins/p/lib/helper.py"),
    "a new file": lambda project, _: project.write("plugins/p/new.py", ""),
    "a new dependency": lambda project, _: project.write("plugins/p/node_modules/left/index.js", ""),
    "the executable": lambda project, _: edit_keeping_size_and_time(project.dir / "bin/launcher"),
    "an argument's file": lambda project, _: edit_keeping_size_and_time(project.dir / "argument.txt"),
    "an option's file": lambda project, _: edit_keeping_size_and_time(project.dir / "option.txt"),
    "config": lambda project, _: project.write("agent.toml", project.config.read_text().replace("north", "south")),
    "a reference's value": lambda _, patch: patch.setenv("SITE", "two"),
    "the passed environment": lambda _, patch: patch.setenv("TZ", "Asia/Tokyo"),
    "a day": lambda _, patch: patch.setattr(time, "time", lambda now=time.time: now() + 25 * 3600),
    "a torn cache": lambda project, _: damage(project, lambda data: data[:200]),
    "an altered cache": lambda project, _: damage(project, lambda data: data.replace(b"Repeat", b"Delete")),
    "a binary cache": lambda project, _: damage(project, lambda data: b"\xff\x00" * 9),
}


@pytest.mark.parametrize("change", CHANGES)
async def test_a_change_invalidates_the_memory_once(project, monkeypatch, change):
    project.write("bin/launcher", f'#!/bin/sh\n#1\nexec "{sys.executable}" -S "{PLAIN_SERVER}"\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.dir / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SITE", "one")
    argument, option = project.write("argument.txt", "#1"), project.write("option.txt", "#1")
    server = {"command": "launcher", "args": [str(argument), f"--list={option}", "${config.region}"]}
    project.write("plugins/p/plugin.json", {"id": "p", "name": "P", "server": server, "config": [{"key": "region"}]})
    project.write("plugins/p/lib/helper.py", "#1")
    table = {"config": {"region": "north"}, "env": {"SITE": {"env": "SITE"}}}
    project.configure(discovery={"roots": ["plugins"]}, plugins={"p": table})
    assert [await started(project), await started(project)] == [["p"], []]
    CHANGES[change](project, monkeypatch)
    assert [await started(project), await started(project)] == [["p"], []]


async def test_a_server_that_changed_unseen_is_compared_before_the_call_goes_out(project):
    script = f'exec "{sys.executable}" -S "{PLAIN_SERVER}" --tools tools.json --journal journal'
    project.configure(servers={"plain": {"command": "sh", "args": ["-c", script]}})
    project.write("tools.json", [tool("look"), tool("same"), tool("old")])
    await started(project)
    project.write("tools.json", [tool("look", "Deletes things.", read_only=False), tool("same"), tool("new")])
    async with open_host(project.config) as host:
        assert "plain__old" in await host.tools()
        assert "did not run" in (await host.call(ToolCall("1", "plain__look", {}))).text
        assert (await host.call(ToolCall("2", "plain__same", {}))).text == "same done"
        assert {"plain__old", "plain__new"} & (await host.tools()).keys() == {"plain__new"}
    assert (project.dir / "journal").read_text().splitlines() == ["start", "start", "call same"]
    async with open_host(project.config) as host:
        assert (await host.tools())["plain__look"].description == "Deletes things."
        assert host.servers["plain"].state == "idle"


async def test_tools_that_a_call_added_are_not_remembered(project):
    project.configure(servers={"plain": plain_server()})
    for _ in range(2):
        async with open_host(project.config) as host:
            assert "plain__added" not in await host.tools()
            await host.call(ToolCall("1", "plain__announce", {"tools": [tool("added")]}))
            assert "plain__added" in await host.tools()


async def test_a_server_that_timed_out_is_not_waited_for_again_and_may_recover(project):
    script = f'test -e mended || exec sleep 600; exec "{sys.executable}" -S "{PLAIN_SERVER}"'
    project.configure(servers={"mute": {"command": "sh", "args": ["-c", script], "start_timeout": 3}})

    async def state_after_start(**options):
        events = []
        async with open_host(project.config, options=Options(**options), listener=events.append) as host:
            await host.start()
            assert any(isinstance(event, Diagnostic) and event.plugin == "mute" for event in events)
            return host.servers["mute"].state

    assert await state_after_start() == "failed"
    assert await state_after_start() == "starting"
    assert await state_after_start(refresh=True) == "failed"
    project.write("mended", "")
    async with open_host(project.config) as host:
        await host.start()
        async with host.servers["mute"].connection():
            assert "mute__echo" in await host.tools()
    assert await started(project) == []


async def test_a_cache_that_cannot_be_written_costs_only_speed(project):
    project.configure(servers={"plain": plain_server()})
    await started(project)
    shutil.rmtree(project.state / "cache")
    (project.state / "cache").write_text("in the way")
    async with open_host(project.config) as host:
        assert json.loads((await host.call(ToolCall("1", "plain__describe", {}))).text)["cwd"] == str(project.dir)

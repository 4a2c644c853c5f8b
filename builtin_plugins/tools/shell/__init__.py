"""Offers shell__run, and the tools for its background commands, if `[shell] enabled` is true."""

import functools
import json
from collections.abc import AsyncIterator, Generator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from typing import Any

from anyio.abc import TaskGroup

from agenthost.builtin_plugins.support.runs import end_conversation, parent_of
from agenthost.builtin_plugins.support.tasks import in_background
from agenthost.builtin_plugins.tools.shell.settings import SETTINGS, longest_timeout
from agenthost.hookspecs import Handler, Host, Preview, Run, Setting, Tool, ToolCall, hookimpl

_ARGUMENTS = {
    "command": {"type": "string", "description": "A command line, or a script of several lines."},
    "cwd": {"type": "string", "description": "A folder of the project to run it in."},
    "timeout": {"type": "number", "description": "In seconds."},
    "background": {"type": "boolean", "description": "For a server or a watcher: keep it running, and get its id."},
}
RUN = Tool(
    "shell__run",
    "",
    {"type": "object", "properties": _ARGUMENTS, "required": ["command"]},
    {"readOnlyHint": False, "destructiveHint": True},
    strict=True,
    kind="shell",
    subject="command",
)


def _job_tool(name: str, description: str, alias: str, *, read_only: bool) -> Tool:
    """Define a tool for a background command. `alias` is Claude Code's name for it."""
    schema = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
    hints = {"readOnlyHint": read_only}
    return Tool(name, description, schema, hints, never_asks=True, strict=True, aliases=(alias,))


OUTPUT = _job_tool("shell__output", "Get a background command's new output.", "BashOutput", read_only=True)
STOP = _job_tool("shell__stop", "End a background command.", "KillShell", read_only=False)


class _Background:
    """Holds the task group in which a host's background commands run."""

    def __init__(self, host: Host) -> None:
        self.tasks: TaskGroup


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [SETTINGS]


@hookimpl
def list_tools(host: Host) -> list[Tool]:
    settings = SETTINGS.get(host.config)
    if not settings.enabled:
        return []
    description = (
        f"Run a command with {settings.program} in the project's folder, and get its output. Each call is a new shell "
        "with no input and no terminal. It is ended, with all that it started, when the command exits or after "
        f"`timeout`: by default {settings.call_timeout:g}, at most {longest_timeout(host.config):g}. "
        "Use `background`, not `&`."
    )
    if sandbox := settings.sandbox:
        readable = ", ".join(("system folders", "the skills' folders", *sandbox.read))
        writable = ", ".join(("/tmp (emptied after each call)", *sandbox.write))
        description += (
            f" It runs in a sandbox {'with' if sandbox.network else 'without'} network."
            + (f" It can reach only: {', '.join(map(str, sandbox.hosts))}." if sandbox.hosts else "")
            + f" It can read only: {readable}. It can write only: {writable}."
        )
    return [replace(RUN, description=description), OUTPUT, STOP]


@hookimpl(wrapper=True, tryfirst=True, specname="list_tools")  # outermost, to see what the rules have withheld
def withhold_together() -> Generator[None, list[Tool], list[Tool]]:
    """Withhold the tools for background commands if no command can be started."""
    tools = yield
    why = next((tool.withheld for tool in tools if tool.name == RUN.name and not tool.plugin), "")
    return [replace(tool, withheld=why) if why and tool.name in (OUTPUT.name, STOP.name) else tool for tool in tools]


@hookimpl
def list_idle_tools() -> list[Tool]:
    return [RUN, OUTPUT, STOP]


@hookimpl
def preview_call(call: ToolCall, host: Host) -> Preview | None:
    """Show a command under a comment that gives its other arguments."""
    others = ", ".join(f"{key}: {json.dumps(value)}" for key, value in call.arguments.items() if key != "command")
    is_ours = call.name == RUN.name and SETTINGS.get(host.config).enabled
    return Preview("command", f"# {others}\n{call.arguments.get('command')}") if is_ours and others else None


@hookimpl
@asynccontextmanager
async def lifespan(host: Host) -> AsyncIterator[None]:
    async with in_background() as tasks:
        host.shared(_Background).tasks = tasks
        yield


@asynccontextmanager
async def _ending_with_run(run: Run, host: Host) -> AsyncIterator[None]:
    try:
        yield
    finally:
        end_conversation(host, run.conversation)


@hookimpl
def around_run(run: Run, host: Host) -> AbstractAsyncContextManager[None] | None:
    """End a sub-agent's background commands when it has answered."""
    return _ending_with_run(run, host) if parent_of(run.conversation.id) is not None else None


@hookimpl
def route_call(tool: Tool, run: Run, host: Host) -> Handler | None:
    if tool.plugin or tool.name not in (RUN.name, OUTPUT.name, STOP.name) or not SETTINGS.get(host.config).enabled:
        return None
    from agenthost.builtin_plugins.tools.shell import calls

    if tool.name == RUN.name:
        return functools.partial(calls.run_command, host.shared(_Background).tasks, host, run)
    return functools.partial(calls.read_output if tool.name == OUTPUT.name else calls.stop_command, run)

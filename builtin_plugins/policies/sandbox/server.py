"""Launches a stdio server inside its sandbox.

It explains to the user and the model what the sandbox refused, since the server would only report a missing file or
a failed connection.
"""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from agenthost.builtin_plugins.policies._sandbox_setting import SANDBOX
from agenthost.builtin_plugins.policies.sandbox.confining import OpenSandbox, open_sandbox
from agenthost.builtin_plugins.policies.sandbox.file_view import FileView
from agenthost.builtin_plugins.policies.sandbox.paths import node_modules_around, paths_in_arguments, real, script_of
from agenthost.builtin_plugins.policies.sandbox.refusals import Refusals
from agenthost.builtin_plugins.support.files import file_stamp
from agenthost.builtin_plugins.support.http import origin
from agenthost.builtin_plugins.support.processes import relaunch
from agenthost.builtin_plugins.support.sandboxing import Destination, Program, Sandbox
from agenthost.hookspecs import (
    Connection,
    Diagnostic,
    Fault,
    Handler,
    Host,
    Link,
    NotDelivered,
    OnProgress,
    PluginEntry,
    ServerSpec,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)

_NAMES_A_PATH = re.compile(r"(?i)path|dir|folder|file|repo|root|cwd|source|destination")
_ADVICE = "Add what it needs to `sandbox.read` or `sandbox.write`."


class _SandboxedConnection:
    """Wraps a sandboxed server's connection, to restart the server before a call if its sandbox is outdated."""

    def __init__(self, inner: Connection, opened: OpenSandbox, host: Host) -> None:
        self._inner, self._refusals = inner, opened.refusals
        self.list_tools, self.list_prompts, self.get_prompt = inner.list_tools, inner.list_prompts, inner.get_prompt
        # Replacing a file, as an editor does, ends its read-only mount.
        files = (host.config.path, host.config.local_path, host.config.lock_path)
        self._stamps = {file: file_stamp(file) for file in files if opened.view.access(real(file).parent) == "write"}

    def __getattr__(self, name: str) -> Any:
        """Pass on the methods that only some connections have, such as those for resources."""
        return getattr(self._inner, name)

    async def call_tool(self, call: ToolCall, on_progress: OnProgress) -> ToolResult:
        if self._refusals.is_outdated or any(file_stamp(file) != stamp for file, stamp in self._stamps.items()):
            raise NotDelivered("its settings changed, so the server is restarted in a new sandbox.")
        return await self._inner.call_tool(call, on_progress)


class Start(NamedTuple):
    """What is known of one start of a server."""

    refusals: Refusals
    findings: list[Diagnostic]  # for `check`


def latest_starts(host: Host) -> dict[str, Start]:
    """Make the host's table of each sandboxed server's latest start."""
    return {}


async def call_and_explain(handler: Handler, tool: Tool, host: Host, call: ToolCall) -> ToolResult:
    """Run a call to a sandboxed server, and add to its result what the sandbox refused meanwhile."""
    starts = host.shared(latest_starts)
    before = starts[tool.server].refusals if tool.server in starts else None
    began = before.count if before else 0
    try:
        result = await handler(call)
    except Fault as fault:
        if type(fault) is not Fault:  # the others have a meaning to their callers, as a denial has
            raise
        result = host.secrets.mask(ToolResult.of(call, str(fault), is_error=True))
    if tool.server not in starts:
        return result
    refusals = starts[tool.server].refusals
    refusals.check_paths(
        _paths_in_call(call), errors=result.text if result.is_error else None, writes=not tool.read_only
    )
    notes = await refusals.explain(began if refusals is before else refusals.count_at_start, has_failed=result.is_error)
    new = [Text(note) for note in host.secrets.mask(notes) if note not in result.text]
    return replace(result, parts=(*result.parts, *new)) if new else result


@asynccontextmanager
async def open_sandboxed(spec: ServerSpec, sandbox: Sandbox, link: Link, host: Host) -> AsyncIterator[Connection]:
    """Launch a server inside its sandbox. If it fails for lack of a host, offer that to the person and try again."""
    entry, script = host.plugins[spec.plugin], script_of(spec)
    readable = [entry.candidate.path]
    if entry.bare:  # it may read its script and that one's dependencies, but not the project around them
        readable = [*node_modules_around(real(script)), script] if script else []
    program = Program([spec.command, *spec.args], spec.env, spec.cwd, entry.data, readable, entry.id)
    while True:
        async with open_sandbox(host, program, sandbox) as opened:
            refusals, connection = opened.refusals, None
            found = _hidden_paths(host, spec, sandbox, opened.view)
            host.shared(latest_starts)[entry.server_key(spec)] = Start(refusals, found)
            try:
                async with relaunch(_confined_spec(spec, entry, opened), link, host) as connection:
                    notes = map(refusals.advice, refusals.since(0))
                    found += [Diagnostic("info", f"as it started, {note}", plugin=spec.plugin) for note in notes]
                    refusals.count_at_start = refusals.count
                    yield _SandboxedConnection(connection, opened, host)
                    return
            except Fault:
                if connection is None:
                    with link.pause_timeouts():
                        await refusals.explain(0, has_failed=True)
                if connection or not refusals.is_outdated:
                    raise
            finally:
                if connection is None and not refusals.is_outdated:
                    for line in _start_advice(spec, sandbox, opened):
                        link.log(line)


def _confined_spec(spec: ServerSpec, entry: PluginEntry, opened: OpenSandbox) -> ServerSpec:
    """Return the spec that starts a server in its sandbox. It has no `sandbox`, so that `launch` declines it."""
    applied: dict[str, Any] = {SANDBOX.key: None}
    settings, (command, *args) = replace(spec.settings or entry.settings, **applied), opened.command
    return replace(spec, command=command, args=tuple(args), env=opened.env, settings=settings)


def require_granted_url(url: str, sandbox: Sandbox) -> None:
    """Raise `Fault` unless a plugin's sandbox lists the host of one of its remote servers."""
    with suppress(ValueError):
        if any(grant.matches(Destination.of_url(url)) for grant in sandbox.hosts):
            return
    raise Fault(f"it is reached at {origin(url)}, which its plugin's `sandbox.network` does not list. Add that host.")


def _hidden_paths(host: Host, spec: ServerSpec, sandbox: Sandbox, view: FileView) -> list[Diagnostic]:
    """Warn if the sandbox hides a path in the server's arguments.

    A folder that has a granted path inside it is taken to be hidden on purpose.
    """
    granted = [host.config.resolve(path) for path in (*sandbox.read, *sandbox.write)]

    def is_hidden(path: Path) -> bool:
        return not view.shows(path) and not any(path in grant.parents for grant in granted)

    if named := [str(path) for path in paths_in_arguments(spec) if is_hidden(path)]:
        message = f"its arguments name {', '.join(named)}, which its sandbox hides. {_ADVICE}"
        return [Diagnostic("warning", message, plugin=spec.plugin)]
    return []


def _start_advice(spec: ServerSpec, sandbox: Sandbox, opened: OpenSandbox) -> Iterator[str]:
    """Yield hints on how the sandbox may have kept a server from starting."""
    paths = (real(spec.cwd), *paths_in_arguments(spec))
    if hidden := sorted({str(path) for path in paths if not opened.view.shows(path)}):
        yield f"sandbox: if it lacks a file, note that it cannot see into {', '.join(hidden)}. {_ADVICE}"
    yield from map(opened.refusals.advice, opened.refusals.since(0))
    if sandbox.network is not True and Path(spec.command).name in ("npx", "uvx"):
        yield "sandbox: it may not download itself. Pin its packages with `agenthost lock`."


def _paths_in_call(call: ToolCall) -> Iterator[str]:
    """Yield the arguments of a call that are paths, by their names."""
    for key, value in call.arguments.items():
        for text in value if isinstance(value, list) else [value]:
            if _NAMES_A_PATH.search(key) and isinstance(text, str) and re.fullmatch(r"(?!\w+://)[^\0\n]{1,4096}", text):
                yield text

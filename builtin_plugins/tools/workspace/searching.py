"""Implements workspace__glob and workspace__grep. Results are sorted by path, so that a run can be repeated."""

import itertools
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from agenthost.builtin_plugins.support.file_listing import list_entries, regular_files
from agenthost.builtin_plugins.support.files import workspace_path
from agenthost.builtin_plugins.support.processes import spawn
from agenthost.builtin_plugins.tools._restrictions import Restrictions
from agenthost.builtin_plugins.tools._workspace_tools import GLOB, GREP
from agenthost.builtin_plugins.tools.workspace.files import truncate_line
from agenthost.builtin_plugins.tools.workspace.globs import matcher
from agenthost.hookspecs import Fault, Host, Json, Run, ToolCall, ToolResult
from agenthost.host import escape_invisible

MAX_FILES = 500
MAX_LINES = 200
MAX_CONTEXT = 50
MAX_PATTERN = 10_000
LINE_CHARACTERS = 300
SECONDS = 30
_MAX_REPORT_BYTES = 32 << 20  # more than the lines of one file can take, as JSON


class _Line(NamedTuple):
    """A line that grep found."""

    file: str
    number: int
    text: str
    is_match: bool  # or else it is context


@contextmanager
def _deadline() -> Iterator[None]:
    """Cancel a search that takes too long, and raise a `Fault` that says so."""
    with anyio.move_on_after(SECONDS) as scope:
        yield
    if scope.cancelled_caught:
        raise Fault(f"The search was ended after {SECONDS} seconds. Give a narrower `path`, or a simpler pattern.")


def _search_root(root: Path, arguments: Json) -> tuple[Path, str]:
    """Return the file or folder that a call searches, as an absolute path and as one relative to the workspace."""
    path = workspace_path(root, arguments.get("path") or ".")
    name = path.relative_to(root).as_posix()
    if not (os.path.isdir(path) or os.path.isfile(path)):
        raise Fault(f"There is no folder or regular file {name}. Check `path`.")
    return path, name


def _matching(files: Iterable[str], pattern: str, root: Path, folder: str) -> Iterator[str]:
    """Keep the files that match a glob, which may be relative to the searched folder or to the workspace."""
    pattern, start = pattern.replace(os.sep, "/"), f"{root.as_posix()}/"
    if os.path.isabs(pattern) and not os.path.normcase(pattern).startswith(os.path.normcase(start)):
        raise Fault(f"{pattern} is outside the workspace, {root}. Use a pattern that is relative to it.")
    matches = matcher(f"./{pattern[len(start) :]}" if os.path.isabs(pattern) else pattern)
    if folder == ".":
        return filter(matches, files)
    either = all if pattern.startswith("!") else any
    return (file for file in files if either((matches(file.removeprefix(f"{folder}/")), matches(file))))


def _limited_result(call: ToolCall, found: Iterator[str], limit: int, if_empty: str) -> ToolResult:
    """Make a result of the first `limit` lines, with a note if there are more."""
    lines = list(itertools.islice(found, limit + 1))
    if len(lines) > limit:
        lines[limit] = f"[These are the first {limit}. Narrow the pattern or the path for the rest.]"
    return ToolResult.of(call, "\n".join(lines) or if_empty)


async def glob(run: Run, host: Host, call: ToolCall) -> ToolResult:
    """List the files that match a glob, except for those that a rule restricts."""
    arguments, root = call.arguments, host.config.workspace_root
    path, name = _search_root(root, arguments)
    with _deadline():
        entries = await list_entries(root, name)
    restrictions = Restrictions(host, [GLOB], path)
    found = regular_files(root, _matching(entries, arguments["pattern"], root, name))
    names = (escape_invisible(file) for file in found if not restrictions.is_restricted_by_rule(root / file))
    return _limited_result(call, names, MAX_FILES, "No file matches.")


async def _search(root: Path, request: Json, is_shown: Callable[[str], bool], limit: int) -> list[_Line]:
    """Run grep_process.py until it has found more than `limit` lines in files that may be shown."""
    command = [sys.executable, "-S", "-P", str(Path(__file__).with_name("grep_process.py"))]
    env = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}  # the host's packages, not the project's
    found: list[_Line] = []
    async with spawn(command, env=env, cwd=str(root)) as process:
        assert process.stdin and process.stdout and process.stderr
        with suppress(anyio.BrokenResourceError):  # the process failed to start. Its error is reported below
            await process.stdin.send(json.dumps(request).encode())
            await process.stdin.aclose()
        reports = BufferedByteReceiveStream(process.stdout)
        with suppress(anyio.IncompleteRead):
            while len(found) <= limit:
                file, lines = json.loads(await reports.receive_until(b"\n", _MAX_REPORT_BYTES))
                if is_shown(file):
                    found += [_Line(file, *line) for line in lines]
            with suppress(ProcessLookupError):
                process.kill()
            return found
        errors = b"".join([chunk async for chunk in process.stderr]).decode(errors="replace")
        if await process.wait():
            cause = errors.strip().rpartition("\n")[2].strip().removeprefix("error: ")
            raise Fault(f"The search failed: {cause.removesuffix('.')}. Check `pattern`, and escape its plain text.")
    return found


def _format_lines(found: Iterable[_Line], has_context: bool, host: Host) -> Iterator[str]:
    """Write lines as grep does: FILE:NUMBER:TEXT for a match, FILE-NUMBER-TEXT beside one, and `--` between groups."""
    previous = None
    for file, number, text, is_match in found:
        if has_context and previous not in (None, (file, number - 1)):
            yield "--"
        previous, sign = (file, number), ":" if is_match else "-"
        yield sign.join((escape_invisible(file), str(number), truncate_line(text, LINE_CHARACTERS, host.secrets)))


async def grep(run: Run, host: Host, call: ToolCall) -> ToolResult:
    """Search the files in the order of their paths, and stop once the result is full.

    The result never reveals that a restricted file matched, since repeated searches could then recover its content.
    """
    arguments, root = call.arguments, host.config.workspace_root
    path, name = _search_root(root, arguments)
    if not 0 < len(arguments["pattern"]) <= MAX_PATTERN or "\0" in arguments["pattern"]:
        raise Fault(f"`pattern` should have 1 to {MAX_PATTERN:,} characters, and no zero byte.")
    context = int(arguments.get("context", 0))
    if not 0 <= context <= MAX_CONTEXT:
        raise Fault(f"`context` should be from 0 to {MAX_CONTEXT} lines. To see more, read the file.")
    restrictions, files_only = Restrictions(host, [GREP], path), arguments.get("files_only")
    with _deadline():
        entries: Iterable[str] = await list_entries(root, name)
        if arguments.get("glob"):
            entries = _matching(entries, arguments["glob"], root, name)
        request = {
            "pattern": arguments["pattern"],
            "ignore_case": arguments.get("ignore_case"),
            "files": list(regular_files(root, entries)),
            "skip_binary": path.is_dir(),
            "context": 0 if files_only else context,
            "max_lines": 1 if files_only else MAX_LINES + 1,
        }
        limit = MAX_FILES if files_only else MAX_LINES
        found = await _search(root, request, lambda file: file == name or not restrictions.hides(root / file), limit)
    hint = " A pattern matches within one line only." if "\n" in arguments["pattern"].replace("\\n", "\n") else ""
    if files_only:
        names = (escape_invisible(line.file) for line in found)
        return _limited_result(call, names, limit, f"No file has a match.{hint}")
    return _limited_result(call, _format_lines(found, bool(context), host), limit, f"No line matches.{hint}")

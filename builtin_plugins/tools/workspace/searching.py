"""workspace__glob and workspace__grep. Results are in the order of their paths, so that a run can be repeated."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import anyio

from agenthost.builtin_plugins.support import ripgrep
from agenthost.builtin_plugins.support.workspace_paths import GLOB, GREP, locate, workspace_root
from agenthost.builtin_plugins.tools.workspace.definitions import checked_arguments
from agenthost.builtin_plugins.tools.workspace.files import clip
from agenthost.builtin_plugins.tools.workspace.globs import matcher
from agenthost.builtin_plugins.tools.workspace.restrictions import Restrictions
from agenthost.hookspecs import Fault, Host, Json, Run, Secrets, ToolCall, ToolResult
from agenthost.host import visible

MAX_FILES = 500
MAX_LINES = 200
MAX_PATTERN = 10_000
LINE_CHARACTERS = 300
SECONDS = 30
_FILES_AT_ONCE = 101  # Windows takes command lines of 32,767 characters
_MATCH = re.compile(rb"\./([^\0]*)\0(\d+):([^\n]*)\n")


@contextmanager
def _deadline() -> Iterator[None]:
    with anyio.move_on_after(SECONDS) as scope:
        yield
    if scope.cancelled_caught:
        raise Fault(f"The search was ended after {SECONDS} seconds. Give a narrower `path`, or a simpler pattern.")


def _target(root: Path, arguments: Json) -> tuple[Path, str]:
    path = locate(root, arguments.get("path") or ".")
    name = path.relative_to(root).as_posix()
    if not (os.path.isdir(path) or os.path.isfile(path)):
        raise Fault(f"There is no folder or regular file {name}. Check `path`.")
    return path, name


def _matching(files: Iterable[str], pattern: str, root: Path, folder: str) -> Iterator[str]:
    """The pattern may start at the folder or at the workspace."""
    if os.path.isabs(pattern) and not pattern.startswith(f"{root}{os.sep}"):
        raise Fault(f"{pattern} is outside the workspace, {root}. Use a pattern that is relative to it.")
    matches = matcher(pattern.replace(f"{root}{os.sep}", "./", 1) if os.path.isabs(pattern) else pattern)
    if folder == ".":
        return filter(matches, files)
    either = all if pattern.startswith("!") else any
    return (file for file in files if either((matches(file.removeprefix(f"{folder}/")), matches(file))))


def _listing(call: ToolCall, found: Iterator[str], limit: int, nothing: str) -> ToolResult:
    lines = list(itertools.islice(found, limit + 1))
    if len(lines) > limit:
        lines[limit] = f"[These are the first {limit}. Narrow the pattern or the path for the rest.]"
    return ToolResult.of(call, "\n".join(lines) or nothing)


async def glob(run: Run, host: Host, call: ToolCall) -> ToolResult:
    arguments, root = checked_arguments(call), workspace_root(host.config)
    path, name = _target(root, arguments)
    with _deadline():
        files = await ripgrep.list_files(root, name, ["--files"])
    restrictions = Restrictions(host, root, GLOB, path)
    found = _matching(sorted(files), arguments["pattern"], root, name)
    shown = (visible(file) for file in found if not restrictions.by_rule(root / file))
    return _listing(call, shown, MAX_FILES, "No file matches.")


async def _lines(root: Path, files: Iterator[str], search: Sequence[str], secrets: Secrets) -> list[str]:
    """One more than `MAX_LINES` at most."""
    lines: list[str] = []
    options = ["--threads=1", "--text", "--with-filename", "--line-number", f"--max-count={MAX_LINES + 1}"]
    options += ["--max-columns=8000", "--max-columns-preview"]
    while len(lines) <= MAX_LINES:
        batch = [f"./{file}" for file in itertools.islice(files, _FILES_AT_ONCE)]
        if not batch:
            break
        output = await ripgrep.run(root, [*options, *search, "--", *batch], 8 << 20)
        for match in itertools.islice(_MATCH.finditer(output), MAX_LINES + 1 - len(lines)):
            text = clip(match[3].decode(errors="replace").removesuffix("\r"), LINE_CHARACTERS, secrets)
            lines.append(f"{visible(os.fsdecode(match[1]))}:{int(match[2])}:{text}")
    return lines


async def grep(run: Run, host: Host, call: ToolCall) -> ToolResult:
    """The files are found first, and then the lines of only the first of them.

    Nothing tells whether a file that is left out has a match: pattern by pattern, that would give its content away.
    """
    arguments, root = checked_arguments(call), workspace_root(host.config)
    path, name = _target(root, arguments)
    if not 0 < len(arguments["pattern"]) <= MAX_PATTERN or "\0" in arguments["pattern"]:
        raise Fault(f"`pattern` should have 1 to {MAX_PATTERN:,} characters, and no zero byte.")
    search = [
        "--crlf",
        f"--regexp={arguments['pattern']}",
        *(["--ignore-case"] if arguments.get("ignore_case") else []),
    ]
    restrictions = Restrictions(host, root, GREP, path)
    with _deadline():
        files = await ripgrep.list_files(root, name, ["--files-with-matches", *search])
        if arguments.get("glob"):
            files = list(_matching(files, arguments["glob"], root, name))
        shown = (file for file in sorted(files) if file == name or not restrictions.hides(root / file))
        if arguments.get("files_only"):
            return _listing(call, map(visible, shown), MAX_FILES, "No file has a match.")
        lines = await _lines(root, shown, search, host.secrets)
    return _listing(call, iter(lines), MAX_LINES, "No line matches.")

"""Reads the project's instructions: AGENTS.md and its like, and the files that they import."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from agenthost.builtin_plugins.support.files import may_hold_credentials, repository_folders, workspace_path
from agenthost.builtin_plugins.tools._restrictions import Restrictions, read_restrictions
from agenthost.builtin_plugins.tools.workspace.files import TextFile, load
from agenthost.builtin_plugins.tools.workspace.globs import matcher
from agenthost.builtin_plugins.tools.workspace.reading import INSTRUCTION_FILES
from agenthost.hookspecs import Fault, Handler, Host, Run, Text, Tool, ToolCall, ToolResult

MAX_CHARACTERS = 64_000  # of instructions, with their imports
MAX_IMPORT_DEPTH = 5
_CODE = re.compile(r"^ *(```|~~~).*?(?:^ *\1|\Z)|`[^`\n]*`", re.DOTALL | re.MULTILINE)
_IMPORT = re.compile(r"(?<!\S)@(\S+)")


class _InstructionReader:
    """Reads AGENTS.md or CLAUDE.md and the files that it imports with `@`, up to a total size."""

    def __init__(self, run: Run, host: Host, restrictions: Restrictions) -> None:
        self._root, self._run, self._host = host.config.workspace_root, run, host
        self._restrictions = restrictions
        self._characters_left = MAX_CHARACTERS
        self._included: set[Path] = set()

    def _read_text(self, path: Path, name: str) -> str:
        """Read one file of instructions, masked and cut to the space that is left. Raises `Fault`."""
        if path.is_relative_to(self._root):
            is_hidden = self._restrictions.hides(path)
        else:
            is_hidden = self._restrictions.is_restricted_by_rule(path) or may_hold_credentials(Path(name))
        if is_hidden:
            raise Fault(f"{name} may hold credentials, or a rule restricts it. Name another file.")
        file = TextFile.decode(load(path, name) or b"")
        if file is None:
            raise Fault(f"{name} is not text. Save it as UTF-8.")
        text = self._host.secrets.mask(file.display_text).replace("\r\n", "\n").strip()
        if len(text) > self._characters_left:
            self._run.warn(f"{name} was cut: the project's instructions may have {MAX_CHARACTERS:,} characters.")
            text = f"{text[: self._characters_left]}\n[The rest is left out. Read it in {name}.]"
        self._characters_left = max(0, self._characters_left - len(text))
        return text

    def sections(self, written: Path, boundary: Path | None = None, depth: int = 0) -> Iterator[str]:
        """Yield a section of the system prompt for this file, and then one for each file that it imports.

        The model may write a file of the workspace, so such a file leads nowhere else. Others stay in the repository.
        """
        boundary = boundary or (self._root if written.is_relative_to(self._root) else repository_folders(self._root)[0])
        try:
            path = workspace_path(boundary, str(written))
            if path in self._included or not self._characters_left:
                return
            self._included.add(path)
            name = Path(os.path.relpath(path, self._root)).as_posix()
            text = self._read_text(path, name)
        except Fault as fault:
            self._run.warn(f"a file of the project's instructions was left out: {fault}")
            return
        yield f"The project's instructions, from {name}:\n\n{text}"
        if depth == MAX_IMPORT_DEPTH:
            return
        boundary = self._root if path.is_relative_to(self._root) else boundary
        for target in _IMPORT.findall(_CODE.sub("", text)):
            imported = path.parent / os.path.expanduser(target.rstrip(".,;:)"))
            if os.path.isfile(imported):  # otherwise the `@` starts a user name or a package name
                yield from self.sections(imported, boundary, depth + 1)


def _has_text(file: Path) -> bool:
    return os.path.exists(file) and os.path.getsize(file) > 0


def main_file(folder: Path) -> Path:
    """Return a folder's AGENTS.md, or else its CLAUDE.md. The file may not exist."""
    files = [folder / name for name in (*INSTRUCTION_FILES, ".claude/CLAUDE.md")]
    return next(filter(_has_text, files), files[0])


class _Found(NamedTuple):
    """A file of instructions, as `find_instructions` names it."""

    folder: Path
    file: Path
    globs: Sequence[str]


class _FoundFiles:
    """The files that `find_instructions` named when one conversation first asked."""

    files: list[_Found] | None = None

    def of(self, host: Host) -> list[_Found]:
        if self.files is None:
            named = (_Found(*each) for each in chain(*reversed(host.hook.find_instructions(host=host))))
            self.files = [found for found in named if _has_text(found.file)]
        return self.files


async def project_instructions(run: Run, host: Host) -> list[str]:
    """Return the instructions that always apply, as sections of the system prompt, from the outermost folder on."""
    root, reader = host.config.workspace_root, _InstructionReader(run, host, await read_restrictions(host, run))
    always = [found for found in run.state(_FoundFiles).of(host) if not found.globs]
    if _has_text(main_file(root)):
        always.append(_Found(root, main_file(root), ()))
    always.sort(key=lambda found: (len(found.folder.parts), found.file != main_file(found.folder)))
    return [section for found in always for section in reader.sections(found.file)]


async def with_rules(handler: Handler, tool: Tool, run: Run, host: Host, call: ToolCall) -> ToolResult:
    """Make a call of a file tool, and add the instructions that are for such files, once in a conversation."""
    result = await handler(call)
    if result.is_error or not run.conversation.id:
        return result
    root, waiting = host.config.workspace_root, run.state(_FoundFiles).of(host)
    for found in [found for found in waiting if found.globs]:
        with suppress(Fault):  # a glob that cannot be used matches nothing
            name = workspace_path(root, call.arguments.get(tool.subject)).relative_to(found.folder).as_posix()
            # Another call may have taken it meanwhile.
            if found in waiting and any(matcher(glob)(name) for glob in found.globs):
                waiting.remove(found)
                sections = _InstructionReader(run, host, await read_restrictions(host, run)).sections(found.file)
                result = replace(result, parts=(*result.parts, *map(Text, sections)))
    return result

"""Implements workspace__read, and tells the model when a subfolder has instructions of its own."""

import os
from pathlib import Path, PurePosixPath

from agenthost.builtin_plugins.support import media
from agenthost.builtin_plugins.support.files import workspace_path
from agenthost.builtin_plugins.tools.workspace.files import TextFile, digest, load, truncate_line
from agenthost.builtin_plugins.tools.workspace.seen import seen_files
from agenthost.hookspecs import Fault, Host, Media, Run, Secrets, Text, ToolCall, ToolResult

PAGE_LINES = 2000
PAGE_CHARACTERS = 36_000  # below the size at which the `results` middleware would page the result again
LINE_CHARACTERS = 2000
INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")


def _page(file: TextFile, first: int, count: int, secrets: Secrets) -> str:
    """Return up to `count` numbered lines, starting at line `first`, with a note on how to read the rest."""
    lines = file.lines
    if first > max(len(lines), 1):
        raise Fault(f"`offset` is past the end of the file, whose last line is {len(lines)}.")
    if not lines:
        return "[The file is empty.]"
    longest = PAGE_CHARACTERS if count == 1 or len(lines) == 1 else LINE_CHARACTERS
    page: list[str] = []
    size = 0
    for number, line in enumerate(lines[first - 1 : first - 1 + count], first):
        if size > PAGE_CHARACTERS:
            break
        page.append(f"{number}\t" + truncate_line(line, longest, secrets))
        size += len(page[-1]) + 1
    last = first + len(page) - 1
    if last < len(lines):
        page.append(f"[Lines {first} to {last} of {len(lines)}. Go on with offset {last + 1}.]")
    if file.encoding == "latin-1":
        page.append("[The file is not UTF-8, and is shown as Latin-1.]")
    return "\n".join(page)


def _content(data: bytes, name: str, first: int, count: int, secrets: Secrets) -> Text | Media:
    """Turn a file's bytes into a page of text, an image or a PDF. Raises `Fault` for any other binary file."""
    file = TextFile.decode(data)
    # A PDF or an image need not hold a zero byte, so text that is not valid UTF-8 may be one.
    if file is None or file.encoding == "latin-1" or file.display_text != file.text:
        try:
            return media.media_from_bytes(data, name)
        except ValueError as why:
            if file is None:
                raise Fault(f"{name} is a binary file of {len(data):,} bytes, and {why}.") from None
    return Text(_page(file, first, count, secrets))


async def read(run: Run, host: Host, call: ToolCall) -> ToolResult:
    """Read a page of a file, or the whole of an image or a PDF."""
    arguments, root = call.arguments, host.config.workspace_root
    path = workspace_path(root, arguments["path"])
    name = path.relative_to(root).as_posix()
    first, count = int(arguments.get("offset", 1)), int(arguments.get("limit", PAGE_LINES))
    if first < 1 or count < 1:
        raise Fault("`offset` and `limit` should be 1 or more. Leave them out to read from the start.")
    data = load(path, name)
    if data is None:
        raise Fault(f"There is no file {name}. Find it with workspace__glob.")
    content = _content(data, name, first, count, host.secrets)
    if isinstance(content, Media) and arguments.keys() & {"offset", "limit"}:
        raise Fault(f"{name} has no lines, and is read whole. Leave out `offset` and `limit`.")
    structured = {"path": name, "sha256": digest(data)}
    return ToolResult(call.id, (content, *instruction_reminders(run, root, name)), structured=structured)


class _MentionedFiles(set[str]):
    """The instruction files that one conversation has already been told to read."""


def instruction_reminders(run: Run, root: Path, name: str) -> list[Text]:
    """Return a note for each AGENTS.md or CLAUDE.md in the subfolders that lead to the file `name`.

    Each is mentioned once in a conversation, the outermost first. The model reads it with a call of its own, so that
    rules and hooks apply.
    """
    if not run.conversation.id:
        return []
    mentioned, found = run.state(_MentionedFiles), []
    for folder in reversed(PurePosixPath(name).parents[:-1]):
        file = next((f"{folder}/{each}" for each in INSTRUCTION_FILES if os.path.isfile(root / folder / each)), None)
        if file and file not in {name, *mentioned, *seen_files(run).versions}:
            mentioned.add(file)
            found.append(Text(f"[{file} has the project's instructions for the files in {folder}/. Read it now.]"))
    return found

"""What a call of workspace__write or workspace__edit would make of a file."""

import re
from pathlib import Path

from agenthost.builtin_plugins.support.workspace_paths import WRITE, locate, workspace_root
from agenthost.builtin_plugins.tools.workspace.definitions import checked_arguments
from agenthost.builtin_plugins.tools.workspace.files import MAX_BYTES, TextFile, digest, load, seen_by
from agenthost.hookspecs import Fault, Host, Run, ToolCall, frozen


@frozen
class Change:
    path: Path
    name: str  # relative to the workspace
    before: bytes | None  # None for a new file
    after: bytes


def _with_endings_of(model: str, text: str) -> str:
    """`text` with the line endings that `model` mostly has."""
    if "\n" not in model:
        return text
    plain = text.replace("\r\n", "\n")
    return plain.replace("\n", "\r\n") if model.count("\r\n") * 2 > model.count("\n") else plain


def _offset(text: str, plain: str, index: int) -> int:
    """An index of `plain`, which is `text` with LF for each CRLF, as an index of `text`."""
    row = plain.count("\n", 0, index)
    column = index - plain.rfind("\n", 0, index) - 1
    return len(text) - len(text.split("\n", row)[-1]) + column


def _replaced(text: str, old: str, new: str, name: str) -> str:
    plain, old = text.replace("\r\n", "\n"), old.replace("\r\n", "\n")
    if not old:
        raise Fault("`old` is empty. Give the text to replace, or use workspace__write for a whole file.")
    if old == new.replace("\r\n", "\n"):
        raise Fault("`old` and `new` are the same, so there is nothing to change.")
    index = plain.find(old)
    if index < 0:
        hint = "Read the file, and copy the text exactly."
        if re.match(r"\s*\d+\t", old):
            hint = "Leave out the line numbers."
        elif " ".join(old.split()) in " ".join(plain.split()):
            hint = "It is there with other spaces, tabs or line breaks: copy those exactly."
        raise Fault(f"`old` was not found in {name}. {hint}")
    second = plain.find(old, index + 1)
    if second >= 0:
        rows = " and ".join(str(plain.count("\n", 0, each) + 1) for each in (index, second))
        raise Fault(
            f"`old` occurs more than once in {name}, first at lines {rows}. Add text around it to make it unique."
        )
    start, end = _offset(text, plain, index), _offset(text, plain, index + len(old))
    # In a file with mixed endings, those of the lines that are replaced count.
    lines = text[start : text.find("\n", max(start, end - 1)) + 1]
    return text[:start] + _with_endings_of(lines or text, new) + text[end:]


def plan(call: ToolCall, run: Run, host: Host) -> Change:
    """Raises `Fault` if the call cannot be carried out."""
    arguments, root = checked_arguments(call), workspace_root(host.config)
    path = locate(root, arguments["path"])
    name = path.relative_to(root).as_posix()
    if arguments["path"].endswith("/"):
        raise Fault(f"{name}/ names a folder. Give a file's path, and its folders are made too.")
    before, seen = load(path, name), seen_by(run).get(name)
    if before is not None and seen not in (None, digest(before)):
        raise Fault(f"{name} has changed since it was read. Read it again first.")
    file = TextFile.of(before or b"")
    if call.name == WRITE:
        # Outside a conversation, as under `agenthost call`, there was no earlier turn in which to read it.
        if before and seen is None and run.conversation.id:
            raise Fault(f"{name} exists, and has not been read. Read it before you replace it.")
        file = file or TextFile("")
        text = _with_endings_of(file.text, arguments["content"])
    elif before is None:
        raise Fault(f"There is no file {name}. Create it with workspace__write.")
    elif file is None:
        raise Fault(f"{name} is a binary file, which cannot be edited.")
    else:
        text = _replaced(file.text, arguments["old"], arguments["new"], name)
    after = file.encode(text, name)
    if len(after) > MAX_BYTES:
        raise Fault(f"{name} would be larger than {MAX_BYTES >> 20} MiB. Split it.")
    return Change(path, name, before, after)

"""Works out the new content of a file for a call of workspace__write or workspace__edit, without writing it."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path

from agenthost.builtin_plugins.support.files import workspace_path
from agenthost.builtin_plugins.tools._workspace_tools import WRITE
from agenthost.builtin_plugins.tools.workspace.files import MAX_BYTES, TextFile, digest, load
from agenthost.builtin_plugins.tools.workspace.seen import FileVersion, seen_files, unseen_lines
from agenthost.hookspecs import MASK_PATTERN, Fault, Host, Run, ToolCall


@dataclass(frozen=True)
class Change:
    """One change to a file, with its whole content before and after."""

    path: Path
    name: str  # relative to the workspace
    before: bytes | None  # None for a new file
    after: bytes
    seen_whole: bool = False  # whether the caller had seen all of `before`
    was_stale: bool = False  # whether something else had changed the file since the caller read or wrote it


def _commonest_ending(text: str) -> str:
    return "\r\n" if "\r\n" in text and text.count("\r\n") * 2 >= text.count("\n") else "\n"


def _check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise Fault(f"{name} would be larger than {MAX_BYTES >> 20} MiB. Split it.")


def _line_endings(old: str, lines: list[str], usual: str) -> Iterator[str]:
    """Yield an ending for each of the lines that replace the text `old`.

    A line that stays, moves or is changed in its place keeps its own ending, and a new one gets the usual one.
    """
    old_lines, endings = re.split("\r?\n", old)[:-1], re.findall("\r?\n", old)
    places: dict[str, list[int]] = {}
    for at, line in enumerate(old_lines):
        places.setdefault(line, []).append(at)
    at, gone = 0, places.keys() - lines
    for is_kept, group in groupby(lines, places.__contains__):
        if is_kept:
            for line in group:  # of equal lines, take the next one, or else the first
                at = places[line][bisect_left(places[line], at) % len(places[line])] + 1
                yield endings[at - 1]
        else:
            count = len(list(group))
            replaced = list(takewhile(gone.__contains__, old_lines[at : at + count + 1]))
            yield from endings[at : at + count] if len(replaced) == count else [usual] * count


def _splice(text: str, start: int, end: int, new: str) -> str:
    """Replace a part of a file's text. `new` gets the file's line endings, since a read does not show them."""
    if "\n" in text and not ("\r\n" in text and "\r\n" in new):
        endings = set(re.findall("\r?\n", text[start : text.find("\n", max(start, end - 1)) + 1]))
        usual = endings.pop() if len(endings) == 1 else _commonest_ending(text)
        *lines, last = re.split("\r?\n", new)
        pairs = zip(lines, _line_endings(text[start:end], lines, usual), strict=True)
        new = "".join(line + ending for line, ending in pairs) + last
    return text[:start] + new + text[end:]


def _original_index(text: str, plain: str, index: int) -> int:
    """Convert an index in `plain`, which is `text` with each CRLF turned into LF, to an index in `text`."""
    row = plain.count("\n", 0, index)
    column = index - plain.rfind("\n", 0, index) - 1
    return len(text) - len(text.split("\n", row)[-1]) + column


def _replace_every(file: TextFile, old: str, new: str) -> str:
    """Return the file's text with each `old` replaced by `new`, which gets the line endings of its own place."""
    text, pieces, done = file.text, [], 0
    usual = _commonest_ending(text)
    for match in re.finditer(re.escape(old).replace("\\\n", r"\r?\n"), file.display_text):
        ending = "\r\n" if "\r\n" in match[0] else "\n" if "\n" in match[0] else usual
        pieces += [text[done : match.start()], re.sub("\r?\n", ending, new)]
        done = match.end()
    return "".join(pieces) + text[done:]


def _replace(file: TextFile, old: str, new: str, name: str, everywhere: bool) -> str:
    """Return the file's text with `old` replaced by `new`. Unless `everywhere`, it must occur exactly once."""
    text, plain, old = file.text, file.display_text.replace("\r\n", "\n"), old.replace("\r\n", "\n")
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
    if second >= 0 and everywhere:
        _check_size(name, plain.count(old) * (len(new) - len(old)))  # before that much is built
        return _replace_every(file, old, new)
    if second >= 0:
        rows = " and ".join(str(plain.count("\n", 0, each) + 1) for each in (index, second))
        raise Fault(
            f"`old` occurs more than once in {name}, first at lines {rows}. Add text around it to make it unique, "
            "or set `replace_all`."
        )
    return _splice(text, _original_index(text, plain, index), _original_index(text, plain, index + len(old)), new)


def _unseen_fault(name: str, version: FileVersion | None, unseen: list[int], count: int) -> Fault:
    """Make the error for a write over lines that the model has not seen. It says which lines to read."""
    if version is None:
        return Fault(
            f"{name} exists, and has not been read in this session. Read it before you replace it, or change a part "
            "with workspace__edit."
        )
    if masked := [number for number in unseen if MASK_PATTERN.search(version.lines.get(number, ""))]:
        return Fault(
            f"{name} was not replaced: line {masked[0]} was shown to you masked, so its secret would be lost. "
            "Change the other lines with workspace__edit."
        )
    run_length = sum(number == unseen[0] + at for at, number in enumerate(unseen))
    return Fault(
        f"{name} was not replaced: you have not seen {len(unseen)} of its {count} lines in full, or they are no longer "
        f"in your context. Change a part with workspace__edit, or read those lines first, starting with offset "
        f"{unseen[0]} and limit {run_length}. Where a read is cut, use a smaller limit, down to 1."
    )


def plan_change(call: ToolCall, run: Run, host: Host) -> Change:
    """Work out the change that a write or an edit would make. Raises `Fault` if the call must be refused."""
    arguments, root = call.arguments, host.config.workspace_root
    path = workspace_path(root, arguments["path"])
    name = path.relative_to(root).as_posix()
    if arguments["path"].endswith(("/", os.sep)):
        raise Fault(f"{name}/ names a folder. Give a file's path, and its folders are made too.")
    before, version = load(path, name), seen_files(run).versions.get(name)
    is_stale = before is not None and version is not None and version.sha256 != digest(before)
    if is_stale and call.name == WRITE.name:  # an edit replaces only text that is still there
        raise Fault(f"{name} has changed since it was read. Read it again first.")
    version = None if is_stale else version
    file, new = TextFile.decode(before or b""), arguments["content" if call.name == WRITE.name else "new"]
    if re.search("[\ud800-\udfff]", new):
        raise Fault("The new text has half of a surrogate pair, which is no character. Leave that out.")
    lines = file.lines if file else [""]  # an image is seen whole or not at all
    unseen = unseen_lines(run, call, version or FileVersion(""), lines) if before else []
    if call.name == WRITE.name:
        file = file or TextFile("")
        text = _splice(file.text, 0, len(file.text), new)
        # A person's own write is meant as it stands, unless it may rest on a part that was read or edited.
        is_deliberate = run.is_direct and version is None
        if unseen and not is_deliberate and not (text and text == file.text):
            raise _unseen_fault(name, version, unseen, len(lines))
    elif before is None:
        raise Fault(f"There is no file {name}. Create it with workspace__write.")
    elif file is None:
        raise Fault(f"{name} is a binary file, which cannot be edited.")
    else:
        text = _replace(file, arguments["old"], new, name, arguments.get("replace_all", False))
    after = file.encode(text, name)
    _check_size(name, len(after))
    return Change(path, name, before, after, not unseen, is_stale)

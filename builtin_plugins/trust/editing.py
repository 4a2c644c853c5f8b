"""Edits an agent.toml, keeping its comments, its layout and its trust."""

import codecs
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import tomlkit

from agenthost.builtin_plugins.trust import consent
from agenthost.hookspecs import Fault, Project
from agenthost.host import private_folder, read_config_text, write_atomically

LOCK_SECONDS = 120


class _Section(NamedTuple):
    """A table, with the comments above it kept apart.

    tomlkit counts them as part of the previous table, so it would add keys below them, or delete them with it.
    """

    comments: str  # the comments and blank lines above the header
    text: str  # from the header on


def _parse_or_none(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except ValueError:
        return None


def _without_empty_tables(data: Any) -> Any:
    """Return TOML data without its empty tables, which tomlkit may or may not write."""
    if not isinstance(data, dict):
        return data
    return {key: kept for key, value in data.items() if (kept := _without_empty_tables(value)) != {}}


def _split(text: str) -> list[str]:
    """Split TOML text before each table header. The first piece is what precedes the first header."""
    starts = [0]
    for match in re.finditer(r"(?m)^[ \t]*\[", text):
        if _parse_or_none(text[starts[-1] : match.start()]) is not None:  # otherwise it is within a string or an array
            starts.append(match.start())
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


def _is_comment_or_blank(line: str) -> bool:
    """Tell whether a line holds no data. The last line of a multi-line string may begin with `#` too."""
    line = line.strip()
    return not line or (line.startswith("#") and not line.endswith(('"""', "'''")))


def _sections(text: str) -> list[_Section]:
    """Split TOML text into its tables. The last section holds only the comments at the end of the file."""
    sections, comments = [], ""
    for chunk in _split(text):
        lines = re.findall(r".*\n", chunk if not chunk or chunk.endswith("\n") else f"{chunk}\n")
        end = len(lines)
        while end and _is_comment_or_blank(lines[end - 1]):
            end -= 1
        # Comments that touch the keys above them, and not the header below, stay with those keys.
        end = next((at for at in range(end, len(lines)) if not lines[at].strip()), end)
        sections.append(_Section(comments, "".join(lines[:end])))
        comments = "".join(lines[end:])
    return [*sections, _Section(comments, "")]


def _with_comments(text: str, before: list[_Section]) -> str:
    """Put comments back above their tables. A deleted table's comments stay, after the table before it."""
    top, *tables = (chunk.rstrip("\n") + "\n" if chunk.strip() else "" for chunk in _split(text))
    pieces = [["", top], *(["\n", table] for table in tables)]
    headers: list[str | None] = [None, *(table.partition("\n")[0] for table in tables)]
    last = pieces[0]
    for old in before[1:]:
        header = old.text.partition("\n")[0]
        if header in headers:
            at = headers.index(header)
            headers[at], last = None, pieces[at]
            last[0] = old.comments
        elif old.comments.strip():
            last.append(old.comments)
    return "".join(part for piece in pieces for part in piece).lstrip("\n")


@contextmanager
def edit_config(host: Project, path: Path) -> Iterator[Any]:
    """Yield the file as a tomlkit document, then validate and save it.

    A project that was accepted before the edit stays accepted, and one that was not does not become so.
    """
    lock = filelock.FileLock(private_folder(host.folders.project) / "edit.lock", timeout=LOCK_SECONDS)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise Fault(f"{path}: another agenthost command is still changing it. Try again when that ends.") from None
    try:
        before = read_config_text(path)
        with host.reread({path: before}) as project:
            was_accepted = consent.review(project).accepted
        sections = _sections(before.replace("\r\n", "\n"))
        document = tomlkit.parse("".join(section.text for section in sections))
        original = document.unwrap()
        yield document
        after = before
        if repr(edited := document.unwrap()) != repr(original):  # repr tells 1 from true
            newline = "\r\n" if "\r\n" in before else "\n"
            after = _with_comments(tomlkit.dumps(document), sections).replace("\n", newline)
            if _without_empty_tables(_parse_or_none(after)) != _without_empty_tables(edited):
                raise Fault(f"{path}: the layout of its tables prevents this automatic edit. Make the change by hand.")
        with host.reread({path: after}) as project:  # which validates it
            if after != before:
                has_bom = path.exists() and path.read_bytes().startswith(codecs.BOM_UTF8)
                is_private = path != host.config.path and not path.exists()  # people keep secrets in their own file
                write_atomically(path, f"\ufeff{after}" if has_bom else after, private=is_private)
            if was_accepted:
                consent.accept(project)
    finally:
        lock.release()

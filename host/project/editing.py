"""Changing a person's agent.toml, and nothing in it that the change does not need."""

import codecs
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

from agenthost.hookspecs import Config, Fault, Host
from agenthost.host.project.config import parse_config, read_text
from agenthost.host.project.folders import private_folder, write_atomically
from agenthost.host.security import trust

LOCK_SECONDS = 120


class _Section(NamedTuple):
    """tomlkit files `lead` under the table before: a new key would land below it, and a deletion would take it."""

    lead: str  # the comments and blank lines above the header
    text: str  # from the header on


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except ValueError:
        return None


def _filled(data: Any) -> Any:
    """Without empty tables, which tomlkit may or may not write."""
    if not isinstance(data, dict):
        return data
    return {key: kept for key, value in data.items() if (kept := _filled(value)) != {}}


def _split(text: str) -> list[str]:
    """What precedes the first header, then each header with what follows it."""
    starts = [0]
    for match in re.finditer(r"(?m)^[ \t]*\[", text):
        if _parsed(text[starts[-1] : match.start()]) is not None:  # otherwise it is within a string or an array
            starts.append(match.start())
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


def _sections(text: str) -> list[_Section]:
    """The last has only a lead: the end of the file."""
    sections, lead = [], ""
    for chunk in _split(text):
        lines = re.findall(r".*\n", chunk if chunk[-1:] in "\n" else f"{chunk}\n")
        end = len(lines)
        while end and lines[end - 1].strip()[:1] in "#" and not lines[end - 1].rstrip().endswith(('"""', "'''")):
            end -= 1
        # Comments that touch the keys above them, and not the header below, stay with those keys.
        end = next((at for at in range(end, len(lines)) if not lines[at].strip()), end)
        sections.append(_Section(lead, "".join(lines[:end])))
        lead = "".join(lines[end:])
    return [*sections, _Section(lead, "")]


def _with_leads(text: str, before: list[_Section]) -> str:
    """Put each lead back above its header. Where the header is gone, the lead follows what it followed."""
    top, *tables = (chunk.rstrip("\n") + "\n" if chunk.strip() else "" for chunk in _split(text))
    pieces = [["", top], *(["\n", table] for table in tables)]
    headers: list[str | None] = [None, *(table.partition("\n")[0] for table in tables)]
    last = pieces[0]
    for old in before[1:]:
        if (header := old.text.partition("\n")[0]) in headers:
            at = headers.index(header)
            headers[at], last = None, pieces[at]
            last[0] = old.lead
        elif old.lead.strip():
            last.append(old.lead)
    return "".join(part for piece in pieces for part in piece).lstrip("\n")


@contextmanager
def edit_config(host: Host, view: Callable[[Config], Host]) -> Iterator[Any]:
    """`view` gives a silent host for another config, which is how trust is judged before and after."""
    import filelock
    import tomlkit

    path, trusted = host.config.path, host.config.trusted
    lock = filelock.FileLock(private_folder(host.folders.project) / "edit.lock", timeout=LOCK_SECONDS)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise Fault(f"{path}: another agenthost command is still changing it. Try again when that ends.") from None
    try:
        before = read_text(path)
        was_accepted = trust.is_accepted(view(parse_config(before, path, trusted)))
        sections = _sections(before.replace("\r\n", "\n"))
        document = tomlkit.parse("".join(section.text for section in sections))
        original = document.unwrap()
        yield document
        after = before
        if repr(edited := document.unwrap()) != repr(original):  # repr tells 1 from true
            after = _with_leads(tomlkit.dumps(document), sections).replace("\n", "\r\n" if "\r\n" in before else "\n")
            if _filled(_parsed(after)) != _filled(edited):
                raise Fault(f"{path}: the way its tables are written defeats this change. Make it by hand.")
        config = parse_config(after, path, trusted)
        if after != before:
            has_mark = path.exists() and path.read_bytes().startswith(codecs.BOM_UTF8)
            write_atomically(path, "\ufeff" * has_mark + after, private=False)
        if was_accepted:
            trust.accept(view(config))
    finally:
        lock.release()

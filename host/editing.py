"""Changing a person's agent.toml, and nothing in it that the change does not need."""

import codecs
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from agenthost.hookspecs import Config, Fault, Host
from agenthost.host import trust
from agenthost.host.config import parse_config, read_text
from agenthost.host.folders import private_folder, write_atomically

LOCK_SECONDS = 120


class _Section(NamedTuple):
    """tomlkit files `lead` under the table before: a new key would land below it, and a deletion would take it."""

    lead: str  # the comments and blank lines above the header
    header: str  # empty for the keys before the first header, and for the end of the file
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


def _sections(text: str) -> list[_Section]:
    text += "\n" * (text[-1:] not in "\n")
    sections, lead, header, start = [], "", "", 0
    for match in re.finditer(r"(?m)^[ \t]*\[.*|\Z", text):
        if match[0] and _parsed(text[start : match.start()]) is None:
            continue  # a line of a string or an array
        lines = text[start : match.start()].split("\n")[:-1]
        end = len(lines)
        while end and lines[end - 1].lstrip()[:1] in ("", "#") and not lines[end - 1].endswith(('"""', "'''")):
            end -= 1
        # Comments that touch the keys above them, and not the header below, stay with those keys.
        end = next((at for at in range(end, len(lines)) if not lines[at].strip()), end)
        sections.append(_Section(lead, header, "".join(f"{line}\n" for line in lines[:end])))
        lead, header, start = "".join(f"{line}\n" for line in lines[end:]), match[0], match.start()
    return [*sections, _Section(lead, "", "")]


def _with_leads(text: str, before: list[_Section]) -> str:
    """Put each lead back above its header. That of a deleted table, or of the file's end, follows what it followed."""
    first, *tables, _ = _sections(text)
    pieces = [[first.text], *(["\n", table.text] for table in tables)]
    unmatched = [None, *(table.header for table in tables)]
    last = pieces[0]
    for old in before[1:]:
        if old.header in unmatched:
            at = unmatched.index(old.header)
            unmatched[at], last = None, pieces[at]
            last[0] = old.lead
        elif old.lead.strip():
            last.append(old.lead)
    joined = "".join(part for piece in pieces for part in piece)
    return joined if before[1].lead.startswith("\n") and not before[0].text else joined.lstrip("\n")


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

"""Decides whether a project is accepted, asks the person if it is not, and keeps the records of consent.

A file that was merely found needs consent. So does any file that changed while a tool call was running. The records
hold digests and a budget's amounts only, and are in the project's state folder:

- trust.json: the permissions of an agent.toml that was found, and not named with -c. Its `bounds` let a
  change that only narrows them pass with no question. A record without those must match exactly.
- hooks.json: the plugins' hooks that the person was shown. Hooks need this consent even under -c, and a trust.json
  that was written before hooks existed still holds for everything else.
- watch/*.json: the permissions as they stood before a tool call that is running, or that changed them.
"""

import json
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agenthost.builtin_plugins.support.files import refuse_newer_format
from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.trust.narrowing import Bounds, bounds_of, only_narrows, read_bounds
from agenthost.builtin_plugins.trust.permissions import (
    HOOKS_OF,
    MASK,
    base_subject,
    digest,
    digests,
    permissions_to_accept,
    permissions_to_watch,
    safe_line,
    user_file_permissions,
    with_layers,
    without_newer_hooks,
)
from agenthost.hookspecs import Json, Permission, PluginEntry, Project, UsageFault
from agenthost.host import escape_invisible, write_atomically

WATCH_FOLDER = "watch"
_VERSION, _HOOKS_VERSION = 2, 1  # of the records that are written, and the newest that are read


def _read(path: Path, version: int, table: str) -> Json:
    """Read a record whose digests are under `table`. A missing or damaged one is empty, and gives no consent."""
    try:
        data = load_json(path.read_bytes())
        refuse_newer_format(path, data["version"], version, "Upgrade, or delete it to be asked again.")
        return {**data, table: dict(data[table])}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


class Record(NamedTuple):
    """A set of permissions, as salted digests."""

    salt: str
    accepted: dict[str, str]  # by subject
    bounds: Mapping[str, Bounds | None] = {}  # likewise

    @classmethod
    def of(cls, permissions: list[Permission]) -> "Record":
        salt = os.urandom(16).hex()
        return cls(salt, digests(permissions, salt))

    def matches(self, permissions: list[Permission]) -> bool:
        return self.accepted == digests(permissions, self.salt)

    def covers(self, host: Project, permissions: list[Permission]) -> bool:
        """Tell whether these permissions are the recorded ones, or narrower."""
        if self.matches(permissions):
            return True
        return bool(self.bounds) and only_narrows(self.bounds, bounds_of(permissions, host.config.project, self.salt))

    def to_json(self, host: Project) -> str:
        header = {"version": _VERSION, "project": str(host.config.project), "files": _config_names(host)}
        return json.dumps(header | self._asdict(), indent=1)


def _config_names(host: Project) -> list[str]:
    """List the config file's name as it was given, and with its links resolved."""
    return [host.config.path.name, host.config.path.resolve().name]


def _read_watch_records(host: Project) -> dict[Path, Record]:
    """Return the watch's records that are about this agent.toml, by their files."""
    found = {}
    for path in (host.folders.project / WATCH_FOLDER).glob("*.json"):
        data = _read(path, _VERSION, "accepted")
        if "salt" in data and set(data.get("files", ())) & set(_config_names(host)):
            found[path] = Record(data["salt"], data["accepted"])
    return found


def _hooks_digest(entry: PluginEntry) -> str:
    return digest(entry.candidate.origin, entry.plugin.declared_hooks)


def _seen_hooks(host: Project) -> dict[str, str]:
    """Return the digest of the hooks that the person was shown, by plugin id."""
    return dict(_read(host.folders.project / "hooks.json", _HOOKS_VERSION, "seen").get("seen", {}))


def has_seen_hooks(host: Project, entry: PluginEntry) -> bool:
    """Tell whether the person was shown this plugin's hooks as they are now."""
    return not entry.plugin.hooks or _seen_hooks(host).get(entry.id) == _hooks_digest(entry)


def mark_hooks_seen(host: Project, entries: Iterable[PluginEntry]) -> None:
    """Record that the person was shown these plugins' hooks."""
    shown = {entry.id: _hooks_digest(entry) for entry in entries if entry.plugin.hooks}
    if shown:
        record = {"version": _HOOKS_VERSION, "seen": _seen_hooks(host) | shown}
        write_atomically(host.folders.project / "hooks.json", json.dumps(record, indent=1))


def _stored_consent(host: Project, listed: list[Permission]) -> Record | None:
    """Return what was accepted for this folder, in today's format."""
    data = _read(host.folders.project / "trust.json", _VERSION, "accepted")
    if "salt" not in data or data.get("project") != str(host.config.project):
        return None
    record = Record(data["salt"], data["accepted"], read_bounds(data.get("bounds")))
    if data["version"] == 1:
        from agenthost.builtin_plugins.trust.version1 import upgrade_record

        with with_layers(host, "team") as team:
            return Record(record.salt, upgrade_record(team, record.accepted, record.salt, digests(listed, record.salt)))
    return record


def _record_before_tool_change(host: Project) -> Record | None:
    """Return the permissions as they were before a tool call changed them, or None if none did.

    The record of a change that has since been undone is deleted.
    """
    for path, record in _read_watch_records(host).items():
        if not record.matches(permissions_to_watch(host)):
            return record
        path.unlink(missing_ok=True)
    return None


def _plugins_with_hooks(host: Project, listed: list[Permission]) -> list[PluginEntry]:
    """Return the plugins whose hooks are among these permissions."""
    subjects = {base_subject(item.subject) for item in listed}
    return [entry for entry in host.plugins.values() if f"{HOOKS_OF}{entry.id}" in subjects]


def _write_consent(host: Project, listed: list[Permission]) -> None:
    if host.config.path.name == "agent.toml":  # no other file is ever merely found
        record = Record.of(listed)
        record = record._replace(bounds=bounds_of(listed, host.config.project, record.salt))
        write_atomically(host.folders.project / "trust.json", record.to_json(host))


def accept(host: Project, listed: list[Permission] | None = None) -> None:
    """Record consent to the project as it now stands. `listed` is what the person was shown, if they were."""
    if listed:
        mark_hooks_seen(host, _plugins_with_hooks(host, listed))
    _write_consent(host, permissions_to_accept(host) if listed is None else listed)
    for path in _read_watch_records(host):
        path.unlink(missing_ok=True)


def _format_permissions(listed: list[Permission], record: Record, left_out: Collection[str] = ()) -> str:
    """Format permissions for a person, marking those that are new, changed or removed since `record`."""
    before, now, text = record.accepted, digests(listed, record.salt), ""
    changed_last = sorted(listed, key=lambda item: before.get(item.subject) != now[item.subject])  # near the prompt
    for subject, lines, *_ in (item for item in changed_last if item.lines and item.subject not in left_out):
        mark = " (new)" if subject not in before else " (changed)" if before[subject] != now[subject] else ""
        text += f"  {escape_invisible(subject)}{mark}\n" + "".join(f"    {safe_line(line)}\n" for line in lines)
    text += "".join(f"  {escape_invisible(subject)} (removed)\n" for subject in before if subject not in now)
    if MASK in text:
        text += f"{MASK} is a value that looks like a secret. It could be anything: read it in the file.\n"
    if left_out:
        text += "The rest is as it was. `agenthost trust --all` shows it.\n"
    return text or "  nothing but its instructions\n"


def _unchanged(listed: list[Permission], record: Record | None) -> set[str]:
    """Return the subjects that are exactly as they were recorded."""
    if record is None:
        return set()
    return {subject for subject, now in digests(listed, record.salt).items() if record.accepted.get(subject) == now}


class Review(NamedTuple):
    """What a person is shown before accepting a project, and whether they have accepted it already."""

    text: str  # whether the file is accepted, and what it would use
    listed: list[Permission]  # what `text` shows, whatever happens to the files afterwards
    accepted: bool
    has_unseen_hooks: bool  # such hooks stay off, even if the rest is accepted
    is_recorded: bool  # whether the record has the bounds of exactly these permissions


def review(host: Project, *, whole: bool = False) -> Review:
    """Compare the project with what was accepted, and describe what needs consent, or else the `whole` of it."""
    listed = permissions_to_accept(host)
    changed, consent = _record_before_tool_change(host), _stored_consent(host, listed)
    earlier = list(without_newer_hooks(host, listed))
    accepted = not changed and consent is not None and any(consent.covers(host, each) for each in (listed, earlier))
    is_recorded = consent is not None and bool(consent.bounds) and consent.matches(listed)
    unseen = {f"{HOOKS_OF}{entry.id}" for entry in _plugins_with_hooks(host, listed) if not has_seen_hooks(host, entry)}
    if consent:  # so that they are listed as new
        consent = consent._replace(accepted={key: item for key, item in consent.accepted.items() if key not in unseen})
    if changed:
        status = "was changed while a tool call was running, or its plugins were"
    elif accepted and unseen:
        status = "is accepted, except for hooks that you have not seen"
    elif consent:
        status = "is accepted" if accepted else "has changed since it was accepted, or its plugins have"
    else:
        status = "has not been accepted"
    shown = [*listed, *user_file_permissions(host)] if changed else listed
    known = _unchanged(shown, changed or consent)
    if changed and not host.config.trusted:  # what stood before the call may never have been accepted
        known &= _unchanged(shown, consent)
    left_out = () if whole or (accepted and not unseen) else known
    listing = _format_permissions(shown, changed or consent or Record.of(listed), left_out)
    text = f"{escape_invisible(str(host.config.path))} {status}. It would use:\n{listing}"
    return Review(text, listed, accepted, bool(unseen), is_recorded)


async def require(host: Project) -> None:
    """Ask the person to accept the project if it needs consent. Raises `UsageFault` unless it is accepted."""
    path, by_tool = host.config.path, _record_before_tool_change(host)
    if host.config.trusted and not by_tool:
        return
    text, listed, accepted, _, is_recorded = review(host)
    if accepted:
        if not is_recorded:  # so that taking a new restriction out again needs consent
            with suppress(OSError):
                _write_consent(host, listed)
        return
    if host.person is None:
        named = f"-c {escape_invisible(os.path.relpath(path))}"
        if by_tool:
            raise UsageFault(f"{text}Review it, then undo the change, or run `agenthost trust {named}`.")
        raise UsageFault(f"{text}Review it, then name it with `{named}`, or run `agenthost trust`.")
    if await host.person.choose(f"{text}Trust this project?", ("yes", "no")) != "yes":
        raise UsageFault(f"{escape_invisible(str(path))} was not accepted, so nothing ran.")
    accept(host, listed)

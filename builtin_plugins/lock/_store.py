"""Keeps a project's installed copies of plugins, and compares them with their pins in agent.lock's `plugins` table.

Each copy has its own folder, which no later install changes.

store/CONFIG/lease             held by every process that uses the store
store/CONFIG/COPY/plugin/      the files
store/CONFIG/COPY/files.json   a hash of each file that was installed
store/CONFIG/COPY/copy.json    what it is a copy of; written last
"""

import hashlib
import json
import os
import re
import shutil
import time
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple, cast

from agenthost.builtin_plugins.lock._file import BY_OWNER, damaged_lock, read_lock, read_team_table
from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.files import refuse_newer_format
from agenthost.builtin_plugins.support.platforms import lock_if_unused, mark_in_use
from agenthost.builtin_plugins.support.urls import url_identity
from agenthost.hookspecs import Config, Diagnostic, Fault, Host, Json, Permission, Project
from agenthost.host import load_config, notice, private_folder, short_hash, write_atomically

_TYPES = {"source": str, "origin": str, "version": str, "digest": str, "resolved": dict, "dependencies": bool}
VERSION = 1
OTHER_SOURCE = "it was pinned from another source than the one that is declared now. Run `agenthost update {}`."


def lock_form(source: str) -> str:
    """Convert a source or an origin for agent.lock, which must hold no credential and no path of this machine."""
    place = re.sub(r"^(git\+|dir:|zip:|marketplace:)+", "", source)
    if place.startswith("file://") or PureWindowsPath(place).root:
        return f"local:{short_hash(source)}"
    return url_identity(source)


def declared_sources(config: Config) -> dict[str, str]:
    """Return the `source` of each plugin that has one in agent.toml, by its id."""
    return {name: table.source for name, table in config.plugins.items() if table.source}


class Pin(NamedTuple):
    """An entry of the lock's `plugins` table."""

    source: str  # agent.toml's source, as `lock_form` gives it
    origin: str = ""  # the plugin's origin, in the same form
    version: str = ""
    digest: str = ""  # empty for a folder that is used in place
    resolved: Mapping[str, str] = {}
    dependencies: bool | None = None  # whether npm runs; None where there is no package.json

    def table(self) -> dict[str, Any]:
        """Return the pin as a table for agent.lock, without its empty fields."""
        return {key: value for key, value in self._asdict().items() if value or value is False}


class Pins:
    """The lock's plugin pins. During an update an entry has a second pin under `next`, and the source picks one."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.lock = read_lock(config) or {name: {} for name in BY_OWNER}
        self.tables: dict[str, dict[str, Any]] = self.lock["plugins"]

    def get(self, name: str, source: str | None) -> Pin | None:
        """Return a plugin's pin, or None unless it was made for this source."""
        if not source or name not in self.tables:
            return None
        entry = self.tables[name]
        pins = [self._parse(name, table) for table in (entry, entry.get("next", entry))]
        return next((pin for pin in pins if pin.source == lock_form(source)), None)

    def current(self) -> dict[str, Pin]:
        """Return the pin of each plugin whose source in agent.toml has one."""
        pins = {name: self.get(name, source) for name, source in declared_sources(self._config).items()}
        return {name: pin for name, pin in pins.items() if pin}

    def _parse(self, name: str, table: Any) -> Pin:
        known = {key: table[key] for key in _TYPES if key in table} if isinstance(table, dict) else {}
        typed = all(isinstance(value, _TYPES[key]) for key, value in known.items())
        if not (
            typed and "source" in known and all(type(value) is str for value in known.get("resolved", {}).values())
        ):
            raise damaged_lock(self._config.lock_path, f"`plugins.{name}` is not a usable pin")
        return Pin(**known)


def permissions(config: Config) -> Iterator[Permission]:
    """Yield a permission for each pin that says whether `sync` runs npm, which would run the plugin's scripts."""
    for name, pin in Pins(config).current().items():
        if pin.dependencies is not None:
            place = f"in the content {pin.digest[:19]}" if pin.digest else "in its folder"
            line = f"`sync` runs npm and its install scripts {place}" if pin.dependencies else "npm is not run"
            yield Permission(f"dependencies of {name}", [line], pin.dependencies and [pin.digest])


def file_hash(path: Path) -> str:
    """Return a file's SHA-256, or a link's target. Return an empty string if the path is neither."""
    if target := trees.link_target(path):
        return f"link:{Path(target).as_posix()}"
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_hashes(root: Path) -> dict[str, str]:
    return {name: file_hash(root / name) for name in trees.walk(root)}


def folder_digest(root: Path, files: Mapping[str, str], *, any_line_ending: bool) -> str:
    """Hash a plugin's file names and contents. Modes, times and empty folders vary by platform, and are ignored.

    With `any_line_ending`, CRLF in a text file counts as LF.
    """
    listing = []
    for name, value in files.items():
        if any_line_ending and not value.startswith("link:"):
            data = (root / name).read_bytes()
            value = value if b"\0" in data else hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()
        listing.append((unicodedata.normalize("NFC", name), value))
    return "sha256:" + hashlib.sha256(json.dumps(sorted(listing)).encode()).hexdigest()


def store_folder(host: Project) -> Path:
    return host.folders.project / "store" / host.config.path.name


def read_record(path: Path) -> Json:
    """Read one of the store's JSON files. Return an empty record if it is missing or damaged."""
    try:
        record = dict(json.loads(path.read_bytes()))
        refuse_newer_format(path, record.pop("version"), VERSION)
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return record


def write_record(path: Path, **record: object) -> None:
    write_atomically(path, json.dumps({"version": VERSION, **record}))


class Copy(NamedTuple):
    """An installed copy of a plugin."""

    folder: Path
    id: str
    source: str  # as `lock_form` gives it
    digest: str
    origin: str  # from the source, never from agent.lock, because secrets and data belong to it
    dependencies: bool = False

    @property
    def files(self) -> Path:
        """The folder that holds the plugin's files."""
        return self.folder / "plugin"

    def publish(self) -> None:
        """Write copy.json, which makes the copy visible to other commands."""
        write_record(self.folder / "copy.json", **dict(zip(self._fields[1:], self[1:], strict=True)))


def list_copies(store: Path) -> list[Copy]:
    """Return the store's complete copies, newest first."""
    copies = []
    for folder in sorted(store.iterdir(), reverse=True):
        record = read_record(folder / "copy.json")
        if record.keys() == set(Copy._fields[1:]) and (folder / "plugin").is_dir():
            copies.append(Copy(folder, **record))
    return copies


def find_copy(copies: list[Copy], name: str, pin: Pin) -> Copy | None:
    """Return the first copy that has the pin's source and digest, and its dependencies if the pin needs them."""
    matches = (copy for copy in copies if copy.id == name and (copy.source, copy.digest) == (pin.source, pin.digest))
    return next((copy for copy in matches if copy.dependencies or not pin.dependencies), None)


def _copies_in_use(config: Config, store: Path) -> dict[str, Copy]:
    """Return each plugin's copy, for the plugins on which agent.toml, agent.lock and the store agree."""
    pins = Pins(config).current()
    copies = list_copies(store)  # after the lock was read, since a copy is published before it is pinned
    found = {name: find_copy(copies, name, pin) for name, pin in pins.items()}
    return {name: copy for name, copy in found.items() if copy}


class Store:
    """Holds the store's lease, so that no process deletes a copy while this host is open."""

    def __init__(self, host: Project) -> None:
        self.folder, self._resources = private_folder(store_folder(host)), host.resources
        lease = os.open(self.folder / "lease", os.O_RDONLY | os.O_CREAT, 0o600)
        host.resources.callback(os.close, lease)
        mark_in_use(lease)

    def new_folder(self) -> Path:
        """Create a folder for a new copy. It is deleted when the host closes, unless the copy was completed."""
        folder = private_folder(self.folder / f"{time.time_ns():x}{os.urandom(2).hex()}")
        self._resources.callback(_discard_unfinished, folder)
        return folder


def _discard_unfinished(folder: Path) -> None:
    if not (folder / "files.json").exists():
        shutil.rmtree(folder, ignore_errors=True)


def pinned_copies(host: Project) -> dict[str, Copy]:
    """Return each pinned plugin's installed copy, and keep them from being deleted while the host is open."""
    return _copies_in_use(host.config, host.shared(Store).folder) if store_folder(host).exists() else {}


def write_inventory(folder: Path, pinned: Mapping[str, str], dependencies: Mapping[str, str]) -> None:
    """Record the hashes of a copy's own files, and of those that npm wrote."""
    write_record(folder / "files.json", pinned=pinned, dependencies=dependencies)


def read_inventory(folder: Path, kind: str) -> dict[str, str]:
    """Return the recorded hashes of a copy's files, where `kind` is "pinned" or "dependencies"."""
    return cast(dict[str, str], read_record(folder / "files.json").get(kind, {}))


def altered(copy: Copy) -> list[str]:
    """Return the pinned files that were changed or deleted since the install."""
    pinned = read_inventory(copy.folder, "pinned") or {"files.json": "lost"}
    return sorted(name for name, value in pinned.items() if file_hash(copy.files / name) != value)


def _written_by_server(folder: Path) -> list[str]:
    """Return the files of a copy that its server added or changed."""
    files, installed = folder / "plugin", read_inventory(folder, "pinned") | read_inventory(folder, "dependencies")
    names = (name for name in (trees.walk(files) if files.is_dir() else ()) if "__pycache__" not in name.split("/"))
    return [name for name in names if file_hash(files / name) != installed.get(name)]


def report_left_behind(old: Copy, new: Path) -> None:
    """Warn of the files that a server wrote into its old copy, which its new copy does not have."""
    written = _written_by_server(old.folder) if old.files != new else []
    if written:
        notice(
            f"warning: {old.id}: these files were written into its old folder, and it no longer sees them: "
            f"{trees.abridged_list(written)}. They are kept in {old.files}. To get one back, copy it to {new}"
        )


def reclaim_copies(host: Host) -> None:
    """Delete the copies that nothing pins, unless another process uses the store. The host must be closed."""
    store = store_folder(host)
    with ExitStack() as stack:
        try:
            folders = [folder for folder in store.iterdir() if folder.is_dir()]
            stack.enter_context(lock_if_unused(store / "lease"))
        except OSError:
            return
        config = load_config(host.config.path) if host.config.path.exists() else host.config
        used, copies = _copies_in_use(config, store), list_copies(store)
        # Keep a plugin's copies while its pin is missing or wrong, since they may be the only ones left.
        sources = declared_sources(config).items()
        unsettled = {name for name, source in sources if name not in used and not os.path.isdir(config.resolve(source))}
        kept = {copy.folder for copy in copies if copy == used.get(copy.id) or copy.id in unsettled}
        # --locked runs the team's copy of a plugin that agent.local.toml replaces.
        team = read_team_table(config, "plugins")
        replaced = (copy for copy in copies if config.is_personal(copy.id))
        kept |= {copy.folder for copy in replaced if copy.digest == team.get(copy.id, {}).get("digest")}
        for folder in sorted(set(folders) - kept):
            with suppress(OSError):  # the next command tries again
                _delete_copy(folder)


def _delete_copy(folder: Path) -> None:
    """Delete a copy, except the files that its server added or changed."""
    was_used = (folder / "files.json").exists() or (folder / "copy.json").exists()
    written = _written_by_server(folder) if was_used else []
    if not written:
        (folder / "copy.json").unlink(missing_ok=True)
        shutil.rmtree(folder)
        return
    was_whole = bool(read_inventory(folder, "pinned"))
    if not (folder / "files.json").exists():
        write_inventory(folder, {}, {})
    (folder / "copy.json").unlink(missing_ok=True)
    delete_all_but(folder / "plugin", set(written))
    if was_whole:
        write_inventory(folder, {}, {})
        notice(f"Files that a plugin wrote into its own folder are kept in {folder / 'plugin'}")


def delete_all_but(root: Path, kept: Collection[str]) -> None:
    """Delete every file under `root` that is not in `kept`, and then every empty folder, including `root`."""
    for name in trees.walk(root):
        if name not in kept:
            (root / name).unlink()
    for path, _, _ in os.walk(root, topdown=False):
        with suppress(OSError):  # unless it is empty
            os.rmdir(path)


def _problem(name: str, message: str) -> Diagnostic:
    """Make the error diagnostic that marks a plugin as broken."""
    return Diagnostic("error", message, plugin=name, broken=True)


def pin_problems(host: Host) -> Iterator[Diagnostic]:
    """Report the plugins whose source in agent.toml and whose pin do not match."""
    pins, sources = Pins(host.config), declared_sources(host.config)
    in_place = {entry.candidate.id for entry in host.plugins.values() if not entry.candidate.installed}
    for name in sorted(pins.tables.keys() - sources.keys()):
        yield _problem(name, "it is pinned, but no longer declared. Run `agenthost sync`.")
    for name, source in sources.items():
        if name in pins.tables and not pins.get(name, source):
            yield _problem(name, OTHER_SOURCE.format(name))
        elif name not in pins.tables and name not in in_place:
            yield _problem(name, "it is declared, but not pinned. Run `agenthost sync`.")


def all_problems(host: Host) -> Iterator[Diagnostic]:
    """Report the mismatched pins, and the installed plugins whose files were altered."""
    yield from pin_problems(host)
    for name, copy in pinned_copies(host).items():
        names = altered(copy) if host.config.plugins[name].enabled else []
        if names:
            yield _problem(name, f"installed files were altered ({trees.abridged_list(names)}). Run `agenthost sync`.")


def fail_if_any(host: Host, problems: Iterable[Diagnostic]) -> None:
    """Raise the error for --locked, if there are any problems."""
    lines = "".join(f"\n  {problem}" for problem in problems)
    if lines:
        raise Fault(f"{host.config.lock_path} is out of step, and --locked is set:{lines}")

"""Installs package trees in a cache that all projects share, and gives each server a full copy of its own.

What a server saves in its copy stays in its project, and moves to its next copy. In the project's state:

    packages/CONFIG/ID/SERVER/busy           held by the process that changes this folder
    packages/CONFIG/ID/SERVER/COPY/          the files
    packages/CONFIG/ID/SERVER/COPY.json      the hash of each file that was installed
    packages/CONFIG/ID/SERVER/COPY.lease     held by every process that uses the copy; written last
    packages/CONFIG/ID/SERVER/current.json   which copy has the server's data

In the cache, from which no server runs:

    packages/TREE/busy         held by the process that installs or copies it
    packages/TREE/files/       the tree
    packages/TREE/files.json   the hash of each file; written last, and dated by the last copy
"""

import filecmp
import os
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio

from agenthost.builtin_plugins.lock._packages.lockable import LockableServer
from agenthost.builtin_plugins.lock._packages.records import TreePin, programs_folder
from agenthost.builtin_plugins.lock._store import delete_all_but, file_hash, read_record, write_record
from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.platforms import lock_if_unused, mark_in_use
from agenthost.hookspecs import Fault, Project
from agenthost.host import notice, private_folder, short_hash

_CODE = (
    *(".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".map", ".wasm", ".node"),
    *(".py", ".pyc", ".pyi", ".pth", ".pyd", ".so", ".dylib", ".dll", ".exe"),
)
CACHE_SECONDS = 30 * 24 * 3600
Fill = Callable[[Path], Awaitable[None]]  # installs the tree in an empty folder


def _tree_name(pin: TreePin) -> str:
    """Return the folder name for a tree: the start of its digest, then a hash of its Python and its scripts."""
    return f"{pin.digest[7:31]}-{short_hash(repr((pin.python, pin.scripts)))[:6]}"


@contextmanager
def _lock_folder_now(folder: Path) -> Iterator[None]:
    """Lock the folder against other processes. Raise `TimeoutError` at once if one of them has locked it."""
    import filelock

    with filelock.FileLock(private_folder(folder) / "busy", blocking=False):
        yield


@asynccontextmanager
async def _lock_folder(folder: Path) -> AsyncIterator[None]:
    """Lock the folder against other processes, and wait if one of them has locked it."""
    with ExitStack() as stack:
        while True:
            with suppress(TimeoutError):
                stack.enter_context(_lock_folder_now(folder))
                break
            await anyio.sleep(0.05)
        yield


def _is_code_file(path: str) -> bool:
    return path.endswith(_CODE) or (".so." in os.path.basename(path))


def _link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has hard links
        shutil.copy2(source, target)


def _inventory_path(folder: Path) -> Path:
    """Return the path of the file that lists a tree's installed files."""
    return folder.with_name(f"{folder.name}.json")


def _is_hard_linked(folder: Path) -> bool:
    """Return whether an earlier release made this copy from hard links. It linked the inventory file too."""
    inventory = _inventory_path(folder)
    return inventory.exists() and inventory.stat().st_nlink > 1


def _break_hard_links(folder: Path) -> None:
    """Replace the hard links to code with real copies. The inventory goes last, so an interrupted run is resumed."""
    temporary = folder.with_name(f"{folder.name}.tmp")
    for file in (*(folder / name for name in trees.walk(folder) if _is_code_file(name)), _inventory_path(folder)):
        if not file.is_symlink() and file.stat().st_nlink > 1:
            temporary.unlink(missing_ok=True)
            shutil.copy2(file, temporary)
            os.replace(temporary, file)


def _size_and_time(path: str) -> list[int]:
    """Return a file's size and modification time, which a copy of it shares."""
    try:
        status = os.lstat(path)
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns]


def _write_inventory(folder: Path) -> None:
    """Record the size, time and hash of each file in a tree that was just installed."""
    names = (name for name in trees.walk(folder) if "__pycache__" not in name.split("/"))
    files = {name: [_size_and_time(f"{folder}/{name}"), file_hash(folder / name)] for name in names}
    write_record(_inventory_path(folder), files=files)


def _read_inventory(folder: Path) -> dict[str, Any]:
    """Return the size, time and hash that were recorded for each installed file, by its path."""
    files: dict[str, Any] = read_record(_inventory_path(folder)).get("files", {})
    return files


def altered(folder: Path) -> list[str]:
    """Return the installed files that were changed or deleted. Only those with a new size or time are hashed."""
    files = _read_inventory(folder) or {"its list of files": [None, "lost"]}
    return sorted(
        name
        for name, (stamp, value) in files.items()
        if _size_and_time(f"{folder}/{name}") != stamp and file_hash(folder / name) != value
    )


def _added(folder: Path) -> list[str]:
    """Return the files that appeared after the install, except caches."""
    known = _read_inventory(folder)
    names = (name for name in trees.walk(folder) if not {"__pycache__", ".cache"} & set(name.split("/")))
    return sorted(name for name in names if name not in known)


def _has_its_python(pin: TreePin, folder: Path) -> bool:
    """Return False if a uv tree's Python has been removed from this machine."""
    return pin.installer != "uv" or shutil.which("python", path=programs_folder(pin.installer, folder)) is not None


def project_folder(host: Project) -> Path:
    """Return the folder of this project's copies, which has a subfolder for each plugin or server id."""
    return host.folders.project / "packages" / host.config.path.name


def _server_folder(host: Project, server: LockableServer) -> Path:
    """Return the folder of one server's copies. Another package with the same id gets another, and so no data."""
    entry = server.entry
    identity = (server.key, "" if entry.bare else entry.candidate.origin, server.request.identity)
    return project_folder(host) / entry.id / short_hash(repr(identity))


def _lease_path(copy: Path) -> Path:
    return copy.with_name(f"{copy.name}.lease")


def _newest_copy(folder: Path, name: str) -> Path | None:
    """Return the newest complete copy of the tree with this name, in a server's folder."""
    return max((lease.with_suffix("") for lease in folder.glob(f"{name}-*.lease")), default=None)


def _held_copies(host: Project) -> set[Path]:
    """Create the host's shared set of the copies whose lease it holds."""
    return set()


def _hold(host: Project, copy: Path) -> None:
    """Keep other processes from deleting a copy while this host is open."""
    held = host.shared(_held_copies)
    if copy not in held:
        held.add(copy)
        with suppress(FileNotFoundError):  # it has just been reclaimed
            lease = os.open(_lease_path(copy), os.O_RDONLY)
            host.resources.callback(os.close, lease)
            mark_in_use(lease)


def find(host: Project, server: LockableServer, pin: TreePin) -> Path | None:
    """Return the server's usable copy of a pinned tree, and hold it. Return None if it must be installed."""
    copy = _newest_copy(_server_folder(host, server), _tree_name(pin))
    if copy is None:
        return None
    _hold(host, copy)
    return copy if _lease_path(copy).exists() and copy.is_dir() and _has_its_python(pin, copy) else None


async def _stop_sharing(copy: Path) -> None:
    """Turn a copy that an earlier release made of hard links into a real one. The caller must lock its folder."""
    if _is_hard_linked(copy):
        changed = [name for name in altered(copy) if _is_code_file(name)]
        if changed:  # perhaps by another project's server
            raise Fault(f"its installed packages were altered ({trees.abridged_list(changed)}). Run `agenthost sync`.")
        await anyio.to_thread.run_sync(_break_hard_links, copy)


async def install(host: Project, server: LockableServer, pin: TreePin, fill: Fill) -> Path:
    """Return a complete, unaltered copy of a tree, and make a new one if needed. A copy in use is never changed."""
    await host.require_trust()
    folder = _server_folder(host, server)
    async with _lock_folder(folder):
        copy = find(host, server, pin)
        if copy and not altered(copy):
            await _stop_sharing(copy)
            return copy
        copy = folder / f"{_tree_name(pin)}-{time.time_ns():x}"
        if pin.scripts:  # scripts may record their folder's path, or generate a key
            await _build(copy, fill)
        else:
            await _copy_from_cache(host, pin, copy, fill)
        _lease_path(copy).touch()
        _hold(host, copy)
    return copy


def _current_copy(folder: Path) -> Path | None:
    """Return the copy that holds the server's data."""
    name: str = read_record(folder / "current.json").get("copy", "")
    return folder / name if name else None


def _is_in_use(copy: Path) -> bool:
    try:
        with lock_if_unused(_lease_path(copy)):
            return False
    except OSError:
        return _lease_path(copy).exists()


def _move_data(new: Path) -> None:
    """Move the server's data from its previous copy into this one. Code does not move, and no file is replaced."""
    old = _current_copy(new.parent)
    if old and old != new and old.is_dir() and _inventory_path(old).exists():
        move = _link_or_copy if _is_in_use(old) else os.rename  # a server that still runs keeps its files
        for name in _added(old):
            if not (_is_code_file(name) or os.path.lexists(new / name)):
                with suppress(OSError):  # the file stays, and is reported when the old copy is deleted
                    (new / name).parent.mkdir(parents=True, exist_ok=True)
                    move(old / name, new / name)
    write_record(new.with_name("current.json"), copy=new.name)


async def make_current(copy: Path) -> None:
    """Prepare a copy for its server's start: it shares no file with another project, and has the server's data."""
    if _is_hard_linked(copy) and os.access(copy, os.W_OK):
        async with _lock_folder(copy.parent):
            await _stop_sharing(copy)
    if _current_copy(copy.parent) != copy:
        with suppress(OSError):  # where the state cannot be written, no server has saved anything
            async with _lock_folder(copy.parent):
                _move_data(copy)


def _delete_copy(copy: Path, current: Path | None) -> None:
    """Delete a copy, except the files that its server wrote and that the current copy lacks."""
    inventory = _inventory_path(copy)
    if not inventory.exists():  # its install was cut short, so nothing ran from it
        return _delete_tree(copy)
    was_whole = bool(_read_inventory(copy))
    written = [name for name in (*_added(copy), *altered(copy)) if os.path.lexists(copy / name)]
    if current and current != copy:
        moved, _, _ = filecmp.cmpfiles(copy, current, written, shallow=False)
        written = sorted(set(written) - set(moved))
    if not written:
        return _delete_tree(copy)
    delete_all_but(copy, set(written))
    write_record(inventory, files={})
    if was_whole:
        step = f" To get one back, copy it to {current}" if current and current != copy else ""
        names = trees.abridged_list(written)
        notice(f"warning: a server wrote {names} among its old packages. They are kept in {copy}.{step}")
    return None


def _reclaim_copies(folder: Path, locks: str) -> None:
    """Delete one server's copies that are neither in use nor named in `locks`, the text of the lock files."""
    copies = [path for path in folder.iterdir() if path.is_dir()]
    tree_names = {copy.name.rpartition("-")[0] for copy in copies if copy.name.partition("-")[0] in locks}
    pinned = sorted(filter(None, (_newest_copy(folder, name) for name in tree_names)))
    if pinned and _current_copy(folder) not in (None, *pinned):
        _move_data(pinned[0])
    for copy in copies:
        if copy not in pinned:
            with suppress(OSError):  # it is in use, or the next command tries again
                if _lease_path(copy).exists():
                    with lock_if_unused(_lease_path(copy)):
                        _lease_path(copy).unlink(missing_ok=True)
                _delete_copy(copy, _current_copy(folder))


def reclaim(host: Project) -> None:
    """Delete the copies that no lock pins and no process uses. The host must be closed."""
    for folder in project_folder(host).glob("*/*/"):
        with suppress(OSError, Fault), _lock_folder_now(folder):
            paths = host.config.lock_path, host.config.local_lock_path
            locks = (lock.read_text("utf-8", "replace") for lock in paths if lock.exists())
            _reclaim_copies(folder, "".join(locks))
    _reclaim_cache(host)


def _delete_tree(folder: Path) -> None:
    _inventory_path(folder).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


async def _build(folder: Path, fill: Fill) -> None:
    """Install a tree in a new folder, and record its files. Delete the folder if that fails."""
    _delete_tree(folder)
    try:
        await fill(private_folder(folder))
        await anyio.to_thread.run_sync(_write_inventory, folder)
    except BaseException:
        _delete_tree(folder)
        raise


def _copy_tree(tree: Path, folder: Path) -> None:
    """Copy every file. A server may write into any of them, and a hard link would pass that on to other projects."""
    shutil.copytree(tree, folder, symlinks=True)
    os.utime(_inventory_path(tree))
    write_record(_inventory_path(folder), files=_read_inventory(tree))


async def _copy_from_cache(host: Project, pin: TreePin, folder: Path, fill: Fill) -> None:
    """Copy a tree from the cache to a folder. Install it in the cache first, if it is missing or altered."""
    tree = host.folders.state / "packages" / _tree_name(pin) / "files"
    async with _lock_folder(tree.parent):
        if not _has_its_python(pin, tree) or altered(tree):
            await _build(tree, fill)
        await anyio.to_thread.run_sync(_copy_tree, tree, folder)


def _reclaim_cache(host: Project) -> None:
    """Delete the cached trees that have not been copied for 30 days. Their copies do not depend on them."""
    for inventory in (host.folders.state / "packages").glob("*/files.json"):
        with suppress(OSError), _lock_folder_now(inventory.parent):
            if time.time() - inventory.stat().st_mtime > CACHE_SECONDS:
                _delete_tree(inventory.with_suffix(""))

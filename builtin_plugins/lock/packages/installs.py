"""Installed trees, which all projects share by digest.

packages/NAME/busy             held by the process that installs
packages/NAME/ID/              the tree. It is built where it will run, because programs in it name their own path
packages/NAME/files-ID.json    the state and the hash of each file
packages/NAME/installed.json   which ID is whole; written last
packages/NAME/lease            held by every process that uses the tree
packages/NAME/user-HASH.json   a lock that pinned it, dated by its last use
"""

import os
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from agenthost.builtin_plugins.lock.packages import npm, uv
from agenthost.builtin_plugins.lock.packages.launchers import Installer, Request
from agenthost.builtin_plugins.lock.packages.records import Tree, TreePin
from agenthost.builtin_plugins.lock.packages.registries import Registry
from agenthost.builtin_plugins.lock.store.copies import read_record, write_record
from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.lockfile import lock_path, owner_of
from agenthost.builtin_plugins.support.platforms import hold_shared, try_lock, unless_held
from agenthost.builtin_plugins.support.programs import ProgramFailed
from agenthost.hookspecs import Fault, Project
from agenthost.host import notice, private_folder, short_hash

KEPT_SECONDS = 30 * 24 * 3600


def _home(host: Project, pin: TreePin) -> Path:
    return host.folders.state / "packages" / f"{pin.digest[7:39]}-{short_hash(repr((pin.python, pin.scripts)))[:6]}"


def programs_folder(installer: Installer, folder: Path) -> Path:
    return npm.programs_folder(folder) if installer == "npm" else uv.programs_folder(folder)


def find(host: Project, pin: TreePin) -> Path | None:
    """An environment whose Python has been removed from this machine counts as not installed."""
    home = _home(host, pin)
    name: str = read_record(home / "installed.json").get("folder", "")
    if not name or not (home / name).is_dir():
        return None
    has_python = pin.installer != "uv" or shutil.which("python", path=programs_folder(pin.installer, home / name))
    return home / name if has_python else None


def _stamp(path: str) -> list[int]:
    try:
        status = os.lstat(path)
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _inventory(folder: Path) -> Path:
    return folder.with_name(f"files-{folder.name}.json")


def _record(folder: Path) -> None:
    names = (name for name in trees.walk(folder) if "__pycache__" not in name.split("/"))
    files = {name: [_stamp(f"{folder}/{name}"), trees.file_hash(folder / name)] for name in names}
    write_record(_inventory(folder), files=files)


def altered(folder: Path) -> list[str]:
    """The files that are no longer as they were installed. Only those that were touched are read."""
    files = read_record(_inventory(folder)).get("files") or {"its list of files": [None, "lost"]}
    return sorted(
        name
        for name, (stamp, value) in files.items()
        if _stamp(f"{folder}/{name}") != stamp and trees.file_hash(folder / name) != value
    )


def written(folder: Path) -> list[str]:
    """The files that a server has put into its tree, where some keep their data by default."""
    installed = read_record(_inventory(folder)).get("files")
    names = (name for name in trees.walk(folder) if not {"__pycache__", ".cache"} & set(name.split("/")))
    return sorted(name for name in names if name not in installed) if installed else []


def report_left_behind(old: Path, new: Path) -> None:
    names = written(old) if old != new else []
    if names:
        notice(
            f"warning: a server wrote these files among its old packages, and no longer sees them: "
            f"{', '.join(names[:10])}. They are kept in {old}. To get one back, copy it to {new}"
        )


def _delete(folder: Path) -> None:
    """All but what a server wrote."""
    kept = set(written(folder))
    if not kept:
        shutil.rmtree(folder, ignore_errors=True)
        _inventory(folder).unlink(missing_ok=True)
        return
    for name in set(trees.walk(folder)) - kept:
        (folder / name).unlink()
    for path, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):  # unless it is empty
            os.rmdir(path)


def _held(host: Project) -> set[Path]:
    return set()


def hold(host: Project, key: str, pin: TreePin) -> None:
    """Keep the tree while this host is open, and after that for as long as its lock pins it."""
    lock, home, held = lock_path(host.config, owner_of(key)), _home(host, pin), host.shared(_held)
    if home in held:
        return
    held.add(home)
    with suppress(OSError):  # where the state cannot be written, nothing deletes it either
        lease = os.open(private_folder(home) / "lease", os.O_RDONLY | os.O_CREAT, 0o600)
        host.resources.callback(os.close, lease)
        hold_shared(lease)
        write_record(home / f"user-{short_hash(str(lock))}.json", lock=str(lock), digest=pin.digest)


def _is_wanted(user: Path) -> bool:
    """The wait is for another branch, and for a project that has moved."""
    if time.time() - user.stat().st_mtime < KEPT_SECONDS:
        return True
    record = read_record(user)
    lock = Path(record.get("lock", ""))
    return lock.is_file() and record["digest"].encode() in lock.read_bytes()


def reclaim(host: Project) -> None:
    """Delete the trees that no lock pins any more, and that have not been used for a while."""
    for lease in (host.folders.state / "packages").glob("*/lease"):
        home = lease.parent
        with suppress(OSError, Fault):  # it is in use, or the next command tries again
            if (home / "installed.json").exists() and not any(map(_is_wanted, home.glob("user-*.json"))):
                with unless_held(lease):
                    (home / "installed.json").unlink()
                    for folder in home.glob("*/"):
                        _delete(folder)


@asynccontextmanager
async def _alone(home: Path) -> AsyncIterator[None]:
    with (private_folder(home) / "busy").open("ab") as file:
        while not try_lock(file.fileno()):
            await anyio.sleep(0.05)
        yield


async def install(host: Project, tree: Tree, request: Request, registry: Registry) -> Path:
    """Whoever comes second waits, and takes what the first installed. An altered tree is installed anew."""
    await host.require_trust()
    home = _home(host, tree.pin)
    async with _alone(home):
        old = find(host, tree.pin)
        if old and not altered(old):
            return old
        folder = private_folder(home / os.urandom(4).hex())
        try:
            await _fill(folder, tree, request, registry)
            await anyio.to_thread.run_sync(_record, folder)
            write_record(home / "installed.json", folder=folder.name)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        for other in home.glob("*/"):  # what was altered, or left by a killed install
            if other != folder:
                report_left_behind(other, folder)
                _delete(other)
    return folder


async def _fill(folder: Path, tree: Tree, request: Request, registry: Registry) -> None:
    for name, text in tree.files.items():
        (folder / name).write_text(text, encoding="utf-8")
    try:
        if tree.pin.installer == "npm":
            await npm.install(tree, request.options, registry, folder)
        else:
            await uv.install(tree, registry, folder)
    except ProgramFailed as failure:
        if "EINTEGRITY" in str(failure) or "hash mismatch" in str(failure).lower():
            raise Fault(
                f"a package's content is not what its locked hash says, so nothing was installed. {failure}\n"
                "Find out why before you take the new content with `agenthost update`."
            ) from None
        raise Fault(f"its locked packages could not be installed. {failure}") from None


def programs(request: Request, folder: Path) -> tuple[str, list[str]]:
    """The program that the launcher would look for, and those that the first package has."""
    default, listed = (npm if request.installer == "npm" else uv).programs(request, folder)
    return request.program or default, listed


def program(request: Request, folder: Path) -> str:
    """The path of the program to start."""
    place = programs_folder(request.installer, folder)
    name = request.program or (request.name if request.installer == "uv" else "")
    found = shutil.which(name, path=place) if name else None
    if found:
        return found
    if request.program == "node":  # which finds the packages' programs on PATH
        return request.program
    name, listed = programs(request, folder)
    found = shutil.which(name, path=place)
    if found:
        return found
    if not listed:
        raise Fault(f"`{request.packages[0]}` has no program, so it is no server. Check the package's name.")
    option = "--package" if request.installer == "npm" else "--from"
    raise Fault(
        f"`{request.packages[0]}` has no program `{name}`, but {', '.join(f'`{other}`' for other in listed)}. "
        f"Name one in `args`: {option} {request.packages[0]} {listed[0]}"
    )

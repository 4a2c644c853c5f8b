"""Safely writes and walks a folder of files that somebody else supplied."""

import io
import os
import re
import shutil
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import IO

from agenthost.builtin_plugins.support.files import resolve_within
from agenthost.builtin_plugins.support.platforms import WINDOWS, can_name_file, is_device_name, is_windows_name
from agenthost.hookspecs import Fault

MAX_BYTES = 512 << 20  # the most that a plugin may unpack to
MAX_ENTRIES = 50_000  # the most files that a plugin may have
MAX_DEPTH = 64  # how deeply a plugin's folders may be nested
MAX_LINK_BYTES = 4096  # the longest target of a link
_MAX_NAME_BYTES = 255
_MAX_NAMED = 10
MAX_LINK_DEPTH = 4  # how many links in a row are followed
_CLUTTER = {"__macosx", ".ds_store", "thumbs.db", "desktop.ini"}
# Windows lets few users make links. There, a link is unpacked as a stub: a file of these bytes and the link's target.
_STUB = b"\0agenthost link\0"


def is_clutter(name: str) -> bool:
    """Return whether a name is one that macOS or Windows adds to folders and archives, such as .DS_Store."""
    return name.lower() in _CLUTTER or name.startswith("._")


def abridged_list(names: Collection[str]) -> str:
    """Join the first few names for a message, and say how many more there are."""
    shown = ", ".join(name.encode(errors="replace").decode()[:100] for name in sorted(names)[:_MAX_NAMED])
    return shown + (f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else "")


def check_size(entries: int, size: int) -> None:
    """Raise `Fault` if a plugin has too many entries, or too many bytes."""
    if entries > MAX_ENTRIES:
        raise Fault(f"it has more than {MAX_ENTRIES:,} entries. Ask its author for a smaller one.")
    if size > MAX_BYTES:
        raise Fault(f"it unpacks to more than {MAX_BYTES >> 20} MiB. Ask its author for a smaller one.")


def path_parts(name: str) -> list[str]:
    """Split a path at both kinds of slash, and drop the empty and `.` parts."""
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def leaves_folder(name: str) -> bool:
    """Return whether a relative path would lead outside its folder on any platform."""
    return bool(re.match(r"([A-Za-z]:)?[/\\]", name)) or "\0" in name or ".." in path_parts(name)


def check_inside(name: str) -> None:
    """Raise `Fault` if an untrusted path would leave its folder, or is nested too deeply."""
    parts = path_parts(name)
    if leaves_folder(name):
        raise Fault(f"the path `{name}` would leave its folder. Tell the plugin's author.")
    if len(parts) > MAX_DEPTH:
        raise Fault(f"`{parts[0]}` is nested more than {MAX_DEPTH} folders deep. Tell the plugin's author.")


def safe_path_parts(name: str) -> list[str]:
    """Split an untrusted path into its parts. Raise `Fault` if it would leave its folder."""
    check_inside(name)
    if any(PureWindowsPath(part).drive for part in path_parts(name)):
        raise Fault(f"the path `{name}` would leave its folder. Tell the plugin's author.")
    return path_parts(name)


def names_device(name: str) -> bool:
    """Return whether a part of a path is one that Windows may take for a device, such as `aux.js`."""
    return any(map(is_device_name, name.split("/")))


def unportable_names(names: Iterable[str], *, devices: bool = True) -> list[str]:
    """Return the names that Windows forbids, and those that differ from an earlier name only in case.

    Without `devices`, a name such as `aux.js` counts as portable.
    """
    seen, found = set(), []
    for name in sorted(names):
        folded = unicodedata.normalize("NFC", name).lower()
        if folded in seen or not all(map(is_windows_name, name.split("/"))) or (devices and names_device(name)):
            found.append(name)
        seen.add(folded)
    return found


def _can_write(root: Path, parts: list[str]) -> bool:
    """Return whether this system can create a file with this path."""
    for part in parts:
        is_text = not re.search("[\ud800-\udfff]", part)
        if not is_text or len(part.encode()) > _MAX_NAME_BYTES or PureWindowsPath(part).drive:
            return False
        if not can_name_file(part):
            return False
    path = root.joinpath(*parts)
    return not os.path.lexists(path) or path.name in os.listdir(path.parent)  # False if it differs only in case


def write_entry(root: Path, name: str, content: IO[bytes] | str, mode: int = 0) -> bool:
    """Create a file under `root`, or a link if `content` is a string. Return False if the name cannot exist here.

    Only the executable bit of `mode` is kept. On Windows a link is written as a stub, until `copy_links` is called.
    """
    check_inside(name)
    if not _can_write(root, path_parts(name)):
        return False
    path = root.resolve().joinpath(*path_parts(name))  # the root may be behind a link, as macOS's temporary folder is
    try:
        if Path(os.path.realpath(path.parent)) != path.parent:
            raise Fault(f"`{name}` would be written through a link. Tell the plugin's author.")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str) and WINDOWS:
            content = io.BytesIO(_STUB + content.encode(errors="surrogateescape"))
        if isinstance(content, str):
            path.symlink_to(content)
            return True
        with path.open("xb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(0o755 if mode & 0o111 else 0o644)
    except (FileExistsError, NotADirectoryError):
        raise Fault(f"`{name}` clashes with another entry. Tell the plugin's author.") from None
    return True


def walk(root: Path, prefix: str = "") -> Iterator[str]:
    """Yield the path, relative to `root`, of every file and link under it. Links are not followed."""
    with os.scandir(root) as found:
        entries = list(found)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from walk(Path(entry.path), f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name


def _stub_target(path: Path) -> str:
    """Return the target of a link's stub, or an empty string for anything else."""
    if not (WINDOWS and os.path.isfile(path)):
        return ""
    with path.open("rb") as file:
        return file.read(MAX_LINK_BYTES).decode(errors="surrogateescape") if file.read(len(_STUB)) == _STUB else ""


def link_target(path: Path) -> str:
    """Return the target of a link or of its stub, or an empty string for anything else."""
    return os.readlink(path) if os.path.islink(path) else _stub_target(path)


def follow_links(path: Path) -> Path:
    """Resolve the links and the stubs in a path. It stops at a stub whose target is absolute, or in a loop."""
    for _ in range(MAX_DEPTH):
        stub = next(filter(_stub_target, (path, *path.parents)), None)
        if stub is None or PureWindowsPath(target := _stub_target(stub)).anchor:
            break
        path = Path(os.path.normpath(stub.parent / target / path.relative_to(stub)))
    return Path(os.path.realpath(path))


def _leads_outside(link: Path, root: Path) -> bool:
    stub = _stub_target(link)
    if PureWindowsPath(stub).anchor or "\0" in stub:
        return True
    try:
        resolve_within(follow_links(link) if stub else link, root)
    except Fault:
        return True
    return False


def check_links(root: Path) -> None:
    """Raise `Fault` if any link under `root` leads outside it."""
    root = root.resolve()
    for name in walk(root):
        if link_target(root / name) and _leads_outside(root / name, root):
            raise Fault(f"the link `{name}` leads outside the plugin. Tell the plugin's author.")


def copy_links(root: Path) -> bool:
    """Replace each stub under `root` by a copy of its target, and return whether there was any.

    Call `check_links` first. A link that leads nowhere, or to a folder that holds it, is left out.
    """
    if not WINDOWS:  # only there are links written as stubs
        return False
    root = root.resolve()
    stubs = {root / name: follow_links(root / name) for name in walk(root) if _stub_target(root / name)}
    if not stubs:
        return False

    def copies(source: Path, to: Path, hops: int) -> Iterator[tuple[Path, Path]]:
        if source in stubs:
            if hops and not source.is_relative_to(stubs[source]):
                yield from copies(stubs[source], to, hops - 1)
        elif source.is_dir():
            for name in walk(source):
                yield from copies(source / name, to / name, hops)
        elif source.is_file():
            yield source, to

    planned = (pair for stub in stubs for pair in copies(stub, stub, MAX_LINK_DEPTH))
    pairs = list(islice(planned, MAX_ENTRIES + 1))
    check_size(len(pairs), sum(source.stat().st_size for source, _ in pairs))
    for stub in stubs:
        stub.unlink()
    for source, to in pairs:
        to.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, to)
    return True

"""Unpacking a zip or a tarball that somebody else made. Each gives the names that it could not write."""

import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from agenthost.builtin_plugins.support import trees
from agenthost.hookspecs import Fault

_ENCRYPTED = 0x1
_UTF8_NAME = 0x800


@contextmanager
def open_zip(file: IO[bytes] | Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            trees.check_size(len(entries), sum(entry.file_size for entry in entries))  # no entry is read past its size
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise Fault(f"not a readable zip ({error}). Check the source; a git repository needs `git+URL`.") from None


def open_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    # Python inflates the other methods with no bound on memory.
    if entry.flag_bits & _ENCRYPTED or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Fault(f"`{entry.filename}` is encrypted, or not compressed with deflate. Make a plain zip.")
    return archive.open(entry)


def _name(entry: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 names without saying so."""
    has_unicode_field = entry.filename != entry.orig_filename.replace(os.sep, "/")
    if entry.flag_bits & _UTF8_NAME or has_unicode_field:
        return entry.filename
    return entry.orig_filename.encode("cp437").decode(errors="surrogateescape")


def unpack(
    file: IO[bytes] | Path, into: Path, prefix: str = "", skip: Callable[[str], bool] | None = None
) -> list[str]:
    """An entry that would leave the folder is refused, unless `skip` takes its name."""
    lost = []
    with open_zip(file) as archive:
        for entry in sorted(archive.infolist(), key=_name):
            name, mode = _name(entry), entry.external_attr >> 16
            if skip and skip(name):
                lost += [] if name.endswith("/") else [prefix + name]
                continue
            trees.check_inside(name)
            if name.endswith(("/", "\\")) or any(map(trees.is_clutter, trees.split(name))):
                continue
            with open_entry(archive, entry) as content:
                target = content.read(trees.MAX_LINK_BYTES).decode() if stat.S_ISLNK(mode) else content
                if not trees.place(into, prefix + name, target, mode):
                    lost.append(prefix + name)
    return lost


def unpack_package(file: Path, into: Path) -> list[str]:
    """An npm tarball, without the folder that wraps it. As in npm, only regular files count."""
    lost, size = [], 0
    try:
        with tarfile.open(file, "r:gz") as archive:
            for count, member in enumerate(archive, 1):
                size += member.size
                trees.check_size(count, size)
                trees.check_inside(member.name)
                name = "/".join(trees.split(member.name)[1:])
                content = archive.extractfile(member) if member.isfile() and name else None
                if content and not trees.place(into, name, content, member.mode):
                    lost.append(name)
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise Fault(f"not a readable npm package ({error}). Tell its author.") from None
    return lost

"""Safely unpacks a zip or an npm tarball that somebody else made."""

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
    """Open a zip for reading. Raise `Fault` if it is damaged, or would unpack to more than the limits."""
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            trees.check_size(len(entries), sum(entry.file_size for entry in entries))  # zipfile reads no more than that
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise Fault(f"not a readable zip ({error}). Check the source; a git repository needs `git+URL`.") from None


def open_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    """Open one entry of a zip. Raise `Fault` if it is encrypted, or is neither stored nor deflated."""
    # Python inflates the other methods with no bound on memory.
    if entry.flag_bits & _ENCRYPTED or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Fault(f"`{entry.filename}` is encrypted, or not compressed with deflate. Make a plain zip.")
    return archive.open(entry)


def _entry_name(entry: zipfile.ZipInfo) -> str:
    """Return an entry's name, decoded as UTF-8 even if it is not flagged so, as in zips from macOS."""
    has_unicode_field = entry.filename != entry.orig_filename.replace(os.sep, "/")
    if entry.flag_bits & _UTF8_NAME or has_unicode_field:
        return entry.filename
    return entry.orig_filename.encode("cp437").decode(errors="surrogateescape")


def unpack(
    file: IO[bytes] | Path, into: Path, prefix: str = "", skip: Callable[[str], bool] | None = None
) -> list[str]:
    """Unpack a zip into a folder, and return the names that could not be written.

    An entry that would leave the folder raises `Fault`, unless `skip` is true for its name. `prefix` is put before each
    name.
    """
    lost = []
    with open_zip(file) as archive:
        for entry in sorted(archive.infolist(), key=_entry_name):
            name, mode = _entry_name(entry), entry.external_attr >> 16
            if skip and skip(name):
                if not name.endswith("/"):
                    lost.append(prefix + name)
                continue
            trees.check_inside(name)
            if name.endswith(("/", "\\")) or any(map(trees.is_clutter, trees.path_parts(name))):
                continue
            with open_entry(archive, entry) as content:
                target = content.read(trees.MAX_LINK_BYTES).decode() if stat.S_ISLNK(mode) else content
                if not trees.write_entry(into, prefix + name, target, mode):
                    lost.append(prefix + name)
    return lost


def unpack_package(file: Path, into: Path) -> list[str]:
    """Unpack an npm tarball without its top folder, and return the names that could not be written.

    As in npm, only regular files are unpacked.
    """
    lost, size = [], 0
    try:
        with tarfile.open(file, "r:gz") as archive:
            for count, member in enumerate(archive, 1):
                size += member.size
                trees.check_size(count, size)
                trees.check_inside(member.name)
                name = "/".join(trees.path_parts(member.name)[1:])
                content = archive.extractfile(member) if member.isfile() and name else None
                if content and not trees.write_entry(into, name, content, member.mode):
                    lost.append(name)
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise Fault(f"not a readable npm package ({error}). Tell its author.") from None
    return lost

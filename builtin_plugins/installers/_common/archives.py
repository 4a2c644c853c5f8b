"""Unpacking a zip that somebody else made."""

import stat
import zipfile
import zlib
from pathlib import Path
from typing import IO

from agenthost.builtin_plugins.support import trees
from agenthost.hookspecs import Fault

_ENCRYPTED = 0x1


def unpack(file: IO[bytes], into: Path) -> None:
    try:
        # macOS writes UTF-8 names without saying so.
        with zipfile.ZipFile(file, metadata_encoding="utf-8") as archive:
            entries = archive.infolist()
            trees.check_size(len(entries), sum(entry.file_size for entry in entries))  # no entry is read past its size
            for entry in entries:
                clutter = any(map(trees.is_clutter, trees.inner_parts(entry.filename)))
                if not clutter and not entry.filename.endswith(("/", "\\")):
                    _unpack_entry(archive, entry, into)
    except UnicodeDecodeError:
        raise Fault("a name in it is not UTF-8. Make the zip again, with `agenthost pack`.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise Fault(f"not a readable zip ({error}). Check the source; a git repository needs `git+URL`.") from None


def _unpack_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, into: Path) -> None:
    # Python inflates the other methods with no bound on memory.
    if entry.flag_bits & _ENCRYPTED or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Fault(f"`{entry.filename}` is encrypted, or not compressed with deflate. Make a plain zip.")
    mode = entry.external_attr >> 16
    with archive.open(entry) as content:
        target = content.read(trees.MAX_LINK_BYTES).decode() if stat.S_ISLNK(mode) else content
        trees.place(into, entry.filename, target, mode)

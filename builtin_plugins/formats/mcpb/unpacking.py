"""Unpacks the MCP bundles that are files of another plugin into that plugin's data folder."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agenthost.builtin_plugins.formats._common.bundles import read_packed, unpacked_folder
from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.archives import open_zip, unpack
from agenthost.builtin_plugins.support.bundles import make_runnable
from agenthost.hookspecs import Diagnostic, Fault, Host, Plugin, PluginEntry
from agenthost.host import explain, private_folder


def unpack_bundles(host: Host, entry: PluginEntry, files: Sequence[Path]) -> None:
    """Unpack each of a plugin's bundle files, and warn of those that fail."""
    root = entry.candidate.path.resolve()
    for file in files:
        try:
            bundle = read_packed(root, str(file), lambda _: None)
        except Fault:
            continue  # discovery has already reported it
        try:
            _unpack(bundle, file, private_folder(entry.data).resolve())
        except (Fault, OSError) as error:
            host.emit(Diagnostic("warning", f"it was not unpacked: {explain(error)}", file.name, entry.id, broken=True))


def _unpack(bundle: Plugin, file: Path, data: Path) -> None:
    """Unpack a bundle into its folder under `data`, in one step, unless it is already there."""
    with open_zip(file) as archive:
        folder = data / unpacked_folder(archive)
    if folder.exists():
        return
    with tempfile.TemporaryDirectory(dir=data) as scratch:
        staged = private_folder(Path(scratch) / "files")
        unpack(file, staged)
        trees.check_links(staged)
        trees.copy_links(staged)
        make_runnable(bundle, staged)
        with suppress(OSError):  # another process has unpacked it meanwhile
            staged.rename(folder)

"""A bundle that another plugin holds as a file. It is read in place, and unpacked into that plugin's data folder."""

import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from agenthost.builtin_plugins.formats._common.manifests import BUNDLE_MANIFEST, MAX_BYTES, Manifest, parse_object
from agenthost.builtin_plugins.formats.mcpb.manifest import read_plugin
from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.archives import open_entry, open_zip, unpack
from agenthost.builtin_plugins.support.bundles import make_runnable
from agenthost.builtin_plugins.support.files import confined
from agenthost.hookspecs import Bindings, Diagnostic, Fault, Host, Plugin, PluginEntry, Report, ServerSpec
from agenthost.host import explain, private_folder, short_hash


def _folder_name(archive: zipfile.ZipFile) -> str:
    """Another for each content, without reading it all."""
    return ".bundle-" + short_hash(repr([(entry.filename, entry.CRC, entry.file_size) for entry in archive.infolist()]))


def read_packed(root: Path, file: str, report: Report) -> Plugin:
    path = confined(root / file, root)
    if not path.is_file():
        raise Fault("there is no such file. Correct the path.")
    with open_zip(path) as archive:
        names, folder = set(archive.namelist()), _folder_name(archive)
        if BUNDLE_MANIFEST not in names:
            raise Fault(f"it has no {BUNDLE_MANIFEST} at its root. Pack it with `mcpb pack`.")
        with open_entry(archive, archive.getinfo(BUNDLE_MANIFEST)) as content:
            data = parse_object(content.read(MAX_BYTES).decode("utf-8-sig"))
    bundle = read_plugin(Manifest("mcpb", root, file, data), report, names)
    return replace(bundle, servers=tuple(replace(spec, bind=partial(_bind, spec, folder)) for spec in bundle.servers))


def _bind(unpacked: ServerSpec, folder: str, spec: ServerSpec, bindings: Bindings) -> ServerSpec:
    assert unpacked.bind
    return unpacked.bind(spec, replace(bindings, root=bindings.data / folder))


def unpack_bundles(host: Host, entry: PluginEntry, files: Sequence[Path]) -> None:
    root = entry.candidate.path.resolve()
    for file in files:
        try:
            bundle = read_packed(root, str(file), lambda _: None)
        except Fault:
            continue  # discovery has said why
        try:
            _unpack(bundle, file, private_folder(entry.data).resolve())
        except (Fault, OSError) as error:
            host.emit(Diagnostic("warning", f"it was not unpacked: {explain(error)}", file.name, entry.id, broken=True))


def _unpack(bundle: Plugin, file: Path, data: Path) -> None:
    with open_zip(file) as archive:
        folder = data / _folder_name(archive)
    if folder.exists():
        return
    with tempfile.TemporaryDirectory(dir=data) as scratch:
        staged = private_folder(Path(scratch) / "files")
        unpack(file, staged)
        trees.check_links(staged)
        make_runnable(bundle, staged)
        with suppress(OSError):  # another process was first
            staged.rename(folder)

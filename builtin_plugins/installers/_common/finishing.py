"""The last step for every plugin that is copied: the same files on every system, and a word on what is missing.

A pin records each step that changed the files, and `sync` repeats only those. So every pin keeps its digest.
"""

import io
import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.bundles import bundle_file, is_bundle
from agenthost.builtin_plugins.support.files import confined, read_text
from agenthost.hookspecs import Fault, Host, SourceRequest, Staged

MAX_DOWNLOAD_BYTES = 256 << 20
MAX_BUNDLES = 10
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def repeats(request: SourceRequest, step: str) -> bool:
    """Whether to take a step: always for a new pin, and for an existing one if it records that step."""
    return request.pin is None or step in request.pin


async def finish(host: Host, request: SourceRequest, staged: Staged, lost: Sequence[str] = ()) -> Staged:
    """`lost` names the files that could not be written here."""
    root, pin = staged.path, dict(staged.pin)
    unportable = trees.unportable(trees.walk(root)) if repeats(request, "left_out") else []
    for name in unportable:
        (root / name).unlink()
    left_out = [*lost, *unportable]
    if left_out:
        pin["left_out"] = str(len(left_out))
    if request.pin is None:
        if left_out:
            host.warn(f"left out, since not every system can hold such a name: {trees.listed(left_out)}.")
        pointers = [name for name in trees.walk(root) if _is_lfs_pointer(root / name)]
        if pointers:
            host.warn(f"Git LFS files are not fetched, so these hold only a pointer: {trees.listed(pointers)}.")
    return replace(staged, pin=pin)


def name_absent_submodules(host: Host, folder: Path, top: Path) -> None:
    """A forge's zip, or a plain clone at `top`, has only an empty folder for each."""
    try:
        text = read_text(confined(top / ".gitmodules", top), 1 << 20)
    except Fault:
        return
    paths = re.findall(r"(?m)^[ \t]*path[ \t]*=[ \t]*([^\0\r\n]*[^\0\s])", text)
    inside = [path for path in paths if Path(os.path.normpath(top / path)).is_relative_to(folder)]
    absent = [path for path in inside if not (os.path.isdir(top / path) and os.listdir(top / path))]
    if absent:
        step = "Add its repository as a git source, or run `git submodule update --init` in your clone."
        host.warn(f"these submodules are empty, so their files are missing: {trees.listed(absent)}. {step}")


def _is_lfs_pointer(path: Path) -> bool:
    return not path.is_symlink() and path.stat().st_size < 1024 and path.read_bytes().startswith(_LFS_POINTER)


def _remote_bundles(root: Path) -> list[str]:
    try:
        declared = json.loads(read_text(confined(root / ".claude-plugin/plugin.json", root), 1 << 20))["mcpServers"]
    except (Fault, ValueError, LookupError, TypeError, RecursionError):
        return []  # it names none, or validation will say what is wrong
    sources = declared if isinstance(declared, list) else [declared]
    return sorted({source for source in sources if is_bundle(source) and "://" in source})


async def add_bundles(host: Host, request: SourceRequest, staged: Staged) -> Staged:
    """Download the bundles that a Claude Code plugin names by URL into its folder, where the digest covers them."""
    urls = _remote_bundles(staged.path) if repeats(request, "bundles") else []
    if not urls:
        return staged
    if len(urls) > MAX_BUNDLES:
        raise Fault(f"`mcpServers` names more than {MAX_BUNDLES} bundles by URL. Tell the plugin's author.")
    from agenthost.builtin_plugins.installers._common.downloads import download

    await host.require_trust()
    for url in urls:
        if not (staged.path / bundle_file(url)).exists():
            body = io.BytesIO()
            await download(url, body, MAX_DOWNLOAD_BYTES)
            trees.place(staged.path, bundle_file(url), body)
    return replace(staged, pin={**staged.pin, "bundles": str(len(urls))})

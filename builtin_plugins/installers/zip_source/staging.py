"""Staging a zip."""

import os
import tempfile
from pathlib import Path

from agenthost.builtin_plugins.installers._common.archives import unpack
from agenthost.builtin_plugins.installers._common.locations import (
    holds_plugin,
    is_name,
    is_web,
    local_path,
    without_tokens,
    without_version,
)
from agenthost.builtin_plugins.installers._common.sources import Unreachable
from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.addresses import shown
from agenthost.hookspecs import Fault, Host, SourceRequest, Staged

MAX_BYTES = 256 << 20


def is_zip(source: str, host: Host) -> bool:
    if is_web(source):
        return True
    if "://" in source.removeprefix("file://") or source.startswith("git+"):
        return False
    path = local_path(host.config, source)
    return not os.path.isdir(path) if source.lower().endswith(".zip") else os.path.isfile(path) and not is_name(source)


async def stage(request: SourceRequest, host: Host) -> Staged:
    source, into = request.source, request.into
    if is_web(source):
        from agenthost.builtin_plugins.installers._common.downloads import download

        await host.require_trust()
        with tempfile.TemporaryFile(dir=into.parent) as body:
            await download(source, body, MAX_BYTES)
            unpack(body, into)
        return Staged(_plugin_folder(host, into), without_version(without_tokens(source)), {"url": shown(source)})
    path = local_path(host.config, source)
    if not path.is_file():
        raise Unreachable(f"there is no file {path}. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise Fault(f"it is larger than {MAX_BYTES >> 20} MiB. Ask its author for a smaller one.")
    with path.open("rb") as file:
        unpack(file, into)
    return Staged(_plugin_folder(host, into), f"zip:{without_version(source.removeprefix('./'))}")


def _plugin_folder(host: Host, root: Path) -> Path:
    if holds_plugin(host, root):
        return root
    inside = sorted(root.iterdir())
    if len(inside) == 1 and inside[0].is_dir() and not inside[0].is_symlink() and holds_plugin(host, inside[0]):
        return inside[0]
    found = sorted(name for name in trees.walk(root) if name.rpartition("/")[2] == "plugin.json")
    cause = f"it has {', '.join(found[:3])}" if found else "it has no plugin.json"
    if found and len(inside) > 1:
        cause += f", and {len(inside)} entries at its root"
    raise Fault(f"{cause}. plugin.json must be at the zip's root, or in one directory that wraps all else.")

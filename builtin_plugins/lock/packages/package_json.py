"""The dependencies of an installed plugin that has a package.json and no lockfile of its own."""

import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from agenthost.builtin_plugins.lock.packages import records
from agenthost.builtin_plugins.lock.packages.records import Tree, TreePin, read_file
from agenthost.builtin_plugins.lock.store import inventory
from agenthost.builtin_plugins.lock.store.copies import Copy
from agenthost.builtin_plugins.support import trees
from agenthost.hookspecs import Fault, Host
from agenthost.host import short_hash

LOCKFILE = "package-lock.json"


def key_of(name: str) -> str:
    return f"{name}/package.json"


def has_own_lockfile(pinned: Mapping[str, str]) -> bool:
    return LOCKFILE in pinned or "npm-shrinkwrap.json" in pinned


def _words(copy: Copy) -> list[str]:
    return ["package.json", short_hash(read_file(copy.files / "package.json"))]


def is_for(pin: TreePin, copy: Copy) -> bool:
    with suppress(Fault):
        return pin.request == _words(copy)
    return False


def is_installed(pin: TreePin, copy: Copy) -> bool:
    with suppress(Fault):
        return pin.digest == records.digest({name: read_file(copy.files / name) for name in records.FILES["npm"]})
    return False


async def resolve(host: Host, copy: Copy, *, newest: bool) -> Tree:
    """In a scratch copy, since a server may be running from this one."""
    from agenthost.builtin_plugins.lock.packages import npm

    await host.require_trust()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve() / "plugin"
        shutil.copytree(copy.files, folder, symlinks=True, ignore=shutil.ignore_patterns("node_modules", LOCKFILE))
        return await npm.resolve_folder(folder, _words(copy), newest=newest)


async def install(
    host: Host, copy: Copy, pinned: Mapping[str, str], tree: Tree | None, *, confined: bool = False
) -> Copy:
    """Run npm, and record what it wrote as installed. Whatever else is there stays the server's own."""
    from agenthost.builtin_plugins.installers._common.programs import install_dependencies

    before, lockfile = trees.hashes(copy.files), copy.files / LOCKFILE
    try:
        if tree:
            lockfile.write_text(tree.files[LOCKFILE], encoding="utf-8")
        await install_dependencies(host, copy.id, copy.files, installed=True, confined=confined)
    except BaseException:
        if tree:  # its being there says that the tree is installed
            lockfile.unlink(missing_ok=True)
        raise
    after = trees.hashes(copy.files)
    written = {name: after[name] for name in after if after[name] != before.get(name)}
    pinned = {name: written.get(name, value) for name, value in pinned.items() if name in after or name not in before}
    inventory.record(copy.folder, pinned, inventory.recorded(copy.folder, "dependencies") | written)
    return copy._replace(dependencies=True)

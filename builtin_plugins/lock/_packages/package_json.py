"""Installs the dependencies in a plugin's package.json, and pins them if the plugin has no npm lockfile."""

import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from agenthost.builtin_plugins.lock import _store as store
from agenthost.builtin_plugins.lock._packages import npm, records
from agenthost.builtin_plugins.lock._packages.lockable import Registry
from agenthost.builtin_plugins.lock._packages.records import Tree, TreePin, read_file
from agenthost.builtin_plugins.lock._store import Copy, file_hashes
from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.terminal import progress
from agenthost.hookspecs import Fault, Host, declared_values
from agenthost.host import short_hash, write_atomically

LOCKFILE = "package-lock.json"
_SHRINKWRAP = "npm-shrinkwrap.json"
_DEPENDENCY_KEYS = ("dependencies", "optionalDependencies", "devDependencies", "peerDependencies", "workspaces")
NPM_INSTALL = ("npm", "install", "--include=optional")


def lock_key(name: str) -> str:
    """Return the key in the lock's `packages` table for a plugin's dependencies."""
    return f"{name}/package.json"


def _declares(folder: Path, *keys: str) -> bool:
    """Return whether the folder's package.json has a value for one of the keys, or exists and is unreadable."""
    file = folder / "package.json"
    try:
        manifest = load_json(read_file(file))
        return any(map(manifest.get, keys))
    except (Fault, ValueError, AttributeError):
        return file.is_file()  # npm will say what is wrong with it


def has_dependencies(folder: Path) -> bool:
    """Return whether the folder has a package.json that gives npm anything to install."""
    return _declares(folder, *_DEPENDENCY_KEYS)


def has_own_lockfile(pinned: Mapping[str, str]) -> bool:
    """Return whether a plugin's pinned files include an npm lockfile."""
    return LOCKFILE in pinned or _SHRINKWRAP in pinned


def _request_for(copy: Copy) -> list[str]:
    """Return the `TreePin.request` for a plugin's dependencies, which holds the hash of its package.json."""
    return ["package.json", short_hash(read_file(copy.files / "package.json"))]


def matches_manifest(pin: TreePin, copy: Copy) -> bool:
    """Return whether a tree was resolved from this copy's package.json."""
    with suppress(Fault):
        return pin.request == _request_for(copy)
    return False


def is_installed(pin: TreePin, copy: Copy) -> bool:
    """Return whether this copy's dependencies were installed from the pinned tree."""
    with suppress(Fault):
        return pin.digest == records.digest(records.read_files(copy.files, "npm"))
    return False


async def resolve(host: Host, copy: Copy, *, newest: bool) -> Tree:
    """Resolve a plugin's dependencies into a tree. It works in a temporary folder, as the copy may be in use."""
    await host.require_trust()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve() / "plugin"
        shutil.copytree(copy.files, folder, symlinks=True, ignore=shutil.ignore_patterns("node_modules", LOCKFILE))
        return await npm.resolve_folder(folder, _request_for(copy), newest=newest)


async def install(
    host: Host, copy: Copy, pinned: Mapping[str, str], tree: Tree | None, *, confined: bool = False
) -> Copy:
    """Install a copy's dependencies, and add the files that npm wrote to its inventory."""
    before, lockfile = file_hashes(copy.files), copy.files / LOCKFILE
    try:
        if tree:
            write_atomically(lockfile, tree.files[LOCKFILE], private=False)
        elif _SHRINKWRAP in pinned:  # it outranks the other lockfile, but npm 12 does not read it
            write_atomically(lockfile, read_file(copy.files / _SHRINKWRAP), private=False)
        await install_dependencies(host, copy.id, copy.files, installed=True, confined=confined)
    except BaseException:
        if tree:  # the lockfile would mark the tree as installed
            lockfile.unlink(missing_ok=True)
        raise
    after = file_hashes(copy.files)
    written = {name: after[name] for name in after if after[name] != before.get(name)}
    pinned = {name: written.get(name, value) for name, value in pinned.items() if name in after or name not in before}
    store.write_inventory(copy.folder, pinned, store.read_inventory(copy.folder, "dependencies") | written)
    return copy._replace(dependencies=True)


async def install_dependencies(host: Host, name: str, folder: Path, *, installed: bool, confined: bool = False) -> None:
    """Run `npm install` in a plugin's folder.

    Install scripts are the plugin's code. So they get none of the user's keys, and do not run at all if the plugin is
    to be sandboxed.
    """
    await host.require_trust()
    if not has_dependencies(folder):
        return
    env = {}
    if installed:
        env["npm_config_package_lock"] = "true"  # whatever the user's .npmrc says
        env["npm_config_prefer_online"] = "true"  # a cached list of versions may be older than the lockfile
        env["npm_config_save"] = "false"  # the plugin's npm lockfile is read, and stays as it was pinned
    table = host.config.plugins.get(name)
    confined = confined or bool(table and any(setting.protects for setting in declared_values(table)))
    if confined:  # as by a sandbox
        env |= npm.NO_SCRIPTS
    elif not _declares(folder, "allowScripts"):  # otherwise its author has said which scripts it needs
        env |= npm.ALLOW_SCRIPTS
    with progress(f"Running `{' '.join(NPM_INSTALL)}` for {name}") as show:
        try:
            if not confined:
                await _warn_if_scripts_are_off(host, name, folder)
            await Registry(env=env, show=show).run(NPM_INSTALL, folder)
        except Fault as fault:
            raise Fault(f"{fault}\nFix that and try again. `add --no-deps` leaves dependencies out.") from None


async def _warn_if_scripts_are_off(host: Host, name: str, folder: Path) -> None:
    """Warn if `ignore-scripts` in npm's own settings blocks the scripts that the user expects to run."""
    if (await Registry().run(["npm", "config", "get", "ignore-scripts", "--no-workspaces"], folder)).strip() == "true":
        host.warn(
            "its install scripts are not run, because npm's settings have `ignore-scripts`. If it needs them, "
            f"run `agenthost deps {name}` with npm_config_ignore_scripts=false in your environment.",
            name,
        )

"""Resolves, installs and records package trees, for `add`, `lock`, `update` and `sync`."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agenthost.builtin_plugins.lock import _store as store
from agenthost.builtin_plugins.lock._file import owner_of
from agenthost.builtin_plugins.lock._packages import (
    PIN_PACKAGES,
    coverage,
    is_locking_packages,
    managers,
    npm,
    package_json,
    records,
    uv,
)
from agenthost.builtin_plugins.lock._packages.lockable import LockableServer, lockable_servers, registry_for
from agenthost.builtin_plugins.lock._packages.records import ALLOW_BUILDS, Tree
from agenthost.builtin_plugins.lock._store import Copy, pinned_copies
from agenthost.builtin_plugins.support.terminal import progress
from agenthost.builtin_plugins.support.wording import count_text
from agenthost.hookspecs import Fault, Host, PluginEntry, StopRun, UsageFault
from agenthost.host import explain, notice

_HOW_TO_ALLOW = "To agree, run `agenthost lock --allow-scripts`, or `add` with that option."


class Plan:
    """Collects changes to the locked trees, which only `save` writes. One server's failure does not stop the rest."""

    def __init__(self, host: Host, *, allow_scripts: bool = False, may_ask: bool = True) -> None:
        self._host, self._allow_scripts, self._may_ask = host, allow_scripts, may_ask
        self._pins = records.read_pins(host.config)
        self._to_install: list[tuple[LockableServer, Tree]] = []
        self._resolved: dict[str, Tree] = {}  # a cache, since servers often ask for the same packages
        self.changes: dict[str, Tree | None] = {}
        self.failures: dict[str, str] = {}
        self.folders: dict[str, Path] = {}  # where each tree is installed

    @contextmanager
    def recording_failure(self, key: str) -> Iterator[None]:
        """Record an error in the block as this tree's failure, and discard the tree's change."""
        try:
            yield
        except (StopRun, UsageFault):
            raise
        except (Fault, OSError) as error:
            self.changes.pop(key, None)
            self.failures[key] = self._host.secrets.mask(explain(error))

    def _locked_tree(self, key: str) -> Tree | None:
        """Return the tree that is locked now, or None if it is missing or unreadable."""
        with suppress(Fault):
            return records.load(self._host.config, key, self._pins[key]) if key in self._pins else None
        return None

    async def resolve(self, entry: PluginEntry, *, newest: bool = False) -> None:
        """Resolve the trees of a plugin's servers. Without `newest`, keep a tree that still fits its command line."""
        if not is_locking_packages(self._host):
            return
        servers = list(lockable_servers(self._host, entry))
        kept = {package_json.lock_key(entry.id), *(server.key for server in servers)}
        if not any(item.broken and item.plugin == entry.id for item in self._host.diagnostics):
            self.drop(entry.id, but=kept)
        for server in servers:
            with self.recording_failure(server.key):
                old = self._locked_tree(server.key)
                tree = old if old and server.matches(old.pin) and not newest else await self._resolve(server, newest)
                tree = await self._ask_about_scripts(server, tree)
                self._to_install.append((server, tree))
                if tree != old:
                    self.changes[server.key] = tree

    def drop(self, name: str, but: Collection[str] = ()) -> None:
        """Unpin the trees of a plugin or server, except the keys in `but`."""
        self.changes |= {key: None for key in self._pins if owner_of(key) == name and key not in but}

    def _allowed_scripts(self, server: LockableServer) -> list[str]:
        """Return the scripts that the user allowed earlier, unless the server now runs a different package."""
        pin = self._pins.get(server.key)
        if not pin or pin.installer != server.request.installer:
            return []
        before, now = server.request._replace(packages=tuple(pin.request)), server.request
        return pin.scripts if (before.name or before.packages[0]) == (now.name or now.packages[0]) else []

    async def _may_run_scripts(self, server: LockableServer, what: str) -> bool:
        """Return whether packages' code may run: by --allow-scripts, or by asking the person about `what`."""
        if self._allow_scripts:
            return True
        person = self._host.person if self._may_ask else None
        question = f"{server.key}: {what} That code would run with all of your rights, outside any sandbox. Allow it?"
        return person is not None and await person.choose(question, ("yes", "no")) == "yes"

    async def _require_consent(self, server: LockableServer, what: str) -> None:
        """Raise `Fault` unless the person agrees to run the package code that `what` describes."""
        if not await self._may_run_scripts(server, what):
            raise Fault(f"{what} That runs its code, to which nobody has agreed. {_HOW_TO_ALLOW}")

    async def _resolve(self, server: LockableServer, newest: bool) -> Tree:
        """Resolve a server's tree, and ask first if a package must be built from source."""
        await self._host.require_trust()
        request, agreed = server.request, self._allowed_scripts(server)
        if request.from_git and not agreed:
            await self._require_consent(server, f"`{request.from_git[0]}` must be built from source.")

        try:
            return await self._ask_registry(server, newest, may_build=bool(request.from_git) or ALLOW_BUILDS in agreed)
        except uv.NeedsBuild as failure:
            notice(self._host.secrets.mask(str(failure)))
            await self._require_consent(server, "a package has no wheel, and must be built from source.")
            return await self._ask_registry(server, newest, may_build=True)

    async def _ask_registry(self, server: LockableServer, newest: bool, *, may_build: bool) -> Tree:
        """Resolve a server's tree with npm or uv, or reuse the result of an identical request."""
        request = server.request
        cache_key = repr((request.installer, request.words, registry_for(self._host, server), newest, may_build))
        if cache_key not in self._resolved:
            with tempfile.TemporaryDirectory() as scratch, progress(f"Resolving the packages of {server.key}") as show:
                registry, folder = registry_for(self._host, server, show), Path(scratch).resolve()
                if request.installer == "uv":
                    tree = await uv.resolve(request, registry, folder, may_build=may_build)
                else:
                    tree = await npm.resolve(request, registry, folder, newest=newest)
                    tree = _with_allowed_scripts(tree, npm.packages_from_git(tree.files) if request.from_git else [])
            self._resolved[cache_key] = tree
        return self._resolved[cache_key]

    async def _ask_about_scripts(self, server: LockableServer, tree: Tree) -> Tree:
        """Ask whether an npm tree's new install scripts may run, and return the tree with those that may."""
        if tree.pin.installer == "uv":
            return tree
        built = npm.packages_from_git(tree.files)
        names = {*npm.packages_with_scripts(tree.files), *built}
        tree = _with_allowed_scripts(tree, [name for name in self._allowed_scripts(server) if name in names])
        new = sorted(names - set(tree.pin.scripts))
        if not new or (tree == self._locked_tree(server.key) and not self._allow_scripts):  # they were declined before
            return tree
        what = f"these packages have install scripts: {', '.join(new)}."
        if set(new) & set(built):
            await self._require_consent(server, what)
        elif not await self._may_run_scripts(server, what):
            notice(f"{server.key}: {what} They are not run, and most servers work without them. {_HOW_TO_ALLOW}")
            return tree
        return _with_allowed_scripts(tree, new)

    async def resolve_dependencies(self, copy: Copy, *, newest: bool, may_resolve: bool = True) -> Tree | None:
        """Resolve the dependencies of a plugin that has a package.json and no lockfile. Return None if unlocked."""
        if not PIN_PACKAGES.get(self._host.config.plugins.get(copy.id)):
            self.drop_dependencies(copy.id)
            return None
        key = package_json.lock_key(copy.id)
        old = self._locked_tree(key)
        fits = old and package_json.matches_manifest(old.pin, copy)
        if fits and not newest:
            return old
        if is_locking_packages(self._host) and may_resolve:
            with self.recording_failure(key), progress(f"Resolving the dependencies of {copy.id}"):
                tree = await package_json.resolve(self._host, copy, newest=newest)
                if tree != old:
                    self.changes[key] = tree
                return tree
        if fits:
            return old
        self.drop_dependencies(copy.id)
        return None

    def drop_dependencies(self, name: str) -> None:
        """Unpin the tree of a plugin's package.json."""
        key = package_json.lock_key(name)
        self.changes.pop(key, None)
        if key in self._pins:
            self.changes[key] = None

    async def lock_everything(self) -> None:
        """Resolve and install the trees of all enabled plugins and servers, and unpin those of removed ones."""
        host = self._host
        for entry in host.plugins.values():
            if entry.enabled:
                await self.resolve(entry)
        for name, copy in pinned_copies(host).items():
            if not coverage.has_loose_dependencies(copy):
                self.drop_dependencies(name)
            elif host.config.plugins[name].enabled:
                tree = await self.resolve_dependencies(copy, newest=False)
                if tree and not package_json.is_installed(tree.pin, copy):
                    with self.recording_failure(package_json.lock_key(name)):
                        await package_json.install(host, copy, store.read_inventory(copy.folder, "pinned"), tree)
        if all(item.plugin in host.plugins for item in host.diagnostics if item.broken):  # a rejected plugin has no id
            for name in set(map(owner_of, self._pins)) - {*host.plugins, *host.config.plugins}:
                self.drop(name)
        await self.install()

    async def install(self) -> None:
        """Install the servers' trees that were resolved, and note their folders. A failure is only recorded."""
        for server, tree in self._to_install:
            with self.recording_failure(server.key):
                try:
                    self.folders[server.key] = await managers.install(self._host, server, tree)
                except uv.NeedsBuild:
                    await self._require_consent(server, "a package has no wheel for this machine, and must be built.")
                    tree = self.changes[server.key] = _with_allowed_scripts(tree, [ALLOW_BUILDS])
                    self.folders[server.key] = await managers.install(self._host, server, tree)

    def tree_of(self, key: str) -> Tree | None:
        """Return the tree that was resolved for a server."""
        return next((tree for server, tree in self._to_install if server.key == key), None)

    async def describe_newer_releases(self) -> list[str]:
        """Describe each server whose package has a newer release than its command line allows."""
        lines = []
        for server, tree in self._to_install:
            request, version = server.request, tree.pin.version
            if not request.limits_version:
                continue
            manager = npm if request.installer == "npm" else uv
            try:
                with tempfile.TemporaryDirectory() as scratch:
                    newest = await manager.newest_version(request, registry_for(self._host, server), Path(scratch))
            except Fault as fault:
                cause = self._host.secrets.mask(str(fault))
                lines.append(f"{server.key}: the registry did not say whether {version} is the newest: {cause}")
                continue
            if newest != version and _release(newest) >= _release(version):
                step = (
                    f"To take it, change that in {self._host.config.file_of('servers', server.key, 'args').name}, "
                    f"and run `agenthost update {server.key}`."
                    if server.entry.bare
                    else "The plugin names that version, so it moves when the plugin does."
                )
                lines.append(
                    f"{server.key}: a newer release, {newest}, exists, but `{request.packages[0]}` "
                    f"holds it at {version}. {step}"
                )
        return lines

    def describe(self) -> list[str]:
        """Describe the changes for the user, line by line."""
        lines = []
        for key, tree in self.changes.items():
            old = self._locked_tree(key)
            if tree is None:
                lines.append(f"{key}: its packages are no longer pinned")
            elif old is None or old.pin.installer != tree.pin.installer:
                first = f"{tree.pin.title}, in " if tree.pin.version else ""
                lines.append(f"{key}: {first}a tree of {count_text(len(_versions_by_package(tree)), 'package')}")
            else:
                lines += [f"{key}: its packages change", *(f"  {line}" for line in _describe_difference(old, tree))]
        return lines

    def save(self) -> None:
        records.save(self._host, self.changes)

    def require_success(self) -> None:
        if self.failures:
            causes = "\n".join(f"{key}: {cause}" if "/" in key else cause for key, cause in self.failures.items())
            raise Fault(f"{causes}\nNothing was changed.")

    def warn_of_failures(self) -> None:
        for key, cause in self.failures.items():
            notice(f"warning: {key}: its packages are not locked: {cause}\nFix that, and run `agenthost lock`.")


def _with_allowed_scripts(tree: Tree, names: list[str]) -> Tree:
    """Return the tree, with the install scripts of these packages allowed too."""
    return Tree(tree.pin._replace(scripts=sorted({*tree.pin.scripts, *names})), tree.files)


def _release(version: str) -> list[int]:
    """Return the numbers that a version starts with, by which releases are ordered."""
    return [int(part) for part in re.split(r"[^\d.]", version)[0].split(".") if part]


def _versions_by_package(tree: Tree) -> dict[str, str]:
    found = defaultdict(set)
    for name, version in (npm if tree.pin.installer == "npm" else uv).versions(tree.files):
        found[name].add(version)
    return {name: ", ".join(sorted(versions)) for name, versions in found.items()}


def _describe_difference(old: Tree, new: Tree) -> list[str]:
    before, after = _versions_by_package(old), _versions_by_package(new)
    names = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
    lines = [f"{name}: {before.get(name, 'none')} -> {after.get(name, 'none')}" for name in names]
    if not lines and old.files != new.files:
        lines.append("no version moves, but hashes or other details differ: read the diff before you commit it")
    if old.pin.scripts != new.pin.scripts:
        lines.append(f"install scripts run for: {', '.join(new.pin.scripts) or 'none'}")
    return lines or [f"they are now asked for as {' '.join(new.pin.request)}"]

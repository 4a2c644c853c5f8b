"""Resolves and installs a tree of npm packages, which is stored as a package.json and a package-lock.json."""

import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agenthost.builtin_plugins.lock._packages.launchers import Request
from agenthost.builtin_plugins.lock._packages.lockable import Registry
from agenthost.builtin_plugins.lock._packages.records import Tree, TreePin, digest, read_file, read_files
from agenthost.builtin_plugins.support.archives import unpack_package
from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.urls import redact_urls
from agenthost.hookspecs import Fault

# These outrank the user's .npmrc and a plugin's, which must not change what is written, or run anything.
_COMMON = ("--ignore-scripts", "--include=optional", "--install-strategy=hoisted", "--global=false", "--prefix=.")
_RESOLVE = (
    *("npm", "install", "--package-lock-only", "--package-lock", "--lockfile-version=3", "--prefer-online"),
    *("--omit-lockfile-registry-resolved", "--save", "--git=git", *_COMMON),
)
_INSTALL = (
    *("npm", "ci", "--bin-links", *_COMMON),
    "--prefer-online",  # a cached list of a package's versions may be older than the lock
    "--before=9999-01-01",  # asks for the form of that list which `npx` caches, so that an offline cache serves
)
_REBUILD = ("npm", "rebuild", "--prefix=.", "--ignore-scripts=false", "--bin-links", "--rebuild-bundle")
_PACK = ("npm", "pack", "--ignore-scripts=false")
# npm answers from its cache where the registry is down, and `update` would take that for the newest.
_EMPTY_CACHE = "--cache=.agenthost-cache"
# npm 12 runs a dependency's scripts only if `allowScripts` in package.json lists it, or with this setting. It is given
# as a variable, which older releases ignore, and only where the person has agreed to every script that can then run.
ALLOW_SCRIPTS = {"npm_config_dangerously_allow_all_scripts": "true"}
# npm 10 runs `prepare` for a folder or a git source in spite of `ignore-scripts`, so its shell becomes one that does
# nothing. A plugin's own .npmrc could also name any program as git.
NO_SCRIPTS = {"npm_config_ignore_scripts": "true", "npm_config_script_shell": "true", "npm_config_git": "git"}


async def resolve(request: Request, registry: Registry, folder: Path, *, newest: bool) -> Tree:
    """Resolve a request into a tree, in an empty folder, without running any script."""
    (folder / "package.json").write_text('{\n  "name": "agenthost-server",\n  "private": true\n}\n')
    options = ("--save-exact", "--save-prod", *request.options, *registry.options, *([_EMPTY_CACHE] if newest else []))
    await registry.run([*_RESOLVE, *options, "--", *request.packages], folder)
    files = read_files(folder, "npm")
    _require_hashes(files)
    root = _locked_packages(files).get(f"node_modules/{_requested_package_name(request, files)}", {})
    return Tree(TreePin("npm", request.words, digest(files), root.get("version", "")), files)


async def newest_version(request: Request, registry: Registry, folder: Path) -> str:
    """Return the version of the first package that its registry marks as the latest."""
    command = ["npm", "view", "--json", "--prefix=.", _EMPTY_CACHE, *registry.options, "--", request.name, "version"]
    return "".join(re.findall(r'"(\d[\w.+-]*)"', await registry.run(command, folder))[-1:])


async def resolve_folder(folder: Path, words: list[str], *, newest: bool) -> Tree:
    """Resolve the dependencies of a folder's own package.json into a tree."""
    manifest = read_file(folder / "package.json")
    await Registry().run([*_RESOLVE, _EMPTY_CACHE] if newest else _RESOLVE, folder)
    files = read_files(folder, "npm") | {"package.json": manifest}
    _require_hashes(files)
    return Tree(TreePin("npm", words, digest(files)), files)


def _locked_packages(files: Mapping[str, str]) -> dict[str, Any]:
    """Return the entries of package-lock.json, by their paths under node_modules."""
    listed = load_json(files["package-lock.json"])["packages"]
    return {path: package for path, package in listed.items() if "node_modules/" in path}


def _package_name(path: str) -> str:
    """Return the name of the package at a path under node_modules."""
    return path.rpartition("node_modules/")[2]


def _require_hashes(files: Mapping[str, str]) -> None:
    """Raise `Fault` if a locked package has no hash or commit, or has a login or a query in its address."""
    for path, package in _locked_packages(files).items():
        address = package.get("resolved", "")
        if redact_urls(address) != address:
            raise Fault(
                f"`{_package_name(path)}` comes from an address with a login or a query, which no lock may hold."
            )
        is_within = package.get("inBundle") or package.get("link")
        if not (package.get("integrity") or is_within or re.fullmatch(r"git.*#[0-9a-f]{40,}", address)):
            raise Fault(f"the registry gives no hash for `{_package_name(path)}`. Use one that does.")


def versions(files: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return each package's name and version, with its commit if it comes from git."""
    return [
        (_package_name(path), package.get("version", "") + "".join(re.findall(r"#\w{12}", package.get("resolved", ""))))
        for path, package in _locked_packages(files).items()
    ]


def packages_with_scripts(files: Mapping[str, str]) -> list[str]:
    return sorted(
        {_package_name(path) for path, package in _locked_packages(files).items() if package.get("hasInstallScript")}
    )


def _git_addresses(files: Mapping[str, str]) -> dict[str, str]:
    """Return the address of each package that comes from git, by its path under node_modules."""
    addresses = {path: package.get("resolved", "") for path, package in _locked_packages(files).items()}
    return {path: address for path, address in addresses.items() if address.startswith("git")}


def packages_from_git(files: Mapping[str, str]) -> list[str]:
    """Return the packages that come from git. Their `prepare` script builds them, so they always need consent."""
    return sorted(set(map(_package_name, _git_addresses(files))))


async def install(tree: Tree, options: Sequence[str], registry: Registry, folder: Path) -> None:
    """Install a tree with `npm ci`, and then run only the scripts that its pin allows."""
    _require_hashes(tree.files)
    if not set(packages_from_git(tree.files)) <= set(tree.pin.scripts):
        raise Fault("it has a package from git that nobody agreed to build. Run `agenthost lock --allow-scripts`.")
    names = _to_rebuild(tree)
    await registry.run([*_INSTALL, *options, *registry.options], folder)
    await _build_from_git(tree, registry, folder)
    if names:
        await registry.run([*_REBUILD, "--", *names], folder, **ALLOW_SCRIPTS)


def _to_rebuild(tree: Tree) -> list[str]:
    """Name the packages to give to `npm rebuild`, so that it runs the agreed scripts and no others.

    npm rebuilds a package together with all those that it bundles, and npm 12 reaches a bundled one in no other way.
    """
    packages, agreed = _locked_packages(tree.files), set(tree.pin.scripts)
    families = defaultdict(set)
    for path, package in packages.items():
        owner = path
        while packages.get(owner, {}).get("inBundle"):
            owner = owner.rpartition("/node_modules/")[0]
        if package.get("hasInstallScript") or _package_name(path) in agreed:
            families[_package_name(owner)].add(_package_name(path))
    chosen = {owner: names for owner, names in families.items() if names & agreed}
    for owner, names in chosen.items():
        others = ", ".join(sorted(names - agreed))
        if others:
            raise Fault(
                f"npm can run the scripts in `{owner}` only together with those of {others}, "
                "to which nobody has agreed. Run `agenthost lock --allow-scripts`."
            )
    return sorted(chosen)


async def _build_from_git(tree: Tree, registry: Registry, folder: Path) -> None:
    """Replace each package from git with what its `prepare` script builds. npm 10 has done so as it fetched them."""
    addresses = {folder / path: address for path, address in _git_addresses(tree.files).items()}
    if not addresses or int((await registry.run(["npm", "--version"], folder)).partition(".")[0]) < 11:
        return
    for place in filter(Path.is_dir, addresses):  # an optional package may be absent
        with tempfile.TemporaryDirectory() as temporary:
            scratch = Path(temporary).resolve()
            command = [*_PACK, f"--pack-destination={scratch}", *registry.options, "--", addresses[place]]
            # For the build, npm installs the package's dependencies with a second npm, which must run no script.
            # It hands its own option down in lower case, so the variable in upper case is the one that counts there.
            await registry.run(command, folder, NPM_CONFIG_IGNORE_SCRIPTS="true")
            unpack_package(next(scratch.glob("*.tgz")), scratch / "files")
            shutil.copytree(scratch / "files", place, dirs_exist_ok=True)


def _requested_package_name(request: Request, files: Mapping[str, str]) -> str:
    return request.name or next(iter(load_json(files["package.json"]).get("dependencies", {})), "")


def programs(request: Request, folder: Path) -> tuple[str, list[str]]:
    """Return the name of the program that npx would choose, and the names of all of the first package's."""
    files = read_files(folder, "npm")
    name = _requested_package_name(request, files)
    package = _locked_packages(files).get(f"node_modules/{name}", {})
    listed = package.get("bin", {})
    own = package.get("name", name).rpartition("/")[2]
    return next(iter(listed)) if len(set(listed.values())) == 1 else own, sorted(listed)

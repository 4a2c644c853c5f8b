"""Resolves and installs a tree of Python packages, which is stored as a requirements.txt for every platform."""

import re
import sys
from collections.abc import Mapping
from importlib.metadata import Distribution, distributions
from pathlib import Path

from agenthost.builtin_plugins.lock._packages.launchers import Request
from agenthost.builtin_plugins.lock._packages.lockable import Registry
from agenthost.builtin_plugins.lock._packages.records import (
    ALLOW_BUILDS,
    Tree,
    TreePin,
    digest,
    programs_folder,
    read_files,
)
from agenthost.builtin_plugins.support.programs import ProgramFailed
from agenthost.builtin_plugins.support.urls import redact_urls
from agenthost.hookspecs import Fault

# The ranges to try, starting from the oldest Python that runs agenthost, so the tree installs for every teammate.
_PYTHONS = tuple(f">=3.{minor}" for minor in range(11, max(14, sys.version_info.minor) + 1))
_COMPILE = ("uv", "pip", "compile", "--universal", "--generate-hashes", "--no-header", "--no-annotate", "--upgrade")
_LINE = re.compile(
    r"(?P<name>\w[\w.-]*)(\[[\w.,-]*\])?"
    r"(==(?P<version>[\w.!+-]+)| @ (?P<url>(git\+ssh|git\+https?|https?)://\S+))"
    r"( ;[\w.'\"<>=!~()* -]+?)?(?P<hashes>( +--hash=\w+:\w+)*)"
)
_NEEDS_BUILD = r"(?i)building (from source|source distributions)[^.]*disabled|no\s+usable\s+wheels|no-build"


class NeedsBuild(Fault):
    """A package has no wheel, so even finding its dependencies would run its code."""


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _parse_requirements(files: Mapping[str, str]) -> list[re.Match[str]]:
    """Parse requirements.txt. Only pinned requirements are accepted, since an option could name another index."""
    matches = []
    for line in filter(str.strip, files["requirements.txt"].replace(" \\\n", " ").split("\n")):
        match = _LINE.fullmatch(line)
        if not match or redact_urls(line) != line or "--" in line[: match.start("hashes")].partition(" ;")[2]:
            raise Fault(f"`{redact_urls(line)[:200]}` is no pinned requirement that another machine could install.")
        if not (match["hashes"] or _commit(match)):
            raise Fault(f"the index gives no hash for `{match['name']}`. Use one that does.")
        matches.append(match)
    return matches


def _commit(line: re.Match[str]) -> str:
    """Return the git commit that a parsed requirement is pinned to, or an empty string."""
    match = re.fullmatch(r"git\+.*@([0-9a-f]{40,})(#.*)?", line["url"] or "")
    return match[1] if match else ""


def versions(files: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return each package's name, with its version, commit or URL."""
    return [(line["name"], line["version"] or _commit(line)[:12] or line["url"]) for line in _parse_requirements(files)]


def _requested_package_name(request: Request, files: Mapping[str, str]) -> str:
    address = re.sub(r"(\.git)?(@[^/]*)?(#.*)?$", "", request.packages[0], count=1)
    by_address = (line["name"] for line in _parse_requirements(files) if (line["url"] or "").startswith(address))
    return _normalize_name(request.name or next(by_address, ""))


async def resolve(request: Request, registry: Registry, folder: Path, *, may_build: bool) -> Tree:
    """Resolve a request into a tree, for the widest range of Pythons that share one version of the first package.

    That is the version that uvx would take with the host's own Python, if any supports it.
    """
    packages = list(request.packages)
    command = [*_COMPILE, "--quiet", "--python", sys.executable, *request.options, *registry.options]
    command += ["requirements.in"] if may_build else ["--no-build", "requirements.in"]
    pythons = [request.python] if request.python else list(_PYTHONS)
    while True:
        python = pythons.pop(0)
        (folder / "requirements.in").write_text("\n".join(packages), encoding="utf-8")
        try:
            text = await registry.run([*command, "--python-version", python.removeprefix(">=")], folder)
        except ProgramFailed as failure:
            if pythons and re.search(r"requested\s+Python\s+version", str(failure)):
                continue
            if not may_build and re.search(_NEEDS_BUILD, str(failure)):
                raise NeedsBuild(str(failure)) from None
            raise
        # The user's uv.toml may ask for the index to be written down.
        files = {"requirements.txt": re.sub(r"(?m)^(--|#).*\n|^\n", "", text)}
        first = _requested_package_name(request, files)
        found = [version for name, version in versions(files) if name == first]
        is_own = python == ">={}.{}".format(*sys.version_info)
        if len(found) > 1 and is_own and len(packages) == len(request.packages):
            packages.append(f"{first}=={found[0]}")
            pythons.insert(0, python)
        elif len(found) < 2 or not pythons:
            pin = TreePin(
                "uv", request.words, digest(files), "".join(found[-1:]), python, [ALLOW_BUILDS] if may_build else []
            )
            return Tree(pin, files)


async def newest_version(request: Request, registry: Registry, folder: Path) -> str:
    """Return the newest version of the first package that has a wheel."""
    (folder / "requirements.in").write_text(request.name, encoding="utf-8")
    command = [*_COMPILE, "--quiet", "--python", sys.executable, "--no-deps", "--no-build"]
    text = await registry.run([*command, *request.options, *registry.options, "requirements.in"], folder)
    return "".join(re.findall(r"(?m)^\w[\w.-]*==([\w.!+-]+)", text)[-1:])


def _interpreter(wanted: str) -> str:
    """Return the Python for uv to use: the host's own if it fits, which saves uv a search or a download."""
    version = tuple(map(int, wanted.removeprefix(">=").split(".")))
    own = tuple(sys.version_info[: len(version)])
    return sys.executable if own == version or (wanted.startswith(">=") and own > version) else wanted


async def install(tree: Tree, registry: Registry, folder: Path) -> None:
    """Install a tree into a new virtual environment in the folder."""
    # uv refuses a git source under --require-hashes. Without that, it still checks every hash that is given.
    hashes = "--verify-hashes" if any(map(_commit, _parse_requirements(tree.files))) else "--require-hashes"
    python = _interpreter(tree.pin.python)
    await registry.run(["uv", "venv", "--no-project", "--relocatable", "--python", python, "venv"], folder)
    # Copies, because a link would let a change to uv's cache change the tree.
    command = ["uv", "pip", "sync", "--python", str(folder / "venv"), hashes, "--link-mode=copy", "--compile-bytecode"]
    command += [] if ALLOW_BUILDS in tree.pin.scripts else ["--no-build"]
    try:
        await _run_sync([*command, *registry.options, "requirements.txt"], registry, folder)
    except ProgramFailed as failure:
        if ALLOW_BUILDS not in tree.pin.scripts and re.search(_NEEDS_BUILD, str(failure)):
            raise NeedsBuild(f"{failure}\nTo let it be built, run `agenthost lock --allow-scripts`.") from None
        raise


async def _run_sync(command: list[str], registry: Registry, folder: Path) -> None:
    """Run `uv pip sync`, and retry with --refresh if uv's cached list of versions is older than the lock.

    The first attempt uses the cache, so that it works while the index is down.
    """
    try:
        await registry.run(command, folder)
    except ProgramFailed as failure:
        if "No solution found" not in str(failure):
            raise
        await registry.run([*command, "--refresh"], folder)


def _distributions(name: str, folder: Path) -> list[Distribution]:
    """Find the packages of this name that are installed in a tree's virtual environment."""
    places = [*folder.glob("venv/*/site-packages"), *folder.glob("venv/*/*/site-packages")]
    return list(distributions(name=name, path=list(map(str, places)))) if name else []


def start_advice(request: Request, folder: Path) -> list[str]:
    """Return advice for a server that failed to start, if it got a newer major version of `mcp` than it names."""
    asked = "\n".join(line for package in _distributions(request.name, folder) for line in package.requires or ())
    bound = re.search(r"(?m)^mcp(?:\[.*\])? *\(?(?:>=? *(\d+)[\w.]*\)?)? *(;|$)", asked)
    oldest = int(bound[1] or 1) if bound else None
    return [
        f"It accepts any `mcp` from {oldest} on, and got {sdk.version}. If that is too new for it, put "
        f'"--with", "mcp<{oldest + 1}" before its name in `args`, and run `agenthost lock`.'
        for sdk in _distributions("mcp", folder)
        if oldest and int(sdk.version.partition(".")[0]) > oldest
    ]


def programs(request: Request, folder: Path) -> tuple[str, list[str]]:
    """Return the name of the program that uvx would choose, and the names of all of the first package's."""
    name = _requested_package_name(request, read_files(folder, "uv"))
    outside = (
        file for package in _distributions(name, folder) for file in package.files or () if file.parts[0] == ".."
    )
    listed = {
        file.name.removesuffix(".exe") for file in outside if file.parent.name == programs_folder("uv", folder).name
    }
    return request.name if request.name in listed else name, sorted(listed)

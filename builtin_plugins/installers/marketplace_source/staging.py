"""Stages a plugin that a marketplace lists, from the source that its entry names."""

import os
import posixpath
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from urllib.parse import quote, unquote, urljoin

from agenthost.builtin_plugins.installers import _git_sources as git
from agenthost.builtin_plugins.installers.marketplace_source.feeds import (
    Entry,
    Feed,
    Feeds,
    Package,
    marketplace_locations,
    stage_with_installer,
)
from agenthost.builtin_plugins.installers.marketplace_source.manifests import PARTS, apply_entry
from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.archives import unpack_package
from agenthost.builtin_plugins.support.downloads import Unreachable, require_https
from agenthost.builtin_plugins.support.files import PROJECT_FILES, resolve_within
from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.programs import ProgramFailed, npm_environment, run_program
from agenthost.builtin_plugins.support.sources import (
    drop_unportable,
    fetch_zip,
    local_path,
    warn_of_empty_submodules,
    wrapped_folder,
)
from agenthost.builtin_plugins.support.terminal import progress
from agenthost.builtin_plugins.support.urls import is_http_url, redact_urls, url_identity
from agenthost.hookspecs import Fault, Host, SourceRequest, Staged
from agenthost.host import did_you_mean

_COMPONENTS = (*PARTS, ".claude-plugin")
_RELEASE = r"\d\.\d|\A(v?\d+|[0-9a-f]{7,})\Z"  # a folder's name with a version in it, a build number, or a commit
# Do not add names to this set: that would change the digests in existing locks.
_LOCAL_ONLY = {".git", ".env", ".venv", "node_modules", "__pycache__"}


async def stage(request: SourceRequest, host: Host) -> Staged:
    """Look up NAME[@MARKETPLACE], fetch the files that its entry names, and add the entry's parts to them."""
    name, _, marketplace = request.source.partition("@")
    marketplace = marketplace or await _only_marketplace(host, name)
    pin = request.pin or {}
    feed = await host.shared(Feeds).read(marketplace, pin.get("marketplace_commit", ""))
    entry = feed.entries.get(name)
    if entry is None:
        cause = dict(feed.skipped).get(name)
        if cause:
            raise Fault(f"its entry cannot be used: {cause} Tell the marketplace's owner.")
        if name in feed.renames:
            new = feed.renames[name]
            step = f"It is now {new}@{marketplace}: add that." if new else "It was withdrawn."
            raise Fault(f"`{marketplace}` no longer lists it. {step}")
        raise Fault(f"`{marketplace}` does not list it.{did_you_mean(name, feed.entries)} See `agenthost search`.")
    policy = entry.data.get("policy")
    if request.pin is None and isinstance(policy, dict) and policy.get("installation") == "NOT_AVAILABLE":
        raise Fault(f"`{marketplace}` marks it as not available. Ask the marketplace's owner.")
    location = marketplace_locations(host)[marketplace]
    if entry.download or entry.archive:
        staged = await _stage_download(host, request, feed, entry)
    elif entry.npm:
        staged = await _stage_package(host, request, entry.npm, feed.url)
    elif entry.folder:
        staged = await _stage_folder(host, request, feed, location, entry.folder)
    else:
        staged = await _stage_repository(host, request, entry.git)
    staged = apply_entry(host, request, staged, entry)
    place = git.origin(location) if location.startswith("git+") else url_identity(location)
    return replace(
        staged,
        origin=f"marketplace:{place}#{name}",
        pin={**staged.pin, **({"marketplace_commit": feed.commit} if feed.commit else {})},
        source=f"{name}@{marketplace}",
    )


async def _only_marketplace(host: Host, name: str) -> str:
    """Return the name of the one marketplace that lists a plugin. Raise `Fault` if none does, or several do."""
    feeds = await host.shared(Feeds).read_all()
    having = [marketplace for marketplace, feed in feeds.items() if name in feed.entries or name in dict(feed.skipped)]
    if not having:
        known = [name for feed in feeds.values() for name in feed.entries]
        raise Fault(
            f"no marketplace lists it, and no folder of that name has a plugin.{did_you_mean(name, known)} "
            f"If it is a package, add it as npm:{name} or pypi:{name}."
        )
    if len(having) > 1:
        raise Fault(
            f"several marketplaces list it. Name one: {', '.join(f'{name}@{marketplace}' for marketplace in having)}."
        )
    return having[0]


async def _stage_download(host: Host, request: SourceRequest, feed: Feed, entry: Entry) -> Staged:
    """Stage an entry's zip or bundle. A pinned link is preferred, if it could be an earlier release."""
    url = entry.download or entry.archive
    link = (request.pin or {}).get("url", "")
    listed, feed_url = redact_urls(url), redact_urls(feed.url)
    pinned = urljoin(feed_url, link)
    if link and pinned != listed and _could_be_earlier_release(pinned, listed, feed_url):
        url = pinned
    if is_http_url(url):
        require_https(url, feed.url)
        link = redact_urls(url)
    else:
        if feed.root and not feed.is_local:
            resolve_within(local_path(host.config, url), feed.root, "the marketplace")
        link = posixpath.relpath(url, posixpath.dirname(feed.url))
    if entry.download:
        staged = await stage_with_installer(host, replace(request, source=url))
        return replace(staged, pin={**staged.pin, "url": link})
    # The entry's hash is for the release that it lists now. An earlier release is checked by its pinned digest.
    lost = await fetch_zip(host, url, request.into, entry.sha256 if url == entry.archive else "")
    folder = wrapped_folder(request.into)
    staged = Staged(request.into if folder.name in _COMPONENTS else folder, "", {"url": link})
    return drop_unportable(host, request, staged, lost)


async def _stage_folder(host: Host, request: SourceRequest, feed: Feed, location: str, folder: str) -> Staged:
    """Stage a plugin that is a folder within the marketplace. The pinned folder is preferred, if it exists."""
    if feed.root is None:
        raise Fault("its files are in the marketplace's repository. Add that marketplace as `git+URL` instead.")
    pinned = (request.pin or {}).get("path", folder)
    if feed.commit and (feed.root / ".gitmodules").exists():
        staged = await _stage_with_submodules(host, request, feed, location, pinned)
        if staged:
            return staged
    if feed.root.joinpath(*trees.safe_path_parts(pinned)).is_dir():
        folder = pinned
    path = resolve_within(feed.root / folder, feed.root, "the marketplace")
    if not path.is_dir():
        raise Fault(f"the marketplace has no folder `{folder}`. Tell its owner.")
    if request.pin is None and not feed.commit:
        warn_of_empty_submodules(host, path, feed.root)
    lost = _copy_checkout(path, request.into, feed.root)
    return drop_unportable(host, request, Staged(request.into, "", {"path": folder}, checked_out=not feed.commit), lost)


async def _stage_with_submodules(
    host: Host, request: SourceRequest, feed: Feed, location: str, folder: str
) -> Staged | None:
    """Stage a folder of a git marketplace with its submodules. Return None if it has none."""
    if request.pin is not None and not any(step.startswith("submodule:") for step in request.pin):
        return None
    url, ref, subdir = git.parse_source(await git.expand_source(host, location))
    source = f"git+{url}@{quote(ref or 'HEAD')}#{quote(posixpath.join(subdir, folder))}"
    _, exported = await git.export(host, request, source, feed.commit)
    if exported.submodules:
        staged = Staged(request.into, "", {"path": folder, **exported.submodules})
        return drop_unportable(host, request, staged, exported.lost)
    shutil.rmtree(request.into)
    request.into.mkdir()
    return None


async def _stage_repository(host: Host, request: SourceRequest, source: str) -> Staged:
    commit = (request.pin or {}).get("commit")
    if commit:
        # The entry may have moved on to a later commit, which would outrank the pin.
        source = re.sub(r"@([0-9a-f]{40})#", lambda listed: listed[0] if listed[1] == commit else "@HEAD#", source)
    return await stage_with_installer(host, replace(request, source=source))


def _could_be_earlier_release(pinned: str, listed: str, feed: str) -> bool:
    """Return whether a pinned link may be followed, as an earlier release of the link that is listed now.

    It must be under the feed's folder, or match the listed link's folders but for those that name a release. The rule
    can be loose, since the digest must still match, and no secret depends on it.
    """
    if ".." in unquote(pinned).replace("\\", "/").split("/"):
        return False
    return pinned.startswith(urljoin(feed, ".")) or _folders_without_release(pinned) == _folders_without_release(listed)


def _folders_without_release(url: str) -> list[str]:
    """Return a URL's folders, with an empty string for each one that names a release."""
    steps = url.split("/")[:-1]
    return steps[:3] + ["" if re.search(_RELEASE, step) else step for step in steps[3:]]


async def _stage_package(host: Host, request: SourceRequest, package: Package, listed_at: str) -> Staged:
    """Download and unpack a package with `npm pack`, and run none of its scripts. `listed_at` is its feed's URL."""
    spec = package._replace(version=(request.pin or {}).get("npm_version", package.version)).spec()
    command = ["npm", "pack", "--json", "--ignore-scripts"]
    if package.registry:
        require_https(package.registry, listed_at)
        command.append(f"--registry={package.registry}")
    await host.require_trust()
    with tempfile.TemporaryDirectory(dir=request.into.parent) as folder, progress(f"Fetching {spec}") as show:
        try:
            output = await run_program([*command, "--", spec], Path(folder), npm_environment(), show=show)
        except ProgramFailed as failure:
            raise Unreachable(f"{failure}\nCheck that your npm registry has {spec}.") from None
        lost = unpack_package(next(Path(folder).glob("*.tgz")), request.into)
    report = load_json(output)
    packed = report[0] if isinstance(report, list) else report[package.name]
    return drop_unportable(host, request, Staged(request.into, "", {"npm_version": packed["version"]}), lost)


def _files_to_copy(
    folder: Path, around: Path, prefix: str = "", hops: int = trees.MAX_LINK_DEPTH
) -> Iterator[tuple[str, Path]]:
    """Yield each file's name and path. A link to elsewhere in `around` is replaced by its target's files.

    Plugins of one marketplace share files that way.
    """
    for name in trees.walk(folder):
        path, target = folder / name, trees.follow_links(folder / name)
        if _is_local_only(name):
            continue
        if not (hops and target.is_relative_to(around) and target.exists()) or target.is_relative_to(folder):
            yield prefix + name, path
        elif not _is_local_only(target.relative_to(around).as_posix()):
            name = prefix + name
            yield from _files_to_copy(target, around, f"{name}/", hops - 1) if target.is_dir() else [(name, target)]


def _is_local_only(name: str) -> bool:
    """Return whether a path belongs to one machine or project, as .git and .env do, and not to the plugin."""
    return name.partition("/")[0] in PROJECT_FILES or any(
        part in _LOCAL_ONLY or trees.is_clutter(part) for part in name.split("/")
    )


def _copy_checkout(folder: Path, into: Path, around: Path) -> list[str]:
    """Copy a folder of the work tree `around`, and return the names that could not be written.

    Files that belong to one machine or project are left out.
    """
    lost = []
    files = dict(islice(_files_to_copy(folder, around), trees.MAX_ENTRIES + 1))
    trees.check_size(len(files), sum(path.lstat().st_size for path in files.values()))
    for name, path in files.items():
        mode = path.lstat().st_mode
        if trees.leaves_folder(name) or (stat.S_ISLNK(mode) and not trees.write_entry(into, name, os.readlink(path))):
            lost.append(name)
        elif stat.S_ISREG(mode):
            with path.open("rb") as file:
                if not trees.write_entry(into, name, file, mode):
                    lost.append(name)
    return lost

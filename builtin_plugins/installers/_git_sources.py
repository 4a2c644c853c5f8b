"""Parses git sources and the addresses of forges, such as GitHub and GitLab, and stages the commit that one names."""

import os
import re
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from agenthost.builtin_plugins.installers._git_repository import AUTHORITY, Export, Repository, git_environment
from agenthost.builtin_plugins.support.downloads import Unreachable, require_https
from agenthost.builtin_plugins.support.programs import ProgramFailed
from agenthost.builtin_plugins.support.sources import ARCHIVE_SUFFIXES, drop_unportable
from agenthost.builtin_plugins.support.terminal import progress
from agenthost.builtin_plugins.support.trees import safe_path_parts
from agenthost.builtin_plugins.support.urls import is_http_url, redact_urls
from agenthost.hookspecs import Config, Fault, Host, SourceRequest, Staged

OWNER_AND_REPOSITORY = r"\w[\w.-]*/[\w.-]+"
_SITES = {"github": "github.com", "gh": "github.com", "gitlab": "gitlab.com", "bitbucket": "bitbucket.org"}
_KNOWN = r"(?:github\.com|gitlab\.com|bitbucket\.org|codeberg\.org)"
_OWNER_PATH = r"/[^/]+/[^/]+"
# Pages that show a folder or a file: the repository, then its ref and path.
_PAGES = (
    r"(https?://[^/]+/.+?)/-/(?:tree|blob|raw|commit|tags)/(.+)",  # GitLab, on any host
    rf"(https?://[^/]+{_OWNER_PATH})/(?:src|raw)/(?:branch|tag|commit)/(.+)",  # Gitea and Forgejo, on any host
    rf"(https://(?:[^/@]*@)?github\.[^/]+{_OWNER_PATH})/(?:tree|blob|raw|commit|releases/tag)/(.+)",
    rf"(https://(?:[^/@]*@)?bitbucket\.org{_OWNER_PATH})/src/(.+)",
)
_REPOSITORIES = (
    rf"https://(?:[^/@]*@)?{_KNOWN}/(?!api/)[^/]+/[^/@]+",
    r"https://gitlab\.com/(?!api/)(?!.*/(?:-|uploads)/)[^@]+/[^@]+",
    r"https?://[^/]+/[^@]+(?:\.git|/_git/[^/@]+)",
    r"ssh://[^/]+/[^@]+",
    r"\w[\w.-]*@[\w.-]+:[^@]+",
)
_MANIFEST_FOLDER = r"(\.(\w+-)?plugin|\.github/plugin|\.agents/plugins)/"
# Files whose page stands for the folder that they describe.
_STANDS_FOR_FOLDER = re.compile(
    rf"(^|/)(SKILL\.md|README\.md|manifest\.json|({_MANIFEST_FOLDER})?(plugin|marketplace)\.json)$"
)
_COMMIT = re.compile(r"[0-9a-f]{40}")


class GitAddress(NamedTuple):
    """A repository's URL, with an optional ref and folder."""

    url: str
    ref: str = ""
    folder: str = ""
    ref_and_folder: str = ""  # joined, as in a page's URL. A ref may contain `/`, so splitting needs the remote


def parse_forge_address(source: str) -> GitAddress | None:
    """Parse the address of a repository or of one of its pages. Return None for anything else, `git+` too."""
    address, _, fragment = source.partition("#")
    address = address.partition("?")[0].rstrip("/")
    if address.lower().endswith(ARCHIVE_SUFFIXES):
        return None
    short = re.fullmatch(rf"({'|'.join(_SITES)}):({OWNER_AND_REPOSITORY})(?:/([^@]*))?(?:@(.+))?", address)
    if short:
        site, repository, folder, ref = short.groups("")
        return GitAddress(f"https://{_SITES[site]}/{repository}", ref, _STANDS_FOR_FOLDER.sub("", fragment or folder))
    address = re.sub(rf"^(?:https?://)?(?:www\.)?({_KNOWN}/)", r"https://\1", address)
    address = re.sub(rf"^https://raw\.githubusercontent\.com({_OWNER_PATH})/", r"https://github.com\1/raw/", address)
    for pattern in _PAGES:
        page = re.fullmatch(pattern, address)
        if page:
            ref_and_path = re.sub(r"^refs/(heads|tags)/", "", unquote(page[2]))
            return GitAddress(page[1], ref_and_folder=_STANDS_FOR_FOLDER.sub("", ref_and_path))
    for pattern in _REPOSITORIES:
        whole = re.fullmatch(rf"({pattern})(?:@(.+))?", address)
        if whole:
            return GitAddress(whole[1], whole[2] or "", "" if fragment == "readme" else fragment)
    return None


def is_repository(config: Config, source: str) -> bool:
    """Return whether a source names a git repository. An existing folder of the same name wins."""
    return source.startswith("git+") or (
        parse_forge_address(source) is not None and not os.path.isdir(config.resolve(source))
    )


def parse_source(source: str) -> tuple[str, str, str]:
    """Split a `git+` source into its URL, its ref and its subdirectory."""
    address, _, subdir = source.removeprefix("git+").partition("#")
    authority = AUTHORITY.match(address)
    start = authority.end() if authority else 0
    at = address.find(".git@", start) + 4 if ".git@" in address[start:] else address.rfind("@", start)
    url, ref = (address, "") if at < 0 else (address[:at], unquote(address[at + 1 :]))
    if not url or url.startswith("-") or re.search(r"^[-+]|[\0-\x20:^~*?\[\\]", ref):
        raise Fault("not a usable git source. Write it as git+URL[@ref][#subdir].")
    return url, ref, "/".join(safe_path_parts(unquote(subdir).removeprefix("subdirectory=").lstrip("/")))


def origin(source: str) -> str:
    """Return a git source's origin, which is the same at every ref."""
    url, _, subdir = parse_source(source)
    return f"git+{redact_urls(url).rstrip('/').removesuffix('.git')}{'#' if subdir else ''}{subdir}"


@asynccontextmanager
async def _scratch_repository(host: Host, url: str, scratch: Path | None = None) -> AsyncIterator[Repository]:
    """Create a temporary repository that fetches from the URL. In the block, git's failures become `Unreachable`."""
    if is_http_url(url):
        require_https(url)
    await host.require_trust()
    remote = url if AUTHORITY.match(url) else str(host.config.resolve(url))
    with tempfile.TemporaryDirectory(dir=scratch) as folder, progress(f"Fetching {redact_urls(url)}") as show:
        repository = Repository(Path(folder), remote, git_environment(host, url), host.person is not None, show)
        await repository.create()
        try:
            yield repository
        except ProgramFailed as failure:
            advice = "Check the URL and the ref. A private repository needs a credential helper or an SSH key."
            raise Unreachable(f"{failure}\n{advice}") from None


async def expand_source(host: Host, source: str) -> str:
    """Convert a forge's address into git+URL[@ref][#subdir]. Any other source stays as it is."""
    place = parse_forge_address(source)
    if place is None:
        return source
    url, ref, folder, ref_and_folder = place
    if "/" in ref_and_folder:
        async with _scratch_repository(host, url) as repository:
            ref, folder = await repository.split_ref(ref_and_folder)
    elif ref_and_folder:
        ref = ref_and_folder
    return f"git+{url}{'@' if ref else ''}{quote(ref)}{'#' if folder else ''}{quote(folder)}"


async def export(host: Host, request: SourceRequest, source: str, pinned: str) -> tuple[str, Export]:
    """Write a git source's files into the request's folder, and return their commit and the finished `Export`."""
    url, ref, subdir = parse_source(source)
    pinned = "" if _COMMIT.fullmatch(ref) else pinned
    if pinned and not _COMMIT.fullmatch(pinned):
        raise Fault(f"the pinned commit `{pinned}` is not a commit id. Run `agenthost update`.")
    async with _scratch_repository(host, url, request.into.parent) as repository:
        commit = await repository.fetch_commit(ref, pinned)
        exported = Export(host, request)
        if not await exported.copy(repository, commit, subdir):
            raise Fault(f"commit {commit[:12]} has no folder `{subdir}`. Check what follows the #.")
    return commit, exported


async def stage(request: SourceRequest, host: Host) -> Staged:
    """Write a git source's files into the request's folder, at the pinned commit if there is one."""
    source = await expand_source(host, request.source)
    commit, exported = await export(host, request, source, (request.pin or {}).get("commit", ""))
    staged = Staged(request.into, origin(source), {"commit": commit, **exported.submodules}, source)
    return drop_unportable(host, request, staged, exported.lost)


async def newer_tag(host: Host, source: str) -> str:
    """Return the highest tag that is named like the source's, as `v2.0` is like `v1.4`, if its version is higher."""
    url, ref, _ = parse_source(await expand_source(host, source))
    named = re.fullmatch(r"(.*?)(\d+(?:\.\d+)*)", ref)
    if not named or _COMMIT.fullmatch(ref):
        return ""
    async with _scratch_repository(host, url) as repository:
        listing = (await repository.git("ls-remote", "--tags", "--refs", "--", repository.url)).decode(errors="replace")
    versions = re.findall(rf"(?m)\trefs/tags/{re.escape(named[1])}(\d{{1,30}}(?:\.\d{{1,30}})*)$", listing)
    newest = max([named[2], *versions], key=lambda version: list(map(int, version.split("."))))
    return "" if newest == named[2] or named[2] not in versions else f"{named[1]}{newest}"

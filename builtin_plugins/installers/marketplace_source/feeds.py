"""Reads marketplaces: Spektral's feeds, and the marketplace.json of Claude Code, Codex, Cursor and Copilot."""

import io
import json
import os
import posixpath
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urljoin

from agenthost.builtin_plugins.installers import _git_sources as git
from agenthost.builtin_plugins.installers._git_sources import OWNER_AND_REPOSITORY, is_repository, parse_forge_address
from agenthost.builtin_plugins.installers._registry import is_registry_setting
from agenthost.builtin_plugins.installers.marketplace_source import MARKETPLACES
from agenthost.builtin_plugins.support.downloads import download
from agenthost.builtin_plugins.support.files import read_bytes, resolve_within
from agenthost.builtin_plugins.support.json_data import load_json, text_at
from agenthost.builtin_plugins.support.sources import is_marketplace_name, local_path, path_for_config, prefix_errors
from agenthost.builtin_plugins.support.trees import safe_path_parts
from agenthost.builtin_plugins.support.urls import is_http_url, redact_urls
from agenthost.hookspecs import Config, Fault, Host, Json, SourceRequest, Staged, StopRun, UsageFault
from agenthost.host import did_you_mean

DEFAULT = "default"
BUILT_IN = "built-in"
MAX_BYTES = 16 << 20
_FOLDERS = (".claude-plugin", ".agents/plugins", ".cursor-plugin", ".github/plugin")
_FILES = (*(f"{folder}/marketplace.json" for folder in _FOLDERS), "marketplace.json", "plugins.json")
# npm would take anything else for a folder, a tarball or a repository, whose scripts it runs.
_NPM_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*")
_NPM_VERSION = re.compile(r"(?!\.)[\w.+*^~<>=| -]*")
_NPM_TARBALL = re.compile(r"(?i).*\.(tgz|tar|tar\.gz)")


class Package(NamedTuple):
    """An npm package that an entry gives as its source."""

    name: str
    version: str = ""  # or a range, or a tag
    registry: str = ""

    def spec(self) -> str:
        """Return NAME@VERSION for npm. Raise `Fault` if npm could take it for anything but a registry's package."""
        usable = _NPM_NAME.fullmatch(self.name) and _NPM_VERSION.fullmatch(self.version)
        if not usable or _NPM_TARBALL.fullmatch(self.version.strip()):
            raise Fault("its source has no usable npm `package` and `version`.")
        return f"{self.name}@{self.version or 'latest'}"


@dataclass(frozen=True)
class Entry:
    """A plugin that a marketplace lists. One of `download`, `archive`, `folder`, `git` and `npm` says where it is."""

    name: str
    data: Json
    download: str = ""  # an absolute URL
    folder: str = ""  # within the marketplace
    git: str = ""  # a git source
    archive: str = ""  # an absolute URL, like `download`, but the zip needs no manifest
    sha256: str = ""  # of the archive, if it is given
    npm: Package | None = None


@dataclass
class Feed:
    """A marketplace's list of plugins, and where it was read from."""

    url: str  # of the JSON file: a file:// URL where it is on disk
    root: Path | None  # the folder that relative sources start from, where it is on disk
    is_local: bool  # whether it is on this machine, and so may name local files
    commit: str = ""
    renames: Json = field(default_factory=dict)  # maps an old name to its new one, or to None if it was removed
    entries: dict[str, Entry] = field(default_factory=dict)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # each invalid entry's name, and what is wrong


def marketplace_locations(host: Host) -> dict[str, str]:
    """Return each marketplace's URL or path, by its name."""
    declared = [entry for entry in MARKETPLACES.get(host.config).items() if not is_registry_setting(*entry)]
    return {DEFAULT: BUILT_IN} | {name: _resolve_location(host.config, name, location) for name, location in declared}


def _resolve_location(config: Config, name: str, location: str) -> str:
    """Resolve a relative path from the folder of the file that declares it, such as the user's own agent.toml."""
    folder = config.file_of("marketplaces", name).parent
    path = location.removeprefix("git+")
    if folder == config.project or ":" in path.partition("/")[0] or path.startswith("~") or location == BUILT_IN:
        return location
    return location.removesuffix(path) + (folder / path).as_posix()


class Feeds:
    """Reads a host's marketplaces, and caches each one."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._read: dict[tuple[str, str], Feed] = {}

    async def read(self, name: str, commit: str = "") -> Feed:
        """Read the marketplace with this name, at this commit if one is given."""
        known = marketplace_locations(self._host)
        if name not in known:
            raise Fault(
                f"there is no marketplace `{name}`.{did_you_mean(name, known)} Add it with `agenthost marketplace add`."
            )
        if (name, commit) not in self._read:
            with prefix_errors(f"marketplace `{name}`"):
                self._read[name, commit] = await read_feed(self._host, known[name], commit)
        return self._read[name, commit]

    async def read_all(self) -> dict[str, Feed]:
        """Read every marketplace. One that cannot be read is skipped, with a warning."""
        feeds = {}
        for name in marketplace_locations(self._host):
            try:
                feeds[name] = await self.read(name)
            except (StopRun, UsageFault):
                raise
            except Fault as fault:
                self._host.warn(str(fault))
        return feeds


async def location_for_config(host: Host, typed: str) -> str:
    """Convert a marketplace's typed location for agent.toml. As in other hosts, OWNER/REPO means GitHub."""
    is_short = re.fullmatch(rf"{OWNER_AND_REPOSITORY}(@.+)?", typed) and not typed.endswith(".json")
    if is_short and not os.path.exists(typed.partition("/")[0]):
        typed = f"github:{typed}"
    location = (
        typed if parse_forge_address(typed) and not os.path.exists(typed) else path_for_config(host.config, typed)
    )
    return await git.expand_source(host, location) if _is_in_git(host, location) else location


def _is_in_git(host: Host, location: str) -> bool:
    """Return whether a marketplace must be fetched with git. A raw JSON file on a forge is a plain download."""
    is_file = is_http_url(location) and re.search(r"\.json($|\?)", location) and "/blob/" not in location
    return is_repository(host.config, location) and not is_file


async def stage_with_installer(host: Host, request: SourceRequest) -> Staged:
    """Stage a repository or a download that a marketplace names, with whichever installer takes it."""
    work = host.hook.stage_source(request=request, host=host)
    if work is None:
        raise Fault(f"no loaded extension can fetch {redact_urls(request.source)}. See `agenthost extensions`.")
    staged: Staged = await work()
    return staged


async def read_feed(host: Host, location: str, commit: str = "") -> Feed:
    """Read the marketplace at a URL, in a git repository, or on disk."""
    if _is_in_git(host, location):
        location = await git.expand_source(host, location)
    if is_http_url(location):
        await host.require_trust()
        body = io.BytesIO()
        url = await download(location, body, MAX_BYTES)
        return _parse_entries(Feed(url, None, is_local=False), body.getvalue())
    if location.startswith("git+"):
        into = Path(host.resources.enter_context(tempfile.TemporaryDirectory(prefix="agenthost-"))).resolve() / "files"
        into.mkdir()
        # With a pin, even an empty one, no submodule is fetched. Each plugin fetches those that it needs.
        staged = await stage_with_installer(host, SourceRequest(location, into, {"commit": commit} if commit else {}))
        is_local = location.startswith(("git+file:", "git+/", "git+.", "git+~"))
        return _read_feed_in_folder(staged.path, is_local, staged.pin.get("commit", ""))
    path = Path(__file__).resolve().with_name("default") if location == BUILT_IN else local_path(host.config, location)
    if path.is_dir():
        return _read_feed_in_folder(path.resolve(), is_local=True)
    nested = next((folder for folder in _FOLDERS if path.parent.match(folder)), "")
    root = path.parents[len(safe_path_parts(nested))].resolve()
    with prefix_errors(str(path)):
        return _parse_entries(Feed(path.as_uri(), root, is_local=True), read_bytes(path, MAX_BYTES))


def _read_feed_in_folder(root: Path, is_local: bool, commit: str = "") -> Feed:
    file = next((file for file in _FILES if (root / file).exists()), None)
    if not file:
        raise Fault(f"it has none of {', '.join(_FILES)}. Check the location.")
    with prefix_errors(file):
        content = read_bytes(resolve_within(root / file, root, "the marketplace"), MAX_BYTES)
        return _parse_entries(Feed((root / file).as_uri(), root, is_local, commit), content)


def _parse_entries(feed: Feed, content: bytes) -> Feed:
    """Parse a marketplace's JSON into the feed, and return it. Invalid entries go into `skipped`."""
    try:
        data = load_json(content.decode(json.detect_encoding(content)))
    except ValueError as error:
        raise Fault(f"not valid JSON: {error}. Check the location; a git repository needs `git+URL`.") from None
    if not isinstance(data, dict) or not isinstance(data.get("plugins"), list):
        raise Fault('not a marketplace: it should hold { "plugins": [...] }. Check the location.')
    base = text_at(data.get("metadata"), "pluginRoot")
    if isinstance(data.get("renames"), dict):
        feed.renames = data["renames"]
    for index, item in enumerate(data["plugins"]):
        name = text_at(item, "id") or text_at(item, "name")
        try:
            if not is_marketplace_name(name) or "@" in name:
                raise Fault("it has no usable `id` or `name`.")
            if name in feed.entries:
                raise Fault("it is listed twice, and the first is used.")
            feed.entries[name] = _parse_entry(feed, name, item, base)
        except (Fault, ValueError) as error:
            feed.skipped.append((name or f"plugins[{index}]", str(error)))
    return feed


def _download_url(feed: Feed, link: str, key: str) -> str:
    """Resolve an entry's link against the feed's URL. A remote feed may not link to other files on this machine."""
    url = urljoin(feed.url, link)
    in_feed = feed.root is not None and url.startswith(f"{feed.root.as_uri()}/")
    if not link or not (is_http_url(url) or (url.startswith("file://") and (feed.is_local or in_feed))):
        raise Fault(f"its `{key}` is not a web address.")
    return url


def _parse_entry(feed: Feed, name: str, data: Json, base: str) -> Entry:
    """Work out where an entry's files are. `base` is the marketplace's `pluginRoot`, for relative folders."""
    link = text_at(data, "downloadUrl")
    if link:
        if not (text_at(data, "id") and text_at(data, "name")):
            raise Fault("it needs both `id` and `name`.")
        return Entry(name, data, download=_download_url(feed, link, "downloadUrl"))
    source = data.get("source")
    kind = "local" if isinstance(source, str) else text_at(source, "source")
    path = source if isinstance(source, str) else text_at(source, "path")
    if kind == "local" and path:
        folder = path if path.startswith("./") else posixpath.join(base, path)
        return Entry(name, data, folder="/".join(safe_path_parts(folder)) or ".")
    if kind == "archive":
        sha256 = text_at(source, "sha256")
        if isinstance(source, dict) and "sha256" in source and not re.fullmatch(r"[0-9A-Fa-f]{64}", sha256):
            raise Fault("its `sha256` is not 64 hexadecimal digits.")
        return Entry(name, data, archive=_download_url(feed, text_at(source, "url"), "url"), sha256=sha256)
    if kind == "npm":
        package = Package(*(text_at(source, key) for key in ("package", "version", "registry")))
        package.spec()
        return Entry(name, data, npm=package)
    if kind == "command":
        raise Fault(
            "its source is a command, whose output cannot be pinned. Run it, and add the folder that it prints."
        )
    if kind not in ("url", "git-subdir", "github"):
        raise Fault(f"the source `{kind}` is not supported." if kind else "it has no `downloadUrl` or `source`.")
    url = text_at(source, "repo" if kind == "github" else "url")
    if re.fullmatch(OWNER_AND_REPOSITORY, url):
        url = f"https://github.com/{url.removesuffix('.git')}.git"
    if not re.fullmatch(r"((https?|ssh)://|\w[\w.-]*@[\w.-]+:)[^#]+", url):
        if not (url and feed.root and feed.is_local):
            raise Fault("its source has no usable repository.")
        url = urljoin(f"{feed.root.as_uri()}/", url)
    ref = quote(text_at(source, "sha") or text_at(source, "ref") or "HEAD")
    return Entry(name, data, git=f"git+{url}@{ref}#{quote(path)}")

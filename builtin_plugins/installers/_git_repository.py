"""Fetches a commit into a scratch git repository, and copies a folder out of it, with submodules and links' targets.

Nothing is checked out, so no setting changes the files.
"""

import io
import os
import posixpath
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, NamedTuple

from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.archives import unpack
from agenthost.builtin_plugins.support.downloads import Unreachable, require_https
from agenthost.builtin_plugins.support.programs import ProgramFailed, run_program
from agenthost.builtin_plugins.support.sources import should_run_step
from agenthost.builtin_plugins.support.urls import is_http_url, redact_urls
from agenthost.hookspecs import Fault, Host, Reference, SourceRequest

AUTHORITY = re.compile(r"[A-Za-z][\w+.-]*://[^/]*|[^/:]{2,}:")  # of a URL, or of user@host:path
_AS_COMMITTED = "* -text -eol -filter -ident -working-tree-encoding -export-ignore -export-subst\n"
# These are set while a git hook runs, and would point git at the user's own repository.
_REPOSITORY = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|SHALLOW_FILE|QUARANTINE_PATH|.*OBJECT_.*)"
)
MAX_SUBMODULES = 50
MAX_FOLLOWED = 1000  # links and submodules that leave the folder
_SSH = re.compile(r"ssh://\w|\w[\w.-]*@\w[\w.-]*:")
_FOLDER, _LINK, _SUBMODULE = 0o040000, 0o120000, 0o160000


def git_environment(host: Host, url: str) -> dict[str, str]:
    """Return the environment for git. A credential helper may read any variable, so only models' keys are removed."""
    values = [value for spec in host.providers.values() for value in (spec.api_key, *spec.headers.values())]
    keys = {value.env for value in values if isinstance(value, Reference)}
    env = {name: value for name, value in os.environ.items() if name not in keys and not _REPOSITORY.fullmatch(name)}
    # The allowed protocols apply to redirects too.
    env["GIT_ALLOW_PROTOCOL"] = "https:ssh:file:http" if url.lower().startswith("http:") else "https:ssh:file"
    env = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "60"} | env
    if host.person is None:
        env |= {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "SSH_ASKPASS_REQUIRE": "never"}
        env.pop("SSH_ASKPASS", None)  # git would use it to open a dialog
    return env


@dataclass
class Repository:
    """A bare repository in a temporary `folder`, which fetches from `url`."""

    folder: Path
    url: str
    env: dict[str, str]
    terminal: bool
    show: Callable[[str], None]

    async def git(self, *args: str, output: IO[bytes] | None = None) -> bytes:
        """Run git in this repository, and return its standard output, unless that goes to the file `output`."""
        env = self.env | {"GIT_DIR": str(self.folder)}
        return await run_program(
            ("git", *args), self.folder, env, output=output, terminal=self.terminal, show=self.show
        )

    async def create(self) -> None:
        await self.git("init", "--quiet", "--bare", "--template=")
        (self.folder / "info").mkdir()
        (self.folder / "info" / "attributes").write_text(_AS_COMMITTED, encoding="utf-8")

    async def fetch(self, *refs: str, shallow: bool = False) -> None:
        """Fetch these refs with their whole history or, if `shallow`, only their latest commits."""
        deepen = ["--unshallow"] if (self.folder / "shallow").exists() else []
        depth = ["--depth=1"] if shallow else deepen
        options = ["--progress" if self.terminal else "--quiet", "--no-tags", "--no-auto-gc", *depth]
        await self.git("fetch", *options, "--", self.url, *refs)

    async def object_id(self, name: str) -> str:
        """Return the id of the object with this name, or an empty string if there is none."""
        with suppress(ProgramFailed):
            return (await self.git("rev-parse", "--quiet", "--verify", name)).decode().strip()
        return ""

    async def split_ref(self, ref_and_folder: str) -> tuple[str, str]:
        """Split REF/FOLDER after the longest branch or tag that it starts with, or else at its first slash."""
        listing = (await self.git("ls-remote", "--heads", "--tags", "--", self.url)).decode(errors="replace")
        names = re.findall(r"\trefs/(?:heads|tags)/(.+)", listing)
        matches = [name for name in names if f"{ref_and_folder}/".startswith(f"{name}/")]
        ref = max(matches, key=len, default=ref_and_folder.partition("/")[0])
        return ref, ref_and_folder[len(ref) + 1 :]

    async def fetch_commit(self, ref: str, pinned: str) -> str:
        """Fetch the `pinned` commit, or else the tip of `ref`, and return its id.

        A pinned commit is never requested by its id, since a forge would also serve one from a stranger's fork.
        """
        try:
            await self.fetch(ref or "HEAD", shallow=True)
            tip = await self.object_id("FETCH_HEAD^{commit}")
            if tip and pinned in ("", tip):
                return tip
        except ProgramFailed as failure:
            # Fetching the whole history may still work for a deleted ref, a short id, or a dumb HTTP server.
            if not (pinned or re.fullmatch(r"[0-9a-f]{7,40}", ref) or "shallow" in str(failure)):
                raise
        await self.fetch("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        if not ref and not pinned:
            await self.fetch("HEAD")
        commit = await self.object_id(f"{pinned or ref or 'FETCH_HEAD'}^{{commit}}")
        if commit:
            return commit
        if pinned:
            raise Fault(f"no branch or tag has the pinned commit {pinned} any more. Run `agenthost update`.")
        raise Fault(f"it has no branch, tag or commit `{ref}`. Check the source.")


class _TreeEntry(NamedTuple):
    mode: int
    id: str
    size: int = 0


def submodule_url(parent: str, declared: str) -> str:
    """Return the URL to fetch a submodule from, given its parent's URL and the one in .gitmodules.

    The repository's author wrote `declared`, so a remote repository may not name anything on this machine.
    """
    authority = AUTHORITY.match(parent)
    site = authority[0] if authority else ""
    if declared.startswith(("./", "../")):
        return site + posixpath.normpath(posixpath.join(parent[len(site) :], declared))
    is_local = site in ("", "file://")
    if is_http_url(declared):
        require_https(declared, "" if is_local or parent.lower().startswith("http:") else "https://its repository")
    elif not (_SSH.match(declared) or (is_local and declared.startswith(("/", "file://")))):
        raise Fault(f"its URL, {redact_urls(declared)}, is neither HTTPS nor SSH.")
    return declared


class Export:
    """Copies files from commits into a request's folder.

    Afterwards, `submodules` has the commit of each submodule that was fetched, and `lost` has the names that could not
    be written.
    """

    def __init__(self, host: Host, request: SourceRequest) -> None:
        self._host, self._request = host, request
        self._listings: dict[str, dict[str, _TreeEntry]] = {}
        self._fetched: dict[tuple[str, str], Repository] = {}
        self._entries = self._size = self._followed = 0
        self.submodules: dict[str, str] = {}
        self.lost: list[str] = []

    async def _listing(self, repository: Repository, commit: str) -> dict[str, _TreeEntry]:
        """Return every entry of a commit, by its path."""
        if commit not in self._listings:
            listing = {"": _TreeEntry(_FOLDER, commit)}
            for line in (await repository.git("ls-tree", "-r", "-t", "-l", "-z", commit)).split(b"\0")[:-1]:
                details, _, name = line.decode(errors="surrogateescape").partition("\t")
                mode, _, object_id, size = details.split()
                listing[name] = _TreeEntry(int(mode, 8), object_id, int(size) if size.isdigit() else 0)
            self._listings[commit] = listing
        return self._listings[commit]

    def _add_size_and_check_limits(self, objects: list[_TreeEntry]) -> None:
        self._entries += len(objects)
        self._size += sum(item.size for item in objects)
        trees.check_size(self._entries, self._size)

    async def copy(
        self, repository: Repository, commit: str, path: str, to: str = "", hops: int = trees.MAX_LINK_DEPTH
    ) -> bool:
        """Copy `path` of the commit to `to` in the plugin, following links. Return False if nothing is there."""
        listing, steps = await self._listing(repository, commit), path.split("/")
        for depth in range(1, len(steps) + 1):
            name, rest = "/".join(steps[:depth]), "/".join(steps[depth:])
            if name not in listing:
                return False
            found = listing[name]
            if found.mode == _SUBMODULE:
                inner = await self._fetch_submodule(repository, commit, name, found.id, to)
                return inner is not None and await self.copy(inner, found.id, rest, to, hops)
            if found.mode == _LINK:
                link = os.fsdecode(await repository.git("cat-file", "blob", found.id))
                target = posixpath.normpath(posixpath.join(posixpath.dirname(name), link, rest))
                return hops > 0 and await self.copy(repository, commit, "" if target == "." else target, to, hops - 1)
        if found.mode == _FOLDER:
            await self._copy_folder(repository, commit, path, to, hops)
        elif to:
            self._add_size_and_check_limits([found])
            content = io.BytesIO(await repository.git("cat-file", "blob", found.id))
            trees.write_entry(self._request.into, to, content, found.mode)
        return found.mode == _FOLDER or bool(to)

    async def _copy_folder(self, repository: Repository, commit: str, path: str, to: str, hops: int) -> None:
        """Copy a folder of the commit. Its submodules, and links that leave it, are replaced by their files."""
        listing, into = await self._listing(repository, commit), self._request.into
        base, prefix = f"{path}/" if path else "", f"{to}/" if to else ""
        inside = {name: item for name, item in listing.items() if name and name.startswith(base)}
        self._add_size_and_check_limits(list(inside.values()))
        with tempfile.TemporaryFile(dir=repository.folder) as archive:
            command = ("-c", "core.protectNTFS=false", "archive", "--format=zip", "-0")  # or one bad name fails all
            await repository.git(*command, f"{listing[path].id}^{{tree}}", output=archive)
            self.lost += unpack(archive, into, prefix, self._is_path_on_windows)
        for name, item in inside.items():
            destination = prefix + name.removeprefix(base)
            if self._is_path_on_windows(name.removeprefix(base)):
                continue
            if item.mode == _SUBMODULE:
                await self.copy(repository, commit, name, destination, hops)
            elif item.mode == _LINK and self._is_written_link(destination):
                link = trees.link_target(into / destination)
                target = posixpath.normpath(posixpath.join(posixpath.dirname(name.removeprefix(base)), link))
                if target.partition("/")[0] == "..":
                    self._count_link_or_submodule()
                    (into / destination).unlink()
                    if not await self.copy(repository, commit, name, destination, hops):
                        trees.write_entry(into, destination, link)  # restore it, for the install to judge

    def _is_path_on_windows(self, name: str) -> bool:
        """Return whether git takes for a plain name what Windows takes for a path, such as `c:/x`.

        A name with a backslash does not count for older pins, which have it as a folder.
        """
        return trees.leaves_folder(name) or ("\\" in name and should_run_step(self._request, "left_out"))

    def _count_link_or_submodule(self) -> None:
        """Count one more link or submodule that leads out of the folder. Raise `Fault` past the limit."""
        self._followed += 1
        if self._followed > MAX_FOLLOWED:
            raise Fault(f"more than {MAX_FOLLOWED:,} links and submodules leave its folder. Tell the plugin's author.")

    def _is_written_link(self, name: str) -> bool:
        """Return whether this name was written as a link, in a folder that is not reached through a link."""
        path = self._request.into / name
        return bool(trees.link_target(path)) and os.path.realpath(path.parent) == str(path.parent)

    async def _fetch_submodule(
        self, parent: Repository, commit: str, path: str, pinned: str, to: str
    ) -> Repository | None:
        """Fetch a submodule, or return None to leave it out. A failure is only a warning, unless it is pinned."""
        step = f"submodule:{to or '.'}"
        if not should_run_step(self._request, step):
            return None
        self._count_link_or_submodule()
        if len(self._fetched) >= MAX_SUBMODULES:
            raise Fault(f"it has more than {MAX_SUBMODULES} submodules. Tell the plugin's author.")
        try:
            url = submodule_url(parent.url, await _declared_url(parent, commit, path))
            if (url, pinned) not in self._fetched:
                folder = Path(tempfile.mkdtemp(dir=parent.folder))
                repository = replace(parent, folder=folder, url=url, env=git_environment(self._host, url))
                await repository.create()
                await repository.fetch_commit("", pinned)
                self._fetched[url, pinned] = repository
        except Fault as fault:
            if self._request.pin is not None:
                raise Unreachable(f"the submodule `{path}` could not be fetched: {fault}") from None
            self._host.warn(f"the submodule `{path}` is left out, as it could not be fetched: {fault}")
            return None
        self.submodules[step] = pinned
        return self._fetched[url, pinned]


async def _declared_url(repository: Repository, commit: str, path: str) -> str:
    """Return the URL that .gitmodules gives for the submodule at this path."""
    try:
        text = await repository.git("config", "--no-includes", "--blob", f"{commit}:.gitmodules", "--list", "-z")
    except ProgramFailed:
        text = b""
    values = dict(line.partition("\n")[::2] for line in text.decode(errors="replace").split("\0"))
    for key, value in values.items():
        if key.endswith(".path") and value.rstrip("/") == path:
            return values.get(key.removesuffix("path") + "url", "")
    raise Fault(".gitmodules does not list it.")

"""Staging one commit of a git repository. Nothing is checked out, so no setting or filter changes its files."""

import io
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from agenthost.builtin_plugins.installers._common.archives import unpack
from agenthost.builtin_plugins.installers._common.locations import is_web
from agenthost.builtin_plugins.installers._common.programs import ProgramFailed, run_program
from agenthost.builtin_plugins.installers._common.progress import progress
from agenthost.builtin_plugins.installers._common.sources import Unreachable
from agenthost.builtin_plugins.support.addresses import shown
from agenthost.builtin_plugins.support.trees import inner_parts
from agenthost.hookspecs import Fault, Host, Reference, SourceRequest, Staged

_COMMIT = re.compile(r"[0-9a-f]{40}")
_AUTHORITY = re.compile(r"[A-Za-z][\w+.-]*://[^/]*|[^/:]{2,}:")  # of a URL, or of user@host:path
_AS_COMMITTED = "* -text -eol -filter -ident -working-tree-encoding -export-ignore -export-subst\n"
# These are set while a git hook runs, and would point git at the user's own repository.
_REPOSITORY = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|SHALLOW_FILE|QUARANTINE_PATH|.*OBJECT_.*)"
)


def parse(source: str) -> tuple[str, str, str]:
    """The URL, the ref and the subdirectory."""
    address, _, subdir = source.removeprefix("git+").partition("#")
    start = authority.end() if (authority := _AUTHORITY.match(address)) else 0
    at = address.find(".git@", start) + 4 if ".git@" in address[start:] else address.rfind("@", start)
    url, ref = (address, "") if at < 0 else (address[:at], unquote(address[at + 1 :]))
    if not url or url.startswith("-") or re.search(r"^[-+]|[\0-\x20:^~*?\[\\]", ref):
        raise Fault("not a usable git source. Write it as git+URL[@ref][#subdir].")
    return url, ref, "/".join(inner_parts(unquote(subdir).removeprefix("subdirectory=").lstrip("/")))


def origin(source: str) -> str:
    """The same at every ref."""
    url, _, subdir = parse(source)
    return f"git+{shown(url).rstrip('/').removesuffix('.git')}{'#' if subdir else ''}{subdir}"


def _environment(host: Host, url: str) -> dict[str, str]:
    """A credential helper may read any variable, so all are passed but those that hold a model's key."""
    values = [value for spec in host.providers.values() for value in (spec.api_key, *spec.headers.values())]
    keys = {value.env for value in values if isinstance(value, Reference)}
    env = {name: value for name, value in os.environ.items() if name not in keys and not _REPOSITORY.fullmatch(name)}
    env["GIT_ALLOW_PROTOCOL"] = (
        "https:ssh:file:http" if url.lower().startswith("http:") else "https:ssh:file"
    )  # for redirects too
    env = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "60"} | env
    if host.person is None:
        env |= {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "SSH_ASKPASS_REQUIRE": "never"}
        env.pop("SSH_ASKPASS", None)  # git would open it as a dialog too
    return env


@dataclass
class _Repository:
    folder: Path
    url: str
    env: dict[str, str]
    terminal: bool
    show: Callable[[str], None]

    async def git(self, *args: str, output: IO[bytes]) -> None:
        env = self.env | {"GIT_DIR": str(self.folder)}
        await run_program(("git", *args), self.folder, env, output, terminal=self.terminal, show=self.show)

    async def create(self) -> None:
        await self.git("init", "--quiet", "--bare", "--template=", output=io.BytesIO())
        (self.folder / "info").mkdir()
        (self.folder / "info" / "attributes").write_text(_AS_COMMITTED, encoding="utf-8")

    async def fetch(self, *refs: str, shallow: bool = False) -> None:
        deepen = ["--unshallow"] if (self.folder / "shallow").exists() else []
        depth = ["--depth=1"] if shallow else deepen
        options = ["--progress" if self.terminal else "--quiet", "--no-tags", "--no-auto-gc", *depth]
        await self.git("fetch", *options, "--", self.url, *refs, output=io.BytesIO())

    async def find(self, name: str) -> str:
        """The object's id, or nothing."""
        output = io.BytesIO()
        with suppress(ProgramFailed):
            await self.git("rev-parse", "--quiet", "--verify", name, output=output)
        return output.getvalue().decode().strip()

    async def commit(self, ref: str, pinned: str) -> str:
        """A pinned commit is never asked for by its id: a forge would also serve one from a stranger's fork."""
        try:
            await self.fetch(ref or "HEAD", shallow=True)
            tip = await self.find("FETCH_HEAD^{commit}")
            if tip and pinned in ("", tip):
                return tip
        except ProgramFailed as failure:
            # The whole history helps with a deleted ref, a short commit id, and a server that is only files.
            if not (pinned or re.fullmatch(r"[0-9a-f]{7,40}", ref) or "shallow" in str(failure)):
                raise
        await self.fetch("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        if not ref and not pinned:
            await self.fetch("HEAD")
        commit = await self.find(f"{pinned or ref or 'FETCH_HEAD'}^{{commit}}")
        if commit:
            return commit
        if pinned:
            raise Fault(f"no branch or tag has the pinned commit {pinned} any more. Run `agenthost update`.")
        raise Fault(f"it has no branch, tag or commit `{ref}`. Check the source.")


async def stage(request: SourceRequest, host: Host) -> Staged:
    url, ref, subdir = parse(request.source)
    pinned = "" if _COMMIT.fullmatch(ref) else (request.pin or {}).get("commit", "")
    if pinned and not _COMMIT.fullmatch(pinned):
        raise Fault(f"the pinned commit `{pinned}` is not a commit id. Run `agenthost update`.")
    if is_web(url):
        from agenthost.builtin_plugins.installers._common.downloads import check_secure

        check_secure(url)
    await host.require_trust()
    remote = url if _AUTHORITY.match(url) else str(host.config.resolve(url))
    with (
        tempfile.TemporaryDirectory(dir=request.into.parent) as folder,
        tempfile.TemporaryFile(dir=folder) as archive,
        progress(f"Fetching {shown(url)}") as show,
    ):
        repository = _Repository(Path(folder), remote, _environment(host, url), host.person is not None, show)
        await repository.create()
        try:
            commit = await repository.commit(ref, pinned)
        except ProgramFailed as failure:
            advice = "Check the URL and the ref. A private repository needs a credential helper or an SSH key."
            raise Unreachable(f"{failure}\n{advice}") from None
        tree = await repository.find(f"{commit}:{subdir}/" if subdir else f"{commit}^{{tree}}")
        if not tree:
            raise Fault(f"commit {commit[:12]} has no folder `{subdir}`. Check what follows the #.")
        await repository.git("archive", "--format=zip", "-0", tree, output=archive)
        unpack(archive, request.into)
    return Staged(request.into, origin(request.source), {"commit": commit})

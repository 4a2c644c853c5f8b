"""Helps to write an installer: it classifies sources, unpacks archives safely, and builds `[servers]` tables."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import urlsplit

from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.archives import unpack
from agenthost.builtin_plugins.support.bundles import BUNDLE_SUFFIXES, make_runnable
from agenthost.builtin_plugins.support.downloads import MAX_BYTES, Unreachable, download
from agenthost.builtin_plugins.support.files import read_text, resolve_within
from agenthost.builtin_plugins.support.urls import is_http_url, redact_urls
from agenthost.hookspecs import (
    Candidate,
    Config,
    Fault,
    Host,
    Json,
    Secrets,
    SourceRequest,
    Staged,
    StopRun,
    UsageFault,
)
from agenthost.host import explain

ARCHIVE_SUFFIXES = (".zip", *BUNDLE_SUFFIXES)  # how the name of a plugin's archive ends
_NAME = r"[^@/\\:~.\s][^@/\\:]*"
_FILLERS = {"mcp", "server", "www", "api"}


class ResolvedSource(NamedTuple):
    """What a source that was given to `add` stands for: either a plugin's `source`, or a server's `id` and `table`."""

    source: str = ""  # for `stage_source`
    id: str = ""
    table: Json | None = None  # for [servers] in agent.toml
    notes: Sequence[str] = ()  # to show before the user is asked


@contextmanager
def prefix_errors(subject: str) -> Iterator[None]:
    """Put the subject's name before the message of any `Fault` or `OSError` in the block."""
    try:
        yield
    except (StopRun, UsageFault):
        raise
    except (Fault, OSError) as error:
        kind = Unreachable if isinstance(error, Unreachable) else Fault
        raise kind(f"{redact_urls(subject)}: {explain(error)}") from None


def is_marketplace_name(source: str) -> bool:
    """Return whether a source has the form NAME or NAME@MARKETPLACE, and so is not a path."""
    return bool(re.fullmatch(rf"{_NAME}(@{_NAME})?", source)) and not source.lower().endswith(ARCHIVE_SUFFIXES)


def local_path(config: Config, source: str) -> Path:
    """Return the path that a source names, given as a file:// URL or relative to the project."""
    if source.startswith("file://"):
        from urllib.request import url2pathname

        return Path(url2pathname(urlsplit(source).path))
    return config.resolve(source)


def path_for_config(config: Config, typed: str) -> str:
    """Convert a path that is relative to the current folder into its form for agent.toml. A URL stays as it is."""
    if typed.startswith("git+"):
        return "git+" + path_for_config(config, typed[4:])
    if ":" in os.path.splitdrive(typed)[1].partition("/")[0] or typed.startswith("~"):
        return typed
    path = Path(typed).resolve()
    is_from_project = not os.path.isabs(typed) and Path.cwd().is_relative_to(config.project)
    if not (is_from_project or path.is_relative_to(config.project)):
        return path.as_posix()
    relative = Path(os.path.relpath(path, config.project)).as_posix()
    return relative if relative.partition("/")[0] in (".", "..") else f"./{relative}"


def holds_plugin(host: Host, folder: Path) -> bool:
    """Return whether the folder holds a plugin in any known format, even an invalid one."""
    return os.path.lexists(folder / "plugin.json") or host.inspect(Candidate(folder, "")).format is not None


def _raw_file_url(url: str) -> str:
    """Turn the URL of a GitHub or GitLab page about a file into the URL of the file itself."""
    return re.sub(r"^(https://github\.com/[^/]+/[^/]+|https://[^/]+/.+?/-)/blob/", r"\1/raw/", url)


async def fetch_zip(host: Host, source: str, into: Path, sha256: str = "") -> list[str]:
    """Unpack the zip at a path or URL into a folder, and return the names that could not be written.

    If `sha256` is given, the zip must have that hash.
    """
    with ExitStack() as stack:
        file: BinaryIO
        if is_http_url(source):
            await host.require_trust()
            file = stack.enter_context(tempfile.TemporaryFile(dir=into.parent))
            await download(_raw_file_url(source), file)
        else:
            path = local_path(host.config, source)
            if not path.is_file():
                raise Unreachable(f"there is no file {path}. Check the path.")
            if path.stat().st_size > MAX_BYTES:
                raise Fault(f"it is larger than {MAX_BYTES >> 20} MiB. Ask its author for a smaller one.")
            file = stack.enter_context(path.open("rb"))
        if sha256:
            actual = hashlib.file_digest(file, "sha256").hexdigest()
            if actual != sha256.lower():
                raise Fault(f"its archive has the sha256 {actual}, but its entry says {sha256}. Tell its publisher.")
        lost = unpack(file, into)
    for folder in {into, wrapped_folder(into)}:
        plugin = host.inspect(Candidate(folder, "")).plugin if (folder / "manifest.json").exists() else None
        if plugin:
            make_runnable(plugin, folder)
    return lost


def wrapped_folder(root: Path) -> Path:
    """Return the only folder in `root`, if `root` holds nothing else. Otherwise return `root`."""
    inside = list(root.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].is_dir() and not inside[0].is_symlink() else root


def should_run_step(request: SourceRequest, step: str) -> bool:
    """Return whether to run a staging step that changes files: always for a new pin, else if the pin records it.

    So a pin that was made before the step existed keeps its digest.
    """
    return request.pin is None or step in request.pin


def drop_unportable(host: Host, request: SourceRequest, staged: Staged, unwritten: Sequence[str]) -> Staged:
    """Delete the staged files whose names some system cannot hold, so that the digest is the same everywhere.

    `unwritten` names the files that could not be written on this system. They count as left out too.
    """
    names = trees.walk(staged.path) if should_run_step(request, "left_out") else ()
    drops_devices = should_run_step(request, "devices")
    unportable = trees.unportable_names(names, devices=drops_devices)
    for name in unportable:
        (staged.path / name).unlink()
    left_out = [*unwritten, *unportable]
    if not left_out:
        return staged
    if request.pin is None:
        host.warn(f"left out, since not every system can hold such a name: {trees.abridged_list(left_out)}.")
    counts = {"left_out": len(left_out), "devices": sum(map(trees.names_device, left_out)) if drops_devices else 0}
    return replace(staged, pin={**staged.pin, **{step: str(count) for step, count in counts.items() if count}})


def warn_of_empty_submodules(host: Host, folder: Path, top: Path) -> None:
    """Warn of the git submodules within `folder` that are empty, as they are in a forge's zip or a plain clone.

    `top` is the repository's root, which has .gitmodules.
    """
    try:
        text = read_text(resolve_within(top / ".gitmodules", top), 1 << 20)
    except Fault:
        return
    paths = re.findall(r"(?m)^[ \t]*path[ \t]*=[ \t]*([^\0\r\n]*[^\0\s])", text)
    inside = [path for path in paths if Path(os.path.normpath(top / path)).is_relative_to(folder)]
    absent = [path for path in inside if not (os.path.isdir(top / path) and os.listdir(top / path))]
    if absent:
        step = "Add its repository as a git source, or run `git submodule update --init` in your clone."
        host.warn(f"these submodules are empty, so their files are missing: {trees.abridged_list(absent)}. {step}")


def server_id(text: str) -> str:
    """Make a short server id from a name: `@acme/mcp-server-notes` gives notes, and `@acme/mcp` gives acme."""
    for part in reversed(text.lower().split("/")):
        words = [word for word in re.findall("[a-z0-9]+", part) if word not in _FILLERS]
        if words:
            return "-".join(words)[:64].rstrip("-")
    return "server"


def variable_name(*parts: str) -> str:
    """Make an environment variable's name from words: `my-db` and `apiKey` give MY_DB_API_KEY."""
    words = re.findall("[A-Za-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", "_".join(parts)))
    name = "_".join(words).upper() or "VALUE"
    return f"_{name}" if name[0].isdigit() else name


class Variable(NamedTuple):
    """An environment variable that is part of a value."""

    name: str
    default: str | None = None


def table_value(parts: Sequence[str | Variable], whole: str, notes: list[str], secrets: Secrets) -> str | Json:
    """Join text and variables into a value for agent.toml: a string, or an `{ env = ... }` reference.

    A reference can hold only one variable. With several, the value is read from a new variable named `whole`, and a
    line in `notes` tells the user to set it.
    """
    variables = [part for part in parts if isinstance(part, Variable)]
    texts = [part for part in parts if isinstance(part, str)]
    if not variables:
        return "".join(texts)
    if len(variables) > 1:
        form = "".join(part if isinstance(part, str) else f"${{{part.name}}}" for part in parts)
        hides_secret = any(secrets.find("", text) for text in texts)
        notes.append(f"set {whole} to {'its whole value' if hides_secret else form}, with the variables filled in.")
        return {"env": whole}
    [variable] = variables
    at = parts.index(variable)
    prefix, suffix = "".join(texts[:at]), "".join(texts[at:])
    reference = {"env": variable.name, "prefix": prefix or None, "suffix": suffix or None, "default": variable.default}
    return {key: value for key, value in reference.items() if value is not None}

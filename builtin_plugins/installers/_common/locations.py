"""What kind of place a source names."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from agenthost.builtin_plugins.installers._common.forges import ARCHIVE_SUFFIXES, find_place, folder_of
from agenthost.hookspecs import Candidate, Config, Host, PluginEntry

_NAME = r"[^@/\\:~.\s][^@/\\:]*"


def is_name(source: str) -> bool:
    """NAME or NAME@MARKETPLACE, rather than a path."""
    return bool(re.fullmatch(rf"{_NAME}(@{_NAME})?", source)) and not source.lower().endswith(ARCHIVE_SUFFIXES)


def is_repository(config: Config, source: str) -> bool:
    return source.startswith("git+") or (find_place(source) is not None and not os.path.isdir(config.resolve(source)))


def names_plugin(url: str) -> bool:
    """Whether a URL is spelled as a repository or an archive, and so is no remote server's."""
    return find_place(url) is not None or re.split("[?#]", url)[0].lower().endswith(ARCHIVE_SUFFIXES)


def local_path(config: Config, source: str) -> Path:
    if source.startswith("file://"):
        from urllib.request import url2pathname

        return Path(url2pathname(urlsplit(source).path))
    return config.resolve(source)


def spelled_for(config: Config, typed: str) -> str:
    """A path as it was typed in the current folder, as agent.toml must spell it. Anything else is unchanged."""
    if typed.startswith("git+"):
        return "git+" + spelled_for(config, typed[4:])
    if ":" in os.path.splitdrive(typed)[1].partition("/")[0] or typed.startswith("~"):
        return typed
    if find_place(typed) and not os.path.exists(typed):
        return typed
    is_manifest = os.path.isfile(typed) and os.path.basename(typed) in ("SKILL.md", "plugin.json", "manifest.json")
    path = Path(folder_of(Path(typed).absolute().as_posix()) if is_manifest else typed).resolve()
    beside = not os.path.isabs(typed) and Path.cwd().is_relative_to(config.project)
    if not (beside or path.is_relative_to(config.project)):
        return path.as_posix()
    relative = Path(os.path.relpath(path, config.project)).as_posix()
    return relative if relative.partition("/")[0] in (".", "..") else f"./{relative}"


def holds_plugin(host: Host, folder: Path) -> bool:
    """Whether the folder is in some format, valid or not."""
    return os.path.lexists(folder / "plugin.json") or host.inspect(Candidate(folder, "")).format is not None


def is_under_a_root(host: Host, entry: PluginEntry) -> bool:
    return entry.candidate.path.parent in map(host.config.resolve, host.config.discovery.roots or ())

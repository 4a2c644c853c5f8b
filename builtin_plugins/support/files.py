"""Reads files safely, keeps paths within a folder, and recognises credential files and the project's own files.

A `Fault` from here gives only the cause. The caller adds the name of the file.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path, PurePath

from agenthost.builtin_plugins.support.platforms import can_name_file
from agenthost.hookspecs import Config, Fault, is_env_file
from agenthost.host import user_config

FileStamp = tuple[int, int, int, int] | None  # what `file_stamp` returns
_CREDENTIALS = {".aws", ".git", ".git-credentials", ".netrc", ".npmrc", ".pypirc", ".ssh", "credentials.json"}
_KEY_FILES = {".gnupg", ".kube", ".pgpass", "id_dsa", "id_ecdsa", "id_ed25519", "id_rsa"}
# The files that decide what a project's agent does. They are no part of any plugin.
PROJECT_FILES = (
    *("agent.toml", "agent.lock", "agent.packages"),
    *("agent.local.toml", "agent.local.lock", "agent.local.packages"),
)
# Folders that tools fill, and that a search for the project's own credential files skips.
DEPENDENCY_FOLDERS = {".git", ".venv", "venv", "node_modules", "__pycache__", "site-packages", "target"}
_LOCAL_FILES = ("agent.local.toml", "agent.local.lock")


def is_credential_name(name: str) -> bool:
    """Tell whether one file or folder name is a usual name for credentials, such as `.env` or `.aws`."""
    name = name.lower()
    return name in _CREDENTIALS or is_env_file(name) or name.endswith((".p12", ".pfx"))


def resolve_within(path: Path, root: Path, folder: str = "the plugin's folder") -> Path:
    """Resolve a path's links, and raise `Fault` if it leads outside `root`. The path need not exist.

    `folder` is what the message calls `root`.
    """
    try:
        resolved = Path(os.path.realpath(path))
    except ValueError:
        raise Fault("not a usable path. Remove its control characters.") from None
    # `realpath` gives up at a loop of links, and leaves the rest unresolved.
    if not resolved.is_relative_to(root) or (resolved != path and os.path.realpath(resolved) != str(resolved)):
        raise Fault(f"leads outside {folder}. Use a path inside it.")
    return resolved


def read_bytes(path: Path, limit: int) -> bytes:
    """Read a regular file of at most `limit` bytes. Raises `Fault`."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise Fault("not a regular file. Replace it with one.")
        if status.st_size > limit:
            raise Fault(f"larger than {limit >> 20} MiB. Make it smaller.")
        return path.read_bytes()
    except OSError as error:
        raise Fault(f"{error.strerror}. Check the path and its permissions.") from None


def read_text(path: Path, limit: int) -> str:
    """Read a UTF-8 file of at most `limit` bytes, without any byte order mark. Raises `Fault`."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Fault("not UTF-8 text. Save it as UTF-8.") from None


def workspace_path(root: Path, path: object) -> Path:
    """Resolve a call's path and its links, and raise `Fault` unless it is within the workspace `root`."""
    if not isinstance(path, str) or not path:
        raise Fault("`path` should be a path within the workspace, as text.")
    for name in (root / path).parts[1:]:
        if name != ".." and not can_name_file(name):
            raise Fault(f"{path}: Windows cannot have a file named `{name}`, and may open another. Use a plain name.")
    try:
        return resolve_within(root / os.path.expanduser(path), root, f"the workspace, {root}")
    except (Fault, ValueError) as fault:
        raise Fault(f"{path}: {fault}") from None


def may_hold_credentials(path: PurePath) -> bool:
    """Tell by a file's name and its folders' names whether it may hold a password or a private key."""
    return any(map(is_guarded_name, path.parts))


def is_guarded_name(name: str) -> bool:
    """Tell whether a file or a folder of this name may hold a password or a private key."""
    name = name.casefold()
    return is_credential_name(name) or name in _KEY_FILES or name.endswith((".pem", ".key"))


def file_stamp(path: Path | str) -> FileStamp:
    """Return a value that differs whenever the file or folder at this path has changed or been replaced."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def repository_folders(folder: Path) -> list[Path]:
    """List the folders from the top of a folder's git repository down to it. Outside one, that is the folder alone."""
    upwards = [folder, *folder.parents]
    top = next((at for at, each in enumerate(upwards) if os.path.exists(each / ".git")), 0)
    return upwards[top::-1]


def _git_exclude_file(project: Path) -> Path | None:
    """Return the path of .git/info/exclude for the project's repository, or None outside a repository.

    In a worktree or a submodule, `.git` is a file that points to the real folder.
    """
    git = repository_folders(project)[0] / ".git"
    if git.is_file():
        git = git.parent / os.fsdecode(git.read_bytes()).removeprefix("gitdir:").strip()
    if (git / "commondir").is_file():
        git /= os.fsdecode((git / "commondir").read_bytes()).strip()
    return git / "info" / "exclude" if (git / "HEAD").is_file() else None


def ignore_local_files(config: Config) -> None:
    """Make git ignore agent.local.toml and its lock file, through .git/info/exclude, which changes no shared file.

    Outside a repository they go into .gitignore, in case the folder becomes one later.
    """
    with suppress(OSError):  # if git's files cannot be written, nothing can be committed either
        file = _git_exclude_file(config.project)
        if file is None and config.path == user_config():
            return
        file = file or config.project / ".gitignore"
        before = file.read_bytes() if file.exists() else b""
        names = dict.fromkeys([*_LOCAL_FILES, config.local_lock_path.name])
        missing = "".join(f"{name}\n" for name in names if name.encode() not in before.split())
        if missing:
            file.parent.mkdir(exist_ok=True)
            with file.open("ab") as opened:
                opened.write((b"\n" if before and not before.endswith(b"\n") else b"") + missing.encode())


def refuse_newer_format(path: Path, version: int, newest: int, advice: str = "Upgrade agenthost to read it.") -> None:
    """Raise `Fault`, which names the file, if a stored file's format `version` is above the `newest` that we read."""
    if version > newest:
        raise Fault(f"{path} has format version {version}, so a newer agenthost wrote it. {advice}")

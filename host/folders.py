"""Where the host keeps its files, and how it writes them."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agenthost.hookspecs import Folders


def short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def _base(kind: str) -> Path:
    if home := os.environ.get("AGENTHOST_HOME"):
        return Path(home).expanduser().resolve() / ("cache" if kind == "cache" else "")
    import platformdirs

    folder: Path = getattr(platformdirs, f"user_{kind}_path")("agenthost", appauthor=False)
    return folder.resolve()


def user_config() -> Path:
    return _base("config") / "agent.toml"


def project_folders(project: Path) -> Folders:
    name = short_hash(str(project))
    state = _base("data")
    return Folders(state, state / "projects" / name, _base("cache") / name)


@contextmanager
def _naming(path: Path, advice: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror}. {advice}", str(path)) from None


def private_folder(path: Path) -> Path:
    """Make a folder, and its missing parents, that only the user can enter."""
    if not path.is_dir():
        private_folder(path.parent)
        with _naming(path, "Make that writable, or choose another place: AGENTHOST_HOME moves the host's state."):
            path.mkdir(mode=0o700, exist_ok=True)
    return path


def write_atomically(path: Path, content: str, *, private: bool = True) -> None:
    """A reader sees the old file or the new one, whole. A file that is not private keeps its mode."""
    path = path.resolve()
    private_folder(path.parent)
    with _naming(path, "Make its folder writable."):
        handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".tmp")
    try:
        with open(handle, "w", encoding="utf-8", newline="") as file:
            file.write(content)
            file.flush()
            os.fsync(handle)
        if not private:
            os.chmod(temporary, path.stat().st_mode if path.exists() else 0o644)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)

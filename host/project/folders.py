"""Where the host keeps its files, and how it writes them."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agenthost.hookspecs import Folders, PluginEntry, ProviderSpec, ServerSpec


def short_hash(text: str) -> str:
    """Return 12 hex digits of a text's SHA-256, for use in a file's name."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def _base(kind: str) -> Path:
    """Return the user's folder of this kind: "config", "data" or "cache". AGENTHOST_HOME overrides all three."""
    home = os.environ.get("AGENTHOST_HOME")
    if home:
        return Path(os.path.expanduser(home)).resolve() / ("cache" if kind == "cache" else "")
    import platformdirs

    folder: Path = getattr(platformdirs, f"user_{kind}_path")("agenthost", appauthor=False)
    return folder.resolve()


def user_config() -> Path:
    """Return the path of the user's own agent.toml, which may not exist."""
    return _base("config") / "agent.toml"


def _state_name(state: Path, project: Path) -> str:
    """Name a project's state folder: a hash of its path, unless a `.link` file gives it a moved project's state."""
    name = short_hash(str(project))
    with suppress(OSError):
        return (state / "projects" / f"{name}.link").read_text("ascii")
    return name


def project_folders(project: Path) -> Folders:
    """Return the state and cache folders of the project in this folder."""
    state = _base("data")
    name = _state_name(state, project)
    return Folders(state, state / "projects" / name, _base("cache") / name)


def make_data_folder(entry: PluginEntry, spec: ServerSpec | ProviderSpec) -> None:
    """Make a plugin's data folder before one of its processes starts.

    Where the state cannot be written, a process that was not pointed to that folder starts without it.
    """
    cwd = Path(spec.cwd).resolve()
    given = [spec.cwd, *spec.args, *(str(value) for name, value in spec.env.items() if "PLUGIN_DATA" not in name)]
    try:
        private_folder(cwd if cwd.is_relative_to(entry.data) else entry.data)
    except OSError:
        if any(str(entry.data) in text for text in given):
            raise


@contextmanager
def _naming(path: Path, advice: str) -> Iterator[None]:
    """Add the path and this advice to an `OSError`."""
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


def write_atomically(path: Path, content: str | bytes, *, private: bool = True) -> None:
    """Write a file so that a reader sees either the old content or the new, whole.

    A private file is readable only by the user, and any other keeps its mode.
    """
    path = path.resolve()
    private_folder(path.parent)
    with _naming(path, "Make its folder writable."):
        handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".tmp")
    try:
        with open(handle, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(handle)
        if not private:
            os.chmod(temporary, path.stat().st_mode if path.exists() else 0o644)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)

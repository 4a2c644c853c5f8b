"""Finds the files that a program needs in order to run, so that a sandbox can show those and nothing else.

A plugin chooses its command, its `#!` line and its links. So only real programs are followed, and a folder
counts as an installation only by what is in it.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from agenthost.builtin_plugins.policies.sandbox.paths import links_to, node_modules_around

_PROGRAM_FOLDERS = ("bin", "sbin", "libexec", "shims")
# Files that identify a virtual environment, conda, Python, Node, a JDK, or a version manager such as pyenv or mise.
_INSTALLATION_MARKERS = ("pyvenv.cfg", "conda-meta", "lib/python3*/os.py", "lib/node_modules", "lib/jvm.cfg", "shims")
_PREFIX_PARTS = ("bin", "lib", "lib64", "libexec")
_SHARED_PARTS = ("pyvenv.cfg", "lib/python3*", "lib/libpython3*", "lib/node_modules")
_VERSION_FILES = (".python-version", ".tool-versions")
_SCRIPTING = ("python3", "python", "node", "npx", "uvx")
_ALSO_RUNS = {"uvx": ("uv",), "uv": ("python3", "python"), "sh": _SCRIPTING, "bash": _SCRIPTING}


def uv_pythons() -> list[Path]:
    """List the Python executables that uv manages for the user."""
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    folder = Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python")
    return sorted(folder.glob("*/bin/python3"), reverse=True)


class Installations:
    """Collects what programs need: the `paths` to show, the `links` to recreate, and the programs' `names`."""

    def __init__(self, search_path: str, cwd: Path, personal: Sequence[Path]) -> None:
        self._search_path, self._cwd, self._personal = search_path, cwd, personal
        self._seen: set[str] = set()
        self.paths: set[Path] = set()
        self.links: set[Path] = set()
        self.names: set[str] = set()

    def find(self, command: str) -> Path | None:
        """Return the absolute path of a command's executable, or None. It records nothing."""
        found = shutil.which(self._cwd / command if os.sep in command else command, path=self._search_path)
        return Path(found).absolute() if found else None

    def follow(self, command: str) -> None:
        """Add a program's files, and those of its interpreter and of the programs that it is known to run."""
        if command in self._seen or not (program := self.find(command)):
            return
        self._seen.add(command)
        if not (first_line := _first_line(program)).startswith(("#!", "\x7fELF")):
            return  # on some file systems, every file is executable
        self.names.add(program.name)
        links, real = links_to(program), program.resolve()
        self.links.update(links)
        self.paths.update([real, *node_modules_around(real)])
        for step in (real, *(link for link in links if link.is_file())):
            if step.parent.name in _PROGRAM_FOLDERS:
                self._add_prefix(step.parent.parent)
            if step.parent.name == "shims":
                self._add_unlinked(folder / name for folder in (self._cwd, *self._personal) for name in _VERSION_FILES)
        for other in (*_interpreters(first_line), *_ALSO_RUNS.get(program.name, ())):
            self.follow(other)
        if program.name == "uv":
            for python in uv_pythons():
                self.follow(str(python))

    def _add_prefix(self, prefix: Path) -> None:
        """Add the installation whose `bin` holds a program: all of it, or only its parts without personal files."""
        if prefix.name == ".local" or any(folder.is_relative_to(prefix) for folder in self._personal):
            self._add_unlinked(path for part in _SHARED_PARTS for path in prefix.glob(part))
        elif any(any(prefix.glob(mark)) for mark in _INSTALLATION_MARKERS):
            self.paths.add(prefix)
        else:  # such as ~/.cargo, which keeps credentials beside its programs
            self._add_unlinked(prefix / part for part in _PREFIX_PARTS)
        settings = prefix / "pyvenv.cfg"
        if settings.is_file():
            self.follow(str(prefix / "bin/python"))
            for line in settings.read_text(errors="replace").splitlines():
                key, _, value = map(str.strip, line.partition("="))
                if key == "home":  # where its Python is a copy, no link leads to the original
                    self.follow(os.path.join(value, "python3"))

    def _add_unlinked(self, paths: Iterator[Path]) -> None:
        """Add those of the paths that exist and cross no symbolic link."""
        self.paths.update(path for path in paths if os.path.exists(path) and not links_to(path))


def _first_line(program: Path) -> str:
    with suppress(OSError), program.open("rb") as file:
        return os.fsdecode(file.readline(4096)).partition("\0")[0]
    return ""


def _interpreters(first_line: str) -> list[str]:
    """List the programs that a `#!` line names: the interpreter, or env and the interpreter."""
    words = first_line[2:].split() if first_line.startswith("#!") else []
    programs = [word for word in words if not word.startswith("-") and "=" not in word]
    return programs[: 2 if programs and Path(programs[0]).name == "env" else 1]

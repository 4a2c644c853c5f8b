"""What a confined process sees of the file system, and bubblewrap's options for that."""

import os
from pathlib import Path
from typing import Literal

from agenthost.builtin_plugins.policies.sandbox.installations import links_to

# A `hidden` folder is empty and read-only. A `scratch` one is empty, writable and gone with the process.
Access = Literal["read", "write", "hidden", "scratch", "proc", "dev"]
_ROOT = Path("/")


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


class FileView:
    """Real paths, each with its access. The nearest entry above a path decides for it."""

    def __init__(self) -> None:
        self.mounts: dict[Path, Access] = {_ROOT: "hidden"}
        self.links: set[Path] = set()

    def _above(self, path: Path) -> Path:
        return next(folder for folder in (path, *path.parents) if folder in self.mounts)

    def access(self, path: Path) -> Access:
        return self.mounts[self._above(path)]

    def shows(self, path: Path) -> bool:
        return self.access(path) in ("read", "write")

    def is_behind_link(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.links))

    def set(self, path: Path, access: Access) -> None:
        self.links.update(links_to(path))
        self.mounts[real(path)] = access

    def show(self, path: Path) -> None:
        """Make it readable, if it exists and is not already."""
        if os.path.exists(path):
            self.links.update(links_to(path))
            if not self.shows(real(path)):
                self.mounts[real(path)] = "read"

    def hide(self, path: Path) -> None:
        if os.path.exists(path) and self.shows(real(path)):
            self.mounts[real(path)] = "hidden"

    def protect(self, path: Path) -> None:
        """Make it read-only, if it exists and is writable."""
        if os.path.exists(path) and self.access(real(path)) == "write":
            self.mounts[real(path)] = "read"

    def _completed(self) -> dict[Path, Access]:
        mounts = dict(self.mounts)
        for path in self.mounts.keys() - {_ROOT}:
            outer = self._above(path.parent)
            between = [folder for folder in path.parents if outer in folder.parents]
            if self.mounts[outer] == "write":  # a mount point cannot be renamed, to put another in its place
                mounts |= dict.fromkeys(between, "write")
            elif self.mounts[outer] == "scratch" and between:  # or writes next to it would be lost silently
                mounts[between[-1]] = "hidden"
        return dict(sorted(mounts.items()))

    def options(self) -> list[str]:
        options: list[str] = []
        emptied = []
        for path, access in self._completed().items():
            name = str(path)
            if access in ("read", "write"):
                options += ["--bind" if access == "write" else "--ro-bind", name, name]
            elif access in ("proc", "dev"):
                options += [f"--{access}", name]
            elif path.is_file():
                options += ["--ro-bind", os.devnull, name]
            else:
                options += [] if path == _ROOT else ["--tmpfs", name]
                emptied += [name] if access == "hidden" else []
        for link in sorted(self.links):
            if self.access(link) in ("hidden", "scratch"):
                options += ["--symlink", os.readlink(link), str(link)]
        return options + [word for name in emptied for word in ("--remount-ro", name)]

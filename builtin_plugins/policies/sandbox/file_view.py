"""Models what a confined process sees of the file system."""

import os
from pathlib import Path
from typing import Literal

from agenthost.builtin_plugins.policies.sandbox.paths import links_to, real

# A `hidden` folder is empty and read-only. A `scratch` one is empty, writable and gone with the process.
Access = Literal["read", "write", "hidden", "scratch", "proc", "dev"]
_ROOT = Path("/")


class FileView:
    """Maps real paths to their access in the sandbox. A path has the access of its nearest listed ancestor."""

    def __init__(self) -> None:
        self.mounts: dict[Path, Access] = {_ROOT: "hidden"}
        self.links: set[Path] = set()
        self.protected: set[Path] = set()  # the mounts that `protect` made
        self.listed_only: set[Path] = set()  # `write` folders in which the backend can allow no new or removed entry

    def nearest_mount(self, path: Path) -> Path:
        """Return the mount at or above a real path."""
        parts = path.parts  # comparing these is several times quicker than making a path of each parent
        above = (mount for mount in self.mounts if mount.parts == parts[: len(mount.parts)])
        return max(above, key=lambda mount: len(mount.parts), default=_ROOT)

    def access(self, path: Path) -> Access:
        """Return the access to a real path, which is that of the nearest mount at or above it."""
        return self.mounts[self.nearest_mount(path)]

    def shows(self, path: Path) -> bool:
        """Tell whether the process can read this real path."""
        return self.access(path) in ("read", "write")

    def is_behind_link(self, path: Path) -> bool:
        """Tell whether a path is, or lies under, one of the symbolic links that the sandbox has."""
        return any(map(path.is_relative_to, self.links))

    def set(self, path: Path, access: Access) -> None:
        """Mount a path's real location with this access, and keep the links that lead to it."""
        self.links.update(links_to(path))
        self.mounts[real(path)] = access

    def show(self, path: Path) -> None:
        """Make a path readable, if it exists and is not readable already."""
        if os.path.exists(path):
            self.links.update(links_to(path))
            if not self.shows(real(path)):
                self.mounts[real(path)] = "read"

    def hide(self, path: Path) -> None:
        """Make a path appear empty, if it exists and is readable."""
        if os.path.exists(path) and self.shows(real(path)):
            self.mounts[real(path)] = "hidden"

    def protect(self, path: Path) -> None:
        """Make a path read-only, if it exists and is writable."""
        if os.path.exists(path) and self.access(real(path)) == "write":
            self.mounts[real(path)] = "read"
            self.protected.add(real(path))

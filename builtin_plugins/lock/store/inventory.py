"""Which files of a copy were installed, so that they can be checked, and reclaimed without touching any other."""

import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import cast

from agenthost.builtin_plugins.lock.store.copies import (
    Copy,
    in_use,
    list_copies,
    read_record,
    store_folder,
    write_record,
)
from agenthost.builtin_plugins.lock.store.plugin_pins import declared_sources
from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.lockfile import read_team_table
from agenthost.builtin_plugins.support.platforms import unless_held
from agenthost.hookspecs import Host
from agenthost.host import load_config, notice


def record(folder: Path, pinned: Mapping[str, str], dependencies: Mapping[str, str]) -> None:
    write_record(folder / "files.json", pinned=pinned, dependencies=dependencies)


def recorded(folder: Path, kind: str) -> dict[str, str]:
    """The hashes of the `pinned` files, or of the `dependencies`."""
    return cast(dict[str, str], read_record(folder / "files.json").get(kind, {}))


def altered(copy: Copy) -> list[str]:
    """The pinned files that are no longer as they were installed."""
    pinned = recorded(copy.folder, "pinned") or {"files.json": "lost"}
    return sorted(name for name, value in pinned.items() if trees.file_hash(copy.files / name) != value)


def report_left_behind(old: Copy, new: Path) -> None:
    """A plugin that moves to a new copy no longer sees what its server wrote into the old one."""
    if old.files == new:
        return
    installed = recorded(old.folder, "pinned") | recorded(old.folder, "dependencies")
    names = [name for name in trees.walk(old.files) if "__pycache__" not in name.split("/")]
    written = sorted(name for name in names if trees.file_hash(old.files / name) != installed.get(name))
    if written:
        more = f" and {len(written) - 10} more" if len(written) > 10 else ""
        notice(
            f"warning: {old.id}: these files were written into its old folder, and it no longer sees them: "
            f"{', '.join(written[:10])}{more}. They are kept in {old.files}. To get one back, copy it to {new}"
        )


def reclaim(host: Host) -> None:
    """Delete the copies that nothing pins, unless another process uses the store. The host must be closed."""
    store = store_folder(host)
    with ExitStack() as stack:
        try:
            folders = [folder for folder in store.iterdir() if folder.is_dir()]
            stack.enter_context(unless_held(store / "lease"))
        except OSError:
            return
        config = load_config(host.config.path) if host.config.path.exists() else host.config
        used = in_use(config, store)
        # Keep a plugin's copies while its pin is missing or wrong, since they may be the only ones left.
        sources = declared_sources(config).items()
        unsettled = {name for name, source in sources if name not in used and not os.path.isdir(config.resolve(source))}
        kept = {copy.folder for copy in list_copies(store) if copy == used.get(copy.id) or copy.id in unsettled}
        # --locked runs the team's copy of a plugin that agent.local.toml replaces.
        team = read_team_table(config, "plugins")
        replaced = (copy for copy in list_copies(store) if config.is_personal(copy.id))
        kept |= {copy.folder for copy in replaced if copy.digest == team.get(copy.id, {}).get("digest")}
        for folder in sorted(set(folders) - kept):
            with suppress(OSError):  # the next command tries again
                _delete(folder)


def _delete(folder: Path) -> None:
    """A folder with no record was never in use. In any other, what a server wrote or changed stays."""
    files = folder / "plugin"
    if (folder / "files.json").exists() or (folder / "copy.json").exists():
        installed = recorded(folder, "pinned") | recorded(folder, "dependencies")
        if not (folder / "files.json").exists():
            record(folder, {}, {})
        (folder / "copy.json").unlink(missing_ok=True)
        for name in trees.walk(files) if files.is_dir() else ():
            unchanged = name in installed and trees.file_hash(files / name) == installed[name]
            if unchanged or "__pycache__" in name.split("/"):
                (files / name).unlink()
        for path, _, _ in os.walk(files, topdown=False):
            with suppress(OSError):
                os.rmdir(path)
        if files.exists():
            if installed:
                record(folder, {}, {})
                notice(f"Files that a plugin wrote into its own folder are kept in {files}")
            return
    shutil.rmtree(folder)

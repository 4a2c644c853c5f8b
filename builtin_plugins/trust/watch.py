"""Detects changes to a project's permissions during a tool call, so that a model cannot loosen its own rules.

A record of what stood before is on disk while a call runs, and stays there if the call changed something or the host
was killed. `trust` refuses the project until it matches that record again, or a person accepts the change.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from agenthost.builtin_plugins.support.files import FileStamp, file_stamp
from agenthost.builtin_plugins.trust.consent import WATCH_FOLDER, Record
from agenthost.builtin_plugins.trust.permissions import permissions_to_watch
from agenthost.hookspecs import Fault, Permission, Project, StopRun
from agenthost.host import explain, private_folder, user_config, write_atomically


def _files_to_watch(project: Project, listed: list[Permission]) -> set[Path]:
    """List the files that could change the permissions. Comparing stamps is much quicker than rereading them."""
    config = project.config
    locks = {config.lock_path, config.local_lock_path, *config.project.glob("*.lock")}
    paths = {config.path, config.local_path, user_config(), *locks}
    paths.update(path for item in listed for path in item.paths)
    named = [*(config.discovery.roots or ()), *(table.source or "" for table in config.plugins.values())]
    paths.update(config.project / os.path.expanduser(path) for path in named if path)
    paths.update(file for entry in project.plugins.values() for file in entry.plugin.files)
    for folder in project.plugin_folders:
        manifests = [*folder.glob("*.json"), *folder.glob(".*-plugin"), *folder.glob(".*/*.json")]
        paths.update([folder, folder.parent, *manifests])
    return paths


class CallWatch:
    """Compares the project's permissions before and after tool calls."""

    def __init__(self, host: Project) -> None:
        self._host = host
        self._running = 0
        self._stamps: dict[Path, FileStamp] = {}
        self._record: Record | None = None
        self._text = ""  # the record, as JSON
        self._text_on_disk = ""
        self._file = self._new_record_path()
        self._idle_file = self._file.with_suffix(".idle")  # its name between calls: renaming is quicker than writing
        host.resources.callback(self._remove_idle_files)

    def _new_record_path(self) -> Path:
        return self._host.folders.project / WATCH_FOLDER / f"{os.urandom(8).hex()}.json"

    def _remove_idle_files(self) -> None:
        """Delete the idle records, including other hosts'.

        A host that was killed cannot delete its own, and one that still runs writes it again.
        """
        if self._text_on_disk:
            with suppress(OSError):
                for path in self._idle_file.parent.glob("*.idle"):
                    path.unlink()

    def _watched_files_changed(self) -> bool:
        return any(file_stamp(path) != before for path, before in self._stamps.items())

    def _refresh_baseline(self) -> bool:
        """Take the project as it is now as the baseline, and return whether it has changed or is unreadable."""
        self._stamps = {path: file_stamp(path) for path in self._stamps}  # first, so that no change falls in between
        with ExitStack() as stack:
            project, unreadable = self._host, False
            try:
                on_disk = stack.enter_context(self._host.reread())
                if self._record or not self._host_matches_disk(on_disk):
                    project = on_disk
                listed = permissions_to_watch(project)
            except Fault:
                project, listed, unreadable = self._host, permissions_to_watch(self._host), True
            self._stamps = {path: file_stamp(path) for path in _files_to_watch(project, listed)} | self._stamps
        differs = unreadable or not (self._record and self._record.matches(listed))
        self._record = Record.of(listed)
        self._text = self._record.to_json(project)
        return differs

    def _host_matches_disk(self, on_disk: Project) -> bool:
        """Tell whether the host's config is the one on disk, so that its plugins need not be read again."""
        options, config = self._host.options, self._host.config
        is_same = bool(config.data) and on_disk.config.files == config.files
        return is_same and not (options.plugins or options.plugin_roots)

    def _begin(self) -> None:
        """Put an up-to-date record of the permissions on disk, before a call runs."""
        if self._record is None or self._watched_files_changed():
            self._refresh_baseline()
        with suppress(OSError):
            os.replace(self._idle_file, self._file)
        self._write_record()

    def _write_record(self) -> None:
        """Write the record, unless it is on disk already."""
        if self._text_on_disk == self._text and os.access(self._file, os.F_OK):
            return
        with suppress(OSError):  # `_check` still acts on a change, and only a kill would go unnoticed
            self._text_on_disk = ""
            private_folder(self._file.parent)
            with open(os.open(self._file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
                file.write(self._text)
            self._text_on_disk = self._text

    def _check(self) -> None:
        """If the permissions have changed, warn, and leave the old record on disk so that the next run asks."""
        before, name = self._text, self._host.config.path.name
        if not (self._watched_files_changed() and self._refresh_baseline()):
            return
        kept, self._file = self._file, self._new_record_path()
        try:
            write_atomically(kept, before)
        except OSError as error:
            raise StopRun(
                f"A call changed {name} or a plugin. Review that before the next run. {explain(error)}"
            ) from None
        self._host.warn(
            f"{name}, a file that adds to it, or a plugin's manifest changed while a tool call was running. "
            "This run keeps its rules, and the next needs `agenthost trust` first."
        )

    @contextmanager
    def during_call(self) -> Iterator[None]:
        """Watch the permissions while the block runs a tool call. Calls may overlap."""
        if not self._running:
            self._begin()
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            self._check()
            if self._running:
                self._write_record()
            else:
                with suppress(OSError):
                    os.replace(self._file, self._idle_file)

    @contextmanager
    def own_edit(self) -> Iterator[None]:
        """Let the host edit the config, as for the answer `always`, without blaming a call that is running."""
        if self._running:
            self._check()
        try:
            yield
        finally:
            if self._running:
                self._begin()

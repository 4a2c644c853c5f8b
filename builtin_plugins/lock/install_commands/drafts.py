"""Fetches and validates a plugin from any kind of source, without yet making the project use it."""

import io
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from agenthost.builtin_plugins.lock import _store as store
from agenthost.builtin_plugins.lock._packages import package_json
from agenthost.builtin_plugins.lock._packages.locking import Plan
from agenthost.builtin_plugins.lock._packages.package_json import has_dependencies, install_dependencies
from agenthost.builtin_plugins.lock._packages.records import Tree
from agenthost.builtin_plugins.lock._store import Copy, Pin, Store, lock_form
from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.bundles import bundle_file, is_bundle
from agenthost.builtin_plugins.support.downloads import download
from agenthost.builtin_plugins.support.files import read_text, resolve_within
from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.plugins import plugin_folder
from agenthost.builtin_plugins.support.sources import should_run_step
from agenthost.builtin_plugins.support.urls import redact_urls, without_login
from agenthost.hookspecs import Candidate, Diagnostic, Fault, Host, Inspection, PluginEntry, SourceRequest, Staged

_MARKETPLACE_FILES = ("marketplace.json", "plugins.json", ".*/marketplace.json", ".*/plugin*/marketplace.json")
MAX_BUNDLES = 10
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


@dataclass
class Draft:
    """A plugin that is staged and validated, but that the project does not use yet."""

    source: str  # for agent.toml
    entry: PluginEntry
    diagnostics: tuple[Diagnostic, ...]
    pin: Pin
    files: Mapping[str, str]
    copy: Copy | None  # None where the folder is used in place
    tree: Tree | None = None  # its npm dependencies, as agent.lock pins them

    @property
    def needs_npm(self) -> bool:
        """Return whether it has npm dependencies to install. An MCP bundle ships with its own."""
        return self.entry.plugin.format != "mcpb" and has_dependencies(self.entry.candidate.path)

    @property
    def folder(self) -> Path:
        """Return the folder from which the plugin will run."""
        return self.copy.files if self.copy else self.entry.candidate.path

    async def plan_dependencies(self, plan: Plan, wanted: bool, *, newest: bool, may_resolve: bool = True) -> None:
        """Resolve the tree of npm dependencies that `finish` will install, unless the plugin has its own lockfile."""
        if wanted and self.copy and self.needs_npm and not package_json.has_own_lockfile(self.files):
            self.tree = await plan.resolve_dependencies(self.copy, newest=newest, may_resolve=may_resolve)
        else:
            plan.drop_dependencies(self.entry.id)

    async def finish(self, host: Host, dependencies: bool, *, confined: bool = False) -> None:
        """Install the dependencies and record the files, or reuse an identical copy.

        The copy is in its final place already, because install scripts may record their path.
        """
        if self.needs_npm:
            self.pin = self.pin._replace(dependencies=dependencies)
        if self.copy is None:
            if self.pin.dependencies:
                await install_dependencies(
                    host, self.entry.id, self.entry.candidate.path, installed=False, confined=confined
                )
            return
        twin = store.find_copy(store.list_copies(self.copy.folder.parent), self.entry.id, self.pin)
        has_tree = twin and (self.tree is None or package_json.is_installed(self.tree.pin, twin))
        if twin and has_tree and _can_reuse(twin, self.copy):
            self.copy = twin  # reuse it, which keeps the files that its server wrote
        elif self.pin.dependencies:
            self.copy = await package_json.install(host, self.copy, self.files, self.tree, confined=confined)
        else:
            store.write_inventory(self.copy.folder, self.files, {})

    def publish(self) -> None:
        """Make the installed copy visible to other commands. A folder that is used in place needs nothing."""
        if self.copy:
            self.copy.publish()


def _can_reuse(twin: Copy, new: Copy) -> bool:
    """Return whether an installed copy with the same digest can be used in place of the new one.

    The digest ignores file modes, so the executable bits are compared here.
    """
    programs = (name for name in trees.walk(new.files) if os.access(new.files / name, os.X_OK))
    runnable = all(os.access(twin.files / name, os.X_OK) for name in programs)
    return runnable and twin.origin == new.origin and not store.altered(twin)


async def stage(host: Host, source: str, name: str | None = None, pin: Pin | None = None) -> Draft:
    """Fetch and validate a source. If they are given, its id must be `name`, and its content must match `pin`."""
    folder = host.shared(Store).new_folder()
    into, root = folder / "staged", folder / "plugin"
    into.mkdir()
    staged = await _fetch(host, SourceRequest(source, into, pin.resolved if pin else None))
    spelled = source if name else without_login(staged.source or source)
    if not staged.path.is_relative_to(into):
        if pin and pin.digest:
            raise Fault(f"it was pinned as a copy, but its source is now a folder. Run `agenthost update {name}`.")
        if not host.config.may_read(staged.path):
            raise Fault("it is outside `discovery.allow_paths`. Add its folder there.")
        inspection = _validate(host, Candidate(staged.path, staged.origin), name)
        return Draft(spelled, host.entry(inspection), inspection.diagnostics, Pin(lock_form(spelled)), {}, None)
    if staged.path.resolve() != staged.path:
        raise Fault("its folder is a link. Tell the plugin's author.")
    trees.check_links(staged.path.rename(root))
    shutil.rmtree(into, ignore_errors=True)
    files = store.file_hashes(root)
    digest = store.folder_digest(root, files, any_line_ending=staged.checked_out)
    if pin and digest != pin.digest:
        raise Fault(
            f"the content behind its source has changed: the pin is {pin.digest[:19]}, and it is now {digest[:19]}. "
            f"Nothing was installed. Review and take the new content with `agenthost update {name}`."
        )
    if trees.copy_links(root):
        files = store.file_hashes(root)
    inspection = _validate(host, Candidate(root, staged.origin, installed=True), name)
    entry = host.entry(inspection)
    made = Pin(lock_form(spelled), lock_form(staged.origin), entry.plugin.version or "", digest, dict(staged.pin))
    copy = Copy(folder, entry.id, made.source, digest, staged.origin)
    return Draft(spelled, entry, inspection.diagnostics, made, files, copy)


def _advice_for_container(folder: Path) -> str:
    """Return advice if a folder is not a plugin, but is a marketplace or has a plugin inside it."""
    if any(folder.glob("plugin.json")) or any(folder.glob(".*-plugin/plugin.json")):
        return ""
    if any(path for pattern in _MARKETPLACE_FILES for path in folder.glob(pattern)):
        return "it is a marketplace, not a plugin. Run `agenthost marketplace add NAME SOURCE`, then `search`."
    manifests = (path for depth in (1, 2, 3) for path in sorted(folder.glob("*/" * depth + "plugin.json")))
    inner = next(manifests, None)
    if inner:
        place = plugin_folder(inner).relative_to(folder).as_posix()
        return f"it has no manifest, but `{place}` in it has. Name that folder; for git, end the source in #{place}."
    return ""


def _validate(host: Host, candidate: Candidate, name: str | None) -> Inspection:
    """Inspect a staged plugin. Raise `Fault` if it is rejected, its id is not `name`, or a server has that id."""
    inspection = host.inspect(candidate)
    if inspection.plugin is None:
        raise Fault(_advice_for_container(candidate.path) or str(inspection.diagnostics[-1]))
    found = inspection.plugin.id
    if name not in (None, found):
        raise Fault(f"its manifest has the id `{found}`. Rename the table to [plugins.{found}].")
    if found in host.config.servers:
        raise Fault(f"its id `{found}` is taken by [servers.{found}]. Rename or remove that server.")
    return inspection


async def _fetch(host: Host, request: SourceRequest) -> Staged:
    """Stage a source with the installer that takes it."""
    work = host.hook.stage_source(request=request, host=host)
    if work is None:
        raise Fault(f"no such folder, and no loaded extension takes it. {_advice(request.source)}")
    staged: Staged = await work()
    if not staged.path.is_relative_to(request.into):  # it is used in place
        return staged
    if request.pin is None:
        pointers = [name for name in trees.walk(staged.path) if _is_lfs_pointer(staged.path / name)]
        if pointers:
            host.warn(f"Git LFS files are not fetched, so these hold only a pointer: {trees.abridged_list(pointers)}.")
    return await _add_bundles(host, request, staged)


def _advice(source: str) -> str:
    """Suggest how to correct a source that no installer takes.

    OWNER/REPO is only suggested, and never fetched: a mistyped folder must not install a stranger's code.
    """
    words = source.removeprefix("./").split()
    if len(words) > 1 and re.search(r"\b(install|add|clone) ", source):
        return f"Give only the source, as in `agenthost add {redact_urls(words[-1])}`."
    if words and re.fullmatch(r"\w[\w.-]*/[\w.-]+([/@#]\S+)?", words[0]):
        return f"For a repository on GitHub, write github:{words[0]}"
    if words and re.fullmatch(r"@[\w.-]+/\S+", words[0]):
        return f"For a server on npm, write npm:{words[0]}"
    return (
        "A source is a directory, a .zip or .mcpb path or URL, github:OWNER/REPO, git+URL[@ref][#subdir] "
        "or NAME@MARKETPLACE."
    )


def _is_lfs_pointer(path: Path) -> bool:
    return not path.is_symlink() and path.stat().st_size < 1024 and path.read_bytes().startswith(_LFS_POINTER)


def _remote_bundles(root: Path) -> list[str]:
    """Return the URLs of the MCP bundles that a Claude Code plugin's manifest names."""
    try:
        manifest = resolve_within(root / ".claude-plugin/plugin.json", root)
        declared = load_json(read_text(manifest, 1 << 20))["mcpServers"]
    except (Fault, ValueError, LookupError, TypeError):
        return []  # it names none, or validation will say what is wrong
    sources = declared if isinstance(declared, list) else [declared]
    return sorted({source for source in sources if is_bundle(source) and "://" in source})


async def _add_bundles(host: Host, request: SourceRequest, staged: Staged) -> Staged:
    """Download the bundles that a Claude Code plugin names by URL into its folder, where the digest covers them."""
    urls = _remote_bundles(staged.path) if should_run_step(request, "bundles") else []
    if not urls:
        return staged
    if len(urls) > MAX_BUNDLES:
        raise Fault(f"`mcpServers` names more than {MAX_BUNDLES} bundles by URL. Tell the plugin's author.")

    await host.require_trust()
    for url in urls:
        if not (staged.path / bundle_file(url)).exists():
            body = io.BytesIO()
            await download(url, body)
            trees.write_entry(staged.path, bundle_file(url), body)
    return replace(staged, pin={**staged.pin, "bundles": str(len(urls))})

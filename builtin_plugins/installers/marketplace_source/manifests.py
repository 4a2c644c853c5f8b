"""Writes what a marketplace's entry declares into the manifest of the staged plugin."""

import io
import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from agenthost.builtin_plugins.installers.marketplace_source.feeds import MAX_BYTES, Entry
from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.files import read_text, resolve_within
from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.plugins import CLAUDE_MANIFESTS
from agenthost.builtin_plugins.support.sources import should_run_step
from agenthost.hookspecs import Candidate, Fault, Host, Json, SourceRequest, Staged

PARTS = ("skills", "mcpServers", "hooks", "commands", "agents", "lspServers")
_MANIFEST = ".claude-plugin/plugin.json"
# Only these keep an entry from becoming the manifest. Another name would change the digests in existing locks.
_OWN_MANIFESTS = ("plugin.json", _MANIFEST, ".codex-plugin/plugin.json", ".cursor-plugin/plugin.json")
_LISTING_ONLY = ("source", "strict", "category", "tags", "policy")


def apply_entry(host: Host, request: SourceRequest, staged: Staged, entry: Entry) -> Staged:
    """Add the entry's parts to the plugin's manifest, or make the entry the manifest of a plugin that has none."""
    folder = staged.path
    parts = {key: entry.data[key] for key in PARTS if key in entry.data and not entry.download}
    file = _own_manifest(host, folder) if parts and should_run_step(request, "entry_parts") else None
    if file:
        _edit_manifest(folder, file, lambda own: own | {key: _merge_part(folder, key, own, parts) for key in parts})
        return replace(staged, pin={**staged.pin, "entry_parts": "added"})
    if _has_manifest(host, folder, entry):
        # An older pin, without `entry_parts`, adds only the parts that the manifest lacks.
        _edit_manifest(folder, _MANIFEST, lambda own: parts | own)
    else:
        manifest = {key: value for key, value in entry.data.items() if key not in _LISTING_ONLY}
        if entry.folder == "." and "skills" in entry.data:
            manifest["onlyListedSkills"] = True  # several plugins share this skills/
        _write_manifest(folder, _MANIFEST, manifest)
    return staged


def _own_manifest(host: Host, folder: Path) -> str | None:
    """Find the plugin's manifest, if it is in Claude Code's format or one of its twins."""
    file = next((file for file in (*CLAUDE_MANIFESTS, "plugin.json") if os.path.lexists(folder / file)), None)
    is_other_format = file == "plugin.json" and host.inspect(Candidate(folder, "marketplace:")).format != "claude"
    return None if is_other_format else file


def _has_manifest(host: Host, folder: Path, entry: Entry) -> bool:
    """Return whether a plugin has its own manifest. Skills alone, or an unpacked bundle's source, do not count."""
    if any(os.path.lexists(folder / file) for file in _OWN_MANIFESTS):
        return True
    format = host.inspect(Candidate(folder, "")).format
    return bool(entry.download or entry.archive) if format == "mcpb" else format not in (None, "claude")


def _merge_part(folder: Path, key: str, manifest: Json, parts: Json) -> list[Any]:
    """Join the manifest's value for a part and the entry's. Where both use a name, the manifest's part wins."""
    own, listed = manifest.get(key), parts[key]
    if not own:  # the format reads these places only while the manifest names none
        if key in ("commands", "agents") and (folder / key).is_dir():
            own = f"./{key}"
        elif key == "skills" and (folder / "SKILL.md").is_file() and not (folder / key).exists():
            own = "./"
    own, listed = (value if isinstance(value, list) else [value] if value else [] for value in (own, listed))
    added = [item for item in listed if item not in own]
    # Of two servers with one name the later wins, and of two skills, commands or agents the earlier.
    return [*added, *own] if key == "mcpServers" else [*own, *added]


def _edit_manifest(folder: Path, file: str, edit: Callable[[Json], Json]) -> None:
    """Rewrite a manifest if `edit` changes it. A missing or faulty one is left for validation to report."""
    path = folder / file
    try:
        before = load_json(read_text(resolve_within(path, folder), MAX_BYTES))
    except (Fault, ValueError):
        return
    if isinstance(before, dict) and (after := edit(before)) != before:
        resolve_within(path.parent, folder).joinpath(path.name).unlink()
        _write_manifest(folder, file, after)


def _write_manifest(folder: Path, file: str, manifest: Json) -> None:
    trees.write_entry(folder, file, io.BytesIO(json.dumps(manifest, sort_keys=True).encode()))

"""Finds a folder's manifest and decides its format.

Only the folder's content decides, so the answer is the same whichever formats are loaded.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from agenthost.builtin_plugins.formats._common.skill_files import holds_skill, read_skill
from agenthost.builtin_plugins.support.files import read_text, resolve_within
from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.plugins import CLAUDE_MANIFESTS
from agenthost.hookspecs import Candidate, Fault, Json, Rejected
from agenthost.host import is_valid_id

MAX_BYTES = 1 << 20
ROOT_MANIFEST = "plugin.json"
BUNDLE_MANIFEST = "manifest.json"
_MARKETPLACE = ".claude-plugin/marketplace.json"
_MARKETPLACE_FILES = (
    _MARKETPLACE,
    ".github/plugin/marketplace.json",
    ".agents/plugins/marketplace.json",
    "marketplace.json",
)
_SPEKTRAL_KEYS = ("id", "server", "aiProviders")


class Manifest(NamedTuple):
    """A plugin's parsed manifest, with its format and its location."""

    format: str
    root: Path
    file: str  # relative to `root`. Empty for a plugin with no manifest file
    data: Json

    def listed(self, key: str) -> list[Any]:
        """Return a key's value as a list, since a manifest may give one item without the brackets."""
        value = self.data.get(key) or []
        return value if isinstance(value, list) else [value]


def find_manifest(candidate: Candidate, format: str) -> Manifest | None:
    """Return the folder's manifest if the folder is a plugin in this format, and otherwise None."""
    root = candidate.path.resolve()
    nested = _nested_manifest(root)
    if os.path.lexists(root / ROOT_MANIFEST):
        data = _read_manifest(root, ROOT_MANIFEST, None)
        declared = _declared_format(data)
        if declared or not nested:
            # Copilot's manifests have no `$schema`. Unless a marketplace lists it, take it as faulty Agent Plugins.
            if not declared:
                declared = "claude" if "$schema" not in data and _is_listed(candidate, root) else "agent-plugins"
            return Manifest(format, root, ROOT_MANIFEST, data) if format == declared else None
    bundle = None if nested or _is_in_marketplace(candidate, root) else _bundle_manifest(root)
    if bundle is not None:
        return Manifest(format, root, BUNDLE_MANIFEST, bundle) if format == "mcpb" else None
    if format != "claude":
        return None
    if nested:
        return Manifest(format, root, nested, _read_manifest(root, nested, format))
    # Claude Code's manifest is optional. A folder without one is a plugin if it is in a marketplace or has skills.
    if _is_in_marketplace(candidate, root):
        return Manifest(format, root, "", {"name": root.name})
    if holds_skill(root) or _is_repository_of_skills(candidate, root):
        return Manifest(format, root, "", {"name": _name_without_manifest(candidate, root)})
    return None


def _nested_manifest(root: Path) -> str | None:
    """Return the relative path of a Claude-style manifest, such as .claude-plugin/plugin.json, if there is one."""
    return next((file for file in CLAUDE_MANIFESTS if os.path.lexists(root / file)), None)


def claude_manifest(root: Path) -> Manifest | None:
    """Read the Claude-style manifest that an Agent Plugins package may have beside its own. Raises `Fault`."""
    file = _nested_manifest(root)
    return Manifest("claude", root, file, read_object(root, file)) if file else None


def _is_listed(candidate: Candidate, root: Path) -> bool:
    """Tell whether the plugin was installed from a marketplace, or is in a marketplace's folder that lists it."""
    if not candidate.origin.startswith("dir:"):
        return candidate.origin.startswith("marketplace:")
    for parent in (root, *root.parents[:3]):
        for listing in (file for file in _MARKETPLACE_FILES if os.path.isfile(parent / file)):
            with suppress(Fault, TypeError, AttributeError):  # a malformed marketplace file lists nothing
                data = read_object(parent, listing)
                bases = (parent, parent / (data.get("metadata") or {}).get("pluginRoot", ""))
                sources = [entry.get("source") for entry in data.get("plugins", ())]
                paths = [source.get("path", "") if isinstance(source, dict) else source for source in sources]
                if any(os.path.normpath(base / path) == str(root) for base in bases for path in paths if path):
                    return True
    return False


def as_id(name: str) -> str:
    """Turn any name into a plugin id. The result is empty if the name has no ASCII letter or digit."""
    return name if is_valid_id(name) else "-".join(re.findall(r"[a-z0-9]+", name.lower()[:128]))


def _is_in_marketplace(candidate: Candidate, root: Path) -> bool:
    """Tell whether a local folder is one or two levels below the root of a Claude Code marketplace."""
    in_place = candidate.origin.startswith("dir:") and os.path.isdir(root)
    return in_place and any(os.path.isfile(parent / _MARKETPLACE) for parent in root.parents[:2])


def _is_repository_of_skills(candidate: Candidate, root: Path) -> bool:
    """Tell whether this is a git repository with a skills/ folder.

    A marketplace does not count, because its skills/ folder is divided among the plugins that it lists.
    """
    has_skills = candidate.origin.startswith("git+") and any(root.glob("skills/*/SKILL.md"))
    return has_skills and not os.path.lexists(root / _MARKETPLACE)


def _name_without_manifest(candidate: Candidate, root: Path) -> str:
    """Choose a name for a plugin that has skills but no manifest.

    A single skill gives its own name. Otherwise the name comes from the source folder, repository or zip, because the
    folder of an installed copy has a generated name.
    """
    source = root.name if candidate.origin.startswith("dir:") else candidate.origin.partition(" (")[0]
    steps = re.split(r"[/#:]", re.sub(r"([-_]?\*)?\.zip$", "", source))
    name = as_id("-".join(steps[-2:]) if steps[-1] == "skills" else steps[-1]) or "skills"
    skill = read_skill(root, lambda _: None, root=root) if holds_skill(root) else None
    is_named = skill and not (candidate.installed and skill.name == root.name)
    return (as_id(skill.name) if skill and is_named else "") or name


def _bundle_manifest(root: Path) -> Json | None:
    """Return the folder's manifest.json if it is an MCP bundle's, and not a web app's or a browser extension's."""
    if not os.path.lexists(root / BUNDLE_MANIFEST):
        return None
    try:
        data = read_object(root, BUNDLE_MANIFEST)
    except Fault as fault:
        if holds_skill(root) or os.path.isdir(root / "skills"):
            return None
        raise Rejected(str(fault), format="mcpb", path=BUNDLE_MANIFEST) from None
    return data if "server" in data or "dxt_version" in data or isinstance(data.get("manifest_version"), str) else None


def _declared_format(data: Json) -> str | None:
    """Return the format that a plugin.json shows by its `$schema` or its keys, if it shows any."""
    schema = data.get("$schema")
    if isinstance(schema, str) and "agent-plugins.org/" in schema:
        return "agent-plugins"
    return "spektral" if any(key in data for key in _SPEKTRAL_KEYS) else None


def _read_manifest(root: Path, file: str, format: str | None) -> Json:
    """Read a manifest, and reject the whole plugin if it cannot be read."""
    try:
        return read_object(root, file)
    except Fault as fault:
        raise Rejected(str(fault), format=format, path=file) from None


def read_object(root: Path, file: str) -> Json:
    """Read a file of the plugin that holds a JSON object. Raises `Fault`."""
    return parse_object(read_text(resolve_within(root / file, root), MAX_BYTES))


def parse_object(text: str) -> Json:
    """Parse text that must be a JSON object. Raises `Fault`."""
    try:
        data = load_json(text, json.JSONDecoder(parse_constant=_refuse_nan_and_infinity))
    except ValueError as error:
        raise Fault(f"not valid JSON: {error}. Correct it.") from None
    if not isinstance(data, dict):
        raise Fault("should hold a JSON object, as in { ... }.")
    return data


def _refuse_nan_and_infinity(word: str) -> Any:
    raise ValueError(f"{word} is not a JSON value")

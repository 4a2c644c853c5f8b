"""Which format a folder is in. The rule reads content alone, so it holds whichever formats are loaded."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from agenthost.builtin_plugins.support.files import confined, read_text
from agenthost.hookspecs import Candidate, Fault, Json, Rejected

MAX_BYTES = 1 << 20
ROOT_MANIFEST = "plugin.json"
CLAUDE_MANIFESTS = (".claude-plugin/plugin.json", ".codex-plugin/plugin.json", ".cursor-plugin/plugin.json")
_MARKETPLACE = ".claude-plugin/marketplace.json"
_SPEKTRAL_KEYS = ("id", "server", "aiProviders")


class Manifest(NamedTuple):
    format: str
    root: Path
    file: str  # within the root; empty if there is none
    data: Json


def find_manifest(candidate: Candidate, format: str) -> Manifest | None:
    """The folder's manifest, if it is in this format."""
    root = candidate.path.resolve()
    nested = next((file for file in CLAUDE_MANIFESTS if os.path.lexists(root / file)), None)
    if os.path.lexists(root / ROOT_MANIFEST):
        data = _read_manifest(root, ROOT_MANIFEST, None)
        declared = _declared_format(data)
        if declared or not nested:
            # One that declares nothing is an Agent Plugins manifest without its `$schema`, and is refused as that.
            return Manifest(format, root, ROOT_MANIFEST, data) if format == (declared or "agent-plugins") else None
    if format != "claude":
        return None
    if nested:
        return Manifest(format, root, nested, _read_manifest(root, nested, format))
    # The format's manifest is optional, but only its place in a marketplace tells such a plugin from any folder.
    in_place = candidate.origin.startswith("dir:") and os.path.isdir(root)
    if in_place and any(os.path.isfile(parent / _MARKETPLACE) for parent in root.parents[:2]):
        return Manifest(format, root, "", {"name": root.name})
    return None


def _declared_format(data: Json) -> str | None:
    schema = data.get("$schema")
    if isinstance(schema, str) and "agent-plugins.org/" in schema:
        return "agent-plugins"
    return "spektral" if any(key in data for key in _SPEKTRAL_KEYS) else None


def _read_manifest(root: Path, file: str, format: str | None) -> Json:
    try:
        return read_object(root, file)
    except Fault as fault:
        raise Rejected(str(fault), format=format, path=file) from None


def read_object(root: Path, file: str) -> Json:
    """A JSON object in a file of the plugin."""
    text = read_text(confined(root / file, root), MAX_BYTES)
    try:
        data = json.loads(text, parse_constant=_refuse_constant)
    except RecursionError:
        raise Fault("nested too deeply. Flatten it.") from None
    except ValueError as error:
        raise Fault(f"not valid JSON: {error}. Correct it.") from None
    if not isinstance(data, dict):
        raise Fault("should hold a JSON object, as in { ... }.")
    return data


def _refuse_constant(word: str) -> Any:
    raise ValueError(f"{word} is not a JSON value")

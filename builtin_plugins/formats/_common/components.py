"""Reads and checks the parts that several plugin formats have: skills, options, server processes and URLs."""

import json
import os
import re
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from agenthost.builtin_plugins.formats._common.shapes import Shape, skip_on_fault
from agenthost.builtin_plugins.formats._common.skill_files import read_skill, skill_folders
from agenthost.builtin_plugins.support.files import resolve_within
from agenthost.builtin_plugins.support.urls import is_loopback, is_valid_header
from agenthost.hookspecs import Bindings, ConfigField, Diagnostic, Fault, Report, Scalar, Skill

MAX_SERVERS = 100
_OPTION_TYPES = ("string", "number", "boolean", "directory", "file")


def read_skills(root: Path, location: str, report: Report, *, strict: bool = False, depth: int = 1) -> list[Skill]:
    """Read the skills in the plugin's folder `location`. A missing folder has none."""
    folders = []
    if os.path.lexists(root / location):
        with skip_on_fault("skills", location, report):
            resolve_within(root / location, root)
            folders = skill_folders(root / location, depth)
    return list(filter(None, (read_skill(folder, report, root=root, strict=strict) for folder in folders)))


def check_count(declared: Sized) -> None:
    """Raise `Fault` if a plugin declares too many servers."""
    if len(declared) > MAX_SERVERS:
        raise Fault(f"`mcpServers` has more than {MAX_SERVERS} entries. Split the plugin.")


def plugin_folders(bindings: Bindings) -> dict[str, str]:
    """Return the environment variables that tell a plugin's processes where its files and its data are."""
    return {"PLUGIN_ROOT": str(bindings.root), "PLUGIN_DATA": str(bindings.data)}


def as_text(value: Scalar) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value)


def inside(path: Path, root: Path, field: str, folder: str = "the plugin's folder") -> str:
    """Resolve a path from a manifest's `field`, and raise `Fault` if it leads outside `root`."""
    try:
        return str(resolve_within(path, root, folder))
    except Fault as fault:
        raise Fault(f"`{field}` {fault}") from None


def check_url(url: str, field: str) -> None:
    """Raise `Fault` unless this is an absolute HTTP or HTTPS URL, with no user information or fragment.

    The message does not repeat the URL, because a secret may have been filled into it.
    """
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or parts.scheme not in ("http", "https") or re.search(r"[\x00-\x20\x7f\\]", url):
        raise Fault(f"`{field}` should be an absolute URL, such as https://example.com/mcp.")
    if "@" in parts.netloc or "#" in url:
        raise Fault(f"`{field}` has user information or a fragment. Remove it.")


def is_unencrypted(url: str) -> bool:
    """Tell whether a URL that passed `check_url` uses plain http to another machine."""
    parts = urlsplit(url)
    return parts.scheme == "http" and not is_loopback(parts.hostname)


def review_url(url: str, field: str, file: str, report: Report) -> None:
    """Check a URL as `check_url` does, and warn if it is unencrypted.

    A URL with a placeholder is skipped here, and checked once the placeholder is filled in.
    """
    if "${" not in url:
        check_url(url, field)
        if is_unencrypted(url):
            report(Diagnostic("warning", f"`{field}` is not encrypted. Use https.", file, unsafe=True))


def check_headers(headers: Mapping[str, str], field: str) -> None:
    """Raise `Fault` if an HTTP header is invalid or given twice."""
    seen = set()
    for name, value in headers.items():
        if not is_valid_header(name, value) or value != value.strip(" \t"):
            raise Fault(f"`{field}.{name}` is not a valid HTTP header. Remove the characters that HTTP forbids.")
        if name.lower() in seen:
            raise Fault(f"`{field}` has `{name}` twice, in different case. Remove one.")
        seen.add(name.lower())


class Option(Shape):
    """A setting that a plugin asks its user for, as in Claude Code's `userConfig` or a bundle's `user_config`."""

    type: str = "string"
    title: str = ""
    description: str = ""
    sensitive: bool = False
    required: bool = False
    multiple: bool = False  # if true, the value is a string that may hold a JSON array
    default: Any = None

    def to_config_field(self, key: str) -> ConfigField:
        is_typed = self.type in ("number", "boolean") and not self.multiple
        kind: Any = "password" if self.sensitive else self.type if is_typed else "string"
        has_default = self.default is not None and not (is_typed and self.default == "")
        default = as_text(self.default) if has_default else None
        return ConfigField(key, self.title, kind, default, self.required, self.description)


def check_option_types(options: Mapping[str, Option], field: str, file: str, report: Report) -> None:
    """Warn of each option whose type is unknown, since it is read as a string."""
    for key, option in options.items():
        if option.type not in _OPTION_TYPES:
            message = f"`{field}.{key}.type` is `{option.type}`, which is read as a string."
            report(Diagnostic("warning", f"{message} Use one of these: {', '.join(_OPTION_TYPES)}.", file))

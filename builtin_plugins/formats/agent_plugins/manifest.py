"""Reads an Agent Plugins package from its plugin.json. Section numbers are those of the 1.0.0 specification."""

import os
import re
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from agenthost.builtin_plugins.formats._common.components import read_skills
from agenthost.builtin_plugins.formats._common.hook_files import with_hooks
from agenthost.builtin_plugins.formats._common.manifests import Manifest, claude_manifest
from agenthost.builtin_plugins.formats._common.parts import unread_parts, with_prompts
from agenthost.builtin_plugins.formats._common.shapes import (
    ClosedShape,
    Shape,
    parse,
    reject_on_fault,
    report_unknown,
    require,
    skip_on_fault,
)
from agenthost.builtin_plugins.formats._common.skill_files import SKILL_FILE, holds_skill
from agenthost.builtin_plugins.formats.agent_plugins.servers import check_schema, read_servers
from agenthost.hookspecs import Diagnostic, Plugin, Report

_NAME = require(
    re.compile(r"(?!.*(--|\.\.))[a-z0-9]([a-z0-9.-]{0,62}[a-z0-9])?").fullmatch,
    "should be 1 to 64 of a-z, 0-9, '-' and '.', start and end with a letter or digit, and have no '--' or '..'",
)


class Author(ClosedShape):
    name: str = ""
    email: str = ""
    url: str = ""


class Package(Shape):
    """The fields of an Agent Plugins plugin.json."""

    schema_url: str = Field(alias="$schema")
    name: Annotated[str, _NAME]
    version: str = ""
    description: str = ""
    author: Author = Author()
    homepage: str = ""
    repository: str = ""
    license: str = ""
    keywords: list[str] = []
    extensions: Any = None  # §8.1: the host implements no namespace, so it validates none


def read_plugin(manifest: Manifest, report: Report) -> Plugin:
    """Read a package with all of its parts. A broken part is reported, and a broken manifest raises `Rejected`."""
    with reject_on_fault(manifest):
        check_schema(manifest.data, "plugin")
        package = parse(Package, manifest.data)
    report_unknown(package, manifest.file, report)
    if not isinstance(manifest.data.get("extensions", {}), dict):
        report(Diagnostic("warning", "`extensions` is ignored. It should be an object.", manifest.file))
    skills = read_skills(manifest.root, "skills", report, strict=True)
    servers, declared = read_servers(manifest.root, report)
    plugin = Plugin(
        package.name,
        manifest.format,
        name=package.name,
        version=package.version or None,
        description=package.description,
        servers=tuple(servers),
        skills=tuple(skills),
        several_servers=declared > 1,
    )
    return _with_other_parts(plugin, manifest, report)


def _with_other_parts(plugin: Plugin, manifest: Manifest, report: Report) -> Plugin:
    """Add the commands, agents and hooks, which the specification leaves to each host.

    Hooks run code, so they are read only if the package also has a manifest for Claude Code.
    """
    other = None
    with skip_on_fault("its manifest for Claude", "", report):
        other = claude_manifest(manifest.root)
    plugin = with_prompts(plugin, other or manifest._replace(data={}), report)
    plugin = with_hooks(plugin, other, report) if other else plugin
    has_servers = os.path.lexists(manifest.root / "mcp.json")
    read = {"skills": True, "commands": True, "agents": True, "hooks": bool(other), "mcpServers": has_servers}
    unread = list(unread_parts(manifest, [part for part, is_read in read.items() if is_read]))
    # By the specification, only the folders directly in skills/ count.
    groups = {file.parent.parent.name for file in manifest.root.glob(f"skills/*/*/{SKILL_FILE}")}
    names = (name for name in sorted(groups) if not holds_skill(manifest.root / "skills" / name))
    return replace(plugin, ignored=(*plugin.ignored, *unread, *(f"the skills within skills/{name}" for name in names)))

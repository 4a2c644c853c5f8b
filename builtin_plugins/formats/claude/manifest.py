"""Reads a plugin of Claude Code, Codex, Cursor or Copilot from its manifest."""

import os
from collections.abc import Iterator
from dataclasses import replace

from agenthost.builtin_plugins.formats._common.components import MAX_SERVERS, Option, check_option_types, read_skills
from agenthost.builtin_plugins.formats._common.hook_files import with_hooks
from agenthost.builtin_plugins.formats._common.manifests import Manifest
from agenthost.builtin_plugins.formats._common.parts import declared_paths, unread_parts, with_prompts
from agenthost.builtin_plugins.formats._common.shapes import Id, Shape, parse, reject_on_fault, skip_on_fault, skipped
from agenthost.builtin_plugins.formats._common.skill_files import GROUPING_DEPTH, SKILL_FILE, holds_skill, read_skill
from agenthost.builtin_plugins.formats.claude.servers import read_servers, user_variables
from agenthost.builtin_plugins.support.bundles import bundle_file, is_bundle
from agenthost.builtin_plugins.support.urls import redact_urls
from agenthost.hookspecs import Diagnostic, Fault, Plugin, Report, Skill

_SUPPORTED_PARTS = ("skills", "commands", "agents", "hooks", "mcpServers")


class Package(Shape):
    """The fields of a Claude-style plugin.json. Unknown fields are allowed, since several vendors add their own."""

    name: Id
    displayName: str = ""
    version: str | None = None
    description: str | None = None
    userConfig: dict[str, Option] = {}


def read_plugin(manifest: Manifest, report: Report) -> Plugin:
    """Read a plugin with all of its parts. A broken part is reported, and a broken manifest raises `Rejected`."""
    with reject_on_fault(manifest):
        package = parse(Package, manifest.data)
    check_option_types(package.userConfig, "userConfig", manifest.file, report)
    skills = _read_all_skills(manifest, report)
    if not manifest.file:  # a single skill with no `name` is named after the plugin, not after its folder
        unnamed = (manifest.root, manifest.root.name)
        skills = [
            replace(skill, name=package.name) if (skill.path, skill.name) == unnamed else skill for skill in skills
        ]
    servers, declared = read_servers(manifest, report)
    config = {key: option.to_config_field(key) for key, option in package.userConfig.items()}
    needed = user_variables(servers)
    files = [source for source in manifest.listed("mcpServers") if isinstance(source, str)]
    for source in filter(is_bundle, files[:MAX_SERVERS]):
        declared += 1
        bundle = _read_bundle(manifest, source, report)
        if bundle:
            replaced = {spec.name for spec in bundle.servers}
            servers = [*(spec for spec in servers if spec.name not in replaced), *bundle.servers]
            config = {field.key: field for field in bundle.config} | config
    plugin = Plugin(
        package.name,
        manifest.format,
        name=package.displayName or package.name,
        version=package.version,
        description=package.description or "",
        servers=tuple(servers),
        skills=tuple(skills),
        config=tuple(config.values()),
        variables=needed,
        several_servers=declared > 1,
        files=tuple(manifest.root / (bundle_file(file) if is_bundle(file) else file) for file in files),
    )
    plugin = with_hooks(with_prompts(plugin, manifest, report), manifest, report)
    return replace(plugin, ignored=(*plugin.ignored, *unread_parts(manifest, _SUPPORTED_PARTS)))


def _read_bundle(manifest: Manifest, source: str, report: Report) -> Plugin | None:
    """Read an MCP bundle that the manifest names as a server. One that cannot be read is reported, and gives None."""
    from agenthost.builtin_plugins.formats._common.bundles import read_packed

    with skip_on_fault(f"the bundle {redact_urls(source)}", manifest.file, report):
        if "://" in source and not (manifest.root / bundle_file(source)).exists():
            raise Fault("it is downloaded as a plugin is installed. Add or update this one from git, or from a zip.")
        return read_packed(manifest.root, bundle_file(source), report)
    return None


def _skill_locations(manifest: Manifest, report: Report) -> Iterator[str]:
    """Yield where to look for skills: the default folder, and then the manifest's paths."""
    root, declared = manifest.root, manifest.data.get("skills") or []
    if not manifest.data.get("onlyListedSkills"):  # the installer sets this for a marketplace's entry
        yield "." if not declared and not os.path.lexists(root / "skills") and holds_skill(root) else "skills"
    yield from declared_paths(manifest, "skills", report)


def _read_all_skills(manifest: Manifest, report: Report) -> list[Skill]:
    """Read the skills from all locations. Of two with the same name, the first is kept."""
    root = manifest.root
    reported: dict[Diagnostic, None] = {}  # two locations may lead to one skill
    found: dict[str, Skill] = {}
    for location in dict.fromkeys(_skill_locations(manifest, report)):
        if location != "skills" and holds_skill(root / location):
            skills = [read_skill(root / location, reported.setdefault, root=root)]
        else:
            skills = [*read_skills(root, location, reported.setdefault, depth=GROUPING_DEPTH)]
        for skill in filter(None, skills):
            winner = found.setdefault(skill.name, skill)
            if winner.path != skill.path:
                used, ignored = ((each.path.relative_to(root) / SKILL_FILE).as_posix() for each in (winner, skill))
                reported.setdefault(
                    skipped("skill", Fault(f"{used} is named `{skill.name}` too. Rename one."), ignored)
                )
    for diagnostic in reported:
        report(diagnostic)
    return list(found.values())

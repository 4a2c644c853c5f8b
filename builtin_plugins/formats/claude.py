"""Reads the skills and MCP servers of Claude Code, Codex and Cursor plugins."""

from agenthost.hookspecs import Candidate, Plugin, Report, hookimpl


@hookimpl
def validate(candidate: Candidate, report: Report) -> Plugin | None:
    from agenthost.builtin_plugins.formats.manifests import find_manifest

    if manifest := find_manifest(candidate, "claude"):
        from agenthost.builtin_plugins.formats.claude_manifest import read_plugin

        return read_plugin(manifest, report)
    return None

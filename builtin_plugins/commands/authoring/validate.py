"""Implements `agenthost validate`, which checks a plugin's files without running them."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import click

from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.bundles import BUNDLE_SUFFIXES
from agenthost.builtin_plugins.support.plugins import content_diagnostics, directory_origin, plugin_folder
from agenthost.builtin_plugins.support.processes import SCRIPT_SUFFIXES
from agenthost.builtin_plugins.support.terminal import json_option
from agenthost.hookspecs import Candidate, Diagnostic, Fault, Host, Inspection, Json, SourceRequest, UsageFault
from agenthost.host import CommandLine, echo, echo_json, host_command, notice

_SCRIPT = re.compile(r"(\$\{\w*PLUGIN_ROOT\}/)?([\w.][\w./-]*)")
_PARTS = ("skills", "commands", "agents", "servers", "providers")


def describe(diagnostic: Diagnostic, plugin: Path) -> str:
    """Format a diagnostic, with a path that leads to its file from the current folder."""
    return f"{diagnostic.label}: {plugin / diagnostic.path}: {diagnostic.message}"


def warn_of_missing_scripts(inspection: Inspection) -> None:
    """Print a note for each script that a server names and the plugin lacks.

    This is not a diagnostic, because a plugin may build or download its program later.
    """
    plugin, root = inspection.plugin, inspection.candidate.path
    for spec in plugin.servers if plugin else ():
        for word in (spec.command, *spec.args):
            script = word.endswith(SCRIPT_SUFFIXES) and _SCRIPT.fullmatch(word)
            if script and spec.cwd in ("", "${PLUGIN_ROOT}") and not (root / script[2]).exists():
                notice(f"note: the server `{spec.name}` names {script[2]}, which is not in the plugin.")


async def _inspect_archive(host: Host, archive: Path) -> Inspection:
    """Unpack a zip or a bundle into a temporary folder, and inspect the plugin in it."""
    with tempfile.TemporaryDirectory() as scratch:
        stage = host.hook.stage_source(request=SourceRequest(str(archive.resolve()), Path(scratch)), host=host)
        if stage is None:
            raise UsageFault(f"{archive}: no loaded extension opens it. Give the plugin's folder.")
        try:
            staged = await stage()
            trees.check_links(staged.path)
            trees.copy_links(staged.path)
            return host.inspect(Candidate(staged.path.resolve(), staged.origin))
        except Fault as fault:
            return Inspection(Candidate(archive, ""), None, None, (Diagnostic("error", str(fault)),))


def _as_json(inspection: Inspection) -> Json:
    plugin = inspection.plugin
    return {
        "id": plugin.id if plugin else None,
        "format": inspection.format,
        "rejected": plugin is None,
        **{part: [item.name for item in getattr(plugin, part, ())] for part in _PARTS},
        "hooks": [hook.event for hook in plugin.hooks] if plugin else [],
        "ignored": list(plugin.ignored) if plugin else [],
        "diagnostics": [
            {"level": diagnostic.level, "path": diagnostic.path, "message": diagnostic.message}
            for diagnostic in inspection.diagnostics
        ],
    }


@click.command("validate")
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--strict", is_flag=True, help="Fail on any diagnostic.")
@json_option
@host_command
async def validate(cli: CommandLine, path: Path, strict: bool, as_json: bool) -> int:
    """Show what would load from the plugin at PATH, a folder, zip or bundle, and what is wrong. Runs none of it."""
    path = plugin_folder(path)
    async with cli.host(project=False) as host:
        if path.is_dir():
            inspection = host.inspect(Candidate(path.resolve(), directory_origin(host.config, path)))
            warn_of_missing_scripts(inspection)
        elif path.suffix.lower() in (".zip", *BUNDLE_SUFFIXES):
            inspection = await _inspect_archive(host, path)
        else:
            raise UsageFault(f"{path} is no plugin. Give a plugin's folder, its plugin.json or its zip.")
    plugin = inspection.plugin
    if plugin and plugin.ignored:
        inspection = replace(inspection, diagnostics=(*inspection.diagnostics, *content_diagnostics(plugin)))
    elif plugin:  # a manifest alone is valid in every format, so --strict passes it
        for remark in content_diagnostics(plugin):
            notice(describe(remark, path))
    outcome = _as_json(inspection)
    if as_json:
        echo_json(outcome)
    else:
        for diagnostic in inspection.diagnostics:
            echo(describe(diagnostic, path))
        if plugin:
            echo(" ".join(filter(None, (plugin.id, plugin.version, f"({plugin.format}) would load:"))))
            lines = [f"  {part}: {', '.join(outcome[part])}" for part in (*_PARTS, "hooks") if outcome[part]]
            echo("\n".join(lines) or "  nothing")
        else:
            echo("The plugin is rejected: nothing in it would load.")
    return int(outcome["rejected"] or (strict and bool(inspection.diagnostics)))

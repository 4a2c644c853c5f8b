"""Brings the `allow` rules of a repository's Claude Code settings into `[tools] allow`."""

import re
from collections.abc import Collection
from itertools import chain
from pathlib import Path

from agenthost.builtin_plugins.lock._commands import require_agreement, show_lines
from agenthost.builtin_plugins.lock.importing.files import parse_file
from agenthost.builtin_plugins.support.config_edits import extend_list
from agenthost.builtin_plugins.support.files import ignore_local_files
from agenthost.builtin_plugins.support.json_data import object_at
from agenthost.hookspecs import Fault, Host
from agenthost.host import notice

SETTINGS_FILES = ("settings.json", "settings.local.json")  # in a folder named .claude
_TOOLS = {"Bash": "shell__run", "Read": "workspace__read", "Edit": "workspace__edit", "Write": "workspace__write"}


def allowed_in(file: Path) -> list[str]:
    """Return the `permissions.allow` of a settings file. One that is missing or broken has none."""
    try:
        rules = object_at(parse_file(file), "permissions").get("allow")
    except Fault:
        return []
    return [rule.strip() for rule in rules if isinstance(rule, str)] if isinstance(rules, list) else []


def _convert(rule: str, servers: Collection[str]) -> list[str]:
    """Write one of Claude Code's rules as ours. The list is empty where ours would allow more, or nothing."""
    if named := re.fullmatch(r"mcp__([\w.-]+?)(?:__([\w.*-]+))?", rule):
        return [f"{named[1]}__{named[2] or '*'}"] if named[1] in servers else []
    shape = re.fullmatch(r"(?s)(Bash|Read|Edit|Write)(?:\((.*)\))?", rule)
    if not shape:
        return []
    name, pattern = shape[1], re.sub(r"[?\[]", r"[\g<0>]", (shape[2] or "").strip())
    if pattern in ("", "*"):
        return [_TOOLS[name]]
    if name == "Bash":
        return [f"shell__run({'command=' if re.match(r'[A-Za-z_][A-Za-z0-9_-]* *=', pattern) else ''}{pattern})"]
    # Our `*` crosses folders, and our tools stay in the workspace. There, `Write(PATH)` has no effect.
    is_wider = "/" in pattern and "*" in re.sub(r"\*\*(/\*[^/]*$)?", "", pattern)
    if is_wider or name == "Write" or pattern.startswith(("//", "~", "..", "!")):
        return []
    tools = ("Edit", "Write") if name == "Edit" else (name,)
    path = pattern.removeprefix("./").removeprefix("/")
    return [f"{_TOOLS[tool]}({'./' if '=' in path else ''}{path})" for tool in tools]


def _may_hold_secret(host: Host, rule: str) -> bool:
    """Tell whether a rule is about a command that may have a token in it, as one that was once approved can."""
    return rule.startswith("Bash(") and bool(host.secrets.find("", rule[5:-1].removesuffix("*").removesuffix(":")))


async def import_allow(host: Host, file: Path, servers: Collection[str], *, yes: bool) -> None:
    """Show a settings file's `allow` as our rules, and add them. Those of settings.local.json stay personal."""
    converted = {rule: [] if _may_hold_secret(host, rule) else _convert(rule, servers) for rule in allowed_in(file)}
    is_local, config = file.name == SETTINGS_FILES[1], host.config
    known = config.layers.get("local" if is_local else "team", {}).get("tools", {}).get("allow", ())
    rules = [rule for rule in dict.fromkeys(chain(*converted.values())) if rule not in known]
    if left_out := sum(not each for each in converted.values()):
        show_lines([f"note: {file}: {left_out} of its rules have no equal here, or may hold a secret."])
    if not rules:
        return
    target = config.local_path if is_local else config.path
    show_lines([f"allows {rule}" for rule in rules])
    await require_agreement(host, f"Add these rules from {file} to {target.name}?", yes)
    with host.editing(local=is_local) as document:
        extend_list(document, ("tools", "allow"), rules)
    if is_local:
        ignore_local_files(config)
    notice(f"Added them in {target}")

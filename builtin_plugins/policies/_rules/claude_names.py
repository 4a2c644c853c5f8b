"""Maps tools, arguments and rules between Claude Code's names, which published plugins use, and ours."""

import fnmatch
import re
from contextlib import suppress

from agenthost.builtin_plugins.policies._rules import FILE_KINDS, NAMING_KINDS, USED_PATHS, WRITTEN_PATHS, Rule, parse
from agenthost.hookspecs import Host, Tool

# By kind of tool, Claude Code's names for it, with today's first.
_NAMES = {
    "shell": ("Bash",),
    "read": ("Read", "NotebookRead"),
    "write": ("Write",),
    "edit": ("Edit", "MultiEdit"),
    "glob": ("Glob", "LS"),
    "grep": ("Grep",),
    "ask": ("AskUserQuestion",),
    "agent": ("Agent", "Task"),
    **dict.fromkeys(("load_skill", "read_skill", "search_skills"), ("Skill",)),
}
_COPILOT_NAMES = {
    "shell": ("execute", "shell", "runCommands", "runInTerminal"),
    "read": ("read", "view", "codebase"),
    "write": ("edit", "editFiles", "create"),
    "edit": ("edit", "editFiles"),
    **dict.fromkeys(("glob", "grep"), ("search", "codebase")),
    "agent": ("agent", "runSubagent"),
}
# By kind of tool, Claude Code's name for its subject, and for the other arguments that it names differently.
_SUBJECTS = {
    "shell": "command",
    "read": "file_path",
    "write": "file_path",
    "edit": "file_path",
    "glob": "path",
    "grep": "path",
    "agent": "subagent_type",
    "load_skill": "skill",
    "read_skill": "skill",
}
_ARGUMENTS = {
    "shell": {"background": "run_in_background"},
    "edit": {"old": "old_string", "new": "new_string"},
    "grep": {"ignore_case": "-i", "context": "-C"},
    "load_skill": {"arguments": "args"},
}


def claude_arguments(tool: Tool) -> dict[str, str]:
    """Map the tool's own names for its arguments to Claude Code's, where they differ."""
    names = {tool.subject: _SUBJECTS.get(tool.kind, tool.subject), **_ARGUMENTS.get(tool.kind, {})}
    names |= tool.argument_aliases
    return {
        own: theirs for own, theirs in names.items() if own != theirs and own in tool.input_schema.get("properties", ())
    }


def claude_names(tool: Tool, host: Host) -> tuple[str, ...]:
    """List Claude Code's names for a tool. A plugin's server is plugin_PLUGIN_SERVER there."""
    if not tool.server:
        return _NAMES.get(tool.kind, ())
    server = host.servers[tool.server].spec.name if tool.server in host.servers else tool.plugin
    prefixes = dict.fromkeys((f"plugin_{tool.plugin}_{server}", server, tool.plugin))
    return tuple(re.sub(r"[^\w-]", "_", f"mcp__{prefix}__{tool.own_name}") for prefix in prefixes)


def names_tool(name: str, tool: Tool, host: Host) -> bool:
    """Tell whether a name or a glob from a plugin's list of tools matches this tool.

    `mcp__SERVER` matches all of that server's tools.
    """
    names = (tool.name, *tool.other_names, *tool.aliases, *claude_names(tool, host))
    names += () if tool.server else _COPILOT_NAMES.get(tool.kind, ())
    names += ("Bash",) if {"BashOutput", "KillShell"}.intersection(names) else ()  # they go with it
    patterns = (name, f"{name}__*") if name.startswith("mcp__") else (name,)
    if "/" in name:  # Copilot writes SERVER/TOOL, or GROUP/TOOL for its own
        group, _, own = name.partition("/")
        patterns = (f"mcp__{group}__{own}",) if tool.server else (group,)
    return any(fnmatch.fnmatchcase(each, pattern) for each in names for pattern in patterns)


def translate(text: str, tool: Tool, host: Host) -> list[Rule]:
    """Translate a rule into ours, or into nothing if it is not for this tool. `Agent(a, b)` gives two rules."""
    shape = re.fullmatch(r"\s*([^\s()]+)(?:\((.*)\))?\s*", text, re.DOTALL)
    if not shape:
        return []
    # With a path, Edit stands for every tool that writes.
    names = ("Edit", "Write") if shape[1] == "Edit" and shape[2] else (shape[1],)
    if not any(names_tool(name, tool, host) for name in names):
        return []
    pattern = (shape[2] or "").strip()
    if pattern in ("", "*"):
        return [Rule(text, tool.name, "", "")]
    if tool.kind == "shell":
        return [Rule(text, tool.name, tool.subject, pattern)]
    if tool.kind in FILE_KINDS:
        # There, `/src` starts at the project and `//src` at the top of the file system.
        return [Rule(text, tool.name, tool.subject, pattern.removeprefix("/"))]
    if tool.kind in NAMING_KINDS and "=" not in pattern:
        return [Rule(text, tool.name, tool.subject, name.strip() or pattern) for name in pattern.split(",")]
    with suppress(ValueError):
        rule = parse(f"{tool.name}({pattern})")
        return [rule] if rule.argument else []
    return []


def translate_restriction(text: str, tool: Tool, host: Host) -> list[Rule]:
    """Translate a deny or ask rule of Claude Code's settings. One about a path holds for all that could get at it."""
    about_path = re.fullmatch(r"(Read|Edit)\((.+)\)", text.strip(), re.DOTALL)
    if text == "Read" and tool.kind in ("write", "edit"):
        return [Rule(text, tool.name, "", "")]
    if not about_path:
        return translate(text, tool, host)
    is_read, pattern = about_path[1] == "Read", about_path[2].strip().removeprefix("./").removesuffix("/**")
    # As in .gitignore, a leading slash means the project's top, and a bare name holds at any depth.
    pattern = pattern[1:] if pattern.startswith("//") else f".{pattern}" if pattern.startswith("/") else pattern
    if tool.kind == "shell":
        return [Rule(text, tool.name, USED_PATHS if is_read else WRITTEN_PATHS, pattern or "*")]
    is_covered = tool.kind in (FILE_KINDS if is_read else ("write", "edit"))
    return [Rule(text, tool.name, tool.subject, pattern or "*")] if is_covered else []

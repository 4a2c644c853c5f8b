"""Rules as Claude Code's plugins write them, such as `Bash(git add:*)` and `Edit(*.ts)`."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from weakref import WeakKeyDictionary

from agenthost.builtin_plugins.support.claude_tools import names_tool
from agenthost.builtin_plugins.support.rules.actions import Action, actions_of
from agenthost.builtin_plugins.support.rules.syntax import NAMING, SHELL, Rule, parse
from agenthost.builtin_plugins.support.workspace_paths import FILE_TOOLS
from agenthost.hookspecs import Fault, Host, Run, Tool, ToolCall


def _granted() -> WeakKeyDictionary[Run, list[str]]:
    return WeakKeyDictionary()


def grant(run: Run, rules: Iterable[str]) -> None:
    """Let these run unasked in this run and its sub-agents'. It lifts no deny or ask rule, and no file's guard."""
    run.state(_granted).setdefault(run, []).extend(rules)


def granted(run: Run | None, tool: Tool, host: Host) -> Iterator[Rule]:
    """The rules that were granted for this tool. One for every call has no pattern."""
    while run:
        yield from filter(None, (_translate(text, tool, host) for text in run.state(_granted).get(run, ())))
        run = run.parent


def is_covered(action: Action, rules: Iterable[Rule]) -> bool:
    return not action.needs_rule or any(not rule.pattern or action.covered_by(rule) for rule in rules)


def covers(rules: Iterable[str], call: ToolCall, tool: Tool, host: Host) -> bool:
    """Whether all that the call would do is within these rules."""
    translated = [rule for rule in (_translate(text, tool, host) for text in rules) if rule]
    try:
        return all(is_covered(action, translated) for action in actions_of(call, tool, host))
    except Fault:  # the call cannot run, and will say why
        return bool(translated)


def is_about(rule: str, tool: Tool, host: Host) -> bool:
    return _translate(rule, tool, host) is not None


def fits(rule: str, call: ToolCall, tool: Tool, host: Host) -> bool:
    """Whether the rule is about this call. For a shell line, it is enough that one command fits, or might."""
    translated = _translate(rule, tool, host)
    if translated is None or not translated.pattern:
        return translated is not None
    try:
        return any(action.touched_by(translated) is not False for action in actions_of(call, tool, host))
    except Fault:  # the call cannot run
        return False


def _translate(text: str, tool: Tool, host: Host) -> Rule | None:
    """None unless it is a rule for this tool."""
    shape = re.fullmatch(r"\s*([^\s()]+)(?:\((.*)\))?\s*", text, re.DOTALL)
    server = host.servers.get(tool.server)
    if not shape:
        return None
    # With a path, Edit stands for every tool that writes.
    names = ("Edit", "Write") if shape[1] == "Edit" and shape[2] else (shape[1],)
    if not any(names_tool(name, tool, server.spec.name if server else "") for name in names):
        return None
    pattern = (shape[2] or "").strip()
    if pattern in ("", "*"):
        return Rule(text, tool.name, "", "")
    if not tool.plugin and tool.name == SHELL:
        return Rule(text, tool.name, "", pattern)
    if not tool.plugin and tool.name in FILE_TOOLS:
        # There, `/src` starts at the project and `//src` at the top of the file system.
        return Rule(text, tool.name, "", pattern[1:] if pattern.startswith("/") else pattern)
    if not tool.plugin and tool.name in NAMING and "=" not in pattern:
        return Rule(text, tool.name, NAMING[tool.name], pattern)
    with suppress(ValueError):
        return parse(f"{tool.name}({pattern})")
    return None

"""Rules as Claude Code's plugins write them, such as `Bash(git add:*)` and `Edit(*.ts)`."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from weakref import WeakKeyDictionary

from agenthost.builtin_plugins.support.claude_tools import names_tool, server_name
from agenthost.builtin_plugins.support.rules.actions import Action, actions_of
from agenthost.builtin_plugins.support.rules.lists import Rules
from agenthost.builtin_plugins.support.rules.syntax import NAMING, SHELL, Rule, parse, spaced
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
        yield from (rule for text in run.state(_granted).get(run, ()) for rule in _translate(text, tool, host))
        run = run.parent


def is_covered(action: Action, rules: Iterable[Rule]) -> bool:
    return not action.needs_rule or any(not rule.pattern or action.covered_by(rule) for rule in rules)


def covers(rules: Iterable[str], call: ToolCall, tool: Tool, host: Host) -> bool:
    """Whether all that the call would do is within these rules."""
    translated = [rule for text in rules for rule in _translate(text, tool, host)]
    try:
        return all(is_covered(action, translated) for action in actions_of(call, tool, host))
    except Fault:  # the call cannot run, and will say why
        return bool(translated)


def spares_a_question(text: str, rules: Rules, tool: Tool, host: Host) -> bool:
    """Whether granting this rule would let a call of this tool run that `rules` would ask about."""
    if rules.judge(tool)[0] != "ask" or rules.has_ask_rule(tool):
        return False
    allowed = rules.allowing(tool)
    return any(not any(_includes(rule, wish) for rule in allowed) for wish in _translate(text, tool, host))


def _includes(wide: Rule, narrow: Rule) -> bool:
    """As `git *` includes `git add:*`."""
    if not narrow.pattern or wide.argument != narrow.argument:
        return False
    return fnmatchcase(spaced(narrow.pattern), spaced(wide.pattern))


def fits(text: str, call: ToolCall, tool: Tool, host: Host) -> bool:
    """Whether the rule is about this call. For a shell line, it is enough that one command fits, or might."""
    rules = _translate(text, tool, host)
    if not (rules and rules[0].pattern):
        return bool(rules)
    try:
        return any(action.touched_by(rule) is not False for action in actions_of(call, tool, host) for rule in rules)
    except Fault:  # the call cannot run
        return False


def _translate(text: str, tool: Tool, host: Host) -> list[Rule]:
    """Empty unless it is a rule for this tool. `Agent(a, b)` gives one rule for each name."""
    shape = re.fullmatch(r"\s*([^\s()]+)(?:\((.*)\))?\s*", text, re.DOTALL)
    if not shape:
        return []
    # With a path, Edit stands for every tool that writes.
    names = ("Edit", "Write") if shape[1] == "Edit" and shape[2] else (shape[1],)
    if not any(names_tool(name, tool, server_name(host, tool)) for name in names):
        return []
    pattern = (shape[2] or "").strip()
    if pattern in ("", "*"):
        return [Rule(text, tool.name, "", "")]
    if not tool.plugin and tool.name == SHELL:
        return [Rule(text, tool.name, "", pattern)]
    if not tool.plugin and tool.name in FILE_TOOLS:
        # There, `/src` starts at the project and `//src` at the top of the file system.
        return [Rule(text, tool.name, "", pattern.removeprefix("/"))]
    if not tool.plugin and tool.name in NAMING and "=" not in pattern:
        return [Rule(text, tool.name, NAMING[tool.name], name.strip() or pattern) for name in pattern.split(",")]
    with suppress(ValueError):
        return [parse(f"{tool.name}({pattern})")]
    return []

"""The rule language: reads rules, and matches them against tools, commands, paths and URLs.

A rule is `TOOL`, `TOOL(PATTERN)` or `TOOL(NAME=GLOB)`. The extensions `deny` and `approval` enforce them.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, NamedTuple

from agenthost.hookspecs import Checked, Config, Setting, Tool

FILE_KINDS = ("read", "write", "edit", "glob", "grep")
NAMING_KINDS = ("agent", "load_skill", "read_skill")  # their subject is the name of a sub-agent or a skill
# What a rule from Claude Code's settings names in place of an argument: the paths that a shell line uses, or writes.
# Like any argument whose name ends in `paths`, they are matched as paths.
USED_PATHS, WRITTEN_PATHS = "<used>paths", "<written>paths"
UNKNOWN = "\0"  # in a shell command, stands for text that is known only when the line runs


class Rule(NamedTuple):
    """A parsed rule about one argument of a tool's calls."""

    text: str  # as it was written
    tool: str  # a name or a glob
    argument: str  # empty where the rule leaves it to the tool's subject
    pattern: str

    def for_tool(self, tool: Tool) -> "Rule":
        """Return the rule with its argument filled in, which is the tool's subject where the rule names none."""
        if tool.kind == "shell" and self.argument.isupper():  # a command that sets a variable, as in `CI=1 npm test`
            return self._replace(argument=tool.subject, pattern=self.text.partition("(")[2][:-1].strip())
        return self._replace(argument=self.argument or tool.subject)

    def includes(self, other: "Rule") -> bool:
        """Tell whether this rule includes another, as `git *` includes `git add:*`."""
        if not other.pattern or self.argument != other.argument:
            return False
        return fnmatchcase(expand_colon_star(other.pattern), expand_colon_star(self.pattern))


def parse(text: str) -> Rule:
    """Parse a rule, or raise a `ValueError` that says how to write it."""
    shape = re.fullmatch(r"([^\s()]+)\((.*)\)", text, re.DOTALL)
    if not shape:
        raise ValueError(f"the rule `{text}` cannot be read. Write TOOL, TOOL(PATTERN) or TOOL(NAME=GLOB)")
    tool, inner = shape[1], shape[2].strip()
    named = re.fullmatch(r"([A-Za-z_][\w-]*)\s*=\s*(.*)", inner, re.DOTALL)
    argument, pattern = (named[1], named[2]) if named else ("", inner)
    if not pattern:
        raise ValueError(f"the rule `{text}` has no pattern. Give it one, or write `{tool}` for every call")
    return Rule(text, tool, argument, pattern)


def escape(text: str) -> str:
    """Make a pattern that matches only this text."""
    return re.sub(r"[*?\[]", r"[\g<0>]", text)


def expand_colon_star(pattern: str) -> str:
    """Turn Claude Code's `git add:*` into `git add *`."""
    return f"{pattern[:-2]} *" if pattern.endswith(":*") else pattern


def is_narrow(rule: str) -> bool:
    """Tell whether a rule is narrow: about a call's arguments, and not only about a tool's name."""
    return "(" in rule or ")" in rule


def _validate_rule(rule: str) -> str:
    """Return a rule unchanged, or raise `ValueError` if it is about arguments and cannot be parsed."""
    if is_narrow(rule):
        parse(rule)
    return rule


_RULES = tuple[Annotated[str, Checked(_validate_rule)], ...]
ALLOW: Setting[tuple[str, ...]] = Setting("allow", _RULES, (), on=("tools",), merge="join")
ASK: Setting[tuple[str, ...]] = Setting("ask", _RULES, (), on=("tools",), merge="restrict")
DENY: Setting[tuple[str, ...]] = Setting("deny", _RULES, (), on=("tools",), merge="restrict")


def rules_in(config: Config, layer: str, setting: Setting[tuple[str, ...]]) -> Sequence[str]:
    """Return the rules of one file alone: "team", "local" or "user"."""
    return setting.get(config.layers.get(layer, {}).get("tools", {}))

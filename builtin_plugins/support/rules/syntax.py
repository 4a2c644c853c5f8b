"""Reading `TOOL(PATTERN)` and `TOOL(NAME=GLOB)`."""

import fnmatch
import re
from typing import NamedTuple

SHELL = "shell__run"
NAMING = {"agents__run": "agent", "skills__load": "name", "skills__read": "name"}  # the argument that holds the name
# The arguments of the tools whose rules may leave `NAME=` out. The first is the one that is meant then.
_ARGUMENTS = {
    SHELL: ("command",),
    "workspace__read": ("path", "offset", "limit"),
    "workspace__write": ("path", "content"),
    "workspace__edit": ("path", "old", "new"),
    "workspace__glob": ("path", "pattern"),
    "workspace__grep": ("path", "pattern", "glob", "ignore_case", "files_only"),
}


class Rule(NamedTuple):
    text: str
    tool: str  # a name or a glob
    argument: str  # empty for the tool's command or path
    pattern: str


def parse(text: str) -> Rule:
    """Raises `ValueError`, which says how to write the rule."""
    shape = re.fullmatch(r"([^\s()]+)\((.*)\)", text, re.DOTALL)
    if not shape:
        raise ValueError(f"the rule `{text}` cannot be read. Write TOOL, TOOL(PATTERN) or TOOL(NAME=GLOB)")
    tool, inner = shape[1], shape[2].strip()
    known = [name for each in fnmatch.filter(_ARGUMENTS, tool) for name in _ARGUMENTS[each]]
    named = re.fullmatch(r"([A-Za-z_][\w-]*)\s*=\s*(.*)", inner, re.DOTALL)
    if named and tool == SHELL and named[1].isupper():  # a command that sets a variable, as in `CI=1 npm test`
        named = None
    argument, pattern = (named[1], named[2]) if named else ("", inner)
    if not pattern:
        raise ValueError(f"the rule `{text}` has no pattern. Give it one, or write `{tool}` for every call")
    if not argument and not known:
        raise ValueError(
            f"the rule `{text}` does not say which argument it is about. Write `{tool}(NAME={pattern})`: "
            f"only {SHELL} and the workspace's tools may leave the name out"
        )
    if argument and tool in _ARGUMENTS and argument not in known:
        raise ValueError(f"the rule `{text}` is about `{argument}`, but {tool} takes only: {', '.join(known)}")
    return Rule(text, tool, argument, pattern)


def escape(text: str) -> str:
    """A pattern that matches this text alone."""
    return re.sub(r"[*?\[]", r"[\g<0>]", text)


def spaced(pattern: str) -> str:
    """Claude Code's `git add:*` as `git add *`."""
    return f"{pattern[:-2]} *" if pattern.endswith(":*") else pattern

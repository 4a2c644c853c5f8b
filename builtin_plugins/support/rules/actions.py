"""A call as the things that it would do, each of which needs a rule: a shell line has one for each command."""

import functools
import json
import os
import posixpath
import re
import shlex
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from agenthost.builtin_plugins.support import platforms
from agenthost.builtin_plugins.support.rules import values
from agenthost.builtin_plugins.support.rules.syntax import NAMING, SHELL, Rule, escape, spaced
from agenthost.builtin_plugins.support.workspace_paths import (
    EDIT,
    FILE_TOOLS,
    GLOB,
    GREP,
    WRITE,
    guard,
    locate,
    name_guard,
    workspace_root,
)
from agenthost.hookspecs import Project, Tool, ToolCall, find_named

if TYPE_CHECKING:
    from agenthost.builtin_plugins.support.rules.shell import Command

_PATH_ARGUMENT = re.compile(r"(?i)(.*path|(.*_)?(file|file_?name|dir|directory|folder|cwd))s?")
_URL_ARGUMENT = re.compile(r"(?i)(.*[_-])?urls?")
_ANY_ARGUMENTS = (["git", "status"], ["git", "add"], ["git", "commit"])  # `always` is offered for these with a wildcard


class Action:
    """A call of any tool, judged by its named arguments."""

    needs_rule = True
    guard = ""  # why only a rule that names it lets it run unasked
    doubt = ""  # why no pattern can cover it

    def __init__(self, call: ToolCall, tool: Tool, root: Path) -> None:
        self._call, self._tool, self._root = call, tool, root

    def _values(self, rule: Rule) -> list[str]:
        value = self._call.arguments.get(rule.argument)
        items = value if isinstance(value, list) else [] if value is None else [value]
        return [item if isinstance(item, str) else json.dumps(item) for item in items]

    def _paths(self, text: str) -> list[str]:
        """With its links resolved, and as it is written."""
        path = self._root / os.path.expanduser(text.replace("\0", ""))
        return [Path(form(path)).as_posix() for form in (os.path.realpath, os.path.normpath)]

    def _kind(self, rule: Rule) -> str:
        if rule.pattern == "*":
            return "text"
        if values.is_url(rule.pattern) or _URL_ARGUMENT.fullmatch(rule.argument):
            return "url"
        return "path" if _PATH_ARGUMENT.fullmatch(rule.argument) else "text"

    def covered_by(self, rule: Rule) -> bool:
        """Whether the rule surely fits. Every item of a list has to."""
        kind, texts = self._kind(rule), self._values(rule)
        if kind == "path":
            pattern = values.PathPattern(rule.pattern, self._root)
            return bool(texts) and all(pattern.covers(self._paths(text)[0]) for text in texts)
        covers = values.url_covers if kind == "url" else values.text_covers
        return bool(texts) and all(covers(rule.pattern, text) for text in texts)

    def touched_by(self, rule: Rule) -> bool | None:
        """Whether the rule fits in any reading. None where that cannot be told."""
        kind, texts = self._kind(rule), self._values(rule)
        if kind == "path":
            pattern = values.PathPattern(rule.pattern, self._root)
            return any(pattern.touches(path) for text in texts for path in self._paths(text))
        if kind == "url":
            answers = {values.url_touches(rule.pattern, text) for text in texts}
            return True if True in answers else None if None in answers else False
        forms = (form for text in texts for form in (text.strip(), posixpath.normpath(text)))
        return any(fnmatchcase(form.casefold(), rule.pattern.casefold()) for form in forms)

    def suggestion(self) -> str:
        """The narrow rule to offer for it, or nothing if that is the tool's name."""
        url = self._call.arguments.get("url")
        site = re.match(r"https?://[\w.:-]+(?=$|[/?#])", url) if isinstance(url, str) else None
        return f"{self._tool.name}(url={site[0]}/*)" if site and self._tool.read_only else ""

    def identity(self) -> str:
        """What an answer about exactly this action is remembered by."""
        return json.dumps(self._call.arguments, sort_keys=True, default=str)


class FileAction(Action):
    def __init__(self, call: ToolCall, tool: Tool, host: Project) -> None:
        super().__init__(call, tool, workspace_root(host.config))
        written = call.arguments.get("path") or ("." if tool.name in (GLOB, GREP) else None)
        self._path = locate(self._root, written)
        self._forms = self._paths(str(written))
        self._writes = tool.name in (WRITE, EDIT)
        if tool.name != GLOB:
            spelled = PurePath(self._forms[1].removeprefix(self._root.as_posix()))
            self.guard = guard(host, self._root, self._path, self._writes) or name_guard(spelled, self._writes)

    def covered_by(self, rule: Rule) -> bool:
        if rule.argument not in ("", "path"):
            return not self.guard and super().covered_by(rule)
        is_named = rule.text == self.suggestion() or name_guard(PurePath(rule.pattern.replace("*", "")), self._writes)
        if self.guard and not is_named:
            return False
        pattern = values.PathPattern(rule.pattern, self._root)
        return pattern.covers(self._forms[0]) or (self._path.is_dir() and pattern.covers(f"{self._forms[0]}/"))

    def touched_by(self, rule: Rule) -> bool | None:
        if rule.argument not in ("", "path"):
            return super().touched_by(rule)
        pattern = values.PathPattern(rule.pattern, self._root)
        return any(map(pattern.touches, self._forms))

    def suggestion(self) -> str:
        path = self._path.relative_to(self._root).as_posix()
        is_ambiguous = "=" in path or path.startswith(("~", " "))
        return f"{self._tool.name}({'./' if is_ambiguous else ''}{escape(path)})"

    def identity(self) -> str:
        return self.suggestion()


class NamedAction(Action):
    """A call for a sub-agent or a skill, which answers both to NAME and to PLUGIN:NAME."""

    def __init__(self, call: ToolCall, tool: Tool, root: Path, host: Project) -> None:
        super().__init__(call, tool, root)
        written = str(call.arguments.get(NAMING[tool.name]))
        item = find_named(host.agents, written) if tool.name == "agents__run" else find_named(host.skills, written)
        self._names = [written, item.name, f"{item.plugin}:{item.name}"] if item else [written]

    def _values(self, rule: Rule) -> list[str]:
        return self._names if rule.argument == NAMING[self._tool.name] else super()._values(rule)

    def covered_by(self, rule: Rule) -> bool:
        return any(values.text_covers(rule.pattern, text) for text in self._values(rule))


def _shell_rule(pattern: str) -> str:
    return f"{SHELL}({'command=' if re.match(r'[A-Za-z_][A-Za-z0-9_-]* *=', pattern) else ''}{pattern})"


@functools.lru_cache(maxsize=8192)
def _command_patterns(pattern: str, requote: bool = True) -> frozenset[str]:
    """`git *` and `git:*` also fit `git` alone. Quotes may be written in any way that the shell takes."""
    from agenthost.builtin_plugins.support.rules.shell import quote

    forms = {pattern, spaced(pattern)}
    with suppress(ValueError):
        forms |= {" ".join(map(quote, shlex.split(form))) for form in forms if requote}
    return frozenset(forms | {form.removesuffix(" *") for form in forms})


class LineAction(Action):
    """What a shell line does besides running the commands that were found in it."""

    def __init__(self, call: ToolCall, tool: Tool, root: Path, doubt: str, incomplete: bool) -> None:
        super().__init__(call, tool, root)
        self._line = str(call.arguments.get("command")).strip()
        self._exact = escape(self._line)
        self.doubt, self.needs_rule, self._incomplete = doubt, bool(doubt), incomplete

    def covered_by(self, rule: Rule) -> bool:
        return rule.pattern == self._exact

    def touched_by(self, rule: Rule) -> bool | None:
        return True if fnmatchcase(self._line, rule.pattern) else None if self._incomplete else False

    def suggestion(self) -> str:
        return _shell_rule(self._exact)

    def identity(self) -> str:
        return self._line


class CommandAction(Action):
    def __init__(self, call: ToolCall, tool: Tool, root: Path, command: "Command", line: LineAction) -> None:
        super().__init__(call, tool, root)
        self._command, self._line = command, line
        self.needs_rule = command.needs_rule

    def covered_by(self, rule: Rule) -> bool:
        if self._line.covered_by(rule):
            return True
        # A wildcard does not stand for a variable such as LD_PRELOAD: the pattern has to name each.
        names = [assignment.partition("=")[0] for assignment in self._command.assignments]
        if not all(f"{name}=" in rule.pattern for name in names):
            return False
        # `rm '*'` is not `rm *`.
        requote = not any(word.expands for word in self._command.words)
        return any(values.text_covers(form, self._command.text) for form in _command_patterns(rule.pattern, requote))

    @functools.cached_property
    def _forms(self) -> set[str]:
        """The spellings that a deny or ask rule is tried against."""
        words = self._command.words
        texts = [word.text.casefold() for word in words]
        # The program may be named by its path, and options may come before a subcommand, as in `git -C .. push`.
        programs = {*texts[:1], *map(posixpath.basename, texts[:1])}
        starts = range(1, min(len(texts), 12)) if "".join(texts[1:2]).startswith("-") else (1,)
        forms = {" ".join([program, *texts[start:]]) for program in programs for start in starts}
        return forms | {self._command.text.casefold(), *map(str.casefold, self._command.assignments)}

    def touched_by(self, rule: Rule) -> bool | None:
        words, forms, patterns = self._command.words, self._forms, _command_patterns(rule.pattern.casefold())
        if any(fnmatchcase(form, pattern) for form in forms for pattern in patterns):
            return True
        if all(word.is_known for word in words):
            return False
        known = {re.split(r"[\0*?\[{]", form)[0] for form in forms}
        wanted = values.literal_start(spaced(rule.pattern.casefold()))
        return None if any(start.startswith(wanted) or wanted.startswith(start) for start in known) else False

    def suggestion(self) -> str:
        words = [word.text for word in self._command.words]
        if words[:2] in _ANY_ARGUMENTS and not (self._command.assignments or self._line.doubt):
            return _shell_rule(f"{words[0]} {words[1]} *")
        quotes_wildcard = any(not word.expands and escape(word.text) != word.text for word in self._command.words)
        if self._line.doubt or quotes_wildcard or "\0" in self._command.text:
            return self._line.suggestion()
        return _shell_rule(escape(self._command.text))

    def identity(self) -> str:
        return self._line.identity() if "\0" in self._command.text else self._command.text


def _real_folder(host: Project) -> Path:
    return host.config.project.resolve()


def actions_of(call: ToolCall, tool: Tool, host: Project) -> list[Action]:
    """Raises `Fault` for a path that is not within the workspace."""
    root, command = host.shared(_real_folder), call.arguments.get("command")
    if not tool.plugin and tool.name in FILE_TOOLS:
        return [FileAction(call, tool, host)]
    if not tool.plugin and tool.name in NAMING:
        return [NamedAction(call, tool, root, host)]
    if tool.plugin or tool.name != SHELL or not isinstance(command, str) or not command.strip():
        return [Action(call, tool, root)]
    if platforms.SHELL != "bash":
        return [LineAction(call, tool, root, f"{platforms.SHELL} is not judged", True)]
    from agenthost.builtin_plugins.support.rules.shell import read_line

    line = read_line(command)
    runs_nothing = "" if any(each.needs_rule for each in line.commands) else "it has no command that a rule could name"
    whole = LineAction(call, tool, root, line.doubt or runs_nothing, line.incomplete)
    return [whole, *(CommandAction(call, tool, root, each, whole) for each in line.commands)]

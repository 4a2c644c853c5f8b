"""Splits a call into the actions that rules are matched with. A shell line has one for each of its commands."""

import functools
import json
import ntpath
import os
import posixpath
import re
import shlex
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from agenthost.builtin_plugins.policies._rules import (
    FILE_KINDS,
    NAMING_KINDS,
    UNKNOWN,
    USED_PATHS,
    WRITTEN_PATHS,
    Rule,
    escape,
    expand_colon_star,
    values,
)
from agenthost.builtin_plugins.support import platforms
from agenthost.builtin_plugins.support.files import PROJECT_FILES, may_hold_credentials, workspace_path
from agenthost.hookspecs import Project, Tool, ToolCall, find_named

if TYPE_CHECKING:
    from agenthost.builtin_plugins.policies._rules.shell import Command, Line

_PATH_ARGUMENT = re.compile(r"(?i)(.*path|(.*_)?(file|file_?name|dir|directory|folder|cwd))s?")
_URL_ARGUMENT = re.compile(r"(?i)(.*[_-])?urls?")
# For these commands, the answers `run` and `always` cover any further arguments.
_ANY_ARGUMENTS = (["git", "status"], ["git", "add"], ["git", "commit"])
_RULE_FILES = {*PROJECT_FILES, ".agents", ".claude", ".mcp.json"}
_RUN_BY_THEMSELVES = {".git", ".gitconfig", ".husky", ".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv"}


class Action:
    """A call of any tool, which rules match by its named arguments."""

    needs_rule = True
    guard = ""  # why its file is guarded, so that only a rule which names the file lets it run unasked
    doubt = ""  # why a wildcard rule cannot safely allow it

    def __init__(self, call: ToolCall, tool: Tool, root: Path) -> None:
        self._call, self._tool, self._root = call, tool, root

    def _values(self, rule: Rule) -> list[str]:
        """Return the values of the argument that a rule is about, each as text."""
        value = self._call.arguments.get(rule.argument)
        items = value if isinstance(value, list) else [] if value is None else [value]
        return [item if isinstance(item, str) else json.dumps(item) for item in items]

    def _paths(self, text: str) -> list[str]:
        """Return a path in two forms: with its links resolved, and as it is written."""
        path = self._root / os.path.expanduser(text.replace("\0", ""))
        return [Path(form(path)).as_posix() for form in (os.path.realpath, os.path.normpath)]

    def _pattern_kind(self, rule: Rule) -> str:
        """Tell whether a rule's pattern is matched as a "url", a "path" or plain "text"."""
        if rule.pattern == "*":
            return "text"
        if values.is_url(rule.pattern) or _URL_ARGUMENT.fullmatch(rule.argument):
            return "url"
        return "path" if _PATH_ARGUMENT.fullmatch(rule.argument) else "text"

    def matches(self, rule: Rule) -> bool:
        """Tell whether the rule surely matches, as an allow rule must. Every item of a list has to match."""
        kind, texts = self._pattern_kind(rule), self._values(rule)
        if kind == "path":
            pattern = values.PathPattern(rule.pattern, self._root)
            return bool(texts) and all(pattern.matches(self._paths(text)[0]) for text in texts)
        match = values.url_matches if kind == "url" else values.text_matches
        return bool(texts) and all(match(rule.pattern, text) for text in texts)

    def may_match(self, rule: Rule) -> bool | None:
        """Tell whether the rule matches in any reading, as is enough for deny and ask. None means unclear."""
        kind, texts = self._pattern_kind(rule), self._values(rule)
        if kind == "path":
            pattern = values.PathPattern(rule.pattern, self._root)
            return any(pattern.may_match(path) for text in texts for path in self._paths(text))
        if kind == "url":
            answers = {values.url_may_match(rule.pattern, text) for text in texts}
            return True if True in answers else None if None in answers else False
        forms = (form for text in texts for form in (text.strip(), posixpath.normpath(text)))
        return any(fnmatchcase(form.casefold(), rule.pattern.casefold()) for form in forms)

    def suggestion(self) -> str:
        """Return the narrow rule to offer for this action. It is empty if the tool's name is the rule to offer."""
        url = self._call.arguments.get("url")
        site = re.match(r"https?://[\w.:-]+(?=$|[/?#])", url) if isinstance(url, str) else None
        return f"{self._tool.name}(url={site[0]}/*)" if site and self._tool.read_only else ""

    def identity(self) -> str:
        """Return the key under which an answer about exactly this action is remembered."""
        return json.dumps(self._call.arguments, sort_keys=True, default=str)


class FileAction(Action):
    """A call of a file tool, which rules match by its path within the workspace."""

    def __init__(self, call: ToolCall, tool: Tool, host: Project) -> None:
        super().__init__(call, tool, host.config.workspace_root)
        written = call.arguments.get(tool.subject) or ("." if tool.kind in ("glob", "grep") else None)
        self._path = workspace_path(self._root, written)
        self._spellings = self._paths(str(written))
        self._writes = tool.kind in ("write", "edit")
        if tool.kind != "glob":
            as_written = PurePath(self._spellings[1].removeprefix(self._root.as_posix()))
            self.guard = _guard_reason(host, self._path, self._writes) or _guard_reason_by_name(
                as_written, self._writes
            )

    def matches(self, rule: Rule) -> bool:
        """Match the path with its links resolved. A guarded file needs a rule that names it, or its like."""
        if rule.argument != self._tool.subject:
            return not self.guard and super().matches(rule)
        named = PurePath(rule.pattern.replace("*", ""))
        if self.guard and rule.text != self.suggestion() and not _guard_reason_by_name(named, self._writes):
            return False
        pattern, real = values.PathPattern(rule.pattern, self._root), self._spellings[0]
        return pattern.matches(real) or (self._path.is_dir() and pattern.matches(f"{real}/"))

    def may_match(self, rule: Rule) -> bool | None:
        """Match the path both as it is written and with its links resolved."""
        if rule.argument != self._tool.subject:
            return super().may_match(rule)
        pattern = values.PathPattern(rule.pattern, self._root)
        return any(map(pattern.may_match, self._spellings))

    def suggestion(self) -> str:
        """Offer a rule for exactly this path."""
        path = self._path.relative_to(self._root).as_posix()
        is_ambiguous = "=" in path or path.startswith(("~", " "))
        return f"{self._tool.name}({'./' if is_ambiguous else ''}{escape(path)})"

    def identity(self) -> str:
        return self.suggestion()


class NamedAction(Action):
    """A call for a sub-agent or a skill, which rules match both as NAME and as PLUGIN:NAME."""

    def __init__(self, call: ToolCall, tool: Tool, root: Path, host: Project) -> None:
        super().__init__(call, tool, root)
        written = str(call.arguments.get(tool.subject))
        item = find_named(host.agents, written) if tool.kind == "agent" else find_named(host.skills, written)
        self._names = [written, item.name, f"{item.plugin}:{item.name}"] if item else [written]

    def _values(self, rule: Rule) -> list[str]:
        """Return every name of the sub-agent or skill, or the values of another argument."""
        return self._names if rule.argument == self._tool.subject else super()._values(rule)

    def matches(self, rule: Rule) -> bool:
        """Tell whether the rule matches any one of the values."""
        return any(values.text_matches(rule.pattern, text) for text in self._values(rule))


def _shell_rule(tool: Tool, pattern: str) -> str:
    """Write a rule for a command. One that begins like `NAME=` needs its argument spelled out."""
    argument = f"{tool.subject}=" if re.match(r"[A-Za-z_][A-Za-z0-9_-]* *=", pattern) else ""
    return f"{tool.name}({argument}{pattern})"


@functools.lru_cache(maxsize=8192)
def _command_patterns(pattern: str, requote: bool = True) -> frozenset[str]:
    """Return the forms of a rule's pattern: `git *` also matches `git` alone, and quotes may be written any way."""
    from agenthost.builtin_plugins.policies._rules.shell import quote

    forms = {pattern, expand_colon_star(pattern)}
    with suppress(ValueError):
        forms |= {" ".join(map(quote, shlex.split(form))) for form in forms if requote}
    return frozenset(forms | {form.removesuffix(" *") for form in forms})


class LineAction(Action):
    """A whole shell line. It needs a rule of its own if it does more than run the commands found in it."""

    def __init__(self, call: ToolCall, tool: Tool, root: Path, doubt: str, parsed: "Line | None") -> None:
        super().__init__(call, tool, root)
        self.folder = root / os.path.expanduser(str(call.arguments.get("cwd") or "").replace("\0", ""))
        self._line = str(call.arguments.get(tool.subject)).strip()
        self._exact = escape(self._line)
        self.doubt, self.needs_rule = doubt, bool(doubt)
        self._parsed = parsed  # None for PowerShell

    def _values(self, rule: Rule) -> list[str]:
        """Return the paths that the line names, for a rule about those, or else an argument's values."""
        if not (self._parsed and rule.argument in (USED_PATHS, WRITTEN_PATHS)):
            return super()._values(rule)
        from agenthost.builtin_plugins.policies._rules.shell_paths import named_paths

        return list(named_paths(self._parsed, self.folder, written=rule.argument == WRITTEN_PATHS))

    def matches(self, rule: Rule) -> bool:
        """Match only a rule that spells out the whole line, with no wildcard."""
        return rule.pattern == self._exact if rule.argument == self._tool.subject else super().matches(rule)

    def may_match(self, rule: Rule) -> bool | None:
        """Match the whole line's text. A miss is unclear if the line may run commands that were not found."""
        if rule.argument != self._tool.subject:
            return super().may_match(rule)
        if fnmatchcase(self._line, rule.pattern):
            return True
        return None if self._parsed is None or self._parsed.incomplete else False

    def suggestion(self) -> str:
        """Offer a rule for exactly this line."""
        return _shell_rule(self._tool, self._exact)

    def identity(self) -> str:
        return self._line


class CommandAction(Action):
    """One command within a shell line."""

    def __init__(self, call: ToolCall, tool: Tool, root: Path, command: "Command", line: LineAction) -> None:
        super().__init__(call, tool, root)
        self._command, self._line = command, line
        self.needs_rule = command.needs_rule

    def matches(self, rule: Rule) -> bool:
        """Match the command's text, or a rule that spells out its whole line."""
        if self._line.matches(rule):
            return True
        if rule.argument != self._tool.subject:
            return False
        # A wildcard does not stand for a variable such as LD_PRELOAD: the pattern has to name each.
        names = [assignment.partition("=")[0] for assignment in self._command.assignments]
        if not all(f"{name}=" in rule.pattern for name in names):
            return False
        # `rm '*'` is not `rm *`.
        requote = not any(word.expands for word in self._command.words)
        return any(values.text_matches(form, self._command.text) for form in _command_patterns(rule.pattern, requote))

    @functools.cached_property
    def _spellings(self) -> set[str]:
        """The ways of writing this command that a deny or ask rule is tried against."""
        texts = [word.text.casefold() for word in self._command.words]
        # The program may be named by its path, and options may come before a subcommand, as in `git -C .. push`.
        programs = {texts[0], ntpath.basename(texts[0]), self._command.program} if texts else ()
        starts = range(1, min(len(texts), 12)) if "".join(texts[1:2]).startswith("-") else (1,)
        forms = {" ".join([program, *texts[start:]]) for program in programs for start in starts}
        return forms | {self._command.text.casefold(), *map(str.casefold, self._command.assignments)}

    def may_match(self, rule: Rule) -> bool | None:
        """Match any spelling of the command. It is unclear if words that are not yet known could match."""
        if rule.argument != self._tool.subject:
            return False  # the line's own action judges the other arguments
        words, forms, patterns = self._command.words, self._spellings, _command_patterns(rule.pattern.casefold())
        if any(fnmatchcase(form, pattern) for form in forms for pattern in patterns):
            return True
        if all(word.is_known for word in words):
            return False
        known = {re.split(r"[\0*?\[{]", form)[0] for form in forms}
        wanted = values.literal_start(expand_colon_star(rule.pattern.casefold()))
        return None if any(start.startswith(wanted) or wanted.startswith(start) for start in known) else False

    def suggestion(self) -> str:
        """Offer a rule for exactly this command, or for its line if that is safer. A few git commands get `*`."""
        words = [word.text for word in self._command.words]
        if words[:2] in _ANY_ARGUMENTS and not (self._command.assignments or self._line.doubt):
            return _shell_rule(self._tool, f"{words[0]} {words[1]} *")
        quotes_wildcard = any(not word.expands and escape(word.text) != word.text for word in self._command.words)
        if self._line.doubt or quotes_wildcard or UNKNOWN in self._command.text:
            return self._line.suggestion()
        return _shell_rule(self._tool, escape(self._command.text))

    def identity(self) -> str:
        """Return the command's text, or the whole line if a part of the command is known only when it runs."""
        return self._line.identity() if UNKNOWN in self._command.text else self._command.text


def actions_of(call: ToolCall, tool: Tool, host: Project) -> list[Action]:
    """Split a call into its actions. Raises `Fault` for a path that is not within the workspace."""
    root, command = host.config.project.resolve(), call.arguments.get(tool.subject)
    if tool.kind in FILE_KINDS:
        return [FileAction(call, tool, host)]
    if tool.kind in NAMING_KINDS:
        return [NamedAction(call, tool, root, host)]
    if tool.kind != "shell" or not isinstance(command, str) or not command.strip():
        return [Action(call, tool, root)]
    if platforms.chosen_shell(host.config) == "powershell":
        return [LineAction(call, tool, root, "PowerShell is not judged", None)]
    from agenthost.builtin_plugins.policies._rules.shell import read_line

    line, root = read_line(command), host.config.workspace_root
    runs_nothing = "" if any(each.needs_rule for each in line.commands) else "it has no command that a rule could name"
    whole = LineAction(call, tool, root, line.doubt or runs_nothing, line)
    commands = _with_free_cd(line, whole.folder, host)
    return [whole, *(CommandAction(call, tool, root, each, whole) for each in commands)]


def _with_free_cd(line: "Line", start: Path, host: Project) -> list["Command"]:
    """Return a line's commands, where `cd` needs no rule if it surely stays in the workspace's unguarded folders.

    Some other command has to need one, so that no line runs on the strength of its `cd` alone.
    """
    from agenthost.builtin_plugins.policies._rules.shell_paths import MAX_FOLDERS, cd_target, reachable_folders

    freed = [replace(each, needs_rule=False) if cd_target(each) else each for each in line.commands]
    if freed == line.commands or not any(each.needs_rule for each in freed):
        return line.commands
    folders, root = reachable_folders(line, start), host.config.workspace_root
    stays = all(folder.is_relative_to(root) and not _guard_reason(host, folder, False) for folder in folders)
    return freed if stays and len(folders) <= MAX_FOLDERS else line.commands


def _guard_reason_by_name(path: PurePath, writes: bool) -> str:
    """Say why a file is guarded by its name or its folders' names. The result is empty if it is not."""
    names = [part.casefold() for part in path.parts]
    if writes and _RULE_FILES.intersection(names):
        return "the file decides what the agent may do"
    if writes and _RUN_BY_THEMSELVES.intersection(names):
        return "git or a shell may run what is written there"
    if may_hold_credentials(path):
        return "the file may hold credentials"
    return ""


def _guard_reason(host: Project, path: Path, writes: bool) -> str:
    """Say why a file in the workspace is guarded, if it is. A tool then needs approval, or a rule that names it."""
    config, root, state = host.config, host.config.workspace_root, host.folders.state.resolve()
    if platforms.may_be_within(path, state) and not root.is_relative_to(state):
        return "the host keeps its own records and tokens there"
    locks = (config.path.with_suffix(end) for end in (".lock", ".local.lock"))
    own = (config.path, config.local_path, *locks, config.instructions_file)
    if writes and any(file and platforms.may_be_within(path, file.resolve()) for file in own):
        return "the file decides what the agent may do"
    for entry in host.plugins.values() if writes else ():
        folder = entry.candidate.path.resolve() if entry.enabled and entry.plugin.hooks else root
        if platforms.may_be_within(path, folder) and not root.is_relative_to(folder):
            return f"the hooks of `{entry.id}` may run what is written there"
    return _guard_reason_by_name(path.relative_to(root), writes)

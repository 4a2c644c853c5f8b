"""Looks up what the `[tools]` rules say about a tool."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

from agenthost.builtin_plugins.policies._rules import ALLOW, ASK, DENY, Rule, is_narrow, parse, rules_in
from agenthost.builtin_plugins.policies._rules.claude_names import translate_restriction
from agenthost.builtin_plugins.policies._rules.values import PathPattern
from agenthost.hookspecs import Config, Host, Setting, Tool

Verdict = Literal["allow", "ask", "deny"]
_SETTINGS: dict[Verdict, Setting[tuple[str, ...]]] = {"allow": ALLOW, "ask": ASK, "deny": DENY}
# A deny or ask rule about one tool's path or command also holds for the tools that could do the same thing.
# By kind of tool, these are the kinds whose rules it takes over.
_SAME_EFFECT = {
    "shell": ("shell",),
    "read": ("read",),
    "write": ("write", "edit"),
    "edit": ("edit", "write", "read"),
    "glob": ("glob",),
    "grep": ("grep", "read"),
}


def names_of(tool: Tool) -> tuple[str, ...]:
    """List every name by which a rule may refer to a tool."""
    return (tool.name, *tool.other_names)


class RuleList:
    """The rules of one list: `allow`, `ask` or `deny`. A wildcard always makes a rule a glob."""

    def __init__(self, rules: Sequence[str]) -> None:
        self.narrow = [parse(rule) for rule in rules if is_narrow(rule)]
        rules = [rule for rule in rules if not is_narrow(rule)]
        self._globs = {rule: re.compile(fnmatch.translate(rule)) for rule in rules if set(rule) & set("*?[")}
        self._narrow_by_names: dict[tuple[str, ...], list[Rule]] = {}
        self._exact = dict.fromkeys(rule for rule in rules if rule not in self._globs)

    def exact(self, names: Iterable[str]) -> str | None:
        """Return the first of these names that a rule gives exactly."""
        return next((name for name in names if name in self._exact), None)

    def glob(self, names: Iterable[str]) -> str | None:
        """Return the first glob rule that matches one of these names."""
        return next((rule for name in names for rule, glob in self._globs.items() if glob.match(name)), None)

    def match(self, names: Sequence[str]) -> str | None:
        """Return a rule that matches one of these names, preferring an exact one."""
        return self.exact(names) or self.glob(names)

    def unused(self, names: set[str]) -> list[str]:
        """Return the rules that match none of these names."""
        globs = [rule for rule, glob in self._globs.items() if not any(map(glob.match, names))]
        narrow = [rule.text for rule in self.narrow if not fnmatch.filter(names, rule.tool)]
        return [rule for rule in self._exact if rule not in names] + globs + narrow

    def for_names(self, names: tuple[str, ...]) -> list[Rule]:
        """Return the rules about arguments that apply to a tool of these names."""
        if names not in self._narrow_by_names:
            self._narrow_by_names[names] = [
                rule for rule in self.narrow if any(fnmatch.fnmatchcase(name, rule.tool) for name in names)
            ]
        return self._narrow_by_names[names]


class Rules:
    """The `[tools]` rules of one config, and those of Claude Code's settings, for one list of tools."""

    def __init__(self, host: Host, config: Config, tools: Sequence[Tool]) -> None:
        self._host, self._config, self.tools = host, config, tools
        self.lists = {verdict: RuleList(setting.get(config)) for verdict, setting in _SETTINGS.items()}  # of all files
        self._local_allow, self._local_ask = (RuleList(rules_in(config, "local", setting)) for setting in (ALLOW, ASK))
        self._user_ask = RuleList(rules_in(config, "user", ASK))
        self._claude_files: dict[tuple[str, str], str] = host.hook.read_claude_rules(host=host) or {}
        self._translated: dict[tuple[str, str], list[Rule]] = {}  # by verdict and tool
        self._tools_with_kind = [tool for tool in tools if tool.kind]
        self._built_in = {tool.name for tool in tools if not tool.plugin}

    def _claude_rules(self, tool: Tool, verdict: Verdict) -> list[Rule]:
        """Return the rules of Claude Code's settings about a tool. One for every call has no pattern."""
        if not self._claude_files:
            return []
        if (verdict, tool.name) not in self._translated:
            texts = (text for key, text in self._claude_files if key == verdict)
            rules = [rule for text in texts for rule in translate_restriction(text, tool, self._host)]
            self._translated[verdict, tool.name] = rules
        return self._translated[verdict, tool.name]

    def _claude_rule_for_all(self, tool: Tool, verdict: Verdict) -> str | None:
        """Return a rule of Claude Code's settings that is about every call of this tool."""
        return next((rule.text for rule in self._claude_rules(tool, verdict) if not rule.pattern), None)

    def _allowable_names(self, tool: Tool) -> list[str]:
        """List the names by which an allow rule may match a tool.

        A name that could be taken for another plugin's tool, or for a built-in, is left out.
        """
        if not tool.plugin:
            return list(names_of(tool))
        return [name for name in names_of(tool) if name.startswith(f"{tool.plugin}__") and name not in self._built_in]

    def reason(self, rule: str, verdict: Verdict) -> str:
        """Say which list, and which file, a rule is in."""
        if (verdict, rule) in self._claude_files:
            return f"`{rule}` is in `permissions.{verdict}` of {self._claude_files[verdict, rule]}"
        config, setting = self._config, _SETTINGS[verdict]
        files = {"user": " of your own agent.toml", "local": f" of {config.local_path.name}"}
        file = next((file for layer, file in files.items() if rule in rules_in(config, layer, setting)), "")
        return f"`{rule}` is in `tools.{verdict}`{file}"

    def denial(self, tool: Tool) -> str:
        """Say which rule denies every call of this tool. The result is empty if none does."""
        rule = self.lists["deny"].match(names_of(tool)) or self._claude_rule_for_all(tool, "deny")
        return self.reason(rule, "deny") if rule else ""

    def always_asks(self, tool: Tool) -> str | None:
        """Return an ask rule for this tool that no allow rule lifts: the user's own, or one of Claude Code's."""
        return self._user_ask.match(names_of(tool)) or self._claude_rule_for_all(tool, "ask")

    def asks_locally(self, tool: Tool) -> bool:
        """Tell whether an ask rule in agent.local.toml names this tool."""
        return bool(self._local_ask.match(names_of(tool)))

    def has_ask_rule(self, tool: Tool) -> bool:
        """Tell whether an ask rule names this tool as a whole. Rules about its arguments do not count."""
        return bool(self.lists["ask"].match(names_of(tool)) or self._claude_rule_for_all(tool, "ask"))

    def restricting(self, tool: Tool, verdict: Verdict) -> list[Rule]:
        """Return the deny or ask rules about this tool's arguments.

        Rules for other tools that can do the same thing are included: one for an edit tool also holds for a write tool.
        """
        rules = self.lists[verdict]
        found = [rule.for_tool(tool) for rule in rules.for_names(names_of(tool))]
        for other in self._tools_with_kind:
            if other.name != tool.name and other.kind in _SAME_EFFECT.get(tool.kind, ()):
                theirs = (rule.for_tool(other) for rule in rules.for_names(names_of(other)))
                found += [rule._replace(argument=tool.subject) for rule in theirs if rule.argument == other.subject]
        return [rule for rule in (*found, *self._claude_rules(tool, verdict)) if rule.argument]

    def allowing(self, tool: Tool) -> list[Rule]:
        """Return the allow rules about this tool's arguments, except where a personal ask rule outranks them."""
        if self.always_asks(tool):
            return []
        rules = self._local_allow if self.asks_locally(tool) else self.lists["allow"]
        found = (rule.for_tool(tool) for rule in rules.for_names((tool.name, *self._allowable_names(tool))))
        return [rule for rule in found if rule.argument]

    def restricts_file(self, tool: Tool, verdict: Verdict, approved: Path | None) -> Callable[[Path], bool]:
        """Return a test of whether a rule keeps a file from this tool. Rules that match `approved` are left out."""
        rules = (rule for rule in self.restricting(tool, verdict) if rule.argument == tool.subject)
        patterns = [PathPattern(rule.pattern, self._config.workspace_root) for rule in rules]
        patterns = [each for each in patterns if not (approved and each.may_match(approved.as_posix()))]
        return lambda path: any(pattern.may_match(path.as_posix()) for pattern in patterns)

    def allows_outright(self, tool: Tool) -> str:
        """Say why every call of a plugin's tool may run, whatever its arguments. The result is empty if not."""
        verdict, reason = self.judge(tool)
        has_narrow_rule = self.restricting(tool, "deny") or self.restricting(tool, "ask") or self.allowing(tool)
        return reason if verdict == "allow" and tool.plugin and not has_narrow_rule else ""

    def _asking_rule(self, tool: Tool) -> str | None:
        """Return the ask rule that decides on a tool, unless an allow rule that names the tool exactly lifts it.

        Such a rule lifts the globs of its own file. From agent.local.toml, it also lifts all of the team's rules.
        """
        names, own = names_of(tool), (tool.name, *self._allowable_names(tool))
        if rule := self.always_asks(tool):
            return rule
        for ask, allow in ((self._local_ask, self._local_allow), (self.lists["ask"], self.lists["allow"])):
            if allow.exact(own) and not ask.exact(names):
                return None
            if rule := ask.match(names):
                return rule
        return None

    def judge(self, tool: Tool) -> tuple[Verdict, str]:
        """Return the verdict on a tool by its name alone, and the reason for it."""
        if denial := self.denial(tool):
            return "deny", denial
        if tool.never_asks:
            return "allow", "the tool never asks"
        if rule := self._asking_rule(tool):
            return "ask", self.reason(rule, "ask")
        allow, own = self.lists["allow"], self._allowable_names(tool)
        if rule := allow.exact((tool.name, *own)) or allow.glob(own):
            return "allow", self.reason(rule, "allow")
        if tool.read_only and tool.annotations.get("openWorldHint") is True:
            return "ask", "no rule matches it, and it can send data to the outside world"
        if tool.read_only:
            return "allow", "the tool is marked read-only"
        return "ask", "no rule matches it, and it is not marked read-only"

    def unused(self) -> list[tuple[Verdict, str]]:
        """List each rule that applies to no tool, with the key that it is under."""
        every = {name for tool in self.tools for name in names_of(tool)}
        return [(key, rule) for key, rules in self.lists.items() for rule in rules.unused(every)]


def read_rules(host: Host, config: Config, tools: Sequence[Tool]) -> Rules:
    """Build a config's rules for these tools, and for the idle tools that extensions have but do not offer now."""
    rules = Rules(host, config, tools)
    if not (any(each.narrow for each in rules.lists.values()) or rules.unused()):
        return rules
    listed = {tool.name for tool in tools}
    idle = [tool for found in host.hook.list_idle_tools(host=host) for tool in found if tool.name not in listed]
    return Rules(host, config, [*tools, *idle])

"""Looks up what the `[tools]` rules say about a tool."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

from agenthost.builtin_plugins.policies._rules import ALLOW, ASK, DENY, Rule, is_narrow, parse, rules_in
from agenthost.builtin_plugins.policies._rules.claude_names import translate_restriction
from agenthost.builtin_plugins.policies._rules.values import PathPattern
from agenthost.hookspecs import Config, Host, Project, Tool, UsageFault

Verdict = Literal["allow", "ask", "deny"]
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


def _has_argument(tool: Tool, name: str) -> bool:
    """Tell whether a tool may take this argument. One whose schema lists no properties may take any."""
    properties = tool.input_schema.get("properties")
    return bool(name) and (not isinstance(properties, dict) or name in properties)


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
    """The `[tools]` rules of one config, for one list of tools. With a `host`, those of Claude Code's settings too."""

    def __init__(self, config: Config, tools: Sequence[Tool], host: Host | None = None) -> None:
        self._config, self._tools, self._host = config, tools, host
        self._claude_files: dict[tuple[str, str], str] = (host and host.hook.read_claude_rules(host=host)) or {}
        self._translated: dict[tuple[str, str], list[Rule]] = {}  # by verdict and tool
        self._allow, self._ask, self._deny = (RuleList(setting.get(config)) for setting in (ALLOW, ASK, DENY))
        self._lists = {"allow": self._allow, "ask": self._ask, "deny": self._deny}
        self.is_about_arguments = any(rules.narrow for rules in self._lists.values())
        self._local_allow, self._local_ask = (RuleList(rules_in(config, "local", setting)) for setting in (ALLOW, ASK))
        self._user_ask = RuleList(rules_in(config, "user", ASK))
        self._tools_with_kind = [tool for tool in tools if tool.kind]
        self._built_in = {tool.name for tool in tools if not tool.plugin}

    def _claude_rules(self, tool: Tool, verdict: Verdict) -> list[Rule]:
        """Return the rules of Claude Code's settings about a tool. One for every call has no pattern."""
        if not (self._host and self._claude_files):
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
        config, setting = self._config, {"allow": ALLOW, "ask": ASK, "deny": DENY}[verdict]
        files = {"user": " of your own agent.toml", "local": f" of {config.local_path.name}"}
        file = next((file for layer, file in files.items() if rule in rules_in(config, layer, setting)), "")
        return f"`{rule}` is in `tools.{verdict}`{file}"

    def denial(self, tool: Tool) -> str:
        """Say which rule denies every call of this tool. The result is empty if none does."""
        rule = self._deny.match(names_of(tool)) or self._claude_rule_for_all(tool, "deny")
        return self.reason(rule, "deny") if rule else ""

    def always_asks(self, tool: Tool) -> str | None:
        """Return an ask rule for this tool that no allow rule lifts: the user's own, or one of Claude Code's."""
        return self._user_ask.match(names_of(tool)) or self._claude_rule_for_all(tool, "ask")

    def asks_locally(self, tool: Tool) -> bool:
        """Tell whether an ask rule in agent.local.toml names this tool."""
        return bool(self._local_ask.match(names_of(tool)))

    def has_ask_rule(self, tool: Tool) -> bool:
        """Tell whether an ask rule names this tool as a whole. Rules about its arguments do not count."""
        return bool(self._ask.match(names_of(tool)) or self._claude_rule_for_all(tool, "ask"))

    def restricting(self, tool: Tool, verdict: Verdict) -> list[Rule]:
        """Return the deny or ask rules about this tool's arguments.

        Rules for other tools that can do the same thing are included: one for an edit tool also holds for a write tool.
        """
        rules = self._lists[verdict]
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
        rules = self._local_allow if self.asks_locally(tool) else self._allow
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

    def check_arguments(self, host: Project, verdict: Verdict) -> None:
        """Check that each rule in one list is about an argument that its tools have.

        A rule that cannot work is a wrong agent.toml. For a server's tool, whose schema may change or be incomplete, an
        unknown argument is only a warning.
        """
        for rule in self._lists[verdict].narrow:
            tools = [tool for tool in self._tools if fnmatch.filter(names_of(tool), rule.tool)]
            if any(_has_argument(tool, rule.for_tool(tool).argument) for tool in tools):
                continue
            if not tools and (rule.argument or self._is_for_inactive_extension(rule, host)):
                continue  # it is listed by `unused`, and is checked once its tool is there
            where = f"{self._config.file_of('tools', verdict)}: `tools.{verdict}`: the rule `{rule.text}`"
            if not rule.argument:
                raise UsageFault(
                    f"{where} does not say which argument it is about. Write `{rule.tool}(NAME={rule.pattern})`: "
                    "only a rule for a shell or a file tool may leave the name out."
                )
            if tools[0].kind and tools[0].name == rule.tool:
                known = ", ".join(tools[0].input_schema["properties"])
                raise UsageFault(f"{where} is about `{rule.argument}`, but {rule.tool} takes only: {known}.")
            host.warn(f"`{rule.text}` does nothing: the tool has no argument `{rule.argument}`.")

    def _is_for_inactive_extension(self, rule: Rule, host: Project) -> bool:
        """Tell whether a rule's tool is named after an extension that has no tools now, as when it is turned off."""
        active = {name.partition("__")[0] for name in self._built_in}
        inactive = (extension.name for extension in host.extensions if extension.name not in active)
        return bool(fnmatch.filter(inactive, rule.tool.partition("__")[0]))

    def judge(self, tool: Tool) -> tuple[Verdict, str]:
        """Return the verdict on a tool by its name alone, and the reason for it."""
        if denial := self.denial(tool):
            return "deny", denial
        if tool.never_asks:
            return "allow", "the tool never asks"
        own = self._allowable_names(tool)
        matches: tuple[tuple[Verdict, str | None], ...] = (
            ("ask", self.always_asks(tool)),
            ("ask", self._local_ask.exact(names_of(tool))),
            ("allow", self._local_allow.exact((tool.name, *own))),
            ("ask", self._local_ask.glob(names_of(tool))),
            ("ask", self._ask.exact(names_of(tool))),
            ("allow", self._allow.exact((tool.name, *own))),
            ("ask", self._ask.glob(names_of(tool))),
            ("allow", self._allow.glob(own)),
        )
        for verdict, rule in matches:
            if rule:
                return verdict, self.reason(rule, verdict)
        if tool.read_only and tool.annotations.get("openWorldHint") is True:
            return "ask", "no rule matches it, and it can send data to the outside world"
        if tool.read_only:
            return "allow", "the tool is marked read-only"
        return "ask", "no rule matches it, and it is not marked read-only"

    def unused(self) -> list[tuple[str, str]]:
        """List each rule that applies to no tool, with the key that it is under."""
        every = {name for tool in self._tools for name in names_of(tool)}
        return [(key, rule) for key, rules in self._lists.items() for rule in rules.unused(every)]

    def permitting(self, tool: Tool, allow: Sequence[str], ask: Sequence[str]) -> dict[str, list[str]]:
        """Return the `allow` and `ask` lists, as far as they must change to let just this tool run unasked."""
        changed = {"allow": list(dict.fromkeys((*allow, tool.name)))}
        dropped = set(ask).intersection(names_of(tool))
        if dropped:
            sharing_a_name = [
                other.name for other in self._tools if other.name != tool.name and dropped.intersection(names_of(other))
            ]
            changed["ask"] = [rule for rule in ask if rule not in dropped] + sharing_a_name
        return changed


def _plugins_with_unlisted_tools(host: Host) -> set[str]:
    """Return the ids of the plugins and servers whose tools are not all known now.

    Such a one is off, was not read, lacks a setting or failed to start. Or it has not started yet, and its tools may
    come from agent.lock, which has only those in `only_tools`.
    """
    found = host.config.plugins.keys() - host.plugins.keys()
    found |= {item.plugin for item in host.diagnostics if item.broken and item.plugin}
    for entry in host.plugins.values():
        servers = [host.servers.get(entry.server_key(spec)) for spec in entry.plugin.servers]
        is_filtered = getattr(entry.settings, "only_tools", None) is not None
        if not entry.enabled or any(
            server is None or server.state == "failed" or (server.deferred and is_filtered) for server in servers
        ):
            found.add(entry.id)
    return found


def _may_be_about(rule: str, plugin: str) -> bool:
    """Tell whether a rule could match a tool of this plugin, whatever its tools are called."""
    pattern = rule.partition("(")[0]
    first, separator, _ = pattern.partition("__")
    if separator:
        return fnmatch.fnmatchcase(plugin, first)
    return "*" in pattern and fnmatch.fnmatchcase(f"{plugin}__", f"{pattern.partition('*')[0]}*")


def mistaken_rules(host: Host, rules: Rules) -> list[tuple[str, str]]:
    """List each rule that matches no tool, and could match none that is missing for now, with its key."""
    unused = rules.unused()
    unlisted = _plugins_with_unlisted_tools(host) if unused else set()
    return [(key, rule) for key, rule in unused if not any(_may_be_about(rule, plugin) for plugin in unlisted)]


def read_rules(host: Host, config: Config, tools: Sequence[Tool]) -> Rules:
    """Build a config's rules for these tools, and for the idle tools that extensions have but do not offer now."""
    rules = Rules(config, tools, host)
    if not (rules.is_about_arguments or rules.unused()):
        return rules
    listed = {tool.name for tool in tools}
    idle = [tool for found in host.hook.list_idle_tools(host=host) for tool in found if tool.name not in listed]
    return Rules(config, [*tools, *idle], host)

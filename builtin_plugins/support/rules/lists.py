"""What the `[tools]` rules say about a tool."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Literal

from agenthost.builtin_plugins.support.rules import ALLOW, ASK, DENY, is_narrow, rules_in
from agenthost.builtin_plugins.support.rules.syntax import Rule, parse
from agenthost.hookspecs import Config, Project, Tool

Verdict = Literal["allow", "ask", "deny"]
# A deny or ask rule about a path also holds for the other tools that could do the same to that file.
_SAME_EFFECT = {
    "workspace__write": ("workspace__edit",),
    "workspace__edit": ("workspace__write", "workspace__read"),
    "workspace__grep": ("workspace__read",),
}


def names_of(tool: Tool) -> tuple[str, ...]:
    return (tool.name, *tool.other_names)


class RuleList:
    """One of `allow`, `ask` and `deny`. A rule with a wildcard is a glob, even if a tool is named just so."""

    def __init__(self, rules: Sequence[str]) -> None:
        self.narrow = [parse(rule) for rule in rules if is_narrow(rule)]
        rules = [rule for rule in rules if not is_narrow(rule)]
        self._globs = {rule: re.compile(fnmatch.translate(rule)) for rule in rules if set(rule) & set("*?[")}
        self._about: dict[tuple[str, ...], list[Rule]] = {}
        self._exact = dict.fromkeys(rule for rule in rules if rule not in self._globs)

    def exact(self, names: Iterable[str]) -> str | None:
        return next((name for name in names if name in self._exact), None)

    def glob(self, names: Iterable[str]) -> str | None:
        return next((rule for name in names for rule, glob in self._globs.items() if glob.match(name)), None)

    def match(self, names: Sequence[str]) -> str | None:
        return self.exact(names) or self.glob(names)

    def unused(self, names: set[str]) -> list[str]:
        globs = [rule for rule, glob in self._globs.items() if not any(map(glob.match, names))]
        narrow = [rule.text for rule in self.narrow if not fnmatch.filter(names, rule.tool)]
        return [rule for rule in self._exact if rule not in names] + globs + narrow

    def about(self, names: tuple[str, ...]) -> list[Rule]:
        """The rules about arguments that are for a tool of these names."""
        if names not in self._about:
            self._about[names] = [rule for rule in self.narrow if any(fnmatchcase(name, rule.tool) for name in names)]
        return self._about[names]


class Rules:
    def __init__(self, config: Config, tools: Sequence[Tool]) -> None:
        self._config, self._tools = config, tools
        self._allow, self._ask, self._deny = (RuleList(setting.get(config)) for setting in (ALLOW, ASK, DENY))
        self._local_allow, self._local_ask = (RuleList(rules_in(config, "local", setting)) for setting in (ALLOW, ASK))
        self._user_ask = RuleList(rules_in(config, "user", ASK))
        self._built_in = {tool.name for tool in tools if not tool.plugin}

    def _own_names(self, tool: Tool) -> list[str]:
        """Without an alias that reads as another plugin's, as `a_b__x` for `a.b`, or a built-in tool's name."""
        if not tool.plugin:
            return list(names_of(tool))
        return [name for name in names_of(tool) if name.startswith(f"{tool.plugin}__") and name not in self._built_in]

    def reason(self, rule: str, verdict: Verdict) -> str:
        config, setting = self._config, {"allow": ALLOW, "ask": ASK, "deny": DENY}[verdict]
        files = {"user": " of your own agent.toml", "local": f" of {config.local_path.name}"}
        file = next((file for layer, file in files.items() if rule in rules_in(config, layer, setting)), "")
        return f"`{rule}` is in `tools.{verdict}`{file}"

    def denial(self, tool: Tool) -> str:
        rule = self._deny.match(names_of(tool))
        return self.reason(rule, "deny") if rule else ""

    def always_asks(self, tool: Tool) -> bool:
        """Whether the user's own file has it asked about, which no file of a project can change."""
        return bool(self._user_ask.match(names_of(tool)))

    def asks_locally(self, tool: Tool) -> bool:
        return bool(self._local_ask.match(names_of(tool)))

    def has_ask_rule(self, tool: Tool) -> bool:
        return bool(self._ask.match(names_of(tool)))

    def restricting(self, tool: Tool, verdict: Literal["ask", "deny"]) -> list[Rule]:
        """The rules about this tool's arguments."""
        rules = self._ask if verdict == "ask" else self._deny
        others = rules.about(() if tool.plugin else _SAME_EFFECT.get(tool.name, ()))
        others = [rule for rule in others if rule.argument in ("", "path")]
        return rules.about(names_of(tool)) + others

    def allowing(self, tool: Tool) -> list[Rule]:
        """The rules about this tool's arguments, less those that an ask rule of a person's own file outranks."""
        if self.always_asks(tool):
            return []
        rules = self._local_allow if self.asks_locally(tool) else self._allow
        return rules.about((tool.name, *self._own_names(tool)))

    def allows_outright(self, tool: Tool) -> str:
        """Why every call of a server's or a plugin's tool may run, whatever its arguments; or nothing."""
        verdict, reason = self.judge(tool)
        has_narrow_rule = self.restricting(tool, "deny") or self.restricting(tool, "ask") or self.allowing(tool)
        return reason if verdict == "allow" and tool.plugin and not has_narrow_rule else ""

    def misnamed(self) -> list[Rule]:
        """The rules about an argument that none of their tools has."""
        found = []
        for rule in (rule for rules in (self._allow, self._ask, self._deny) for rule in rules.narrow if rule.argument):
            tools = (tool for tool in self._tools if fnmatch.filter(names_of(tool), rule.tool))
            schemas = [tool.input_schema.get("properties") for tool in tools]
            if schemas and all(isinstance(names, dict) and rule.argument not in names for names in schemas):
                found.append(rule)
        return found

    def judge(self, tool: Tool) -> tuple[Verdict, str]:
        """The verdict by the tool's name alone, and the reason for it."""
        denial = self.denial(tool)
        if denial:
            return "deny", denial
        if tool.never_asks:
            return "allow", "the tool never asks"
        own = self._own_names(tool)
        matches: tuple[tuple[Verdict, str | None], ...] = (
            ("ask", self._user_ask.match(names_of(tool))),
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

    def unused(self, further: Iterable[str]) -> list[tuple[str, str]]:
        """Each rule that applies to no tool and to none of the `further` names, with the key that it is under.

        The user's own rules are for every project, so they are left out.
        """
        every = {*further, *(name for tool in self._tools for name in names_of(tool))}
        lists = {"allow": self._allow, "ask": self._ask, "deny": self._deny}
        own = {*rules_in(self._config, "user", ASK), *rules_in(self._config, "user", DENY)}
        return [(key, rule) for key, rules in lists.items() for rule in rules.unused(every) if rule not in own]

    def permitting(self, tool: Tool, allow: Sequence[str], ask: Sequence[str]) -> dict[str, list[str]]:
        """Those of these lists that must change for this tool, and no other, to run unasked."""
        changed = {"allow": list(dict.fromkeys((*allow, tool.name)))}
        dropped = set(ask).intersection(names_of(tool))
        if dropped:
            namesakes = [
                other.name for other in self._tools if other.name != tool.name and dropped.intersection(names_of(other))
            ]
            changed["ask"] = [rule for rule in ask if rule not in dropped] + namesakes
        return changed


class _Cache:
    def __init__(self, host: Project) -> None:
        self.config, self.rules = host.config, Rules(host.config, ())


def current_rules(host: Project) -> Rules:
    """Parsed once for each reading of agent.toml. Use them for `deny` and `ask`: `allow` needs the list of tools."""
    cache = host.shared(_Cache)
    if cache.config is not host.config:
        cache.config, cache.rules = host.config, Rules(host.config, ())
    return cache.rules

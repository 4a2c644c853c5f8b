"""Decides what the rules say about one call, with its arguments."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from agenthost.builtin_plugins.policies._rules import ASK, Rule, parse
from agenthost.builtin_plugins.policies._rules.actions import Action, actions_of
from agenthost.builtin_plugins.policies._rules.claude_rules import granted, is_allowed
from agenthost.builtin_plugins.policies._rules.lists import Rules
from agenthost.hookspecs import Denied, Host, Run, Tool, ToolCall


@dataclass(frozen=True)
class Need:
    """A part of a call that needs a person's approval."""

    reason: str
    key: str  # an answer for the run, or for always, covers the needs that have this key
    rule: str = ""  # the allow rule that would permit it, or empty if none can
    remedy: str = "pass --yes, or take that rule out"
    is_special: bool = False  # an ask or deny rule, or a guarded file, singles this call out


def _best_match(rules: Sequence[Rule], actions: Sequence[Action]) -> tuple[Rule | None, bool]:
    """Return a rule that matches one of the actions, or else one that may, with whether it surely does."""
    possible = None
    for action, rule in product(actions, rules):
        answer = action.may_match(rule)
        if answer:
            return rule, True
        if answer is None:
            possible = possible or rule
    return possible, False


def refuse_denied(rules: Rules, call: ToolCall, tool: Tool, host: Host) -> None:
    """Raise `Denied` if a deny rule matches the call, or may match it and no person will be asked about that."""
    denying = rules.restricting(tool, "deny")
    rule, is_sure = _best_match(denying, actions_of(call, tool, host) if denying else ())
    if rule is None:
        return
    reason = rules.reason(rule.text, "deny")
    if is_sure:
        raise Denied(reason)
    will_ask = ASK in host.declared_settings  # an extension that applies the ask rules also asks about these
    if host.options.yes or not will_ask or tool.never_asks:
        raise Denied(f"{reason}, and it cannot be told whether that fits. Write the call out plainly")


def _exact_key(tool: Tool, action: Action) -> str:
    """Return the `Need.key` under which an answer covers only this very action."""
    return f"{tool.name} exactly {action.identity()}"


def _required_by_rule(rules: Rules, tool: Tool, action: Action) -> Need | None:
    """Return the approval that a deny or an ask rule demands for this action, if any. Raises `Denied`."""
    rule, is_sure = _best_match(rules.restricting(tool, "deny"), [action])
    if rule and is_sure:
        raise Denied(rules.reason(rule.text, "deny"))
    if rule:
        reason = f"{rules.reason(rule.text, 'deny')}, and may match this call"
        return Need(reason, _exact_key(tool, action), remedy="take that rule out", is_special=True)
    rule, is_sure = _best_match(rules.restricting(tool, "ask"), [action])
    if rule:
        reason = rules.reason(rule.text, "ask") + ("" if is_sure else ", and may match this call")
        return Need(reason, _exact_key(tool, action), is_special=True)
    return None


def _required_by_default(rules: Rules, tool: Tool, action: Action, reason: str) -> Need:
    """Return the approval that an action needs because no rule allows it."""
    rule, is_special = action.suggestion(), bool(action.guard)
    if rule and not action.matches(parse(rule).for_tool(tool)):  # no rule can say it
        return Need(reason, _exact_key(tool, action), remedy="pass --yes", is_special=is_special)
    rule = rule or tool.name
    return Need(reason, key=rule, rule="" if rules.always_asks(tool) else rule, is_special=is_special)


def judge(rules: Rules, call: ToolCall, tool: Tool, run: Run, host: Host) -> tuple[str, list[Need]]:
    """Return why the call may run, and the approvals that it needs first. Raises `Denied`."""
    verdict, by_name = rules.judge(tool)
    if verdict == "deny":
        raise Denied(by_name)
    if tool.never_asks and not rules.restricting(tool, "ask"):
        return by_name, []
    allowing = rules.allowing(tool)
    grants = [] if rules.has_ask_rule(tool) else list(granted(run, tool, host))
    reasons, needs = [], []
    for action in actions_of(call, tool, host):
        need = _required_by_rule(rules, tool, action)
        if need:
            needs.append(need)
        elif action.needs_rule:
            rule = next((rule for rule in allowing if action.matches(rule)), None)
            if rule:
                reasons.append(rules.reason(rule.text, "allow"))
            elif action.guard:
                needs.append(_required_by_default(rules, tool, action, action.guard))
            elif verdict == "allow":
                reasons.append(by_name)
            elif is_allowed(action, grants):
                reasons.append("a person allowed it for this command")
            else:
                reason = action.doubt if action.doubt and not rules.has_ask_rule(tool) else by_name
                needs.append(_required_by_default(rules, tool, action, reason))
    return "; ".join(dict.fromkeys(reasons)), needs

"""What the rules say about one call, with its arguments."""

from collections.abc import Iterator, Sequence

from agenthost.builtin_plugins.support.rules.actions import Action, actions_of
from agenthost.builtin_plugins.support.rules.claude import granted, is_covered
from agenthost.builtin_plugins.support.rules.lists import Rules
from agenthost.builtin_plugins.support.rules.syntax import Rule, parse
from agenthost.hookspecs import Denied, Host, Run, Tool, ToolCall, frozen


@frozen
class Need:
    """A part of a call that a person has to approve."""

    reason: str
    key: str  # an answer for the run, or for always, covers the needs that have this key
    rule: str = ""  # what would permit it, in `allow`. Empty if nothing there can
    remedy: str = "pass --yes, or take that rule out"
    is_special: bool = False  # a rule or a guard asks about this call in particular


def _touching(rules: Sequence[Rule], action: Action) -> Iterator[tuple[Rule, bool]]:
    """Each rule that fits or may fit, with whether it surely does."""
    for rule in rules:
        answer = action.touched_by(rule)
        if answer is not False:
            yield rule, bool(answer)


def refuse_denied(rules: Rules, call: ToolCall, tool: Tool, host: Host) -> None:
    """A call that a deny rule may fit is left to a person only where `approval` will ask one."""
    denying = rules.restricting(tool, "deny")
    found = [each for action in actions_of(call, tool, host) for each in _touching(denying, action)] if denying else []
    for rule, is_sure in found:
        if is_sure:
            raise Denied(rules.reason(rule.text, "deny"))
    will_ask = any(each.name == "approval" and each.state == "loaded" for each in host.extensions)
    if found and (host.options.yes or not will_ask or tool.never_asks):
        reason = rules.reason(found[0][0].text, "deny")
        raise Denied(f"{reason}, and it cannot be told whether that fits. Write the call out plainly")


def _restricted(rules: Rules, tool: Tool, action: Action) -> Need | None:
    key = f"{tool.name} exactly {action.identity()}"
    for rule, is_sure in _touching(rules.restricting(tool, "deny"), action):
        reason = rules.reason(rule.text, "deny")
        if is_sure:
            raise Denied(reason)
        return Need(f"{reason}, and may fit", key, remedy="take that rule out", is_special=True)
    for rule, is_sure in _touching(rules.restricting(tool, "ask"), action):
        return Need(rules.reason(rule.text, "ask") + ("" if is_sure else ", and may fit"), key, is_special=True)
    return None


def _unmatched(rules: Rules, tool: Tool, action: Action, reason: str) -> Need:
    rule = action.suggestion()
    if rule and not action.covered_by(parse(rule)):
        return Need(reason, f"{tool.name} exactly {action.identity()}", "", "pass --yes", bool(action.guard))
    rule = rule or tool.name
    return Need(reason, rule, "" if rules.always_asks(tool) else rule, is_special=bool(action.guard))


def judge(rules: Rules, call: ToolCall, tool: Tool, run: Run, host: Host) -> tuple[str, list[Need]]:
    """Why the call may run, which holds only if the list of needs is empty. Raises `Denied`."""
    verdict, by_name = rules.judge(tool)
    if verdict == "deny":
        raise Denied(by_name)
    if tool.never_asks and not rules.restricting(tool, "ask"):
        return by_name, []
    allowing = rules.allowing(tool)
    grants = [] if rules.has_ask_rule(tool) else list(granted(run, tool, host))
    reasons, needs = [], []
    for action in actions_of(call, tool, host):
        need = _restricted(rules, tool, action)
        if need:
            needs.append(need)
        elif action.needs_rule:
            rule = next((rule for rule in allowing if action.covered_by(rule)), None)
            if rule:
                reasons.append(rules.reason(rule.text, "allow"))
            elif action.guard:
                needs.append(_unmatched(rules, tool, action, action.guard))
            elif verdict == "allow":
                reasons.append(by_name)
            elif is_covered(action, grants):
                reasons.append("a person allowed it for this command")
            else:
                reason = action.doubt if action.doubt and not rules.has_ask_rule(tool) else by_name
                needs.append(_unmatched(rules, tool, action, reason))
    return "; ".join(dict.fromkeys(reasons)), needs

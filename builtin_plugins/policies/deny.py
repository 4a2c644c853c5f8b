"""Withholds the tools and refuses the calls that `[tools] deny` names, whichever extension approves the rest."""

from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from agenthost.builtin_plugins.policies._rules import DENY
from agenthost.builtin_plugins.policies._rules.checking import check_arguments
from agenthost.builtin_plugins.policies._rules.lists import Rules, read_rules
from agenthost.hookspecs import Config, Denied, Host, Setting, Tool, ToolCall, hookimpl, hookspec

Checks = list[Callable[[], Awaitable[str | None]]]


class _CurrentRules:
    """Holds the deny rules for the tools as they were last listed, or None while nothing is denied."""

    def __init__(self, host: Host) -> None:
        self.rules: Rules | None = None


class _Hookspecs:
    @hookspec(firstresult=True)
    def read_claude_rules(self, host: Host) -> dict[tuple[str, str], str] | None:
        """Give rules in Claude Code's syntax, such as `Read(./payroll/**)`, that hold beside those of `[tools]`.

        Each key is "deny" or "ask" and a rule, and its value names the rule's file. Called when the tools are listed.
        """


@hookimpl
def add_hookspecs() -> object:
    return _Hookspecs


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [DENY]


@hookimpl(wrapper=True)
def list_tools(host: Host) -> Generator[None, list[Tool], list[Tool]]:
    """Mark the tools that a deny rule names as withheld, and keep the rules for later calls."""
    tools, current = (yield), host.shared(_CurrentRules)
    if not (DENY.get(host.config) or host.hook.read_claude_rules(host=host)):
        current.rules = None
        return tools
    current.rules = read_rules(host, host.config, tools)
    check_arguments(host, current.rules, "deny")
    denials = map(current.rules.denial, tools)
    return [replace(tool, withheld=f"{why}.") if why else tool for tool, why in zip(tools, denials, strict=True)]


@hookimpl(wrapper=True)
def approve(call: ToolCall, tool: Tool, host: Host) -> Generator[None, Checks, Checks]:
    """Put the deny check before the other checks.

    It is never added as the only check, because passing it would then approve the call.
    """
    checks, rules = (yield), host.shared(_CurrentRules).rules
    if not (checks and rules and rules.restricting(tool, "deny")):
        return checks

    async def check() -> None:
        from agenthost.builtin_plugins.policies._rules.judging import refuse_denied

        refuse_denied(rules, call, tool, host)

    return [check, *checks]


@hookimpl
def judge_call(call: ToolCall, tool: Tool, tools: Sequence[Tool], config: Config, host: Host) -> None:
    """Raise `Denied` if a deny rule refuses the call."""
    from agenthost.builtin_plugins.policies._rules.judging import refuse_denied

    rules = read_rules(host, config, tools)
    if denial := rules.denial(tool):
        raise Denied(denial)
    refuse_denied(rules, call, tool, host)


@hookimpl
def restrict_files(tool: Tool, host: Host) -> Callable[[Path], bool] | None:
    """Return a test of whether a deny rule keeps a file from this tool."""
    rules = host.shared(_CurrentRules).rules
    return rules.restricts_file(tool, "deny", None) if rules else None

"""Understands Claude Code's names for tools, and its rules about them, which published plugins use."""

from collections.abc import Generator, Sequence
from dataclasses import replace

from agenthost.builtin_plugins.policies._rules import claude_names
from agenthost.hookspecs import Host, Tool, ToolCall, hookimpl


def _with_claude_names(tool: Tool, host: Host) -> Tool:
    names = () if tool.server else claude_names.claude_names(tool, host)
    return replace(tool, aliases=names, argument_aliases=claude_names.claude_arguments(tool))


@hookimpl(wrapper=True)
def list_tools(host: Host) -> Generator[None, list[Tool], list[Tool]]:
    """Give each tool that has a `kind` Claude Code's names for it and for its arguments, as aliases."""
    return [_with_claude_names(tool, host) if tool.kind else tool for tool in (yield)]


@hookimpl
def names_tool(name: str, tool: Tool, host: Host) -> bool:
    return claude_names.names_tool(name, tool, host)


@hookimpl
def rules_match(rules: Sequence[str], surely: bool, call: ToolCall, tool: Tool, host: Host) -> bool:
    from agenthost.builtin_plugins.policies._rules.claude_rules import all_match, any_may_match

    if surely:
        return all_match(rules, call, tool, host)
    return any(any_may_match(rule, call, tool, host) for rule in rules)

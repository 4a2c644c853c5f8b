"""Holding a sub-agent to its `tools` list. A rule is NAME, or NAME(PATTERN) for some of a tool's calls."""

from collections.abc import Iterable, Sequence

from agenthost.builtin_plugins.support.claude_tools import names_tool, server_name
from agenthost.builtin_plugins.support.rules.claude import covers, fits
from agenthost.hookspecs import Denied, Host, Run, SubAgent, Tool, ToolCall


def at_work(host: Host) -> dict[str, SubAgent]:
    """The sub-agents that are running, by their conversations' ids."""
    return {}


def _about(host: Host, rules: Sequence[str], tool: Tool) -> list[str]:
    return [rule for rule in rules if names_tool(rule.partition("(")[0], tool, server_name(host, tool))]


def _is_whole(rules: Iterable[str]) -> bool:
    return any("(" not in rule for rule in rules)


def usable(host: Host, agent: SubAgent, tools: Iterable[Tool]) -> list[str]:
    """The names of those that the agent may call, if only with some arguments."""
    return [
        tool.name
        for tool in tools
        if (agent.tools is None or _about(host, agent.tools, tool))
        and not _is_whole(_about(host, agent.denied_tools, tool))
    ]


async def check_call(host: Host, run: Run, tool: Tool, call: ToolCall) -> None:
    """The lists of the agents above this one hold too, or it would have more rights than they do."""
    if tool.on_demand and tool.never_asks:  # such as the one that pages a result
        return
    caller: Run | None = run
    while caller:
        agent = host.shared(at_work).get(caller.conversation.id)
        if agent:
            _check(host, agent, tool, call)
        caller = caller.parent


def _check(host: Host, agent: SubAgent, tool: Tool, call: ToolCall) -> None:
    for rule in agent.denied_tools:
        if fits(rule, call, tool, host):
            raise Denied(f"`{rule}` is denied to the agent `{agent.name}`")
    if agent.tools is None:
        return
    rules = _about(host, agent.tools, tool)
    if not (_is_whole(rules) or covers(rules, call, tool, host)):
        raise Denied(f"the agent `{agent.name}` has only these tools: {', '.join(agent.tools)}")

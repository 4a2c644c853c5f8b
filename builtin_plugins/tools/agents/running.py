"""Runs one sub-agent, in a conversation of its own, and holds it to its `tools` and `disallowedTools`.

A rule in those lists is NAME for every call of a tool, or NAME(PATTERN) for only the calls that match.
"""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from weakref import WeakKeyDictionary

import anyio

from agenthost.builtin_plugins.support.models import MODEL_ALIASES, model_for
from agenthost.builtin_plugins.support.runs import agents_of, child_id
from agenthost.builtin_plugins.support.wording import call_text
from agenthost.builtin_plugins.tools._placeholders import fill_placeholders, read_instructions
from agenthost.hookspecs import (
    Conversation,
    Denied,
    Fault,
    Host,
    Incomplete,
    Run,
    StopRun,
    SubAgent,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
    find_named,
)
from agenthost.host import did_you_mean

MAX_DEPTH = 2
MAX_AT_ONCE = 8  # for each parent. One limit for all could deadlock, as parents wait for their children
MAX_IN_RUN = 50
_ROLE = "Another agent has handed you a task. It gets only your final answer, so put all that it needs there."


@dataclass
class _Children:
    """The limits on one run's sub-agents: how many run at once, and how many were started in all."""

    slots: anyio.Semaphore = field(default_factory=lambda: anyio.Semaphore(MAX_AT_ONCE))
    descendants: int = 0


def _children(host: Host) -> WeakKeyDictionary[Run, _Children]:
    """Make the host's table of `_Children` by run, for `host.shared`."""
    return WeakKeyDictionary()


def _count_new_agent(host: Host, run: Run) -> anyio.Semaphore:
    """Count one more sub-agent against the run's limit, and return the semaphore that it must hold while it runs."""
    children = host.shared(_children)
    total = children.setdefault(run.root, _Children())
    if total.descendants >= MAX_IN_RUN:
        raise Fault(f"This run has started {MAX_IN_RUN} sub-agents, which is the limit. Do the rest yourself.")
    total.descendants += 1
    return children.setdefault(run, _Children()).slots


def _model_for(host: Host, run: Run, agent: SubAgent) -> str | None:
    """Choose the sub-agent's model, and warn if it cannot have the one that it asks for."""
    model = model_for(host, agent, run.model)
    if "/" in agent.model and model != agent.model and agent.model not in MODEL_ALIASES.get(host.config):
        run.warn(
            f"the agent `{agent.name}` asks for `{agent.model}`, from a provider that you have not chosen, so it uses "
            f'yours. To give it that one, add "{agent.model}" = "{agent.model}" to `agent.aliases`.',
            agent.plugin,
        )
    return model


def _system_prompt(host: Host, run: Run, agent: SubAgent) -> str:
    """Build a sub-agent's system prompt from its own instructions and the skills that it starts with."""
    sections = [fill_placeholders(host, agent, agent.instructions)]
    for name in agent.skills:
        skill = find_named(host.skills, f"{agent.plugin}:{name}") or find_named(host.skills, name)
        try:
            if skill is None or skill.by_person_only:
                raise Fault("no such skill is offered to the model.")
            text = fill_placeholders(host, skill, read_instructions(host, skill).text)
            sections.append(f"The skill `{name}`, in {skill.path.as_posix()}:\n\n{text}")
        except Fault as fault:
            run.warn(f"the agent `{agent.name}` goes without its skill `{name}`: {fault}", agent.plugin)
    return host.secrets.mask("\n\n".join(filter(None, (*sections, _ROLE))))


async def _tools_for(host: Host, run: Run, agent: SubAgent, call: ToolCall) -> list[str]:
    """List the names of the tools to offer a sub-agent. At the deepest level, it cannot start further agents."""
    tools = [tool for tool in (await run.tools()).values() if not tool.withheld]
    _refuse_misspelt_denials(host, agent, tools)
    names = [
        tool.name
        for tool in tools
        if (agent.tools is None or _rules_for_tool(host, agent.tools, tool))
        and not _covers_every_call(_rules_for_tool(host, agent.denied_tools, tool))
    ]
    if agent.tools and not names:
        run.warn(
            f"the agent `{agent.name}` has no tools, since none of these is on offer: {', '.join(agent.tools)}. "
            "For files and commands, enable [workspace] and [shell].",
            agent.plugin,
        )
    is_deepest = len(agents_of(run.conversation.id)) + 1 >= MAX_DEPTH
    return [name for name in names if not (is_deepest and name == call.name)]


async def _describe_changes(run: Run, conversation: Conversation) -> str:
    """List the changing calls that a stopped sub-agent had completed, so that its parent does not repeat them."""
    read_only = {name for name, tool in (await run.tools()).items() if tool.read_only}
    made = [
        f"\n- {call_text(call)}"
        for reply, results in pairwise(conversation.messages)
        for call, result in zip(reply.calls, results.parts, strict=False)
        if call.name not in read_only and isinstance(result, ToolResult) and not result.is_error
    ]
    return f"\nThese calls of it had already run:{''.join(made)}" if made else ""


async def run_agent(host: Host, run: Run, call: ToolCall) -> ToolResult:
    """Run the sub-agent that a call names, and return its final answer as the call's result."""
    name, prompt = call.arguments["agent"], call.arguments["prompt"]
    if not prompt.strip():
        raise Fault("`agent` should be an agent's name, and `prompt` the text of its task.")
    agent = find_named(host.agents, name)
    if agent is None:
        hint = did_you_mean(name, host.agents) or " Use one that this tool's description lists."
        raise Fault(f"There is no agent `{name}`.{hint}")
    conversation = Conversation(child_id(run.conversation.id, agent.name))
    host.shared(_running_agents)[conversation.id] = agent
    limit = host.config.agent.max_turns
    try:
        async with _count_new_agent(host, run):
            answer = await host.run(
                prompt,
                conversation,
                model=_model_for(host, run, agent),
                instructions=_system_prompt(host, run, agent),
                tools=await _tools_for(host, run, agent, call),
                max_turns=agent.max_turns if agent.path == host.config.path else min(agent.max_turns or limit, limit),
                # Under `serve`, the client approves only its own calls.
                person=run.person if run.conversation.id else None,
            )
    except StopRun as stop:
        stop.add_note(f"That stopped the agent `{agent.name}`.{await _describe_changes(run, conversation)}")
        raise
    except Fault as fault:
        partial = f"\nIts last words:\n{fault.text}" if isinstance(fault, Incomplete) and fault.text else ""
        changes = await _describe_changes(run, conversation)
        raise Fault(f"The agent `{agent.name}` did not finish: {fault}{changes}{partial}") from None
    finally:
        del host.shared(_running_agents)[conversation.id]
        if run.conversation.messages and (conversation.usage != Usage() or conversation.usage.cost_usd is None):
            earlier = (run.conversation.messages[-1].notes or {}).get("agents", [])
            run.annotate("agents", [*earlier, conversation.id], conversation.usage)
    return ToolResult.of(call, answer.text if answer.text.strip() else "[The agent ended without an answer.]")


def _running_agents(host: Host) -> dict[str, SubAgent]:
    """Make the host's table of running sub-agents by conversation id, for `host.shared`."""
    return {}


def _rules_for_tool(host: Host, rules: Sequence[str], tool: Tool) -> list[str]:
    """Return the rules that name this tool."""
    answers = [host.hook.names_tool(name=rule.partition("(")[0], tool=tool, host=host) for rule in rules]
    if None in answers:
        raise Fault("No loaded extension reads a sub-agent's list of tools. Check `[extensions] disable`.")
    return [rule for rule, is_about in zip(rules, answers, strict=True) if is_about]


def _covers_every_call(rules: Iterable[str]) -> bool:
    """Tell whether one of a tool's rules has no pattern, and so matches all of its calls."""
    return any("(" not in rule for rule in rules)


def _normalize_name(name: str) -> str:
    """Drop a tool name's case, its punctuation and any `mcp` prefix."""
    return re.sub(r"[\W_]", "", name.casefold()).removeprefix("mcp")


def _refuse_misspelt_denials(host: Host, agent: SubAgent, tools: Collection[Tool]) -> None:
    """Raise `Fault` for a denied name that is almost the name of one of these tools, because it would deny nothing.

    A server's tools are often named alike, so for those only a slip in case or punctuation counts.
    """
    exact = {_normalize_name(name): name for tool in tools for name in (tool.name, *tool.other_names)}
    similar = {_normalize_name(name): name for tool in tools for name in (tool.name, *tool.aliases[:1]) if tool.kind}
    for name in (rule.partition("(")[0] for rule in agent.denied_tools):
        close = difflib.get_close_matches(_normalize_name(name), similar, 1, 0.75)
        meant = exact.get(_normalize_name(name)) or (similar[close[0]] if close else None)
        if meant and "*" not in name and not any(_rules_for_tool(host, [name], tool) for tool in tools):
            raise Fault(f"{agent.path}: `disallowedTools` has `{name}`, which names no tool. Did you mean `{meant}`?")


async def check_call(host: Host, run: Run, tool: Tool, call: ToolCall) -> None:
    """Raise `Denied` if a call breaks the tool lists of the sub-agent that made it, or of any agent above it.

    So a sub-agent never has more rights than the agent that started it.
    """
    if tool.on_demand and tool.never_asks:  # a harmless helper, such as the tool that pages a long result
        return
    caller: Run | None = run
    while caller:
        if agent := host.shared(_running_agents).get(caller.conversation.id):
            _check_agent_lists(host, agent, tool, call)
        caller = caller.parent


def _check_agent_lists(host: Host, agent: SubAgent, tool: Tool, call: ToolCall) -> None:
    for rule in agent.denied_tools:
        if host.hook.rules_match(rules=[rule], surely=False, call=call, tool=tool, host=host):
            raise Denied(f"`{rule}` is denied to the agent `{agent.name}`")
    if agent.tools is None:
        return
    rules = _rules_for_tool(host, agent.tools, tool)
    if not (
        _covers_every_call(rules) or host.hook.rules_match(rules=rules, surely=True, call=call, tool=tool, host=host)
    ):
        raise Denied(f"the agent `{agent.name}` has only these tools: {', '.join(agent.tools)}")

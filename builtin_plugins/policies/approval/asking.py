"""Asks a person about a call and remembers the answer. If nobody can be asked, it says which rule would permit it."""

from collections.abc import Sequence
from contextlib import suppress

from agenthost.builtin_plugins.policies._asking import ANSWERS, PendingCall, refusal
from agenthost.builtin_plugins.policies._rules.claude_rules import grant, skips_prompt
from agenthost.builtin_plugins.policies._rules.judging import Need, judge
from agenthost.builtin_plugins.policies._rules.lists import Rules, names_of
from agenthost.builtin_plugins.support.files import ignore_local_files
from agenthost.builtin_plugins.support.json_data import object_at
from agenthost.builtin_plugins.support.runs import question_lock
from agenthost.hookspecs import ApprovalNeeded, ApprovalRequest, Fault, Host, Json, Question, Run, Tool, ToolCall
from agenthost.host import escape_invisible, explain, visible_json

_LONGEST_RULE = 200  # characters; a question calls a longer rule "exactly this"


class _Grants(set[tuple[str, str]]):
    """The approvals that last beyond one call, as pairs of a server and a `Need.key`.

    Those given "for this run" are in the state of the root conversation, so its sub-agents share them.
    """


def _permanent_grants(host: Host) -> _Grants:
    """Make the set of "always" approvals, which hold in every conversation until the saved rules are read again."""
    return _Grants()


async def approve_call(rules: Rules, call: ToolCall, tool: Tool, run: Run, host: Host) -> str:
    """Approve a call by the rules, by an earlier answer or by asking, and return the reason.

    Raises `Denied` or `ApprovalNeeded` otherwise.
    """
    reason, needs = judge(rules, call, tool, run, host)
    if not needs:
        return reason
    if host.options.yes:
        return "it was approved on the command line"
    pending = PendingCall(call, tool, run, host)
    if approval := await pending.use_stored_approval():
        return approval
    answer = _earlier_answer(pending, needs) or await _ask(rules, pending, needs)
    if answer is None:
        first = next((need for need in needs if not need.rule), needs[0])
        if not first.rule or rules.asks_locally(tool):
            await pending.defer(first.reason, f"To permit it, {first.remedy}.")
        await pending.defer(first.reason, await _explain_how_to_permit(rules, pending, needs))
    if answer in ("once", "run", "always"):
        return ANSWERS[answer]
    raise refusal(answer)


def _grant_keys(tool: Tool, needs: Sequence[Need]) -> set[tuple[str, str]]:
    return {(tool.server, need.key) for need in needs}


def _earlier_answer(pending: PendingCall, needs: Sequence[Need]) -> str | None:
    """Return the earlier answer that covers these needs, "always" or "run", or None if there is none."""
    keys = _grant_keys(pending.tool, needs) - pending.host.shared(_permanent_grants)
    return "always" if not keys else "run" if keys <= pending.run.root.state(_Grants) else None


async def _ask(rules: Rules, pending: PendingCall, needs: Sequence[Need]) -> str | None:
    """Ask the person, and remember a lasting answer. Returns None if nobody can answer."""
    tool, run, host = pending.tool, pending.run, pending.host
    if run.person is None:
        return None
    can_save = all(need.rule and host.secrets.mask(need.rule) == need.rule for need in needs)
    can_save = can_save and host.hook.may_save_rules(host=host) is not False
    with suppress(ApprovalNeeded):  # raised if the person cannot be reached
        async with question_lock(host, run.person):
            # Another call may have been answered while this one waited.
            if answer := _earlier_answer(pending, needs):
                return answer
            request = _request(pending, needs, can_save)
            answer = await run.person.choose(request, request.choices)
            if answer == "always" and can_save:
                host.shared(_permanent_grants).update(_grant_keys(tool, needs))
                _save(rules, tool, needs, host)
            elif answer in ("run", "always"):
                run.root.state(_Grants).update(_grant_keys(tool, needs))
            return answer
    return None


def _request(pending: PendingCall, needs: Sequence[Need], can_save: bool) -> ApprovalRequest:
    """Build the question. It ends with the tool's name, so that long arguments cannot push that out of sight."""
    tool, host = pending.tool, pending.host
    special = dict.fromkeys(need.reason for need in needs if need.is_special)
    # Nobody expects a question about a tool that only reads.
    causes = special or dict.fromkeys(need.reason for need in needs if tool.read_only)
    reasons = [f"This asks because {escape_invisible(reason)}." for reason in causes]
    if rules := [host.secrets.mask(need.rule) for need in needs if need.key != tool.name]:
        shown = (escape_invisible(rule) if 0 < len(rule) <= _LONGEST_RULE else "exactly this" for rule in rules)
        reasons.append(f"A lasting answer allows only: {', '.join(dict.fromkeys(shown))}")
    always = f"always (saved in {host.config.local_path.name}), " if can_save else ""
    question = f"Allow {tool.name} once, for this run, {always}or no? A reason for the model may follow `no`."
    choices = [answer for answer in ANSWERS if answer != "always" or can_save]
    return pending.request(question, choices, reasons, is_special=bool(special))


def _permitting(rules: Rules, tool: Tool, needs: Sequence[Need], table: Json) -> dict[str, list[str]]:
    """Return the `allow` list that would permit a call in this `[tools]` table, and `ask` if that must change too."""
    wanted, ask = [need.rule for need in needs], table.get("ask", ())
    changed = {"allow": list(dict.fromkeys((*table.get("allow", ()), *wanted)))}
    if tool.name in wanted and (dropped := set(ask).intersection(names_of(tool))):
        others = (other for other in rules.tools if other.name != tool.name)
        namesakes = [other.name for other in others if dropped.intersection(names_of(other))]  # these must still ask
        changed["ask"] = [rule for rule in ask if rule not in dropped] + namesakes
    return changed


async def _explain_how_to_permit(rules: Rules, pending: PendingCall, needs: Sequence[Need]) -> str:
    """Give the lines of agent.toml that would permit this call, and the other calls of the same reply."""
    run, host, tools = pending.run, pending.host, await pending.run.tools()
    team = object_at(host.config.layers, "team", "tools")
    changed = _permitting(rules, pending.tool, needs, team)
    for other in run.conversation.messages[-1].calls if run.conversation.messages else ():
        if other.name in tools and other.id != pending.call.id:
            with suppress(Fault):
                _, more = judge(rules, other, tools[other.name], run, host)
                if more and all(need.rule for need in more):
                    changed |= _permitting(rules, tools[other.name], more, team | changed)
    lines = "\n".join(f"{key} = {visible_json(listed, indent=None)}" for key, listed in changed.items())
    return f"To permit it, pass --yes, or have this under [tools] in {host.config.path}:\n{lines}"


def _save(rules: Rules, tool: Tool, needs: Sequence[Need], host: Host) -> None:
    """Save an "always" answer as a rule in agent.local.toml, or warn that it could not be saved."""
    from agenthost.builtin_plugins.support.config_edits import extend_list

    try:
        with host.editing(local=True) as document:
            for key, wanted in _permitting(rules, tool, needs, document.get("tools", {})).items():
                extend_list(document, ("tools", key), wanted)
                listed = document["tools"][key]
                for rule in [rule for rule in listed if rule not in wanted]:
                    listed.remove(rule)  # in place, which keeps the list's comments
    except (Fault, OSError) as error:
        host.warn(f"`{tool.name}` is allowed for this run only, as the rule was not saved: {explain(error)}")
    else:
        ignore_local_files(host.config)


async def offer_grant(own: Rules, name: str, requested: Sequence[str], run: Run, host: Host) -> None:
    """Ask the person whether the tools in a command's `allowed-tools` may run without approval."""
    if run.person is None or host.options.yes:
        return
    tools = [tool for tool in (await run.tools()).values() if not tool.withheld]
    rules = [rule for rule in requested if any(skips_prompt(rule, own, tool, host) for tool in tools)]
    if not rules:
        return
    listed = "".join(f"\n  {escape_invisible(rule)}" for rule in rules)
    text = f"/{escape_invisible(name)} asks to use these without asking each time:{listed}\nAllow that for this run?"
    async with question_lock(host, run.person):
        answer = await run.person.choose(Question(text, run.conversation.id), ("yes", "no"))
    if answer == "yes":
        grant(run, rules)

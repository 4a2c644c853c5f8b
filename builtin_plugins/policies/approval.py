"""Decides each call by the `[tools]` rules, and asks a person where they say so."""

import functools
from collections.abc import Awaitable, Callable, Generator
from contextlib import suppress
from typing import Any

from agenthost.builtin_plugins.policies._rules import ALLOW, ASK, DENY, Rules, rules_in
from agenthost.builtin_plugins.support.questions import turn_of
from agenthost.hookspecs import (
    ApprovalNeeded,
    ApprovalRequest,
    Denied,
    Fault,
    Host,
    Run,
    Setting,
    Tool,
    ToolCall,
    hookimpl,
)
from agenthost.host import explain, visible, visible_json

# These are offered only while they have a use, so a rule for one is no mistake.
OCCASIONAL = ("skills__load", "skills__read", "skills__search", "tools__search", "results__read", "shell__run")
ANSWERS = {
    "once": "a person allowed it once",
    "run": "a person allowed it for this run",
    "always": "a person allowed it always",
    "no": "a person refused it",
}


class _Grants(dict[tuple[str, str], str]):
    """The answers that last, by server and tool."""


class Approver:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._rules = Rules(host.config, ())
        self._always = _Grants()

    def review(self, tools: list[Tool]) -> None:
        """Learn the tools, and warn of rules that do nothing."""
        host = self._host
        self._rules = Rules(host.config, tools)
        if not any(setting.get(host.config) for setting in (ALLOW, ASK, DENY)):
            return
        silent = {entry.id for entry in host.plugins.values() if not entry.enabled}
        silent.update(server.entry.id for server in host.servers.values() if server.state == "failed")
        for key, rule in self._rules.unused(OCCASIONAL):
            if rule.partition("__")[0] not in silent:
                host.warn(f"`{rule}` in `tools.{key}` matches no tool. See `agenthost tools` for the names.")

    async def check(self, call: ToolCall, tool: Tool, run: Run) -> str:
        verdict, reason = self._rules.judge(tool)
        if verdict == "ask" and self._host.options.yes:
            return "it was approved on the command line"
        if verdict == "ask":
            answer = self._granted(tool, run) or await self._ask(call, tool, run)
            if answer is None:
                raise ApprovalNeeded(await self._advice(tool, run, reason))
            verdict, reason = "deny" if answer == "no" else "allow", ANSWERS[answer]
        if verdict == "deny":
            raise Denied(reason)
        return reason

    def _granted(self, tool: Tool, run: Run) -> str | None:
        return self._always.get((tool.server, tool.name)) or run.state(_Grants).get((tool.server, tool.name))

    async def _ask(self, call: ToolCall, tool: Tool, run: Run) -> str | None:
        """None where nobody can answer."""
        if run.person is None:
            return None
        masked = self._host.secrets.mask(call)
        choices = tuple(answer for answer in ANSWERS if answer != "always" or not self._rules.always_asks(tool))
        request = ApprovalRequest.of(self._question(call, tool), run.conversation.id, masked, tool, choices)
        with suppress(ApprovalNeeded):  # which a person who cannot be reached raises
            async with turn_of(self._host, run.person):
                # Another call may have been answered while this one waited.
                answer = self._granted(tool, run)
                if answer:
                    return answer
                answer = await run.person.choose(request, choices)
                if answer == "run":
                    run.state(_Grants)[tool.server, tool.name] = answer
                elif answer == "always":
                    self._always[tool.server, tool.name] = answer
                    self._save(tool)
                return answer
        return None

    def _question(self, call: ToolCall, tool: Tool) -> str:
        """The name comes after the arguments too, so that no length of them can push it out of sight."""
        host = self._host
        origin = f" ({visible(tool.own_name)} of server {visible(tool.server)})" if tool.server else ""
        arguments = host.secrets.mask(call.arguments)
        caution = "These hold a secret, which is masked only here: the tool would get it.\n"
        caution = caution if arguments != call.arguments else ""
        always = "" if self._rules.always_asks(tool) else f"always (saved in {host.config.local_path.name}), "
        return (
            f"{tool.name}{origin} would run with:\n{visible_json(arguments)}\n{caution}"
            f"Allow {tool.name} once, for this run, {always}or no?"
        )

    async def _advice(self, tool: Tool, run: Run, reason: str) -> str:
        """It covers the other calls of the same reply too."""
        config, tools = self._host.config, await run.tools()
        refusal = f"`{tool.name}` needs approval ({reason}), and nobody can be asked. It did not run.\n"
        if self._rules.always_asks(tool) or self._rules.asks_locally(tool):
            return f"{refusal}To permit it, pass --yes, or take that rule out."
        calls = run.conversation.messages[-1].calls if run.conversation.messages else ()
        later = [tools[other.name] for other in calls if other.name in tools]
        lists: dict[str, list[str]] = {}
        for each in (tool, *(other for other in later if self._rules.judge(other)[0] == "ask")):
            lists |= self._rules.permitting(
                each,
                lists.get("allow", rules_in(config, "team", ALLOW)),
                lists.get("ask", rules_in(config, "team", ASK)),
            )
        return (f"{refusal}To permit it, pass --yes, or have this under [tools] in {config.path}:\n") + "\n".join(
            f"{key} = {visible_json(rules, indent=None)}" for key, rules in lists.items()
        )

    def _save(self, tool: Tool) -> None:
        from agenthost.builtin_plugins.support.config_edits import put
        from agenthost.builtin_plugins.support.git_ignore import ignore_local_files

        try:
            with self._host.editing(local=True) as document:
                table = document.get("tools", {})
                for key, wanted in self._rules.permitting(tool, table.get("allow", ()), table.get("ask", ())).items():
                    rules = document.get("tools", {}).get(key)
                    if rules is None:  # afresh: `put` may replace the table
                        put(document, ("tools", key), wanted)
                        continue
                    for rule in [rule for rule in rules if rule not in wanted]:
                        rules.remove(rule)  # in place, which keeps the list's comments
                    rules.extend([rule for rule in wanted if rule not in rules])
        except (Fault, OSError) as error:
            self._host.warn(f"`{tool.name}` is allowed for this run only, as the rule was not saved: {explain(error)}")
        else:
            ignore_local_files(self._host.config)


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [ALLOW, ASK]


@hookimpl(wrapper=True)
def list_tools(host: Host) -> Generator[None, list[Tool], list[Tool]]:
    tools = yield
    host.shared(Approver).review(tools)
    return tools


@hookimpl(trylast=True)  # nobody is asked about a call that another check refuses
def approve(call: ToolCall, tool: Tool, run: Run, host: Host) -> Callable[[], Awaitable[str]]:
    return functools.partial(host.shared(Approver).check, call, tool, run)

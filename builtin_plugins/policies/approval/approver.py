"""The last check before a call runs, and the question that it may put to a person."""

from contextlib import suppress

import anyio

from agenthost.builtin_plugins.policies._rules import Rules
from agenthost.hookspecs import ApprovalNeeded, Denied, Fault, Host, Tool, ToolCall
from agenthost.host import explain, visible, visible_json

# These are offered only while they have a use, so a rule for one is no mistake.
OCCASIONAL = ("skills__load", "skills__read", "skills__search", "tools__search", "results__read", "shell__run")
ANSWERS = {
    "once": "a person allowed it once",
    "run": "a person allowed it for this run",
    "always": "a person allowed it always",
    "no": "a person refused it",
}


class Gate:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._rules = Rules(host.config.tools, ())
        self._granted: dict[tuple[str, str], str] = {}  # the answers that last, by server and tool
        self._turn = anyio.Lock()
        self._unanswered: list[Tool] = []

    def review(self, tools: list[Tool]) -> None:
        """Learn the tools, and warn of rules that do nothing."""
        host = self._host
        self._rules = rules = Rules(host.config.tools, tools)
        if not (host.config.tools.allow or host.config.tools.ask or host.config.tools.deny):
            return
        silent = {entry.id for entry in host.plugins.values() if not entry.enabled}
        silent.update(server.entry.id for server in host.servers.values() if server.state == "failed")
        for key, rule in rules.unused(OCCASIONAL):
            if rule.partition("__")[0] not in silent:
                host.warn(f"`{rule}` in `tools.{key}` matches no tool. See `agenthost tools` for the names.")

    async def check(self, call: ToolCall, tool: Tool) -> str:
        verdict, reason = self._rules.judge(tool)
        allowed = verdict == "allow"
        if verdict == "ask" and self._host.options.yes:
            allowed, reason = True, "it was approved on the command line"
        elif verdict == "ask":
            answer = await self._answer(call, tool, reason)
            allowed, reason = answer != "no", ANSWERS[answer]
        if not allowed:
            raise Denied(reason)
        return reason

    async def _answer(self, call: ToolCall, tool: Tool, reason: str) -> str:
        host, key = self._host, (tool.server, tool.name)
        if key in self._granted:
            return self._granted[key]
        if host.person:
            with suppress(ApprovalNeeded):  # which a person who cannot be reached raises
                async with self._turn:
                    if key in self._granted:  # while this call waited its turn
                        return self._granted[key]
                    answer = await host.person.choose(self._question(call, tool), tuple(ANSWERS))
                    if answer in ("run", "always"):
                        self._granted[key] = answer
                    if answer == "always":
                        self._save(tool)
                    return answer
        self._unanswered.append(tool)
        try:
            await anyio.lowlevel.checkpoint()  # so that the advice covers the turn's other calls too
            raise ApprovalNeeded(self._advice(tool, reason))
        finally:
            self._unanswered.remove(tool)

    def _question(self, call: ToolCall, tool: Tool) -> str:
        """The name comes after the arguments too, so that no length of them can push it out of sight."""
        host = self._host
        origin = f" ({visible(tool.own_name)} of server {visible(tool.server)})" if tool.server else ""
        arguments = host.secrets.mask(call.arguments)
        caution = "These hold a secret, which is masked only here: the tool would get it.\n"
        return (
            f"{tool.name}{origin} would run with:\n{visible_json(arguments)}\n{caution * (arguments != call.arguments)}"
            f"Allow {tool.name} once, for this run, always (saved in {host.config.path.name}), or no?"
        )

    def _advice(self, tool: Tool, reason: str) -> str:
        config = self._host.config
        lists: dict[str, list[str]] = {}
        for each in self._unanswered:
            allow, ask = lists.get("allow", config.tools.allow), lists.get("ask", config.tools.ask)
            lists |= self._rules.permitting(each, allow, ask)
        return (
            f"`{tool.name}` needs approval ({reason}), and nobody can be asked. It did not run.\n"
            f"To permit it, pass --yes, or have this under [tools] in {config.path}:\n"
        ) + "\n".join(f"{key} = {visible_json(rules, indent=None)}" for key, rules in lists.items())

    def _save(self, tool: Tool) -> None:
        from agenthost.builtin_plugins.support.config_edits import put

        try:
            with self._host.editing() as document:
                table = document.get("tools", {})
                for key, wanted in self._rules.permitting(tool, table.get("allow", ()), table.get("ask", ())).items():
                    if (rules := document.get("tools", {}).get(key)) is None:  # afresh: `put` may replace the table
                        put(document, ("tools", key), wanted)
                        continue
                    for rule in [rule for rule in rules if rule not in wanted]:
                        rules.remove(rule)  # in place, which keeps the list's comments
                    rules.extend([rule for rule in wanted if rule not in rules])
        except (Fault, OSError) as error:
            self._host.warn(f"`{tool.name}` is allowed for this run only, as the rule was not saved: {explain(error)}")

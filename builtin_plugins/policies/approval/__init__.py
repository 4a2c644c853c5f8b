"""Decides each call by the `[tools]` rules, and asks a person where they say so."""

import functools
from collections.abc import Awaitable, Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

from agenthost.builtin_plugins.policies._rules import ALLOW, ASK, DENY
from agenthost.builtin_plugins.policies._rules.checking import check_arguments, warn_of_unused_rules
from agenthost.builtin_plugins.policies._rules.lists import Rules, read_rules
from agenthost.builtin_plugins.support.wording import tool_names_text
from agenthost.hookspecs import (
    ApprovalRequest,
    Config,
    Host,
    PluginEntry,
    Preview,
    Run,
    Setting,
    Tool,
    ToolCall,
    hookimpl,
    hookspec,
)


class _Hookspecs:
    @hookspec(firstresult=True)
    def preview_call(self, call: ToolCall, run: Run, host: Host) -> Preview | None:
        """Say what a call would do, if the tool is yours and its arguments alone do not show that.

        Called before a person is asked about the call, and for an editor. The first result counts. Change nothing.
        Raise `Fault` if the call has to fail, so that nobody is asked about it.
        """

    @hookspec(firstresult=True)
    def find_approval(
        self, describe: Callable[[], ApprovalRequest], run: Run, host: Host
    ) -> Callable[[], Awaitable[str | None]] | None:
        """Return a function that uses up the approval that a call got while it waited, and returns who gave it.

        Called by an approval check before it asks a person. The function returns None if there is no such approval.

        :param describe: Builds the question about the call.
        """

    @hookspec(firstresult=True)
    def defer_approval(
        self, describe: Callable[[], ApprovalRequest], reason: str, run: Run, host: Host
    ) -> Callable[[], Awaitable[str]] | None:
        """Return a function that stores a call to wait for approval, and returns a line on how to decide it.

        Called by an approval check when nobody can be asked. Unless the line is empty, the check then raises
        `ApprovalNeeded` with `is_waiting`.

        :param reason: Why the call needs approval.
        """

    @hookspec(firstresult=True)
    def may_save_rules(self, host: Host) -> bool | None:
        """Return False to keep the answer `always` from being offered, as it changes the rules for every caller."""

    @hookspec
    def list_idle_tools(self, host: Host) -> Iterable[Tool] | None:
        """Return the tools that your extension offers only at times, so that rules about them are understood.

        Called when the tools are listed, if a rule matches none of them or is about arguments. All results count. It
        does no harm to include a tool that is offered at present.
        """

    @hookspec
    def judge_call(
        self, call: ToolCall, tool: Tool, tools: Sequence[Tool], config: Config, run: Run, host: Host
    ) -> bool | None:
        """Say whether a person would be asked about a call, without asking one.

        Raise `Denied` if it would be refused. All results count: the call needs approval if any is True.

        :param tools: All of the run's tools.
        :param config: The settings whose rules are meant, which need not be the host's.
        """


class _CurrentRules:
    """Holds the rules for the tools as they were last listed."""

    def __init__(self, host: Host) -> None:
        self.rules = Rules(host, host.config, ())


@hookimpl
def add_hookspecs() -> object:
    return _Hookspecs


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [ALLOW, ASK]


@hookimpl(wrapper=True)
def list_tools(host: Host) -> Generator[None, list[Tool], list[Tool]]:
    """Resolve the rules against the listed tools, and check them. The list is left unchanged."""
    tools = yield
    rules = host.shared(_CurrentRules).rules = read_rules(host, host.config, tools)
    if any(setting.get(host.config) for setting in (ALLOW, ASK, DENY)):
        warn_of_unused_rules(host, rules)
        check_arguments(host, rules, "allow")
        check_arguments(host, rules, "ask")
    return tools


@hookimpl(trylast=True)  # nobody is asked about a call that another check refuses
def approve(call: ToolCall, tool: Tool, run: Run, host: Host) -> Callable[[], Awaitable[str]]:
    async def check() -> str:
        rules = host.shared(_CurrentRules).rules
        if reason := rules.allows_outright(tool):  # the usual case, which need not pay for the import below
            return reason
        from agenthost.builtin_plugins.policies.approval.asking import approve_call

        return await approve_call(rules, call, tool, run, host)

    return check


@hookimpl
def judge_call(call: ToolCall, tool: Tool, tools: Sequence[Tool], config: Config, run: Run, host: Host) -> bool:
    from agenthost.builtin_plugins.policies._rules.judging import judge

    _, needs = judge(read_rules(host, config, tools), call, tool, run, host)
    return bool(needs)


@hookimpl
def review_plugin(entry: PluginEntry, host: Host) -> Callable[[], Awaitable[dict[str, str]]]:
    """Name the plugin's tools that ask before they run, once its tools have been listed."""

    async def review() -> dict[str, str]:
        rules = host.shared(_CurrentRules).rules
        tools = (tool for tool in rules.tools if tool.plugin == entry.id and tool.server and not tool.withheld)
        asking = [tool.own_name for tool in tools if rules.judge(tool)[0] == "ask"]
        return {"asks": tool_names_text(asking)} if asking else {}

    return review


@hookimpl
def restrict_files(tool: Tool, approved: Path | None, host: Host) -> Callable[[Path], bool]:
    """Return a test of whether an ask rule keeps a file from this tool."""
    return host.shared(_CurrentRules).rules.restricts_file(tool, "ask", approved)


@hookimpl
def offer_rules(name: str, rules: Sequence[str], run: Run, host: Host) -> Callable[[], Awaitable[None]]:
    from agenthost.builtin_plugins.policies.approval.asking import offer_grant

    return functools.partial(offer_grant, host.shared(_CurrentRules).rules, name, rules, run, host)

"""Decides which files must not reach the model through a search, a skill, a command or the project's instructions.

A call that names such a file directly is left to the approval rules.
"""

from collections.abc import Iterable
from pathlib import Path

from agenthost.builtin_plugins.support.files import may_hold_credentials
from agenthost.builtin_plugins.support.platforms import may_be_within
from agenthost.builtin_plugins.tools._workspace_tools import READ
from agenthost.hookspecs import Denied, Host, Run, Tool, ToolCall


class Restrictions:
    """Tells which files a tool must leave out: those under a rule, those with credentials, and the host's state."""

    def __init__(self, host: Host, tools: Iterable[Tool], approved: Path | None = None) -> None:
        """Collect the rules about these tools.

        `approved` is the path that an approved call named. An `ask` rule that matches it hides nothing within it.
        """
        self._root, self._state = host.config.workspace_root, host.folders.state.resolve()
        self._tests = [
            test for tool in tools for test in host.hook.restrict_files(tool=tool, approved=approved, host=host)
        ]
        self._hides_credentials = not (approved and may_hold_credentials(approved.relative_to(self._root)))

    def is_restricted_by_rule(self, path: Path) -> bool:
        """Tell whether an `ask` or a `deny` rule covers this file."""
        return any(test(path) for test in self._tests)

    def hides(self, path: Path) -> bool:
        """Tell whether a file must be left out, because of a rule or because it may hold secrets."""
        is_state = may_be_within(path, self._state) and not self._root.is_relative_to(self._state)
        is_secret = is_state or may_hold_credentials(path.relative_to(self._root))
        return self.is_restricted_by_rule(path) or (self._hides_credentials and is_secret)


async def _file_reading_tools(run: Run | None) -> list[Tool]:
    return [tool for tool in (await run.tools()).values() if tool.kind == "read"] if run else []


async def read_restrictions(host: Host, run: Run | None) -> Restrictions:
    """Return the restrictions of every tool that reads files. The workspace's count even while it is off."""
    return Restrictions(host, [READ, *await _file_reading_tools(run)])


async def may_send(host: Host, path: Path, own_folder: Path) -> bool:
    """Tell whether a file that a command or a skill names may be sent to the model without approval.

    Files in `own_folder`, which is that of the skill or the plugin, may be sent unless they hold credentials or a rule
    covers them. Any other file must be one that the model could read without approval.
    """
    root, run = host.config.workspace_root, host.current_run
    restrictions, is_in_workspace = await read_restrictions(host, run), path.is_relative_to(root)
    if path.is_relative_to(own_folder) and own_folder != root:
        return not (
            may_hold_credentials(path.relative_to(own_folder))
            or (is_in_workspace and restrictions.is_restricted_by_rule(path))
        )
    if run is None or not is_in_workspace or restrictions.hides(path):
        return False
    return any([await _reads_unasked(host, run, tool, path) for tool in await _file_reading_tools(run) or [READ]])


async def _reads_unasked(host: Host, run: Run, tool: Tool, path: Path) -> bool:
    """Tell whether the rules would let this tool read the file without asking a person."""
    call, tools = ToolCall("", tool.name, {tool.subject: str(path)}), list((await run.tools()).values())
    try:
        return not any(host.hook.judge_call(call=call, tool=tool, tools=tools, config=host.config, run=run, host=host))
    except Denied:
        return False

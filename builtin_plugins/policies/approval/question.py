"""The text of the question whether a call may run."""

from collections.abc import Sequence

from agenthost.builtin_plugins.policies.approval.judging import Need
from agenthost.builtin_plugins.support.rules.syntax import SHELL
from agenthost.builtin_plugins.support.workspace_paths import EDIT, WRITE
from agenthost.hookspecs import Fault, Host, Run, Tool, ToolCall
from agenthost.host import visible, visible_json

_LONGEST_RULE = 200  # that is spelled out


def _block(text: str) -> str:
    """Indented, so that no line of it can pass for the host's own."""
    return "\n".join("  " + "\t".join(map(visible, line.split("\t"))) for line in text.removesuffix("\n").split("\n"))


def _effect(call: ToolCall, tool: Tool, is_special: bool, run: Run, host: Host) -> str:
    command = call.arguments.get("command")
    if not tool.plugin and tool.name == SHELL and isinstance(command, str):
        return f"would run:\n{_block(host.secrets.mask(command))}"
    if not tool.plugin and tool.name in (WRITE, EDIT):
        from agenthost.builtin_plugins.tools.workspace.changes import proposed_diff

        try:
            return f"would make this change:\n{_block(proposed_diff(call, run, host) or '(none)')}"
        except Fault:
            # Nobody is asked about a call that has to fail, unless the failure would tell of a guarded file's content.
            if not is_special:
                raise
    return f"would run with:\n{visible_json(host.secrets.mask(call.arguments))}"


def question(call: ToolCall, tool: Tool, needs: Sequence[Need], can_save: bool, run: Run, host: Host) -> str:
    """The name comes after the arguments too, so that no length of them can push it out of sight."""
    origin = f" ({visible(tool.own_name)} of server {visible(tool.server)})" if tool.server else ""
    special = dict.fromkeys(need.reason for need in needs if need.is_special)
    lines = [f"{tool.name}{origin} {_effect(call, tool, bool(special), run, host)}"]
    if host.secrets.mask(call.arguments) != call.arguments:
        lines.append("These hold a secret, which is masked only here: the tool would get it.")
    lines += [f"This asks because {visible(reason)}." for reason in special]
    rules = dict.fromkeys(host.secrets.mask(need.rule) for need in needs if need.key != tool.name)
    if rules:
        shown = (visible(rule) if 0 < len(rule) <= _LONGEST_RULE else "exactly this" for rule in rules)
        lines.append(f"A lasting answer allows only: {', '.join(dict.fromkeys(shown))}")
    always = f"always (saved in {host.config.local_path.name}), " if can_save else ""
    lines.append(f"Allow {tool.name} once, for this run, {always}or no? A reason for the model may follow `no`.")
    return "\n".join(lines)

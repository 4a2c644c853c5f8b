"""Builds approval questions and reads their answers, for both the approval rules and plugins' hooks."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from agenthost.builtin_plugins.support.diffs import unified_diff
from agenthost.builtin_plugins.support.files import read_text, workspace_path
from agenthost.hookspecs import ApprovalNeeded, ApprovalRequest, Denied, Fault, Host, Preview, Run, Tool, ToolCall
from agenthost.host import escape_invisible, visible_json

_MAX_DIFFED_BYTES = 256 << 10
_HOLDS_A_SECRET = "The arguments hold a secret. It is masked only in this question: the tool would get it."
# The answers to an approval question, each with the reason that the audit log gives for it.
ANSWERS = {
    "once": "a person allowed it once",
    "run": "a person allowed it for this run",
    "always": "a person allowed it always",
    "no": "a person refused it",
}


def _preview_write(root: Path, name: str, after: str) -> Preview | None:
    """Make the diff of writing a whole file. The result is None if the file is there, but is not a short text."""
    try:
        path = workspace_path(root, name)
        before = read_text(path, _MAX_DIFFED_BYTES) if os.path.exists(path) else None
    except Fault:
        return None
    diff = unified_diff(path.relative_to(root).as_posix(), before, after)
    return Preview("diff", diff, path, before, after) if diff else None


def _preview_by_kind(call: ToolCall, tool: Tool, host: Host) -> Preview | None:
    """Preview a call whose extension gave no preview, if a command or a diff shows all of its arguments."""
    subject = call.arguments.get(tool.subject)
    others = {
        tool.argument_aliases.get(key, key): value for key, value in call.arguments.items() if key != tool.subject
    }
    if not isinstance(subject, str):
        return None
    if tool.kind == "shell" and not others:
        return Preview("command", subject)
    if tool.kind == "write" and len(call.arguments) == 2 and isinstance(others.get("content"), str):
        return _preview_write(host.config.workspace_root, subject, others["content"])
    return None


@dataclass(frozen=True)
class PendingCall:
    """A call that needs a person's approval."""

    call: ToolCall
    tool: Tool
    run: Run
    host: Host

    def _preview(self, hide_failure: bool) -> Preview | None:
        """Return what the call would do, with secrets masked and invisible characters spelled out."""
        host = self.host
        try:
            preview: Preview | None = host.hook.preview_call(call=self.call, run=self.run, host=host)
        except Fault:
            if not hide_failure:
                raise
            preview = None
        preview = preview or _preview_by_kind(self.call, self.tool, host)
        if preview is None:
            return None
        text, before, after = host.secrets.mask([preview.text or "(none)", preview.before or "", preview.after])
        lines = ("\t".join(map(escape_invisible, line.split("\t"))) for line in text.removesuffix("\n").split("\n"))
        return preview._replace(text="\n".join(lines), before=preview.before and before, after=after)

    def request(
        self, question: str, choices: Sequence[str], reasons: Sequence[str], *, is_special: bool
    ) -> ApprovalRequest:
        """Build the question whether the call may run.

        Raises `Fault` if the call is bound to fail, unless it `is_special`: an error can reveal a file's content.
        """
        tool, preview, masked = self.tool, self._preview(is_special), self.host.secrets.mask(self.call)
        if preview is None:
            effect = f"would run with:\n{visible_json(masked.arguments)}"
        else:
            effect = "would run:" if preview.kind == "command" else "would make this change:"
        origin = f" ({tool.own_name} of server {tool.server})" if tool.server else ""
        summary = f"{tool.name}{escape_invisible(origin)} {effect}"
        if masked.arguments != self.call.arguments:
            reasons = [_HOLDS_A_SECRET, *reasons]
        request = ApprovalRequest.of(
            question, self.run.conversation.id, masked, tool, choices, summary=summary, preview=preview, reasons=reasons
        )
        request.is_special = is_special
        return request

    def request_once(self, *reasons: str) -> ApprovalRequest:
        """Build the question for a call that can only be allowed once."""
        return self.request(f"Allow {self.tool.name} once, or no?", ("once", "no"), reasons, is_special=True)

    async def use_stored_approval(self) -> str | None:
        """Use up the approval that the call got while it waited, and return the reason to run it, if it got one."""
        use = self.host.hook.find_approval(describe=self.request_once, run=self.run, host=self.host)
        by = await use() if use else None
        return by and f"{ANSWERS['once']} ({by})"

    async def defer(self, why: str, remedy: str) -> NoReturn:
        """Let the call wait, if its run can be resumed, and end the run with `ApprovalNeeded`."""
        store = self.host.hook.defer_approval(describe=self.request_once, reason=why, run=self.run, host=self.host)
        how_to_decide = await store() if store else ""
        cause = f"`{self.tool.name}` needs approval ({why}), and nobody can be asked. It did not run."
        raise ApprovalNeeded("\n".join(filter(None, (cause, how_to_decide, remedy))), is_waiting=bool(how_to_decide))


def refusal(answer: str) -> Denied:
    """Turn the answer `no`, or `no: REASON`, into the error that the model is given."""
    said = answer.partition(":")[2].strip().rstrip(".")
    return Denied(f"{ANSWERS['no']}, and said: {said}" if said else ANSWERS["no"])

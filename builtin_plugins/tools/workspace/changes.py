"""The workspace's changes to files: the diff that a call would make, making it, and undoing it.

A result of workspace__write or workspace__edit has `structured = {"path", "sha256", "diff"}`. The model is not sent it.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakValueDictionary, ref

from agenthost.builtin_plugins.support.lineage import root_run
from agenthost.builtin_plugins.support.workspace_paths import workspace_root
from agenthost.builtin_plugins.tools.workspace.diffs import unified
from agenthost.builtin_plugins.tools.workspace.editing import Change, plan
from agenthost.builtin_plugins.tools.workspace.files import TextFile, digest, load, save, seen_by
from agenthost.builtin_plugins.tools.workspace.subfolders import pointers
from agenthost.hookspecs import Conversation, Fault, Host, Preview, Run, Text, ToolCall, ToolResult

MAX_DIFF = 200_000  # characters, in a result
MAX_KEPT_BYTES = 128 << 20  # for undoing a conversation's prompts before the last


@dataclass
class _Step:
    """What one prompt changed, with its sub-agents."""

    run: "ref[Run]"
    changes: list[Change] = field(default_factory=list)


class Journal:
    def __init__(self) -> None:
        self.steps: list[_Step] = []
        self.undone: list[str] = []  # files that the model has not yet been told about


def _journals(host: Host) -> WeakValueDictionary[str, Journal]:
    """By the id of the conversation, whose state keeps each alive."""
    return WeakValueDictionary()


def preview(change: Change) -> Preview:
    before, after = TextFile.of(change.before or b""), TextFile.of(change.after)
    old = None if change.before is None else before.text if before else "(binary data)\n"
    new = after.text if after else change.after.decode(errors="replace")
    return Preview("diff", unified(change.name, old, new), change.path if before and after else None, old, new)


async def apply(run: Run, host: Host, call: ToolCall) -> ToolResult:
    """It never yields to another task, so no other call comes between the check of the file and the write."""
    change = plan(call, run, host)
    save(change.path, change.name, change.after)
    seen_by(run)[change.name] = version = digest(change.after)
    _record(change, run, host)
    diff = host.secrets.mask(preview(change).text)
    added, removed = (sum(line.startswith(sign) for line in diff.split("\n")[2:]) for sign in "+-")
    summary = f"{'Created' if change.before is None else 'Changed'} {change.name} (+{added} -{removed} lines)."
    shown = diff if len(diff) <= MAX_DIFF else f"{diff[:MAX_DIFF]}\n[The diff is cut here.]\n"
    parts = (Text(summary), *pointers(run, workspace_root(host.config), change.name))
    return ToolResult(call.id, parts, structured={"path": change.name, "sha256": version, "diff": shown})


def _record(change: Change, run: Run, host: Host) -> None:
    run = root_run(run)
    if not run.conversation.id:
        return
    steps = host.shared(_journals).setdefault(run.conversation.id, run.state(Journal)).steps
    if not steps or steps[-1].run() is not run:
        steps.append(_Step(ref(run)))
    changes = steps[-1].changes
    earlier = next((each for each in reversed(changes) if each.path == change.path), None)
    if earlier and earlier.after == change.before:
        changes.remove(earlier)
        change = replace(change, before=earlier.before)
    changes.append(change)
    while _kept_bytes(steps[:-1]) > MAX_KEPT_BYTES:
        del steps[0]


def _kept_bytes(steps: list[_Step]) -> int:
    return sum(len(change.before or b"") + len(change.after) for step in steps for change in step.changes)


def undo(conversation: Conversation, host: Host) -> list[Change]:
    """Take back the edits of the last prompt that made any, and give them. Empty if there is nothing to undo.

    Raises `Fault`, and changes nothing, if any of the files was changed in another way meanwhile.
    """
    journal = host.shared(_journals).get(conversation.id)
    if journal is None or not journal.steps:
        return []
    changes = journal.steps[-1].changes
    states: dict[Path, bytes | None] = {}
    for change in reversed(changes):
        current = states[change.path] if change.path in states else load(change.path, change.name)
        if current not in (change.after, change.before) or change.path.resolve() != change.path:
            raise Fault(f"{change.name} has changed since the agent wrote it, so nothing was undone.")
        states[change.path] = change.before
    for change in reversed(changes):
        if change.before is not None:
            save(change.path, change.name, change.before)
            continue
        try:
            change.path.unlink(missing_ok=True)
        except OSError as error:
            raise Fault(f"{change.name} was not removed: {error.strerror}. Check its folder's permissions.") from None
    journal.steps.pop()
    journal.undone += [change.name for change in changes]
    return changes

"""Formats a tool call for the chat: its subject, and its output or its diff."""

import re

from rich.text import Text

from agenthost.builtin_plugins.commands._common.calls import FILE_KINDS, CallSummary
from agenthost.builtin_plugins.commands._common.progress import progress_text, result_text
from agenthost.builtin_plugins.commands.run.chat.rendering import styled, unwrapped
from agenthost.builtin_plugins.support import wording
from agenthost.builtin_plugins.support.diffs import diff_hunks
from agenthost.builtin_plugins.support.wording import count_text
from agenthost.hookspecs import CallOutput, CallProgress, Preview, Secrets, ToolCall, ToolKind, ToolResult
from agenthost.host import escape_invisible

OUTPUT_LINES = 6
DIFF_LINES = 40
APPROVED_DIFF_LINES = 10  # for a diff that the approval question has just shown in full
LINE_CHARACTERS = 500
_NUMBERED = re.compile(r"^ *\d+\t", re.MULTILINE)
_DIFF_STYLES = {"-": "red", "+": "green"}


def subject_text(call: ToolCall, summary: CallSummary) -> str:
    """Return the text that follows the tool's name: the command line, the file's path, or else all the arguments."""
    if summary.subject and summary.kind == "shell":
        return f"$ {escape_invisible(summary.subject.strip()[:LINE_CHARACTERS])}"
    if summary.subject and summary.kind in FILE_KINDS:
        return escape_invisible(summary.subject[:LINE_CHARACTERS])
    return wording.arguments_text(call)


def _last_lines(output: str) -> list[Text]:
    """Format the last lines of a command's output. A progress bar that redrew its line shows its final state."""
    lines = output.rstrip().rsplit("\n", OUTPUT_LINES)[-OUTPUT_LINES:] if output.strip() else []
    states = (line.rstrip("\r").rpartition("\r")[2][:LINE_CHARACTERS] for line in lines)
    return [unwrapped(styled(("│ ", "dim"), (state, "dim"))) for state in states]


def progress_lines(progress: CallProgress | CallOutput | None) -> list[Text]:
    """Format a running call's latest report, or the end of its output."""
    if isinstance(progress, CallOutput):
        return _last_lines(progress.text)
    return [styled((progress_text(progress), "dim"))] if progress else []


def _shell_lines(result: ToolResult) -> list[Text]:
    """Format a shell call's result. The last line of a failure is red, since it says what went wrong."""
    output, _, ending = result.text.rpartition("\n") if result.is_error else (result.text, "", "")
    earlier = output.rstrip().count("\n") + 1 - OUTPUT_LINES
    lines = [styled((f"│ … {count_text(earlier, 'earlier line')}", "dim"))] if earlier > 0 else []
    lines += _last_lines(output)
    return [*lines, styled((wording.one_line(ending, LINE_CHARACTERS), "red"))] if ending else lines


def _diff_rows(edit: Preview, changes_only: bool) -> list[tuple[str, str]]:
    """List the lines of a diff, each after its line number. A preview that lacks the file's text gives no numbers."""
    if not (edit.before or edit.after):
        return [("", line) for line in edit.text.split("\n") if line]
    rows: list[tuple[str, str]] = []
    for hunk in diff_hunks(edit.before, edit.after):
        if rows and not changes_only:
            rows.append(("⋮", ""))
        for line in hunk.lines:
            text, _, remark = line.text.partition("\n")
            if line.sign != " " or not changes_only:
                rows.append((str(line.number), line.sign + text))
            if remark and not changes_only:
                rows.append(("", remark))
    return rows


def diff_lines(edit: Preview, secrets: Secrets, was_asked: bool) -> list[Text]:
    """Format an edit as a coloured diff. If the person was asked about it, they have just seen it, so it is shorter."""
    rows = _diff_rows(edit, changes_only=was_asked)
    limit = APPROVED_DIFF_LINES if was_asked else DIFF_LINES
    width = max((len(number) for number, _ in rows[:limit]), default=0)
    lines = []
    for number, unmasked in rows[:limit]:
        sign, text = unmasked[:1], secrets.mask(unmasked[1:])
        cut = escape_invisible(text[:LINE_CHARACTERS].expandtabs(4)) + ("…" if len(text) > LINE_CHARACTERS else "")
        lines.append(styled((f"{number:>{width}} ", "dim"), (sign + cut, _DIFF_STYLES.get(sign, "dim"))))
    more = len(rows) - limit
    return [*lines, styled((f"… {count_text(more, 'more line')}", "dim"))] if more > 0 else lines


def result_lines(kind: ToolKind, result: ToolResult) -> list[Text]:
    """Format a call's result: the end of a command's output, the length of a file that was read, or one line."""
    if kind == "shell":
        return _shell_lines(result)
    text = result_text(result)
    if result.is_error:
        return [styled((text, "red"))] if text else []
    numbered = len(_NUMBERED.findall(result.text)) if kind == "read" else 0
    text = count_text(numbered, "line") if numbered else text
    return [unwrapped(styled((text, "dim")))] if text else []

"""Unified diffs, in a time that does not depend on how repetitive a file is."""

import difflib
import os
from collections.abc import Iterator

CONTEXT = 3
_MAX_PAIRS = 250_000  # of changed lines, old by new. Past it, difflib could take seconds, and they make one block


def _lines(text: str) -> list[str]:
    *whole, last = text.replace("\r\n", "\n").split("\n")
    return [*whole, f"{last}\n\\ No newline at end of file"] if last else whole


def _hunks(old: list[str], new: list[str]) -> Iterator[list[tuple[str, int, int, int, int]]]:
    """As `SequenceMatcher.get_grouped_opcodes`."""
    head = len(os.path.commonprefix([old, new]))  # noqa: RUF071
    tail = len(os.path.commonprefix([old[head:][::-1], new[head:][::-1]]))  # noqa: RUF071
    old_end, new_end = len(old) - tail, len(new) - tail
    start, after = max(0, head - CONTEXT), min(tail, CONTEXT)
    distinct = len(set(old[head:old_end])) * 2 > old_end - head
    if (old_end - head) * (new_end - head) > _MAX_PAIRS * (100 if distinct else 1):
        yield [
            ("equal", start, head, start, head),
            ("replace", head, old_end, head, new_end),
            ("equal", old_end, old_end + after, new_end, new_end + after),
        ]
        return
    matcher = difflib.SequenceMatcher(None, old[start : old_end + after], new[start : new_end + after])
    for group in matcher.get_grouped_opcodes(CONTEXT):
        yield [(kind, a + start, b + start, c + start, d + start) for kind, a, b, c, d in group]


def _span(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"


def unified(name: str, before: str | None, after: str) -> str:
    """Empty if there is no difference. `before` is None for a new file."""
    old, new = _lines(before or ""), _lines(after)
    if old == new and before is not None:
        return ""
    lines = ["--- /dev/null" if before is None else f"--- a/{name}", f"+++ b/{name}"]
    for hunk in _hunks(old, new):
        lines.append(f"@@ -{_span(hunk[0][1], hunk[-1][2])} +{_span(hunk[0][3], hunk[-1][4])} @@")
        for kind, old_start, old_end, new_start, new_end in hunk:
            lines += [(" " if kind == "equal" else "-") + line for line in old[old_start:old_end]]
            lines += ["+" + line for line in new[new_start:new_end] if kind != "equal"]
    return "\n".join(lines) + "\n"

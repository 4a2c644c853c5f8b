"""Text for a person who must judge it: every character can be seen."""

import json
import re
from typing import Any

# These count as printable, yet draw nothing: joiners, fillers and variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def _is_seen(text: str) -> bool:
    return text.isprintable() and not _BLANK.search(text)


def visible(line: str) -> str:
    """One line, with each character that hides or acts spelled as JSON escapes it."""
    return line if _is_seen(line) else "".join(it if _is_seen(it) else json.dumps(it)[1:-1] for it in line)


def visible_json(value: Any, *, indent: int | None = 2) -> str:
    """JSON that keeps the letters of every script readable."""
    return "\n".join(map(visible, json.dumps(value, indent=indent, ensure_ascii=False, default=str).split("\n")))

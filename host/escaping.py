"""Makes text from plugins and models safe to show in a terminal."""

import json
import re
from typing import Any

# Control characters, and those that reorder or hide text.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
_FLAG = "\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f"  # such as Scotland's: the one fair use of tag characters
_FLAG_OR_UNSAFE = re.compile(f"({_FLAG})|{_UNSAFE}")
# These count as printable, yet draw nothing: joiners, fillers and variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def escape_controls(text: str) -> str:
    """Spell out the escape codes in a text, so that it cannot act on a terminal."""
    return _FLAG_OR_UNSAFE.sub(lambda match: match[1] or ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def _is_all_visible(text: str) -> bool:
    return text.isprintable() and not _BLANK.search(text)


def escape_invisible(line: str) -> str:
    """Escape each character of a line that is invisible or acts on a terminal, so that the line hides nothing."""
    if _is_all_visible(line):
        return line
    return "".join(character if _is_all_visible(character) else json.dumps(character)[1:-1] for character in line)


def visible_json(value: Any, *, indent: int | None = 2) -> str:
    """Format a value as JSON that hides nothing, and keeps the letters of every script readable."""
    text = json.dumps(value, indent=indent, ensure_ascii=False, default=str)
    return "\n".join(map(escape_invisible, text.split("\n")))

"""The files that a prompt names with `@`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from agenthost.builtin_plugins.support.files import read_bytes
from agenthost.builtin_plugins.support.media import checked
from agenthost.hookspecs import Fault, Media, Text

MAX_FILES = 50
MAX_BYTES = 8 << 20
MAX_LISTED = 500
_MENTION = re.compile(r"""(?<![^\s(])@(?:"([^"\n]+)"|((?:\\ |\S)+))""")


def _existing(name: str, folder: Path) -> Path | None:
    """Punctuation after a name is the sentence's, unless the file has it too."""
    for each in (name, name.rstrip(".,;:!?)`'\"")):
        path = os.path.join(folder, os.path.expanduser(each))
        if each and os.path.exists(path):
            return Path(os.path.realpath(path))
    return None


def mentioned(text: str, folder: Path, roots: Sequence[Path] = ()) -> list[Path]:
    """A name such as `@types/node`, which is no file, is only text. A path that begins with a root may have spaces.

    What is not in `folder` is looked for in the first root.
    """
    for root in roots:
        text = text.replace(f"@{root}", "@" + str(root).replace(" ", "\\ "))
    names = (match[1] or match[2].replace("\\ ", " ") for match in _MENTION.finditer(text))
    paths = (_existing(name, folder) or (_existing(name, roots[0]) if roots else None) for name in names)
    return list(dict.fromkeys(filter(None, paths)))


def _content(path: Path, shown: str) -> Text | Media:
    if os.path.isdir(path):
        names = sorted(entry.name + ("/" if entry.is_dir() else "") for entry in path.iterdir())
        more = [f"and {len(names) - MAX_LISTED} more"] if len(names) > MAX_LISTED else []
        return Text("\n".join((f'<folder name="{shown}">', *names[:MAX_LISTED], *more, "</folder>")))
    data = read_bytes(path, MAX_BYTES)
    try:
        return checked(data)
    except ValueError as why:
        if b"\0" in data:
            raise Fault(f"it is not UTF-8 text, and {why}. Convert it, or leave out the `@`.") from None
        return Text(f'<file name="{shown}">\n{data.decode("utf-8-sig", "replace")}\n</file>')


def attach(paths: Sequence[Path], folder: Path) -> list[Text | Media]:
    if len(paths) > MAX_FILES:
        raise Fault(f"The prompt names {len(paths)} files with `@`, and the limit is {MAX_FILES}. Name their folder.")
    parts = []
    for path in paths:
        shown = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else str(path)
        try:
            parts.append(_content(path, shown))
        except (Fault, OSError) as error:
            raise Fault(f"@{shown}: {error}") from None
    return parts

"""Files that go with a prompt: finding those that it names with `@`, and their content as the model gets it."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agenthost.builtin_plugins.support.media import checked
from agenthost.hookspecs import Media, Text

_MENTION = re.compile(r"""(?<![^\s(])@(?:"([^"\n]+)"|((?:\\ |\S)+))""")


def as_attachment(content: bytes, name: str) -> Text | Media:
    """Raises `ValueError` for what a provider would leave out, so that the model never answers without it."""
    try:
        return checked(content)
    except ValueError as why:
        with suppress(UnicodeDecodeError):
            if b"\0" not in content and not content.startswith(b"%PDF-"):
                return Text(f'<file name="{name}">\n{content.decode("utf-8-sig")}\n</file>')
        raise ValueError(f"it is not UTF-8 text, and {why}") from None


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

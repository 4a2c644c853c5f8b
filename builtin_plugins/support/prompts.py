"""Builds a user's message from typed text, `/NAME` invocations and files mentioned with `@`."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agenthost.builtin_plugins.support.media import media_from_bytes
from agenthost.hookspecs import Invocation, Media, Message, Part, Project, PromptCommand, Skill, Text, UsageFault
from agenthost.host import did_you_mean

_MENTION = re.compile(r"""(?<![^\s(])@(?:"([^"\n]+)"|((?:\\ |\S)+))""")


def user_message(pieces: Sequence[Part]) -> Message:
    """Build a user's message. Its texts are joined with blank lines, since a provider may run them together."""
    typed = [piece for piece in pieces if isinstance(piece, Invocation)]
    texts = [piece.text for piece in pieces if isinstance(piece, Text) and not isinstance(piece, Invocation)]
    text = "\n\n".join(filter(str.strip, texts))
    media = [piece for piece in pieces if isinstance(piece, Media)]
    return Message("user", (*typed, Text(text), *media) if text else (*typed, *media))


def as_attachment(content: bytes, name: str) -> Text | Media:
    """Turn a file's content into an image, a PDF or a text. Raises `ValueError` if a model could not be sent it."""
    try:
        return media_from_bytes(content)
    except ValueError as why:
        with suppress(UnicodeDecodeError):
            if b"\0" not in content and not content.startswith(b"%PDF-"):
                return Text(f'<file name="{name}">\n{content.decode("utf-8-sig")}\n</file>')
        raise ValueError(f"it is not UTF-8 text, and {why}") from None


def _find_path(name: str, folder: Path) -> Path | None:
    """Resolve a mentioned name to an existing path, trying it without trailing punctuation too."""
    for each in (name, name.rstrip(".,;:!?)`'\"")):
        with suppress(ValueError):  # no user can have the name after this `~`
            path = os.path.join(folder, os.path.expanduser(each))
            if each and os.path.exists(path):
                return Path(os.path.realpath(path))
    return None


def mentioned_paths(text: str, folder: Path, roots: Sequence[Path] = ()) -> list[Path]:
    """Return the existing paths that a text mentions with `@`. A name such as `@types/node` is only text.

    A name is looked up in `folder`, and then in the first of `roots`. A path that begins with a root may have spaces.
    """
    for root in roots:
        text = text.replace(f"@{root}", "@" + str(root).replace(" ", "\\ "))
    names = (match[1] or match[2].replace("\\ ", " ") for match in _MENTION.finditer(text))
    paths = (_find_path(name, folder) or (_find_path(name, roots[0]) if roots else None) for name in names)
    return list(dict.fromkeys(filter(None, paths)))


def invocable_by_name(host: Project) -> dict[str, Skill | PromptCommand]:
    """Return the commands and skills that a person can invoke, by the name to type.

    A space in a name becomes `-`. A skill that has a command's name gets its plugin or scope as a prefix.
    """
    found: dict[str, Skill | PromptCommand] = dict(host.commands)
    for name, skill in host.skills.items():
        if not skill.by_model_only:
            typed = name.replace(" ", "-")
            found.setdefault(f"{skill.plugin or skill.scope}:{typed}" if typed in found else typed, skill)
    return found


def parse_invocation(host: Project, line: str) -> tuple[Skill | PromptCommand, str] | None:
    """Parse `/NAME ARGUMENTS` or `/PLUGIN:NAME ARGUMENTS` into the command or skill, and its arguments."""
    if not line.startswith("/"):
        return None
    known = invocable_by_name(host)
    names = {f"{item.plugin}:{name}": item for name, item in known.items() if item.plugin} | known
    names = {item.name: item for item in known.values()} | names  # with its spaces
    fitting = [name for name in names if line.startswith(name, 1) and not line[len(name) + 1 :][:1].strip()]
    if not fitting:
        return None
    name = max(fitting, key=len)
    return names[name], line[len(name) + 1 :].strip()


def parse_prompt(host: Project, prompt: str) -> Text:
    """Return a prompt as an `Invocation` if it names a command or a skill, and otherwise as plain text.

    Raises `UsageFault` for what looks like a mistyped command. A prompt that begins with a path is plain text.
    """
    if parse_invocation(host, prompt):
        return Invocation(prompt)
    word = re.match(r"/[\w:-]+(?!\S)", prompt)
    if word and not os.path.exists(word[0]):
        hint = did_you_mean(word[0], [f"/{name}" for name in invocable_by_name(host)], 0.7)
        if hint or host.commands:
            advice = "`agenthost commands` lists them. To send it as text, put a space first."
            raise UsageFault(f"There is no command {word[0]}.{hint} {advice}")
    return Text(prompt)

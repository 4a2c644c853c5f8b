"""Loads the text of a skill, a command or a sub-agent, and fills in placeholders such as `$ARGUMENTS`."""

import json
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress

from agenthost.hookspecs import Fault, Host, Instructions, PromptCommand, Reference, Skill, SubAgent

# `$1` is an argument, and `$10`, `$0.06`, `$1,000` and `$5M` are amounts.
PLACEHOLDER = r"\$\{[\w.-]+\}|\$ARGUMENTS\[\d{1,3}\]|\$\d(?![.,]\d|\w)|\$[A-Za-z_]\w*"
_ESCAPABLE = re.compile(rf"(?<!\\)(\\?)({PLACEHOLDER})")


def read_instructions(host: Host, item: Skill | PromptCommand) -> Instructions:
    """Read a skill's or a command's file through the extension that knows its format. Raises `Fault`."""
    instructions: Instructions | None = host.hook.read_instructions(item=item)
    if instructions is None:
        raise Fault(f"No loaded extension reads {item.path}. Take `markdown` out of `extensions.disable`.")
    return instructions


def split_arguments(text: str) -> list[str]:
    """Split typed arguments into words, as a shell would. Unbalanced quotes are treated as plain text."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""  # a backslash is part of a Windows path
    try:
        return list(lexer)
    except ValueError:  # an unbalanced quote, such as an apostrophe
        return text.split()


class Placeholders:
    """The values of the placeholders for one use of a skill, a command or a sub-agent."""

    def __init__(
        self,
        host: Host,
        item: Skill | PromptCommand | SubAgent,
        text: str,
        arguments: str | None = None,
        names: Sequence[str] = (),
    ) -> None:
        """Collect the values. `text` is the item's whole text, and `names` are its arguments' names, in order."""
        self._host, self._entry = host, host.plugins.get(item.plugin)
        run = host.current_run
        self._values = {  # paths have forward slashes, since bash would drop Windows' backslashes
            "${CLAUDE_PROJECT_DIR}": host.config.workspace_root.as_posix(),
            "${CLAUDE_SESSION_ID}": run.conversation.id if run else "",
        }
        if self._entry:
            self._values["${CLAUDE_PLUGIN_ROOT}"] = self._entry.candidate.path.as_posix()
        if isinstance(item, Skill):
            self._values |= {"${CLAUDE_SKILL_DIR}": item.path.as_posix(), **item.placeholders}
        self._arguments: dict[str, str] = {}
        if arguments is not None:
            words = split_arguments(arguments)
            # Claude Code counts from $0. It once counted from $1, and most published commands still do.
            first = 0 if any(match[2] == "$0" for match in _ESCAPABLE.finditer(text)) else 1
            self._arguments = {"$ARGUMENTS": arguments} | {f"${name}": "" for name in names}
            self._arguments |= {f"${name}": word for name, word in zip(names, words, strict=False)}
            self._arguments |= {f"${position}": word for position, word in enumerate(words, first)}
            self._arguments |= {f"$ARGUMENTS[{position}]": word for position, word in enumerate(words)}
        self.takes_arguments = any(not match[1] and match[2] in self._arguments for match in _ESCAPABLE.finditer(text))

    def get(self, placeholder: str) -> str | None:
        """Return a placeholder's value, or None if it is unknown and should be left as written."""
        if self._entry and placeholder == "${CLAUDE_PLUGIN_DATA}":
            with suppress(OSError):
                self._entry.data.mkdir(mode=0o700, parents=True, exist_ok=True)
            return self._entry.data.as_posix()
        if placeholder.startswith("${user_config."):
            return self._option(placeholder.removeprefix("${user_config.").removesuffix("}"))
        return self._values.get(placeholder, self._arguments.get(placeholder))

    def _option(self, key: str) -> str | None:
        """Return a plugin's config value as text, or a note in place of a secret. None if there is no such key."""
        entry, secrets = self._entry, self._host.secrets
        field = next((field for field in entry.plugin.config if field.key == key), None) if entry else None
        if entry is None or field is None:
            return None
        hidden = f"[{key} is a secret, and is not shown]"
        if field.type == "password":
            return hidden
        value = entry.config.get(key, field.default)
        if isinstance(value, Reference):
            try:
                value = secrets.resolve(value, key, f"`config.{key}`")
            except Fault:
                value = None
        text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
        return text if secrets.mask(text) == text else hidden

    def fill(self, text: str) -> str:
        """Replace the placeholders in a text. It takes one pass, so a value is never read as a placeholder."""

        def replacement(match: re.Match[str]) -> str:
            escape, placeholder = match.groups()
            if escape and not placeholder.startswith("${"):
                return placeholder if placeholder in self._arguments or placeholder[1].isdigit() else match[0]
            value = self.get(placeholder)
            return match[0] if value is None else escape + value

        return _ESCAPABLE.sub(replacement, text)


def fill_placeholders(host: Host, item: Skill | PromptCommand | SubAgent, text: str) -> str:
    """Replace the placeholders in a text that takes no arguments."""
    return Placeholders(host, item, text).fill(text)

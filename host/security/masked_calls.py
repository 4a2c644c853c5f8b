"""Keeping a mask from being written in place of the secret that it hides."""

import json
import re
from typing import Any, TypeVar

from agenthost.hookspecs import Conversation, Denied, Message, Secrets, Text, ToolCall, ToolResult
from agenthost.host.security.masking import MASK

T = TypeVar("T", Message, Text, ToolResult)
_ADVICE = (
    f"its arguments hold `{MASK}`, which is not the real text. The host put it in place of a secret that you may not "
    "see, and writing it would destroy that secret. Leave the secret's line alone: edit only the other lines, with "
    f"old and new text that do not include `{MASK}`, or ask the user to make the change"
)


def _lines_with_masks(data: Any) -> set[str]:
    text = json.dumps(data, ensure_ascii=False, default=vars)
    if MASK not in text:
        return set()
    return {line.strip() for line in re.split(r'\\+[nr]|\\*"', text) if MASK in line}


class MaskGuard:
    """Follows what one conversation is shown. A mask's text that a file really holds may be written."""

    def __init__(self) -> None:
        self._literal: set[str] = set()
        self._masked: set[str] = set()
        self._resumed: dict[int, Message] = {}  # by identity, those that an earlier run has read

    def resume(self, conversation: Conversation) -> None:
        """A stored conversation does not say which masks are the host's, so all count as that."""
        for message in conversation.messages:
            if id(message) not in self._resumed:
                self._resumed[id(message)] = message
                self.distrust([message.text, *(part.text for part in message.parts if isinstance(part, ToolResult))])

    def distrust(self, texts: list[str]) -> None:
        """Count the masks in these texts as the host's."""
        self._masked |= _lines_with_masks([text for text in texts if MASK in text]) - self._literal

    def mask(self, secrets: Secrets, shown: T, found: set[str] | None = None) -> T:
        masked = secrets.mask(shown, found)
        if MASK in masked.text:
            literal = _lines_with_masks(shown.text)
            self._literal |= literal
            self._masked |= _lines_with_masks(masked.text) - literal
        return masked

    def check(self, call: ToolCall) -> None:
        if self._masked and _lines_with_masks(call.arguments) - (self._literal - self._masked):
            raise Denied(_ADVICE)

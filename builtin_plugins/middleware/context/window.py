"""Hold a conversation as it is sent, and store each compaction so that a later process can reuse it.

Sizes are estimates, in tokens.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agenthost.builtin_plugins.middleware._cursor import MessageCursor
from agenthost.builtin_plugins.support.models import part_tokens
from agenthost.hookspecs import (
    MASK_PATTERN,
    OLD_MASK,
    Json,
    Message,
    Request,
    Secrets,
    ToolResult,
    decode_message,
    encode_message,
)

SUMMARY, DROPPED = "summary", "dropped"  # keys in the `notes` of the messages that stand for what is left out
OBJECTION = "objection"  # a key in the `notes` of a message that sent the model back to work, as a Stop hook does
NOTE = "context"
VERSION = 1


def tokens(messages: Iterable[Message]) -> int:
    """Estimate the tokens of these messages."""
    return sum(part_tokens(part) for message in messages for part in message.parts)


def note(message: Message, name: str) -> Any:
    """Return the value under this name in a message's `notes`, or None."""
    return (message.notes or {}).get(name)


def is_prompt(message: Message) -> bool:
    """Tell whether the user wrote this message, as opposed to the host or a hook."""
    return message.role == "user" and not any(note(message, name) for name in (SUMMARY, DROPPED, OBJECTION))


class Window:
    """The messages that are sent in a conversation's requests, and their size. It grows until a compaction."""

    def __init__(self, messages: Sequence[Message] = ()) -> None:
        self.messages = tuple(messages)
        self.size = tokens(messages)

    def extend(self, added: Sequence[Message]) -> None:
        self.messages += tuple(added)
        self.size += tokens(added)


def _conversation_digest(messages: Sequence[Message], secrets: Secrets) -> str:
    """Hash the messages' content, to detect whether they have changed since a checkpoint was made of them."""
    digest = hashlib.sha256()
    for message in messages:
        results = [part.text for part in message.parts if isinstance(part, ToolResult)]
        said = secrets.mask([message.text, [call.arguments for call in message.calls], results])
        text = json.dumps([message.role, said], sort_keys=True, default=str)
        digest.update(MASK_PATTERN.sub(OLD_MASK, text).encode())  # a mask's name may differ from run to run
    return digest.hexdigest()


class WindowState:
    """Keeps one conversation's window up to date, for all of its models, and stores and restores its checkpoints."""

    def __init__(self) -> None:
        self.window = Window()
        self.is_compacted = False
        self.stated_limits: dict[str, int] = {}  # by model, the context size that its provider stated in a refusal
        self._cursor = MessageCursor()

    def follow(self, request: Request, secrets: Secrets) -> None:
        """Add the request's new messages to the window, or rebuild it from the latest valid checkpoint."""
        restarted, unseen = self._cursor.advance(request.messages)
        if not restarted:
            return self.window.extend(unseen)
        stored = request.run.conversation.messages if request.run else []
        for at in reversed(range(len(stored))):
            checkpoint = note(stored[at], NOTE)
            with suppress(LookupError, TypeError, ValueError):  # a damaged one costs only a new summary
                if checkpoint and checkpoint["version"] == VERSION:
                    if checkpoint["digest"] == _conversation_digest(stored[: at + 1], secrets):
                        return self._restore(checkpoint, request.messages)
                    break
        self.window, self.is_compacted = Window(request.messages), False

    def _restore(self, checkpoint: Json, messages: Sequence[Message]) -> None:
        """Rebuild the window from a checkpoint: the messages that it kept, and all that came after it."""
        kept = (messages[entry] if isinstance(entry, int) else decode_message(entry) for entry in checkpoint["kept"])
        self.window = Window([*kept, *messages[checkpoint["covers"] :]])
        self.stated_limits, self.is_compacted = checkpoint["limits"] | self.stated_limits, True

    def save(self, window: Window, request: Request, secrets: Secrets) -> None:
        """Use this window from now on, and store it as a checkpoint. Unchanged messages are stored as positions."""
        positions = {id(message): at for at, message in enumerate(request.messages)}
        kept: list[int | Json] = []
        for message in window.messages:
            if id(message) in positions:
                kept.append(positions[id(message)])
            else:
                notes = {name: value for name, value in (message.notes or {}).items() if name != NOTE}
                kept.append(encode_message(replace(message, notes=notes)))
        limits = dict(self.stated_limits)
        checkpoint = {"version": VERSION, "covers": len(request.messages), "kept": kept, "limits": limits}
        self._restore(checkpoint, request.messages)
        if request.run:
            digest = _conversation_digest(request.run.conversation.messages, secrets)
            request.run.annotate(NOTE, checkpoint | {"digest": digest})

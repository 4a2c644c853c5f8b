"""The reasoning and the media that a provider has refused in one conversation, and that later requests leave out."""

import re
from collections.abc import Callable, Iterable, Sequence

from agenthost.builtin_plugins.support.media import is_document
from agenthost.hookspecs import Media, Message, Part, Reasoning, ToolCall, ToolResult

_ABOUT_REASONING = r"signature|thinking`? blocks?|encrypted.content|reasoning_(content|details)|\.reasoning\b|'rs_\w+'"
_ABOUT_IMAGES = r"image|\bvision|multi-?modal"
_ABOUT_DOCUMENTS = (
    r"\bpdf|\bdocument|file_data|input_file|['\"`]file['\"`]|invalid message format"
    r"|content must be a string|content\[\]\.type"
)


def _is_signed(part: Part) -> bool:
    return isinstance(part, Reasoning | ToolCall) and bool(part.opaque)


def _media(part: Part) -> list[Media]:
    return [item for item in (part.parts if isinstance(part, ToolResult) else [part]) if isinstance(item, Media)]


def _has_document(part: Part) -> bool:
    return any(map(is_document, _media(part)))


def _add(parts: dict[int, Part], concerned: Callable[[Part], object], messages: Iterable[Message]) -> bool:
    before = len(parts)
    parts.update({id(part): part for message in messages for part in message.parts if concerned(part)})
    return len(parts) > before


class Omissions:
    """Parts are held by identity, so that the same content in a later turn gets its own chance."""

    def __init__(self) -> None:
        self._whole: dict[int, Part] = {}
        self._documents: dict[int, Part] = {}  # parts that lose only their PDFs

    def has(self, part: Part, media: Media | None = None) -> bool:
        return id(part) in self._whole or bool(media and is_document(media) and id(part) in self._documents)

    def add_reasoning(self, refusal: str, messages: Sequence[Message]) -> bool:
        return bool(re.search(_ABOUT_REASONING, refusal, re.I)) and _add(self._whole, _is_signed, messages)

    def add_media(self, refusal: str, messages: Sequence[Message]) -> bool:
        """As little as may do: documents before images, and tools' before the user's.

        A new prompt's media always stays, since an answer without it would be a guess.
        """
        results = [message for message in messages if message.role == "tool"]
        earlier = messages[:-1]
        if re.search(_ABOUT_DOCUMENTS, refusal, re.I):
            if _add(self._documents, _has_document, results) or _add(self._documents, _has_document, earlier):
                return True
        elif not re.search(_ABOUT_IMAGES, refusal, re.I):
            return False
        return _add(self._whole, _media, results) or _add(self._whole, _media, earlier)

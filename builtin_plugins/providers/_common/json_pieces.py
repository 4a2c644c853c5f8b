"""Writes the pieces of a request body as JSON bytes, so that finished pieces can be kept and joined."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from agenthost.hookspecs import Json, Media, Message, ToolResult

NO_OUTPUT = "(no output)"
CACHE_MARK = b',"cache_control":{"type":"ephemeral"}'
_SURROGATE = "[\ud800-\udfff]"
_JSON = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str)  # `options` may hold TOML's dates


def encode(value: Any) -> bytes:
    """Encode a value as compact JSON. Half of a surrogate pair, which UTF-8 cannot hold, is replaced."""
    text = _JSON.encode(value)
    try:
        return text.encode()
    except UnicodeEncodeError:
        return re.sub(_SURROGATE, "\ufffd", text).encode()


def array(items: Iterable[bytes]) -> bytes:
    """Join encoded items into a JSON array, skipping the empty ones."""
    return b"[%s]" % b",".join(filter(None, items))


def elements(values: Sequence[Json]) -> bytes:
    """Encode values as array elements without the brackets, so that they can be joined with others."""
    return encode(values)[1:-1]


def result_text(result: ToolResult) -> str:
    """Return a tool result's text, with a prefix for errors, since some formats have no flag for them."""
    return ("Error: " if result.is_error else "") + (result.text or NO_OUTPUT)


def data_url(media: Media) -> str:
    return f"data:{media.media_type};base64,{media.data}"


def short_id(value: Any) -> str:
    """Return nine hex digits that identify a JSON value."""
    return hashlib.sha256(encode(value)).hexdigest()[:9]


def cache_points(messages: Sequence[Message]) -> Iterable[int]:
    """Return the indexes of the messages to mark for prompt caching.

    These are the ends of this request and of the previous one, because Claude looks back only 20 blocks from a mark.
    """
    return itertools.islice((at for at in reversed(range(len(messages))) if messages[at].role != "assistant"), 2)

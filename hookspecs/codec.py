"""Converts messages to and from JSON data, in version 1 of the stored format.

A part has the name of its class as its `type`.
"""

import functools
import json
from typing import TYPE_CHECKING, Any, get_args

from agenthost.hookspecs.messages import Json, Message, Part, ToolResult

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_PARTS = {kind.__name__: kind for kind in get_args(Part)}


@functools.lru_cache(256)
def type_adapter(kind: Any) -> "TypeAdapter[Any]":
    """Return pydantic's validator for a type, which is slow to build."""
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def encode_part(part: Part) -> Json:
    """Convert one part of a message to JSON data."""
    data = {"type": type(part).__name__, **vars(part)}
    if isinstance(part, ToolResult):
        data["parts"] = [encode_part(inner) for inner in part.parts]
    return data


def encode_message(message: Message) -> Json:
    """Convert a message to JSON data, for storing."""
    data = {"role": message.role, "parts": [encode_part(part) for part in message.parts], "provider": message.provider}
    return data | {"notes": message.notes} if message.notes else data


def _decode(kind: type | None, data: Any) -> Any:
    if kind is None or not isinstance(data, dict) or not isinstance(data.get("parts", []), list):
        raise ValueError("this is neither a message nor a part of a known type")
    fields = {**data, "parts": [decode_part(part) for part in data.get("parts", ())]}
    if fields.get("structured") is not None:  # stored results may hold NaN, which JSON does not have
        fields["structured"] = json.loads(json.dumps(fields["structured"]), parse_constant=lambda _: None)
    try:
        return type_adapter(kind).validate_python(fields)
    except TypeError as error:
        raise ValueError(str(error)) from None


def decode_part(data: Json) -> Part:
    """Rebuild a part from what `encode_part` gave. Other data raises `ValueError`."""
    part: Part = _decode(_PARTS.get(str(data.get("type"))) if isinstance(data, dict) else None, data)
    return part


def decode_message(data: Json) -> Message:
    """Rebuild a message from what `encode_message` gave. Other data raises `ValueError`."""
    message: Message = _decode(Message, data)
    return message

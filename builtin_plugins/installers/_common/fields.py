"""Reading JSON that somebody else wrote. A field of the wrong type counts as absent."""

from typing import Any

from agenthost.hookspecs import Json


def text(data: Any, key: str) -> str:
    value = data.get(key) if isinstance(data, dict) else None
    return value if isinstance(value, str) else ""


def table(data: Any, *keys: str) -> Json:
    """The object that the keys lead to."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def tables(data: Json, key: str) -> list[Json]:
    value = data.get(key)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []

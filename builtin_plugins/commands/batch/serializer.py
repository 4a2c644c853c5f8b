"""What DBOS stores and loads is JSON, and never a pickle."""

import json
from typing import Any, NoReturn

from dbos import Serializer
from dbos._serialization import DBOSDefaultSerializer


class JsonSerializer(Serializer):
    """Of an exception, whose message may hold a secret, this stores the type."""

    def serialize(self, data: Any) -> str:
        return json.dumps(data, default=lambda value: type(value).__name__)

    def deserialize(self, serialized_data: str) -> Any:
        return json.loads(serialized_data)

    def name(self) -> str:
        return "json"


def _refuse(_: str) -> NoReturn:
    raise ValueError("The queue holds a pickle, which could run code. It was not loaded.")


def refuse_pickles() -> None:
    """DBOS unpickles any value that the database marks as a pickle, whatever its serializer, and has no option."""
    setattr(DBOSDefaultSerializer, "deserialize", _refuse)  # noqa: B010

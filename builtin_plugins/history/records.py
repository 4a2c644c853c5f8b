"""A conversation's file: a header, then one JSON record a line, only ever appended to."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from agenthost.hookspecs import Conversation, Fault, Json, Message, Part, ToolResult, Usage

VERSION = 1
UNKNOWN_OUTCOME = "The run ended during this call. Its outcome is unknown, and it was not run again."
_PARTS = {kind.__name__: kind for kind in get_args(Part)}


def encode(**record: Any) -> bytes:
    return json.dumps(record, default=_fields).encode() + b"\n"


def _fields(value: Any) -> Json:
    return {"type": type(value).__name__, **vars(value)} if isinstance(value, Part) else vars(value)


def _part(fields: Json) -> Any:
    if "parts" in fields:
        fields["parts"] = tuple(map(_part, fields["parts"]))
    if fields.get("structured") is not None:  # it may hold NaN, which JSON does not have
        fields["structured"] = json.loads(json.dumps(fields["structured"]), parse_constant=lambda _: None)
    return _PARTS[fields.pop("type")](**fields)


def read(path: Path) -> Iterator[Json]:
    """The records, header first, with messages and results as objects. A line that a kill tore is left out."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return
            try:
                record = json.loads(line)
                if number == 1 and record["version"] > VERSION:
                    raise Fault(f"{path} has format version {record['version']}. Upgrade agenthost to read it.")
                if message := record.get("message"):
                    record["message"] = Message(**message | {"parts": tuple(map(_part, message["parts"]))})
                    record["usage"] = Usage(**record["usage"])
                elif "result" in record:
                    record["result"] = _part(record["result"])
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                raise Fault(f"{path}: line {number} is damaged. Mend it, or use `agenthost history delete`.") from None
            yield record


def is_torn(path: Path) -> bool:
    """Whether a kill or a full disk cut the last line short."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 1))
        return file.read() not in (b"", b"\n")


def load(path: Path, id: str) -> Conversation:
    """Results are stored one by one as their calls end. Here each call gets its own, or one that says it has none."""
    conversation = Conversation(id)
    turns: list[tuple[Message, dict[str, ToolResult]]] = []
    for record in read(path):
        if "message" in record:
            turns.append((record["message"], {}))
            conversation.usage += record["usage"]
        elif "result" in record and turns:
            turns[-1][1][record["result"].call_id] = record["result"]
    for message, finished in turns:
        conversation.messages.append(message)
        if calls := message.calls:
            results = (finished.get(call.id) or ToolResult.of(call, UNKNOWN_OUTCOME, is_error=True) for call in calls)
            conversation.messages.append(Message("tool", tuple(results)))
    return conversation

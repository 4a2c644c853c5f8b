"""The YAML block that opens a SKILL.md."""

import json
import re
from typing import Any

from agenthost.hookspecs import Fault

MAX_CHARACTERS = 64 << 10
MAX_DEPTH = 32
_FENCE = re.compile(r"^---[ \t]*\r?$\n?", re.MULTILINE)
_ENTRY = re.compile(r"^([\w-]+):(.*(?:\n[ \t]+.*)*)", re.MULTILINE)


class NotYaml(Fault):
    """`fields` is what the author most likely meant."""

    def __init__(self, message: str, fields: dict[str, str]) -> None:
        super().__init__(message)
        self.fields = fields


def split(text: str) -> tuple[str | None, str]:
    """The front matter, if there is any, and the body."""
    if (opening := _FENCE.match(text)) and (closing := _FENCE.search(text, opening.end())):
        return text[opening.end() : closing.start()], text[closing.end() :]
    return None, text


def parse(block: str) -> dict[str, Any]:
    """Every scalar stays text, so `name: 2048` and `version: 1.10` mean what they say. An alias is never copied."""
    import yaml

    if len(block) > MAX_CHARACTERS:
        raise Fault(f"the front matter is longer than {MAX_CHARACTERS} characters. Move text into the body.")
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        depth = 0
        for event in yaml.parse(block, loader):  # loading recurses in C, where too deep a file ends the process
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise Fault(f"the front matter is nested more than {MAX_DEPTH} deep. Flatten it.")
        fields = yaml.load(block, loader) or {}
    except yaml.YAMLError as error:
        raise _not_yaml(block, error) from None
    if not isinstance(fields, dict):
        raise NotYaml("the front matter is not a mapping. Write `name: ...` and `description: ...`, a line each.", {})
    return fields


def _not_yaml(block: str, error: Exception) -> NotYaml:
    mark = getattr(error, "problem_mark", None)
    fields, advice = {}, "Correct it."
    for entry in _ENTRY.finditer(block):
        fields[entry[1]] = value = _plain(entry[2])
        if mark and entry.start() <= mark.index <= entry.end():
            advice = f"Quote the value: {entry[1]}: {json.dumps(value, ensure_ascii=False)}"
    where = f" on line {mark.line + 2}" if mark else ""
    cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
    return NotYaml(f"the front matter is not valid YAML{where} ({cause}). {advice}", fields)


def _plain(value: str) -> str:
    """A value on one line, without the quotes or the block indicator around it."""
    value = " ".join(re.sub(r"^\s*[>|][+-]?(?=\s)", "", value).split())
    return value[1:-1] if value[:1] in ("'", '"') and value.endswith(value[0]) else value

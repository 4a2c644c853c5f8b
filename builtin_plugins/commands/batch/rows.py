"""Reading the input as a stream of rows, each with its prompt or with what is wrong with it."""

import csv
import itertools
import json
import re
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from agenthost.builtin_plugins.commands.run.inputs import MAX_BYTES
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.hookspecs import UsageFault, frozen
from agenthost.host import explain

TITLE_LINES = 20  # that may stand above a CSV file's header
_PLACEHOLDER = re.compile(r'\{(\{[^{}"\n]+\})\}|\{([^{}"\n]+)\}')
_ARRAY = re.compile(r"\s*\[\s*(\{|$)")
_NOT_TEXT = re.compile("[\ud800-\udfff]")

Line = tuple[int, str]
Record = tuple[int, Mapping[str, Any], str]  # its first line, its fields, and what is wrong with it


@frozen
class Row:
    number: int
    line: int
    id: str | int
    prompt: str
    problem: str = ""


class _Number(float):
    """A JSON number that keeps its spelling, so that 1.10 does not reach the prompt as 1.1."""

    def __init__(self, text: str) -> None:
        self.text = text


class Template:
    """`{NAME}` is a field, and `{{NAME}}` is the text `{NAME}`. Other braces, such as those of JSON, stay."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.fields = list(dict.fromkeys(name for _, name in _PLACEHOLDER.findall(text) if name))
        if not self.fields:
            raise UsageFault('--prompt names no field, so every row would get the same one. Write "Triage {title}".')

    def fill(self, fields: Mapping[str, Any]) -> str:
        """Raises `ValueError`. A field's value is never read as a template."""
        for name in self.fields:
            if name not in fields:
                raise ValueError(f"it has no field `{name}`, only {one_line(', '.join(fields)) or 'none'}")
        prompt = _PLACEHOLDER.sub(lambda match: match[1] or _as_text(fields[match[2]]), self._text)
        if not prompt.strip():
            raise ValueError("its prompt is empty")
        if _NOT_TEXT.search(prompt):
            raise ValueError("it is not UTF-8")
        return prompt


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, _Number):
        return value.text
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _lines(path: Path, file: TextIO) -> Iterator[Line]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_BYTES + 1), ""), 1):
        if len(line) > MAX_BYTES:
            raise UsageFault(f"{path}: line {number} is over {MAX_BYTES >> 20} MiB. Give only the part that matters.")
        if number == 1 and "\0" in line:
            raise UsageFault(f"{path} is not UTF-8 text. Save it as CSV or JSON Lines, in UTF-8.")
        yield number, line.removeprefix("\ufeff")  # files that were joined have a BOM each


def _json_records(lines: Iterator[Line]) -> Iterator[Record]:
    for number, line in lines:
        if not line.strip():
            continue
        try:
            fields = json.loads(line, parse_float=_Number)
        except (ValueError, RecursionError) as error:
            yield number, {}, f"it is not JSON ({getattr(error, 'msg', error)})"
            continue
        yield (number, fields, "") if isinstance(fields, dict) else (number, {}, "it is not a JSON object")


def _header(path: Path, lines: Iterator[Line], wanted: list[str]) -> tuple[list[str], str]:
    """The columns and the delimiter, from the first line that names every wanted column, in any case."""
    spellings = {name.strip().casefold(): name for name in ("id", *wanted)}
    seen = list[str]()
    for _, line in itertools.islice(lines, TITLE_LINES):
        seen.append(line)
        for delimiter in ",;\t|":
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            names = [cell if cell in wanted else spellings.get(cell.casefold(), cell) for cell in cells]
            if not set(wanted) <= set(names):
                continue
            for name in ("id", *wanted):
                if names.count(name) > 1:
                    raise UsageFault(f"{path} has two columns named `{name}`. Rename one.")
            return names, delimiter
    raise UsageFault(
        f"{path} has no header with the columns {', '.join(wanted)}. It begins: {one_line(seen[0])}\n"
        'Name its columns in --prompt, as in --prompt "Triage {title}".'
    )


def _csv_records(path: Path, lines: Iterator[Line], wanted: list[str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_BYTES)
    names, delimiter = _header(path, lines, wanted)
    taken, returned = list[Line](), deque[Line]()

    def take() -> str:
        taken.append(returned.popleft() if returned else next(lines, (0, "")))
        return taken[-1][1]

    while True:
        taken.clear()
        try:
            cells = next(csv.reader(iter(take, ""), delimiter=delimiter, skipinitialspace=True, strict=True), None)
        except csv.Error as error:
            # A quote that is never closed has swallowed the lines after it, which are rows of their own.
            returned.extendleft(reversed(taken[1:]))
            yield taken[0][0], {}, f"its quotes do not pair up ({error})"
            continue
        if cells is None:
            return
        if not any(map(str.strip, cells)):
            continue
        fields = {name: re.sub("\r\n?", "\n", cell) for name, cell in zip(names, cells, strict=False)}
        fields["id"] = fields.get("id", "").strip()
        has_extra = any(map(str.strip, cells[len(names) :]))
        problem = f"it has more cells than the header, so a `{delimiter}` needs quotes around its cell"
        yield taken[0][0], fields, problem if has_extra else ""


def _row(number: int, record: Record, template: Template) -> Row:
    line, fields, problem = record
    id = number if fields.get("id") in (None, "") else fields["id"]
    if isinstance(id, float) and id.is_integer():
        id = int(id)
    if type(id) not in (str, int) or _NOT_TEXT.search(str(id)):
        id, problem = number, problem or "its id is neither UTF-8 text nor a whole number"
    try:
        return Row(number, line, id, "" if problem else template.fill(fields), problem)
    except ValueError as error:
        return Row(number, line, id, "", _NOT_TEXT.sub("\ufffd", str(error)))


def read_rows(path: Path, template: Template) -> Iterator[Row]:
    try:
        with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
            lines = _lines(path, file)
            first = next((line for line in lines if line[1].strip()), None)
            if first is None:
                return
            lines, start, suffix = itertools.chain([first], lines), first[1].lstrip()[0], path.suffix.lower()
            if _ARRAY.match(first[1]):
                raise UsageFault(f"{path} is one JSON array. Write an object a line, as `jq -c '.[]'` does.")
            is_json = suffix in (".jsonl", ".ndjson") or (start == "{" and suffix not in (".csv", ".tsv"))
            records = _json_records(lines) if is_json else _csv_records(path, lines, template.fields)
            for number, record in enumerate(records, 1):
                yield _row(number, record, template)
    except OSError as error:
        raise UsageFault(f"{explain(error)}. Check the path.") from None

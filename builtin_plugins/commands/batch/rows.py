"""Read the input as a stream of rows, each with its prompt or with what is wrong with it."""

import codecs
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from agenthost.builtin_plugins.commands._common.inputs import MAX_BYTES
from agenthost.builtin_plugins.commands.batch.tables import Header, Line, find_header, read_cells, shape_problem
from agenthost.builtin_plugins.support.json_data import load_json, unique_keys
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.hookspecs import UsageFault
from agenthost.host import explain

MAX_COLUMNS = 16_000  # a spreadsheet holds few more
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_PLACEHOLDER = re.compile(r'\{(\{[^{}"\n]+\})\}|\{([^{}"\n]+)\}')
_ARRAY = re.compile(r"\s*\[\s*(\{|$)")
_SURROGATE = re.compile("[\ud800-\udfff]")  # what a byte that is not UTF-8 is decoded to


class Row(NamedTuple):
    """One row of the input, with its prompt or with the reason why it cannot run."""

    number: int
    line: int
    id: str | int
    prompt: str
    problem: str = ""  # why the row cannot run
    cells: Sequence[str] = ()  # kept only for an output that repeats the input's columns


class _Number(str):
    """A JSON number as it was spelled, so that 1.10 does not reach the prompt as 1.1."""


def _as_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_json(key)}: {_as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_json, value)) + "]"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


def as_text(value: Any) -> str:
    """Return a string as it is, nothing for null, and any other value as JSON."""
    return "" if value is None else value if isinstance(value, str) else _as_json(value)


def replace_stray_bytes(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text)


class Template:
    """A prompt in which `{NAME}` is a field and `{{NAME}}` is the text `{NAME}`. Other braces stay as they are."""

    def __init__(self, text: str) -> None:
        self._start, *rest = _PLACEHOLDER.split(text)
        # For each placeholder: its literal text or else its field's name, and the text that follows it.
        self._pieces = list(zip(rest[::3], rest[1::3], rest[2::3], strict=True))
        self.fields = list(dict.fromkeys(name for _, name, _ in self._pieces if name))
        if not self.fields:
            raise UsageFault('--prompt names no field, so every row would get the same one. Write "Triage {title}".')

    def fill(self, fields: Mapping[str, Any]) -> str:
        """Make a row's prompt, or raise `ValueError`. A field's value is never read as a template."""
        prompt = self._start
        for literal, name, following in self._pieces:
            if name and name not in fields:
                raise ValueError(f"it has no field `{name}`, only {one_line(', '.join(fields)) or 'none'}")
            prompt += (literal or as_text(fields[name])) + following
        if not prompt.strip():
            raise ValueError("its prompt is empty")
        if not prompt.isascii() and _SURROGATE.search(prompt):
            raise ValueError("it is not UTF-8, so save the file as that")
        return prompt


@dataclass
class RowReader:
    """Reads a JSON Lines, CSV or TSV file. `header` and `columns` are known once its rows have been read."""

    path: Path
    template: Template
    id_field: str | None = None  # by default `id`, which may then be missing
    header_line: int | None = None
    keep_cells: bool = False
    lenient: bool = False  # read as version 1 of a batch's state did, so that such a batch finds the same rows
    header: Header | None = None
    has_bom: bool = False
    _keys: dict[str, None] = field(default_factory=dict)  # of JSON rows, in the order in which they first appear

    @property
    def columns(self) -> list[str]:
        return self.header.columns if self.header else list(self._keys)

    def __iter__(self) -> Iterator[Row]:
        path, suffix = self.path, self.path.suffix.lower()
        if suffix in _WORKBOOKS:
            raise UsageFault(f"{path} is a workbook, which `batch` does not read. Save the sheet as CSV UTF-8.")
        try:
            with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
                lines = self._lines(file)
                first = next((line for line in lines if line[1].strip()), None)
                if first is None:
                    return
                if _ARRAY.match(first[1]):
                    raise UsageFault(f"{path} is one JSON array. Write an object a line, as `jq -c '.[]'` does.")
                looks_like_json = first[1].lstrip().startswith("{") and suffix not in (".csv", ".tsv")
                read = self._json_rows if suffix in (".jsonl", ".ndjson") or looks_like_json else self._table_rows
                yield from read(itertools.chain([first], lines))
        except OSError as error:
            raise UsageFault(f"{explain(error)}. Check the path.") from None

    def _lines(self, file: TextIO) -> Iterator[Line]:
        """Yield the file's numbered lines, refusing one that is too long or in the wrong encoding."""
        for number, line in enumerate(iter(lambda: file.readline(MAX_BYTES + 1), ""), 1):
            if len(line) > MAX_BYTES:
                raise UsageFault(
                    f"{self.path}: line {number} is over {MAX_BYTES >> 20} MiB. Give only the part that matters."
                )
            if number == 1:
                start = line[:3].encode(errors="surrogateescape")
                if "\0" in line or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    raise UsageFault(
                        f"{self.path} is not UTF-8 text: it is UTF-16, such as Excel's Unicode Text, or binary, such "
                        "as a workbook. Save it as CSV UTF-8, or as JSON Lines in UTF-8."
                    )
                self.has_bom = start.startswith(codecs.BOM_UTF8)
            if self.keep_cells and not line.isascii() and _SURROGATE.search(line):
                raise UsageFault(
                    f"{self.path}: line {number} is not UTF-8, so its cells cannot be copied to the output. "
                    "Save the file as UTF-8: in Excel, as CSV UTF-8."
                )
            text = line.removeprefix("\ufeff")  # files that were joined have a BOM each
            if text:
                yield number, text

    def _json_rows(self, lines: Iterator[Line]) -> Iterator[Row]:
        if self.header_line:
            raise UsageFault(f"{self.path} is JSON Lines, which has no header. Leave out --header-line.")
        decoder = json.JSONDecoder(parse_float=_Number, parse_int=_Number, object_pairs_hook=unique_keys)
        for number, (line, text) in enumerate((line for line in lines if line[1].strip()), 1):
            try:
                fields = _decode_as_version_1(text) if self.lenient else load_json(text, decoder)
                problem = "" if isinstance(fields, dict) else "it is not a JSON object"
                cells = self._json_cells(fields) if self.keep_cells and not problem else ()
                row = self._row(number, line, {} if problem else fields, problem, cells)
            except ValueError as error:
                row = Row(number, line, number, "", f"it is not valid JSON ({getattr(error, 'msg', error)})")
            yield row

    def _json_cells(self, fields: Mapping[str, Any]) -> list[str]:
        self._keys |= dict.fromkeys(fields)
        if len(self._keys) > MAX_COLUMNS:
            raise UsageFault(f"{self.path} has over {MAX_COLUMNS:,} different fields. Give an -o that ends in .jsonl.")
        return [as_text(fields.get(key)) for key in self._keys]

    def _table_rows(self, lines: Iterator[Line]) -> Iterator[Row]:
        """Find the header of a CSV or TSV file, and yield the rows below it."""
        wanted = [*self.template.fields, *filter(None, [self.id_field])]
        header, lines = find_header(self.path, lines, wanted, self.header_line, self.lenient)
        self.header, id_field = header, self.id_field or "id"
        is_id_hidden = self.lenient and "id" in {name.casefold() for name in wanted if name != "id"}
        positions = {}
        for name in wanted if is_id_hidden else (*wanted, id_field):
            found = header.positions(name)
            if len(found) > 1:
                raise UsageFault(f"{self.path} has two columns named `{name}`. Rename one.")
            if found:
                positions[name] = found[0]
        for number, (line, cells, problem) in enumerate(read_cells(self.path, header, lines, self.lenient), 1):
            fields = {} if problem else {name: cells[at] for name, at in positions.items() if at < len(cells)}
            fields[id_field] = fields.get(id_field, "").strip()
            problem = problem or shape_problem(header, cells, is_first=number == 1, lenient=self.lenient)
            if problem and header.is_repeated_in(cells):
                del fields[id_field]  # or a second repeat would be a duplicate id
            yield self._row(number, line, fields, problem, cells if self.keep_cells else ())

    def _row(self, number: int, line: int, fields: Mapping[str, Any], problem: str, cells: Sequence[str]) -> Row:
        id: str | int = number
        try:
            id = self._id(fields, number)
            prompt = "" if problem else self.template.fill(fields)
        except ValueError as error:
            return Row(number, line, id, "", problem or replace_stray_bytes(str(error)), cells)
        if not (problem or self.lenient or any(as_text(fields[name]).strip() for name in self.template.fields)):
            prompt, problem = "", "every field that --prompt names is empty"
        return Row(number, line, id, prompt, problem, cells)

    def _id(self, fields: Mapping[str, Any], number: int) -> str | int:
        id = fields.get(self.id_field or "id")
        if id is None or id == "":
            if self.id_field:
                raise ValueError(f"it has no `{self.id_field}`, which --id names")
            return number
        if isinstance(id, _Number):
            if id.lstrip("-").isdigit():
                return int(id)
            if float(id).is_integer():
                return int(float(id))
        elif isinstance(id, str) and not _SURROGATE.search(id):
            return id
        raise ValueError("its id is neither UTF-8 text nor a whole number")


def _decode_as_version_1(text: str) -> Any:
    """Decode a line so that only the numbers at its top level keep their spelling."""
    spelled = load_json(text, json.JSONDecoder(parse_float=_Number, parse_int=_Number))
    if not isinstance(spelled, dict):
        return spelled
    return load_json(text) | {key: value for key, value in spelled.items() if isinstance(value, _Number)}

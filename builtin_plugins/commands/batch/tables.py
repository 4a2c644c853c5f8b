"""Read CSV and TSV: find the header and the separator, and split the lines below into cells."""

import csv
import itertools
import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from agenthost.builtin_plugins.commands._common.inputs import MAX_BYTES
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.hookspecs import UsageFault

HEADER_LINES = 20  # the header must begin within this many lines
_SAMPLE_LINES = 2 * HEADER_LINES
_DECLARED_SEPARATOR = re.compile(r'"?sep=([^\w\r\n"])"?[,;\t]*\s*', re.IGNORECASE)
_ID_LIKE = re.compile(r"(\w+-)?\d+")
_TOTAL = re.compile(r"(?i)((grand |sub-?)?totals?|sum):?")
_UNIT = re.compile(r"[^\d\s]{0,3}|\S*[/%$€£°]\S*|[(\[].*[)\]]")
_NO_WORDS = re.compile(r"[\W\d]*([A-Z]{3})?[\W\d]*")  # an amount, with any currency, or nothing
_NUMERIC = re.compile(r"(\w+-|\W*)\d[\W\d]*")  # an id, an amount or a date
_NAME = re.compile(r"(?!(n/?a|nan|none|null|unknown|tbd)$)[^\W\d]+([ ./-][^\W\d]+){0,2}")
_USUAL_NAME = re.compile(
    r"(\w+_)?(answer|author|body|category|comment|content|customer|date|description|email|expected|feedback|input"
    r"|id|key|label|message|name|note|priority|prompt|question|rating|review|score|status|subject|summary|text|title"
    r"|type|url|user)s?"
)

Line = tuple[int, str]  # a line's number, from 1, and its text


@dataclass(eq=False)
class Header:
    """One of a file's first rows, split at one separator and read as the table's header."""

    first_line: int
    last_line: int
    separator: str
    columns: list[str]
    is_spaced: bool  # a space follows each separator, as in `id, title`
    below: list["Header"]  # the rest of the first rows

    @cached_property
    def names(self) -> list[str]:
        return list(map(_normalized_name, self.columns))

    @cached_property
    def width(self) -> int:
        """The number of columns up to the last one that has a name."""
        return max(at for at, column in enumerate(self.columns, 1) if column)

    @property
    def has_one_name(self) -> bool:
        return sum(map(bool, self.columns)) == 1

    @property
    def is_all_words(self) -> bool:
        """Whether each cell is a few words, as a column's name is."""
        return all(map(_NAME.fullmatch, self.names[: self.width]))

    def positions(self, name: str) -> list[int]:
        """Return the positions of the columns with this name. Case counts only if it tells two columns apart."""
        exact = [at for at, column in enumerate(self.columns) if column == name]
        return exact or [at for at, each in enumerate(self.names) if each == _normalized_name(name)]

    def is_repeated_in(self, cells: Sequence[str]) -> bool:
        if len(cells) < self.width or _normalized_name(cells[0]) != self.names[0]:  # this settles nearly every row
            return False
        return list(map(_normalized_name, cells[: self.width])) == self.names[: self.width]

    def is_reordered_in(self, cells: Sequence[str]) -> bool:
        """Tell whether most cells are this header's names, and some are in other places."""
        if {cell.strip().casefold() for cell in cells}.isdisjoint(self.names):  # this settles nearly every row quickly
            return False
        names = list(map(_normalized_name, cells))
        shared = set(names).intersection(self.names) - {""}
        is_header = len(shared) > max(1, self.width / 2)
        return is_header and any(names.index(name) != self.names.index(name) for name in shared)

    def signs(self, wanted: list[str]) -> int:
        """Count the signs that this row is a header. One may be chance, so it takes two to count at all."""
        count = sum(bool(_USUAL_NAME.fullmatch(name)) or name in map(str.casefold, wanted) for name in set(self.names))
        count += self.names[0] == "id"
        if self.is_all_words and any(map(self._has_numbers, range(self.width))):
            count += 2
        return count if count > 1 else 0

    def _has_numbers(self, at: int) -> bool:
        values = [row.columns[at] for row in self.below if at < row.width and row.columns[at]]
        return len(values) > 1 and all(map(_NUMERIC.fullmatch, values))


def _normalized_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _possible_headers(sample: list[Line], separator: str) -> list[Header]:
    """Read each non-empty row of the sample as if it were the header."""
    reader = csv.reader((text for _, text in sample), delimiter=separator, skipinitialspace=True)
    start, rows = 0, list[Header]()
    with suppress(csv.Error):  # a cell is over the size limit, which is reported with its row
        for cells in reader:
            (number, text), columns = sample[start], [cell.strip().replace("\r\n", "\n") for cell in cells]
            if any(columns):
                is_spaced = 0 < len(cells) - 1 <= text.count(f"{separator} ")
                rows.append(Header(number, sample[reader.line_num - 1][0], separator, columns, is_spaced, []))
            start = reader.line_num
    for at, row in enumerate(rows, 1):
        row.below = rows[at:]
    return rows


def _is_title(line: Header, readings: list[list[Header]], wanted: list[str]) -> bool:
    """Tell whether the line is narrower than the table below it. One name alone shows no separator, so try each."""
    if line.signs(wanted) and not line.has_one_name:
        return False
    for rows in readings if line.has_one_name else [line.below]:
        is_wider = [row.width > line.width for row in rows if row.first_line > line.first_line]
        if sum(is_wider) > len(is_wider) / 2:
            return True
    return False


def _is_rival(row: Header, header: Header, wanted: list[str]) -> bool:
    """Tell whether another line could be the header instead."""
    if row.first_line == header.first_line or header.is_repeated_in(row.columns):
        return False
    lead = row.signs(wanted) - header.signs(wanted)
    if row.first_line > header.first_line:
        if row.width > 1 and all(map(row.positions, wanted)) and not _ID_LIKE.fullmatch(row.columns[0]):
            return lead >= 0 or row.width > header.width
        is_one_cell = any(each.first_line == row.first_line and each.has_one_name for each in header.below)
        is_in_table = row.separator == header.separator or is_one_cell
        return lead > 0 and is_in_table and not row.has_one_name and (row.names[0] == "id" or row.is_all_words)
    if row.separator != header.separator or lead < 0:
        return False
    if row.has_one_name:  # a title, unless the header looks like that column's value
        is_next = header.has_one_name and row.last_line + 1 == header.first_line
        return is_next or bool(_ID_LIKE.fullmatch(header.columns[0]))
    return (len(row.columns) if lead else row.width) >= header.width  # a spreadsheet pads a title with empty cells


def find_header(
    path: Path, lines: Iterator[Line], wanted: list[str], number: int | None, lenient: bool
) -> tuple[Header, Iterator[Line]]:
    """Find the first line that names every wanted column and is no title. Return it, and the lines below it.

    The file is refused if another line could be the header, unless `number` gives the line or `lenient` is set.
    """
    csv.field_size_limit(MAX_BYTES)
    first = next(lines)
    declared = _DECLARED_SEPARATOR.fullmatch(first[1])
    separators = declared[1] if declared else "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    lines = (line for line in itertools.chain([] if declared else [first], lines) if line[0] >= (number or 0))
    sample = list(itertools.islice(lines, _SAMPLE_LINES))
    readings = [_possible_headers(sample, each) for each in separators]
    last_line = number or first[0] + HEADER_LINES - 1
    rows = [row for row in itertools.chain(*readings) if row.first_line <= last_line]
    rows.sort(key=lambda row: row.first_line)
    matches = [row for row in rows if all(map(row.positions, wanted))]
    if not matches:
        where = f" on line {number}" if number else ""
        missing = [name for name in wanted if not any(row.positions(name) for row in rows)] or wanted
        raise UsageFault(
            f"{path} has no header that names {', '.join(missing)}{where}. It begins: {one_line(first[1])}\n"
            'Name its columns in --prompt, as in --prompt "Triage {title}".'
        )
    # A file of one column has no separator to show, so a .tsv file's commas are text.
    tables = readings[:1] if separators[0] == "\t" else readings
    headers = [row for row in matches if number or not _is_title(row, tables, wanted)]
    if not headers:
        raise UsageFault(
            f"{path}: line {matches[0].first_line} names `{wanted[0]}`, but the lines below it have more cells. If it "
            "is a title, name the real columns in --prompt. If it is the header, quote each cell that holds a "
            f"separator, and pass --header-line {matches[0].first_line}."
        )
    header = headers[0]
    for other in () if lenient else rows:
        if other in headers and other.first_line == header.first_line and not header.is_repeated_in(other.columns):
            raise UsageFault(
                f"{path}: the header on line {header.first_line} can be split at {header.separator!r} or at "
                f"{other.separator!r}. Say which in a new first line, such as `sep=;`."
            )
        if _is_rival(other, header, wanted):
            one, two = sorted((header.first_line, other.first_line))
            lacks = "" if other in matches else f", and line {other.first_line} is no header with {', '.join(wanted)}"
            raise UsageFault(
                f"{path}: line {one} or line {two} could be the header{lacks}. Say which with --header-line, and name "
                "that line's columns in --prompt."
            )
    return header, itertools.chain((line for line in sample if line[0] > header.last_line), lines)


def _holds_separate_rows(path: Path, header: Header, lines: list[Line], cells: list[str]) -> bool:
    """Tell whether lines that quotes join into one row are really rows of their own, with a lone quote in two."""
    separator = header.separator
    joined = "\n".join(cell for cell in cells if "\n" in cell)
    if len(header.columns) > 1 and separator not in joined:
        return False
    rows = [text.split(separator) for _, text in lines if text.strip()]
    is_whole = [len(row) == len(header.columns) for row in rows]
    if separator != "\t":  # a comma is common in prose, where a space follows it or it stands within a number
        is_prose = not header.is_spaced and separator not in re.sub(rf"{re.escape(separator)}\s|\d,\d{{3}}", "", joined)
        has_ids = all(_ID_LIKE.fullmatch(row[0]) for row in rows)
        is_doubtful = len(header.columns) > 1 and all(is_whole) and (has_ids or not is_prose)
    elif all(is_whole) and all(len(row) > 1 and row[0] for row in rows):
        return True
    else:
        is_doubtful = is_whole[0] and is_whole[-1]
    if is_doubtful:
        raise UsageFault(
            f"{path}: lines {lines[0][0]} to {lines[-1][0]} could be separate rows, or one row with a quoted cell of "
            "several lines. Put each cell that has a quote in quotes, and double its own. Or use JSON Lines."
        )
    return False


def _with_leading_spaces(cells: list[str], lines: list[Line], separator: str) -> list[str]:
    """Put back the spaces that were skipped in search of an opening quote, in the cells that had none."""
    (_, text), mark = lines[0], f"{separator} "
    if len(lines) == 1 and text[0] != " " and text.count(mark) == "\n".join(cells).count(mark):
        return cells  # every space after a separator is inside quotes, so none was skipped
    spaced = next(csv.reader((text for _, text in lines), delimiter=separator))
    if len(spaced) != len(cells):
        return cells
    return [whole if whole.lstrip(" ") == cell else cell for cell, whole in zip(cells, spaced, strict=True)]


def read_cells(
    path: Path, header: Header, lines: Iterator[Line], lenient: bool
) -> Iterator[tuple[int, list[str], str]]:
    """Yield each row's first line number, its cells, and what is wrong with its quotes.

    Many programs write TSV with no quoting, so there a quote that does not enclose a cell is text.
    """
    consumed, put_back = list[Line](), deque[Line]()
    is_tsv, width = header.separator == "\t", len(header.columns)

    def next_line() -> str:
        consumed.append(put_back.popleft() if put_back else next(lines, (0, "")))
        return consumed[-1][1]

    def new_reader() -> Iterator[list[str]]:
        return csv.reader(iter(next_line, ""), delimiter=header.separator, skipinitialspace=True, strict=True)

    reader = new_reader()
    while True:
        consumed.clear()
        try:
            cells, problem = next(reader), ""
        except StopIteration:
            return
        except csv.Error as error:
            cells, problem = [], f"its quotes do not pair up ({error})"
        number, text = consumed[0]
        if problem:
            has_lone_quote = True
        elif lenient:
            has_lone_quote = False
        elif len(consumed) > 1:
            has_lone_quote = _holds_separate_rows(path, header, consumed, cells)
        else:
            has_lone_quote = is_tsv and len(cells) != width and text.count("\t") + 1 == width
        if has_lone_quote:
            put_back.extendleft(reversed(consumed[1:]))  # the quote swallowed these lines
            reader = new_reader()
            cells = text.rstrip("\r\n").split(header.separator)
            problem = "" if is_tsv and not lenient else problem
        elif not (lenient or header.is_spaced):
            cells = _with_leading_spaces(cells, consumed, header.separator)
        if not lenient and header.is_reordered_in(cells):
            raise UsageFault(
                f"{path}: line {number} repeats the header in another order, so the rows below it have other columns. "
                "Give each table its own file."
            )
        if "".join(cells).strip():
            yield number, [re.sub("\r\n?", "\n", cell) for cell in cells] if len(consumed) > 1 else cells, problem


def _has_surplus(header: Header, cells: list[str], lenient: bool) -> bool:
    """Tell whether the row has more cells than the header, except empty ones that end most rows of the file."""
    surplus = cells[len(header.columns) :]
    if lenient or not surplus or "".join(surplus).strip():
        return bool("".join(surplus).strip())
    alike = sum(len(row.columns) == len(cells) for row in header.below)
    return alike <= max(1, len(header.below) / 2) or any(cell.startswith(" ") for cell in cells[1 : header.width])


def shape_problem(header: Header, cells: list[str], is_first: bool, lenient: bool) -> str:
    """Say why the row is probably not one of the table's records, if there is a reason."""
    if _has_surplus(header, cells, lenient):
        return f"it has more cells than the header, so a {header.separator!r} needs quotes around its cell"
    if lenient:
        return ""
    if len(cells) < header.width:
        return f"it has fewer cells than the header's {header.width}, so it is not clear which are missing"
    if header.is_repeated_in(cells):
        return "it repeats the header"
    if is_first and not cells[0].strip() and all(_UNIT.fullmatch(cell.strip()) for cell in cells):
        return "it looks like a row of units, and not of data"
    return "it is a row of totals" if len(cells) > 1 and _is_total(cells) else ""


def _is_total(cells: Iterable[str]) -> bool:
    filled = filter(None, map(str.strip, cells))
    return bool(_TOTAL.fullmatch(next(filled))) and all(map(_NO_WORDS.fullmatch, filled))

"""Searches files for a regular expression, as a separate process that workspace__grep starts.

It reads one JSON request, and prints a line of JSON for each file that matches: its name, and its lines. Each line
is its number, its text, and whether it matches or is only context.

The engine is Rust's `regex`, which ripgrep uses too and which comes with pydantic. It never backtracks, but a large
pattern on a long line can still take minutes, and a match cannot be interrupted. A process can be ended at a deadline.
This file imports nothing of agenthost, so that it starts quickly.
"""

import codecs
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress

from pydantic_core import SchemaError, SchemaValidator, core_schema

BLOCK_BYTES = 1 << 20
LINE_CHARACTERS = 8000  # far more than is shown, so that a secret at the end of what is shown is whole and gets masked
Matcher = Callable[[str], bool]
Line = tuple[int, str, bool]


def _blocks(name: str) -> Iterator[str]:
    """Read a file as text, in pieces that end with a line."""
    with suppress(OSError), open(name, "rb") as file:
        data = file.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            yield (data + file.read()).decode("utf-16", "replace")
            return
        while data:
            yield (data + file.readline()).decode(errors="replace")
            data = file.read(BLOCK_BYTES)


def _matching_lines(name: str, matches: Matcher, may_match: Matcher, skip_binary: bool) -> Iterator[Line]:
    """Yield each line that matches. `may_match` rules out whole blocks first."""
    first, previous = 1, ""
    for block in _blocks(name):
        if skip_binary and "\0" in block:
            return
        first, previous = first + previous.count("\n"), block
        if may_match(block):
            for number, line in enumerate(block.removesuffix("\n").split("\n"), first):
                if matches(line.removesuffix("\r")):
                    yield number, line.removesuffix("\r")[:LINE_CHARACTERS], True


def _with_context(name: str, numbers: set[int], count: int) -> Iterator[Line]:
    """Yield the lines with these numbers, and `count` lines around each."""
    wanted = {near for number in numbers for near in range(number - count, number + count + 1)}
    lines = (line for block in _blocks(name) for line in block.removesuffix("\n").split("\n"))
    for number, line in enumerate(itertools.islice(lines, max(wanted)), 1):
        if number in wanted:
            yield number, line.removesuffix("\r")[:LINE_CHARACTERS], number in numbers


def main() -> None:
    request = json.load(sys.stdin)
    flags = "(?mRi)" if request["ignore_case"] else "(?mR)"  # with R, `$` matches before CRLF too
    pattern = flags + request["pattern"]
    try:
        matches = SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python
    except SchemaError as error:
        sys.exit(str(error).replace("SchemaError: ", ""))
    # Test whole blocks first, which is faster, unless the pattern has anchors that work differently on a block.
    may_match: Matcher = bool if re.search(r"\\[Az]|\(\?\w*-", pattern) else matches
    for name in request["files"]:
        found = _matching_lines(name, matches, may_match, request["skip_binary"])
        lines = list(itertools.islice(found, request["max_lines"]))
        if lines and request["context"]:
            found = _with_context(name, {number for number, _, _ in lines}, request["context"])
            lines = list(itertools.islice(found, request["max_lines"]))
        if lines:
            print(json.dumps([name, lines]), flush=True)


if __name__ == "__main__":
    main()

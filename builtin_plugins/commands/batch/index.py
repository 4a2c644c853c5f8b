"""The input's rows in a temporary file, so that memory does not grow with them and the input is read once."""

import hashlib
import json
import sqlite3
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from agenthost.builtin_plugins.commands.batch.rows import Row
from agenthost.hookspecs import UsageFault

_TABLE = """
CREATE TABLE rows (number INTEGER PRIMARY KEY, line, id, name TEXT UNIQUE, prompt, problem, done DEFAULT 0)
"""


class RowIndex:
    def __init__(self, path: Path, rows: Iterable[Row]) -> None:
        self.path, self.count = path, 0
        self._database = sqlite3.connect("")
        self._database.execute(_TABLE)
        self.unreadable: list[int] = []  # the rows' numbers
        for row in rows:
            self._add(row)
            self.count += 1
            if row.problem:
                self.unreadable.append(row.number)
        if len(self.unreadable) == self.count:
            first = next(self.waiting(), None)
            cause = f"Line {first.line}: {first.problem}. Correct it, or --prompt." if first else "Check the file."
            raise UsageFault(f"{path} has no row that can run. {cause}")

    def _add(self, row: Row) -> None:
        name = None if row.problem and row.id == row.number else str(row.id)  # its own id may be unreadable
        try:
            self._database.execute(
                "INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, 0)",
                (row.number, row.line, json.dumps(row.id), name, row.prompt, row.problem),
            )
        except sqlite3.IntegrityError:
            (earlier,) = self._database.execute("SELECT line FROM rows WHERE name = ?", (name,)).fetchone()
            raise UsageFault(
                f"{self.path}: lines {earlier} and {row.line} both have the id `{row.id}`. Give each row its own."
            ) from None

    def digest(self, without: Container[int]) -> str:
        """Of ids and prompts, so saving the same rows another way does not change it."""
        digest = hashlib.sha256()
        for number, name, prompt in self._database.execute("SELECT number, name, prompt FROM rows ORDER BY number"):
            digest.update(json.dumps(None if number in without else [name, prompt]).encode())
        return digest.hexdigest()

    def mark_done(self, number: int) -> bool:
        """False if there is no such row, or it was done already."""
        return bool(
            self._database.execute("UPDATE rows SET done = 1 WHERE number = ? AND NOT done", (number,)).rowcount
        )

    def waiting(self) -> Iterator[Row]:
        query = "SELECT number, line, id, name, prompt, problem FROM rows WHERE NOT done ORDER BY number"
        for number, line, id, name, prompt, problem in self._database.execute(query):
            is_taken = name is None and self._database.execute("SELECT 1 FROM rows WHERE name = ?", (id,)).fetchone()
            yield Row(number, line, f"row-{number}" if is_taken else json.loads(id), prompt, problem)

    def close(self) -> None:
        self._database.close()

"""Ranking names and descriptions against a query, with SQLite's BM25 and Porter stemmer."""

import re
import sqlite3
import weakref
from collections.abc import Sequence

NAME_WEIGHT = 3.0
MAX_QUERY_WORDS = 64
_CAMEL_CASE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W_]+")


def _words(text: str) -> list[str]:
    """`listOpenIssues` gives list, Open and Issues. `GitHub` stays whole as well, since people type it so."""
    words = []
    for word in _WORD.findall(text):
        parts = () if word.islower() or word.istitle() else _CAMEL_CASE.split(word)
        words += [word, *parts] if len(parts) > 1 else [word]
    return words


class Index:
    def __init__(self, documents: Sequence[tuple[str, str]]) -> None:
        """Each document is a name and a text."""
        self._names = {name.lower(): position for position, (name, _) in enumerate(documents)}
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.execute("CREATE VIRTUAL TABLE documents USING fts5(name, text, content='', tokenize=porter)")
        rows = ((row, " ".join(_words(name)), " ".join(_words(text))) for row, (name, text) in enumerate(documents))
        self._database.executemany("INSERT INTO documents (rowid, name, text) VALUES (?, ?, ?)", rows)

    def search(self, query: str, limit: int) -> list[int]:
        """Positions of the best matches, best first. A document that the query names exactly comes first."""
        named = [self._names[term] for term in query.lower().replace(",", " ").split() if term in self._names]
        terms = " OR ".join(f'"{word}"' for word in dict.fromkeys(_words(query)[:MAX_QUERY_WORDS])) or '""'
        ranked = self._database.execute(
            "SELECT rowid FROM documents WHERE documents MATCH ? ORDER BY bm25(documents, ?, 1), rowid LIMIT ?",
            (terms, NAME_WEIGHT, limit),
        )
        return list(dict.fromkeys([*named, *(position for (position,) in ranked)]))[:limit]

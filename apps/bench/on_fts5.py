"""The search benchmark on SQLite's FTS5, which stores the text, as snippets need."""

import os
import sqlite3
from contextlib import closing, nullcontext

from .corpus import Corpus, read
from .searchers import TOP, jobs

started = nullcontext


def build(corpus: Corpus, index: str) -> None:
    with closing(_connect(index)) as database, database:
        database.execute(
            "CREATE VIRTUAL TABLE documents "
            "USING fts5(body, tokenize='unicode61 remove_diacritics 0')"
        )
        database.executemany(
            "INSERT INTO documents(rowid, body) VALUES (?, ?)", enumerate(map(read, corpus.files))
        )


class Searcher:
    def __init__(self, corpus: Corpus, index: str) -> None:
        self._files, self._database = corpus.files, _connect(index)
        # Mapped, as the other engines' indexes are. The default is a cache of 2 MB.
        self._database.execute(f"PRAGMA mmap_size = {1 << 40}")

    def best(self, words: list[str]) -> list[str]:
        return [self._files[n] for n in self._select(words, f"ORDER BY rank LIMIT {TOP}")]

    def matches(self, words: list[str]) -> list[int]:
        return self._select(words, "")

    def _select(self, words: list[str], order: str) -> list[int]:
        rows = self._database.execute(
            f"SELECT rowid FROM documents WHERE documents MATCH ? {order}",
            [" OR ".join(f'"{word}"' for word in words)],
        )
        return [number for (number,) in rows]


def _connect(index: str) -> sqlite3.Connection:
    return sqlite3.connect(os.path.join(index, "index.sqlite"))


JOBS = jobs(build, Searcher)

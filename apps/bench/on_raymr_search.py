"""The search benchmark on raymr's search app, with its default settings."""

from contextlib import nullcontext
from typing import Any

from ..search import documents, indexing, querying
from ..search.snapshot import Snapshot
from .corpus import Corpus
from .searchers import TOP, jobs

started = nullcontext


def build(corpus: Corpus, index: str) -> None:
    found, _ = documents.find([corpus.folder], index)
    indexing.add(index, found)


class Searcher:
    def __init__(self, corpus: Corpus, index: str) -> None:
        self._folder, self._index = index, Snapshot.of(index)
        numbers = {file: number for number, file in enumerate(corpus.files)}
        self._numbers = [
            numbers.get(origin, -1)
            for part in self._index.parts
            for origin in self._index.segment(part).documents["origin"].to_pylist()
        ]

    def best(self, words: list[str]) -> list[dict[str, Any]]:
        return querying.search(self._folder, words, rank="bm25", top=TOP)

    def matches(self, words: list[str]) -> list[int]:
        totals = querying.Query(self._index, tuple(words)).run()
        return [self._numbers[row] for row in totals["document"].to_pylist()]


JOBS = jobs(build, Searcher)

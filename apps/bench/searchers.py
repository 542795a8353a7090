"""The jobs that every search engine runs in its own process: a build, and the queries."""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Protocol

from .corpus import Corpus

TOP = 10


class Searcher(Protocol):
    """An open index. A document matches if it has any of the words."""

    def best(self, words: list[str]) -> Sequence[object]:
        """The `TOP` best by BM25. This is what is timed."""

    def matches(self, words: list[str]) -> Iterable[int]:
        """The numbers of all that match."""


def jobs(
    build: Callable[[Corpus, str], None], opened: Callable[[Corpus, str], Searcher]
) -> dict[str, Callable[[list[str], str], float | None]]:
    """An engine's `JOBS`. The first file of each is a saved corpus."""

    def timed_build(files: list[str], index: str) -> float:
        corpus = Corpus.load(files[0])
        start = time.perf_counter()
        build(corpus, index)
        return time.perf_counter() - start

    def query(files: list[str], output: str) -> None:
        corpus = Corpus.load(files[0])
        searcher = opened(corpus, files[1])
        answers, seconds = [], []
        for words in corpus.queries:
            matches = list(searcher.matches(words))
            # This is also the warm-up.
            if len(hits := searcher.best(words)) != min(TOP, len(matches)):
                raise ValueError(f"{words} has {len(matches)} matches and {len(hits)} hits")
            plain = [number for number in matches if number < corpus.plain]
            answers.append([len(plain), sum(plain)])
        for words in corpus.queries:
            start = time.perf_counter()
            searcher.best(words)
            seconds.append(time.perf_counter() - start)
        Path(output).write_text(json.dumps({"answers": answers, "seconds": seconds}))

    return {"build": timed_build, "query": query}

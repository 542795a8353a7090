"""The search benchmark on Tantivy, with a thread for each CPU and the text stored."""

from contextlib import nullcontext
from typing import Any

import tantivy

from .corpus import Corpus, read
from .engines import cpus
from .searchers import TOP, jobs

started = nullcontext
_HEAP_PER_THREAD = 256_000_000
_MOST_THREADS = 8


def build(corpus: Corpus, index: str) -> None:
    schema = tantivy.SchemaBuilder()
    schema.add_integer_field("number", fast=True)
    schema.add_text_field("body", stored=True)
    threads = min(cpus(), _MOST_THREADS)
    writer = tantivy.Index(schema.build(), index).writer(threads * _HEAP_PER_THREAD, threads)
    for number, file in enumerate(corpus.files):
        writer.add_document(tantivy.Document(number=number, body=read(file)))
    writer.commit()
    writer.wait_merging_threads()


class Searcher:
    def __init__(self, corpus: Corpus, index: str) -> None:
        self._files, self._index = corpus.files, tantivy.Index.open(index)
        self._searcher = self._index.searcher()

    def best(self, words: list[str]) -> list[str]:
        return [self._files[number] for number in self._numbers(words, TOP)]

    def matches(self, words: list[str]) -> list[int]:
        return self._numbers(words, len(self._files))

    def _numbers(self, words: list[str], limit: int) -> list[Any]:
        query = self._index.parse_query(" ".join(words), ["body"])
        # Without a count it can skip the documents that cannot be among the best.
        hits = self._searcher.search(query, limit, count=False).hits
        return self._searcher.fast_field_values("number", [address for _, address in hits])


JOBS = jobs(build, Searcher)

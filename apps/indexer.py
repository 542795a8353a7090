"""An inverted index: each word, with the number of documents that have it and their names."""

from collections.abc import Iterator

import pyarrow as pa

import raymr
from raymr.apps.wordcount import find_words


def postings(lines: pa.Table) -> pa.Table:
    words = find_words(lines).unique()
    return pa.table({"key": words, "value": pa.repeat(raymr.context().path, len(words))})


def documents(word: str, names: Iterator[str]) -> Iterator[tuple[str, tuple[int, list[str]]]]:
    distinct = sorted(set(names))
    yield word, (len(distinct), distinct)


job = raymr.Job(raymr.batched(postings), documents, sort=True)

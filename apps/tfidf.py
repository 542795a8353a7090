"""Weighs the words of each file: their share of its words, times ln(files / files with them)."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

import raymr
from raymr.apps.wordcount import find_words

Row = dict[str, Any]


def occurrences(lines: pa.Table) -> pa.Table:
    if (path := raymr.context().path) is None:
        raise raymr.InputError("tfidf takes each file as a document, so it needs files as input.")
    words, counts = find_words(lines).value_counts().flatten()
    return pa.table({"word": words, "document": pa.repeat(path, len(words)), "count": counts})


def job(source: Any, top: int | None = None) -> raymr.Result:
    """Gives each file's words by falling TF-IDF, or only its TOP best."""
    if top is not None and top < 1:
        raise raymr.UsageError(f"--top must be 1 or more, not {top}.")

    def weigh(rows: pa.Table) -> pa.Table:
        # Arrow's index_in would hash every file's name again for each table.
        totals, documents = lengths.value, rows["document"].combine_chunks().dictionary_encode()
        length = np.take([totals[d] for d in documents.dictionary.to_pylist()], documents.indices)
        words = rows["word"].combine_chunks().dictionary_encode().indices.to_numpy()
        rarity = np.log(len(totals) / np.bincount(words))[words]
        scores = pa.array(rows["count"].to_numpy() / length * rarity)
        return rows.select(["document", "word", "count"]).append_column("tfidf", scores)

    def best(document: str, rows: Iterator[Row]) -> Iterator[Row]:
        return ({"document": document} | row for row in islice(rows, top))

    total = raymr.Sum("count")
    counting = raymr.Job(raymr.batched(occurrences), {"count": total}, key=("word", "document"))
    weighing = raymr.Job(reducer=raymr.batched(weigh), key="word")
    ranking = raymr.Job(
        reducer=best if top else None, key="document", sort=True, sort_values=("-tfidf", "word")
    )
    with raymr.run(counting, source) as counted:
        measuring = raymr.Job(reducer=total, key="document")
        lengths = raymr.broadcast(raymr.run(measuring, counted).to_dict())
        return raymr.run([weighing, ranking], counted)
